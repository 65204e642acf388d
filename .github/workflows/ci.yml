name: CI

on:
  push:
    branches: [main]
  pull_request:
  # Weekly, to catch an image or a package that has gone.
  schedule:
    - cron: "23 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
        part: [package, project, template]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the update tests start from released commits
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
      - run: make test ARGS=tests/${{ matrix.part }}

  docker:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        part: [tests/stack, --ignore=tests/stack]
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - uses: opentofu/setup-opentofu@v1
        with:
          tofu_wrapper: false
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - uses: terraform-linters/setup-tflint@v4
      - name: Install actionlint
        run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
          echo "$HOME/go/bin" >> "$GITHUB_PATH"
      - run: make test-docker ARGS=${{ matrix.part }}

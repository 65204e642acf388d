name: Newest tools

on:
  schedule:
    - cron: "3 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  next:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - uses: mamba-org/setup-micromamba@v2
      - run: make test-next ARGS=-rA # which prints the versions

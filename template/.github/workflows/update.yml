# Needs "Allow GitHub Actions to create pull requests" in the repository's settings.
# GitHub's own token starts no CI, and may not push a change to a workflow. For both, add a secret
# UPDATE_TOKEN with write access to contents, pull requests and workflows.
name: Update from the template

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  update:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      GH_TOKEN: ${{ secrets.UPDATE_TOKEN || github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          token: ${{ secrets.UPDATE_TOKEN || github.token }}
      - uses: astral-sh/setup-uv@v7
      - name: Open a pull request with the template's changes
        run: |
          # Someone may be mending conflicts there, which a new push would erase.
          if [ -n "$(gh pr list --head template-update --json number --jq '.[].number')" ]; then
            echo "The last update is still open. Merge or close it."
            exit 0
          fi
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          uvx copier update --defaults
          [ -n "$(git status --porcelain)" ] || exit 0
          uv lock || echo "pyproject.toml needs a look"
          git switch -C template-update
          git add --all
          {
            echo "Made by copier update. CI fails while a conflict is left in it. If no check has started, close this and open it again."
            git diff --cached --unified=0 elt/CHANGELOG.md | sed -n '/^@@/,$ s/^+//p'
          } > "$RUNNER_TEMP/body.md"
          git commit --message "Update from the template"
          git push --force origin template-update
          gh pr create --head template-update --title "Update from the template" --body-file "$RUNNER_TEMP/body.md"

repos:
  - repo: local
    hooks:
      - id: conflict-markers
        name: no conflict markers
        language: pygrep
        entry: "^(<{7}|>{7}) "
        types: [text]
      - id: lint
        name: ruff and mypy
        language: system
        entry: make lint
        types: [python]
        pass_filenames: false

# Every hook is local, so that none needs the network.
repos:
  - repo: local
    hooks:
      - id: conflict-markers
        name: no conflict left by an update
        language: pygrep
        entry: "^(<{7}|>{7}) "
        types: [text]
      - id: rejected-hunks
        name: no rejected hunk left by an update
        language: fail
        entry: Apply the change in this file by hand, then delete it.
        files: \.rej$
      - id: ruff-check
        name: ruff check
        language: system
        entry: uv run --no-sync ruff check --fix
        types: [python]
      - id: ruff-format
        name: ruff format
        language: system
        entry: uv run --no-sync ruff format
        types: [python]
      - id: mypy
        name: mypy
        language: system
        entry: uv run --no-sync mypy
        types: [python]
        pass_filenames: false
      - id: sqlfluff
        name: sqlfluff
        language: system
        entry: uv run --no-sync sqlfluff lint
        files: ^dbt/(models|tests)/.*\.sql$
        require_serial: true

repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: python3 scripts/lint.py
        language: system
        types_or: [python, toml]
        pass_filenames: false

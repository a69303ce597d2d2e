# The checks of `make lint`, without clippy and Biome.
# That target installs the tools that these hooks run.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, markdown]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(stenofarm/.*\.pyi?|pyproject\.toml)$
        pass_filenames: false
      - id: lint-imports
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^(stenofarm/.*\.py|pyproject\.toml)$
        pass_filenames: false
      - id: rustfmt
        name: rustfmt
        # Where the machine has no Rust, make installs it into .tools.
        entry: sh -c 'PATH="$PWD/.tools/bin:$PATH" cargo fmt --manifest-path engine/Cargo.toml --all'
        language: system
        types: [rust]
        pass_filenames: false

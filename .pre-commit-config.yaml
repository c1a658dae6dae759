# The sessions pin the tools, so a commit is checked exactly as CI checks it.
repos:
  - repo: local
    hooks:
      - id: lint
        name: lint
        entry: tools/run lint
        language: script
        types_or: [python, markdown, toml]
        pass_filenames: false
      - id: types
        name: types
        entry: tools/run types
        language: script
        types_or: [python, pyi, toml]
        pass_filenames: false

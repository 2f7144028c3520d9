# What ./dev lint and ./dev format use.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1.0 # Has the built-in headers, without which clang-tidy parses nothing.
  - clang-tools=22.1.0
  - mypy=2.3.0
  - python=3.11.17
  - ruff=0.16.9
  - shellcheck=0.11.0

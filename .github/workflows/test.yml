name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  library:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal --component clippy && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - run: cargo test --workspace --locked --no-fail-fast
      - run: cargo clippy --workspace --all-targets -- -D warnings

  bindings:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        binding: [c, csharp, python, bevy]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal --component rustfmt && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
        with:
          workspaces: bindings
          key: ${{ matrix.binding }}
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: matrix.binding == 'csharp'
        uses: actions/setup-dotnet@v5
        with:
          dotnet-version: 10.0.x
      - if: matrix.binding == 'c'
        run: cargo install --locked 'cbindgen@^0.29' && pip install 'clang-format==14.*'
      - if: matrix.binding == 'c' && runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y valgrind
      - run: bindings/${{ matrix.binding }}/check
        env:
          PYTHON: python

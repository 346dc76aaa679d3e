name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The crate is tested beside its earlier releases.
          fetch-depth: 0
      - name: Install the servers that the tests start
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends postgresql redis-server prometheus nginx python3-jsonschema
      - run: rustup toolchain install stable --profile default && rustup default stable
      - uses: Swatinem/rust-cache@v2
      - run: cargo fmt --check
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      - run: git ls-files -z '*.sh' | xargs -0 shellcheck -x
      - run: make test
      - run: make examples
      - run: make cure
      - run: python3 -m unittest discover bench
      - run: python3 scripts/dashboards/check.py
      - run: make check-outside

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - uses: Swatinem/rust-cache@v2
      - run: cargo check --locked --all-targets

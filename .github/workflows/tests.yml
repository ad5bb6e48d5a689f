name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - uses: mamba-org/setup-micromamba@v3 # with which .ci/run installs actionlint
      - run: bash .ci/run

  other-pythons-and-platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install . pytest pytest-xdist
      # Most tests need Linux. `pytest` rather than `python -m pytest` tests the installed package.
      - run: pytest --noconftest tests/portable
      - run: perfkit run quick --smoke
      - run: perfkit ab HEAD --suite .ci/perfkit.toml --smoke
      - if: runner.os == 'Linux'
        run: bash .ci/subset python

  lowest-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: bash .ci/lowest

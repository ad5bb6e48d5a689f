name: nightly gate

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gate:
    # Off until this repository variable holds the label of a runner that has a committed baseline.
    if: vars.PERFKIT_REFERENCE_RUNNER != ''
    runs-on: ${{ vars.PERFKIT_REFERENCE_RUNNER }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: python -m pip install torch==2.13.0
      - uses: ./
        with:
          suite: quick
          baseline: true
          gate: true
          threshold: 20%

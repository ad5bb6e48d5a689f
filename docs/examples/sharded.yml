# A GitHub workflow that splits a long suite over four runners, and joins their reports.
name: performance
on: pull_request
permissions:
  contents: read

jobs:
  measure:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: OWNER/perfkit@main
        with:
          shard: ${{ matrix.shard }}/4
          artifact: shard-${{ matrix.shard }}

  report:
    needs: measure
    runs-on: ubuntu-latest
    continue-on-error: true
    steps:
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install git+https://github.com/OWNER/perfkit
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
      # Hosted runners differ, which is harmless here: both sides of a case ran on the same one.
      - run: perfkit merge shard-* -o whole --across-machines --format markdown >> "$GITHUB_STEP_SUMMARY"

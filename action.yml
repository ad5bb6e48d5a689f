name: perfkit
description: Measure a change against its base, and report whether it got slower. It fails the build only if you ask.

inputs:
  suite:
    description: A TOML suite, an asv.conf.json, a folder of asv or pytest benchmarks, or a bundled suite's name. By default perfkit.toml, or else the project's asv.conf.json.
    default: ""
  base:
    description: The revision to compare with. By default that of the pull request, merge queue or push.
    default: ""
  baseline:
    description: If true, compare with this machine's stored baseline instead of a revision.
    default: "false"
  gate:
    description: If true, fail when a row is slower, broken or removed, or when nothing could be judged.
    default: "false"
  threshold:
    description: The smallest change that matters, such as 5%.
    default: ""
  budget:
    description: Add no block after this long, such as 5min.
    default: ""
  build:
    description: A command that builds each tree in place. It is not used with a baseline.
    default: ""
  shard:
    description: Measure only this share of the cases, such as 2/8.
    default: ""
  python:
    description: The interpreter that has the project's dependencies. perfkit is installed into it.
    default: python
  working-directory:
    description: Where to run.
    default: .
  artifact:
    description: The artifact's name, which must be unique within the workflow run.
    default: perfkit

runs:
  using: composite
  steps:
    - name: Install perfkit
      shell: bash
      continue-on-error: ${{ inputs.gate != 'true' }}
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
      run: '"$PYTHON" -m pip install --quiet "$GITHUB_ACTION_PATH"'

    # Inputs travel as variables, so that none is ever read as shell code.
    - name: Measure
      id: measure
      shell: bash
      continue-on-error: ${{ inputs.gate != 'true' }}
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        SUITE: ${{ inputs.suite }}
        BASE: ${{ inputs.base }}
        BASELINE: ${{ inputs.baseline }}
        GATE: ${{ inputs.gate }}
        THRESHOLD: ${{ inputs.threshold }}
        BUDGET: ${{ inputs.budget }}
        BUILD: ${{ inputs.build }}
        SHARD: ${{ inputs.shard }}
      run: |
        # The upload refuses a path with . or .. in it. On Windows, `pwd -W` gives the form with a drive letter.
        echo "results=$(pwd -W 2>/dev/null || pwd)/perfkit-results/ci" >> "${GITHUB_OUTPUT:-/dev/null}"
        [ "$GATE" = true ] || GATE=
        [ "$BASELINE" = true ] || BASELINE=
        "$PYTHON" -P -m perfkit ci --output=perfkit-results/ci ${SUITE:+"--suite=$SUITE"} ${GATE:+--gate} ${BASELINE:+--baseline} \
          ${BASE:+"--base=$BASE"} ${THRESHOLD:+"--threshold=$THRESHOLD"} ${BUDGET:+"--budget=$BUDGET"} \
          ${BUILD:+"--build=$BUILD"} ${SHARD:+"--shard=$SHARD"}

    - name: Upload the results and reports
      if: ${{ !cancelled() }}
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.measure.outputs.results }}

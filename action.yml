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
  affected:
    description: If true, measure only the cases that the change can reach.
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
    description: A command that builds each tree in place, instead of the project's build backend. It is not used with a baseline.
    default: ""
  k:
    description: Measure only the cases that fit these patterns, one on each line.
    default: ""
  tags:
    description: Measure only the benchmarks with one of these tags, separated by commas or lines.
    default: ""
  import-path:
    description: Further folders of each tree to import from, one on each line.
    default: ""
  flags:
    description: Further flags for `perfkit ci`, such as --isolated. Quote a value that has spaces.
    default: ""
  cache:
    description: If true, keep builds, environments and footprints between runs.
    default: "true"
  comment:
    description: If true, keep the report in one comment on the pull request. The job needs `pull-requests` write permission.
    default: "false"
  token:
    description: The token for the comment, and for fetching the base if the checkout kept no credentials. Benchmarks do not get it.
    default: ${{ github.token }}
  shard:
    description: Measure only this share of the cases, such as 2/8.
    default: ""
  python:
    description: The interpreter that has the project's dependencies. Nothing is installed into it.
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
    - name: Look at the project's Python
      id: project
      shell: bash
      continue-on-error: ${{ inputs.gate != 'true' }}
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" -c 'import sys; print("version=%d.%d" % sys.version_info[:2])' >> "$GITHUB_OUTPUT"

    - name: Get a Python that can run perfkit itself
      id: newer
      if: ${{ steps.project.outputs.version == '3.10' }}
      continue-on-error: ${{ inputs.gate != 'true' }}
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install perfkit in an environment of its own
      id: install
      shell: bash
      continue-on-error: ${{ inputs.gate != 'true' }}
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.newer.outputs.python-path || inputs.python }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/perfkit"
        own="$RUNNER_TEMP/perfkit/bin/python"
        [ -e "$own" ] || own="$RUNNER_TEMP/perfkit/Scripts/python.exe"
        "$own" -m pip install --quiet "$GITHUB_ACTION_PATH"
        echo "python=$own" >> "$GITHUB_OUTPUT"

    # GitHub never replaces a cache, so a run that changes the builds saves them under a new key, and starts from the latest.
    - name: Restore the builds
      id: restore
      if: ${{ inputs.cache == 'true' }}
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/perfkit-cache/perfkit-store
        key: perfkit-${{ runner.os }}-${{ runner.arch }}-${{ steps.project.outputs.version }}-${{ inputs.artifact }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: perfkit-${{ runner.os }}-${{ runner.arch }}-${{ steps.project.outputs.version }}-${{ inputs.artifact }}-

    # Inputs travel as variables, so that none is ever read as shell code. The build cache ignores those named PERFKIT_*.
    - name: Measure
      id: measure
      shell: bash
      continue-on-error: ${{ inputs.gate != 'true' }}
      working-directory: ${{ inputs.working-directory }}
      env:
        PERFKIT_OWN_PYTHON: ${{ steps.install.outputs.python }}
        PERFKIT_PYTHON: ${{ inputs.python }}
        PERFKIT_SUITE: ${{ inputs.suite }}
        PERFKIT_BASE: ${{ inputs.base }}
        PERFKIT_BASELINE: ${{ inputs.baseline }}
        PERFKIT_AFFECTED: ${{ inputs.affected }}
        PERFKIT_GATE: ${{ inputs.gate }}
        PERFKIT_THRESHOLD: ${{ inputs.threshold }}
        PERFKIT_BUDGET: ${{ inputs.budget }}
        PERFKIT_BUILD: ${{ inputs.build }}
        PERFKIT_SHARD: ${{ inputs.shard }}
        PERFKIT_K: ${{ inputs.k }}
        PERFKIT_TAGS: ${{ inputs.tags }}
        PERFKIT_IMPORT_PATH: ${{ inputs.import-path }}
        PERFKIT_FLAGS: ${{ inputs.flags }}
        PERFKIT_CACHE: ${{ inputs.cache }}
        PERFKIT_TOKEN: ${{ inputs.token }}
      run: |
        # The upload refuses a path with . or .. in it. On Windows, `pwd -W` gives the form with a drive letter.
        echo "results=$(pwd -W 2>/dev/null || pwd)/perfkit-results/ci" >> "$GITHUB_OUTPUT"
        flags=(--output=perfkit-results/ci)
        add() { [ -z "$2" ] || flags+=("$1$2"); }
        add_lines() { while IFS= read -r line; do add "$1" "${line%$'\r'}"; done <<< "$2"; }
        add --suite= "$PERFKIT_SUITE"
        add --base= "$PERFKIT_BASE"
        add --threshold= "$PERFKIT_THRESHOLD"
        add --budget= "$PERFKIT_BUDGET"
        add --build= "$PERFKIT_BUILD"
        add --shard= "$PERFKIT_SHARD"
        add_lines -k "$PERFKIT_K"
        add_lines --tag= "$PERFKIT_TAGS"
        add_lines --import-path= "$PERFKIT_IMPORT_PATH"
        # xargs splits at spaces and honours quotes, and expands nothing.
        further=$(xargs printf '%s\n' <<< "$PERFKIT_FLAGS")
        add_lines "" "$further"
        [ "$PERFKIT_GATE" != true ] || flags+=(--gate)
        [ "$PERFKIT_AFFECTED" != true ] || flags+=(--affected)
        [ "$PERFKIT_BASELINE" != true ] || flags+=(--baseline)
        if [ "$PERFKIT_CACHE" = true ]; then
          export PERFKIT_CACHE_DIR="$RUNNER_TEMP/perfkit-cache" PERFKIT_CACHE_GIB="${PERFKIT_CACHE_GIB:-2}"
        fi
        # With `persist-credentials: false`, a process that runs none of the project's code gets the token and fetches.
        if [ -n "$PERFKIT_TOKEN" ] && ! git config --get-urlmatch http.extraheader "$GITHUB_SERVER_URL/" > /dev/null; then
          base=$(
            export GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0="http.$GITHUB_SERVER_URL/.extraheader"
            export GIT_CONFIG_VALUE_0="Authorization: Basic $(printf x-access-token:%s "$PERFKIT_TOKEN" | base64 | tr -d '\n')"
            # The token serves submodules with an SSH address too, as it does in the checkout.
            export GIT_CONFIG_KEY_1="url.$GITHUB_SERVER_URL/.insteadOf" GIT_CONFIG_VALUE_1="git@${GITHUB_SERVER_URL#*//}:"
            "$PERFKIT_OWN_PYTHON" -P -m perfkit ci "${flags[@]}" --fetch-only
          ) || base=""
          add --base= "${base%$'\r'}"
        fi
        # `exec` replaces this shell, whose environment would still show the token.
        unset PERFKIT_TOKEN
        exec "$PERFKIT_OWN_PYTHON" -P -m perfkit ci "${flags[@]}"

    # The records beside the entries and Python's bytecode change in every run, so they do not count.
    - name: Hash the builds
      id: builds
      if: ${{ !cancelled() && inputs.cache == 'true' }}
      shell: bash
      continue-on-error: true
      run: |
        cd "$RUNNER_TEMP/perfkit-cache/perfkit-store" 2> /dev/null || exit 0
        sums=$(find . -mindepth 2 -type f ! -name '*.pyc' -exec cksum {} + | sort)
        [ -z "$sums" ] || echo "hash=$(cksum <<< "$sums" | tr ' ' -)" >> "$GITHUB_OUTPUT"

    - name: Save the builds, if they have changed
      if: ${{ !cancelled() && steps.builds.outputs.hash && !endsWith(steps.restore.outputs.cache-matched-key, steps.builds.outputs.hash) }}
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/perfkit-cache/perfkit-store
        key: ${{ steps.restore.outputs.cache-primary-key }}-${{ steps.builds.outputs.hash }}

    - name: Comment
      if: ${{ !cancelled() && inputs.comment == 'true' }}
      shell: bash
      continue-on-error: true
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        PERFKIT_REPORT: ${{ steps.measure.outputs.results }}/report.md
        PERFKIT_NAME: ${{ inputs.artifact }}
        PERFKIT_TOKEN: ${{ inputs.token }}
      run: '"$PYTHON" -I "$GITHUB_ACTION_PATH/comment/post.py"'

    - name: Upload the results and reports
      if: ${{ !cancelled() }}
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.measure.outputs.results }}

name: perfkit comment
description: In a workflow_run workflow, post the report of the run that ended on its pull request. It runs none of the pull request's code.

inputs:
  artifact:
    description: The name that the measuring run gave its artifact. Each name has a comment of its own.
    default: perfkit
  token:
    description: A token that may read the run's artifacts and write to pull requests.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - name: Download the report
      uses: actions/download-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/perfkit-report/${{ inputs.artifact }}
        run-id: ${{ github.event.workflow_run.id }}
        github-token: ${{ inputs.token }}

    - name: Comment
      shell: bash
      env:
        PERFKIT_REPORT: ${{ runner.temp }}/perfkit-report/${{ inputs.artifact }}/report.md
        PERFKIT_NAME: ${{ inputs.artifact }}
        PERFKIT_TOKEN: ${{ inputs.token }}
      run: python3 -I "$GITHUB_ACTION_PATH/post.py"

name: stampede
description: Audits a service's cache, and fails when it is worse than its baseline

inputs:
  command:
    description: audit, limit or attack
    default: audit
  args:
    description: Flags beside those in stampede.toml. Quotes group words, and nothing is expanded
    default: ""
  baseline:
    description: An earlier audit.json. By default stampede-baseline.json, if it is there
    default: ""
  wheel:
    description: The path or URL of the wheel. By default that of this action's release, or else one is compiled
    default: ""
  working-directory:
    description: The service's folder
    default: .
  artifact:
    description: The name under which the report is uploaded
    default: stampede

outputs:
  status:
    description: The exit status of the command
    value: ${{ steps.gate.outputs.status }}
  folder:
    description: The folder of the results
    value: ${{ steps.gate.outputs.folder }}

runs:
  using: composite
  steps:
    - id: source
      if: inputs.wheel == ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" fingerprint'

    - id: kept
      if: inputs.wheel == ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/stampede-wheel
        key: stampede-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.fingerprint }}

    - shell: bash
      env:
        WHEEL: ${{ inputs.wheel }}
        REPOSITORY: ${{ github.action_repository }}
        TAG: ${{ github.action_ref }}
        GH_TOKEN: ${{ github.token }}
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" install'

    # Before the gate, or a failing gate would compile it again each time.
    - if: inputs.wheel == '' && steps.kept.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/stampede-wheel
        key: ${{ steps.kept.outputs.cache-primary-key }}

    - id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        STAMPEDE_COMMAND: ${{ inputs.command }}
        STAMPEDE_ARGS: ${{ inputs.args }}
        STAMPEDE_BASELINE: ${{ inputs.baseline }}
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" gate'

    - if: ${{ !cancelled() && steps.gate.outputs.folder != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.gate.outputs.folder }}

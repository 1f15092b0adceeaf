name: forkprof
description: Runs a project's benchmarks against a pull request's base, and fails if one of them got slower.

inputs:
  command:
    description: The line of shell that runs the benchmarks, such as `cargo bench` or `go test -bench . ./...`.
    required: true
  fail-above:
    description: The slowdown in percent at which the job fails. If this is empty, it only reports.
    default: "3"
  base:
    description: The revision to compare with. By default it is the pull request's base.
    default: ""
  options:
    description: More options for `forkprof bench`, quoted as for a shell, such as `--align --html bench.html`.
    default: ""
  working-directory:
    description: The folder in which the command runs.
    default: .
  package:
    description: The path or address of a wheel of forkprof. Without one, it is built from this action's source, which needs Rust.
    default: ""

runs:
  using: composite
  steps:
    - shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: '"$GITHUB_ACTION_PATH/scripts/run-action"'
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_FAIL_ABOVE: ${{ inputs.fail-above }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_PACKAGE: ${{ inputs.package }}
        PULL_REQUEST_BASE: ${{ github.event.pull_request.base.sha }}

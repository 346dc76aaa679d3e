#!/usr/bin/env bash
# Installs what `make dist` made as a user would, outside the checkout, and uses it.
#
#   check-dist.sh FOLDER
set -euo pipefail
files=$(cd "$1" && pwd)
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "$1" >&2
  exit 1
}

(cd "$files" && sha256sum --check --quiet ./*.sha256)
tar -xzf "$files"/*.tar.gz
newest=$(objdump -T stampede-*/stampede | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
[ "$(printf '%s\n' "$newest" GLIBC_2.28 | sort -V | tail -1)" = GLIBC_2.28 ] || fail "the binary needs $newest"

# The action's steps, with what a runner would give them.
export RUNNER_TEMP=$scratch GITHUB_PATH=$scratch/path GITHUB_OUTPUT=$scratch/output GITHUB_STEP_SUMMARY=$scratch/summary
cp -R "$files" stampede-wheel
WHEEL='' TAG='' "$checkout/scripts/action.sh" install
PATH=$(cat path):$PATH
cmp "$(command -v stampede)" stampede-[0-9]*/stampede || fail "the wheel and the archive hold different programs"

stampede run --small --strategy singleflight --slo 30s --require 'origin.queries==1'
test -s runs/*/report.html

gate() { # the strategy of the service, the status that the gate must end with
  local status=0
  # shellcheck disable=SC2016 # The audit's shell expands it.
  local start='stampede serve --listen 127.0.0.1:$PORT --pool 5 --strategy '$1
  STAMPEDE_COMMAND=audit STAMPEDE_BASELINE='' STAMPEDE_ARGS="cold-start --start '$start' --setup 'stampede seed --query-time 20ms' --path /trending --users 60" \
    "$checkout/scripts/action.sh" gate || status=$?
  [ "$status" = "$2" ] || fail "the gate ended with $status under $1, and not $2"
}
keep_as_baseline() { cp "$(sed -n 's/^folder=//p' output | tail -1)/run/audit.json" stampede-baseline.json; }

gate naive 1
keep_as_baseline
gate naive 0
gate mutex 0
keep_as_baseline
gate naive 1
grep -q cold-start summary || fail "the job's summary has no results"
echo "The wheel, the archive and the action are in order."

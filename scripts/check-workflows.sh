#!/usr/bin/env bash
# Runs actionlint on the project's workflows, and on those in docs/ci.md.
set -euo pipefail
cd "$(dirname "$0")/.."

actionlint .github/workflows/*.yml
for wanted in $(seq "$(grep -c '^```yaml' docs/ci.md)"); do
  awk -v wanted="$wanted" '/^```/ { inside = ($0 == "```yaml" && ++seen == wanted); next } inside' docs/ci.md |
    actionlint -stdin-filename docs/ci.md -
done

#!/usr/bin/env bash
# Runs actionlint on the project's workflows, and on the one in docs/ci.md.
set -euo pipefail
cd "$(dirname "$0")/.."

actionlint .github/workflows/*.yml
awk '/^```/ { inside = ($0 == "```yaml"); next } inside' docs/ci.md | actionlint -stdin-filename docs/ci.md -

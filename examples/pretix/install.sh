#!/usr/bin/env bash
# Installs pretix, and makes a database with one event in it.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=examples/applications.sh
source ../applications.sh

seed() {
  # shellcheck source=examples/pretix/settings.sh
  source settings.sh
  .build/venv/bin/python -m pretix migrate --verbosity 0
  .build/venv/bin/python -m pretix shell --verbosity 0 --command 'import seed'
}

need_python_packages
need_dump seed requirements.txt settings.sh seed.py

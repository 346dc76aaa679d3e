#!/usr/bin/env bash
# Installs django CMS, and makes a database with a small site in it.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=examples/applications.sh
source ../applications.sh

seed() {
  export DJANGO_SETTINGS_MODULE=settings
  .build/venv/bin/python -m django migrate --verbosity 0
  .build/venv/bin/python -m django shell --verbosity 0 --command 'import seed'
}

need_python_packages
need_dump seed requirements.txt settings.py seed.py templates/page.html

#!/usr/bin/env bash
# Tests herd_cache.py. It needs redis-server and PostgreSQL installed, and starts its own. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/tests"

venv=../../../.tools/cure
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement requirements.txt
PYTHONPATH=$PWD/.. exec "$venv/bin/python" -m pytest --quiet -p no:cacheprovider --numprocesses 3 "$@"

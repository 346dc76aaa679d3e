#!/usr/bin/env bash
# One instance. The page needs no Celery worker, so none is started.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=examples/pretix/settings.sh
source settings.sh

exec .build/venv/bin/gunicorn pretix.wsgi --threads 4 --preload --no-control-socket --bind "127.0.0.1:$PORT"

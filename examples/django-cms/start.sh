#!/usr/bin/env bash
# One instance.
set -euo pipefail
cd "$(dirname "$0")"

export DJANGO_SETTINGS_MODULE=settings
exec .build/venv/bin/gunicorn 'django.core.wsgi:get_wsgi_application()' \
  --threads 4 --preload --no-control-socket --bind "127.0.0.1:$PORT"

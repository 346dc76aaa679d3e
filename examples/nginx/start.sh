#!/usr/bin/env bash
# One instance: nginx's proxy_cache, with the settings in $SETTINGS.conf, before a backend of its own.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=examples/nginx.sh
source ../nginx.sh

gunicorn backend --pythonpath .. --threads 8 --preload --no-control-socket --bind "unix:$socket" &
# nginx counts in whole seconds, and keeps an entry for up to one more than it is told.
run_nginx "proxy_pass http://unix:$socket; proxy_cache_valid 200 $((${TTL:-300} - 1))s; $(<"${SETTINGS:-first}.conf")"

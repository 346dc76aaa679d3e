#!/usr/bin/env bash
# One instance: nginx's proxy_cache, with the settings in $SETTINGS.conf, before a backend of its own.
#
# What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
# and `retry-storm`):
#
# - Every herd, by default: `proxy_cache_lock` is off, so every request that misses goes to the backend.
# - Every herd, with the safest settings: Each host fills its own cache, with one request.
# - `origin-down`, by default: It serves an expired entry only in the cases that `proxy_cache_use_stale`
#   lists.
# - `write-warm`, `write-race`, `write-after-outage`, `holder-pauses`: The free nginx has no command that
#   purges an entry, so a write shows only after the expiry.
#
# The lock covers an entry that is absent. One that has expired needs `updating` too.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=examples/nginx.sh
source ../nginx.sh

gunicorn backend --pythonpath .. --threads 8 --preload --no-control-socket --bind "unix:$socket" &
# nginx counts in whole seconds, and keeps an entry for up to one more than it is told.
run_nginx "proxy_pass http://unix:$socket; proxy_cache_valid 200 $((${TTL:-300} - 1))s; $(<"${SETTINGS:-first}.conf")"

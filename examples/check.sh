#!/usr/bin/env bash
# Starts the nginx, dogpile.cache and Django services itself, runs `stampede attack` on them, and checks each verdict.
# STAMPEDE names the binary.
set -euo pipefail
# shellcheck source=examples/checks.sh
source "$(dirname "$0")/checks.sh"

python3 "$examples/../scripts/field_guide" --install nginx >/dev/null
PATH=$examples/../.tools/examples/bin:$PATH
for folder in /usr/lib/postgresql/*/bin /usr/pgsql-*/bin; do PATH=$PATH:$folder; done
need initdb postgres psql redis-server redis-cli curl jq

start_postgres() {
  local as=(env) database
  export PGHOST=127.0.0.1 PGUSER=shop PGPORT
  choose_port PGPORT
  mkdir "$work/postgres"
  if ((EUID == 0)); then
    chown nobody "$work/postgres"
    as=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  fi
  (cd "$work" && "${as[@]}" initdb --no-sync -U shop -A trust -D postgres >/dev/null)
  start postgres "${as[@]}" postgres -D "$work/postgres" -h 127.0.0.1 -k '' -c shared_preload_libraries=pg_stat_statements
  await postgres psql postgres -c 'select 1'
  for database in slow quick; do
    psql -q postgres -c "CREATE DATABASE $database"
    psql -q -v ON_ERROR_STOP=1 $database -c 'CREATE EXTENSION pg_stat_statements' -f "$examples/schema.sql"
  done
  # The sleep stands in for a large table, and leaves the CPU to the service.
  psql -q slow -c 'ALTER TABLE orders RENAME TO rows; CREATE VIEW orders AS SELECT rows.* FROM rows, pg_sleep(0.3)'
}

use_database() {
  export PGDATABASE=$1 DATABASE_URL=postgres://shop@127.0.0.1:$PGPORT/$1
  count=(--database-url "$DATABASE_URL" --match 'from orders')
}

start_redis() {
  local port
  choose_port port
  start redis redis-server --port "$port" --bind 127.0.0.1 --save '' --dir "$work"
  export REDIS_URL=redis://127.0.0.1:$port
  await redis redis-cli -p "$port" ping
}

# start_service FOLDER COMMAND...: sets $site, and gives the service a folder of its own in $TMP.
start_service() {
  local port
  choose_port port
  site=http://127.0.0.1:$port TMP=$work/$port
  mkdir "$TMP"
  start "$1" env -C "$examples/$1" PORT="$port" TMPDIR="$TMP" PYTHONPATH=.. "${@:2}"
  await "$1" curl -f --noproxy '*' "$site/top"
}

start_postgres
start_redis
use_database slow
# shellcheck disable=SC2016 # Each service has a PORT of its own.
gunicorn=(sh -c 'exec gunicorn --workers 4 --preload --no-control-socket --bind "127.0.0.1:$PORT" "$0"')

# attack_nginx NAME STATUS CONDITION SETTINGS purge|expiry
attack_nginx() {
  local miss=(--fresh-for 2s --warm-url /healthz) life=2
  [[ $5 == expiry ]] || life=600
  SETTINGS=$4 TTL=$life start_service nginx ./start.sh
  [[ $5 == expiry ]] || miss=(--trigger "rm '$TMP'/*/cache/*")
  # The verdicts are to rest on counts, however slow the machine.
  expect "$1" "$2" "$3" attack "$site/top" --users 100 --slo 30s "${count[@]}" "${miss[@]}"
}
overrun='.outcome == "duplicated" and .origin.queries >= 10'
protected='.outcome == "protected" and .origin.queries == 1 and .herd.ok == .herd.scheduled'
attack_nginx nginx-lock-off 1 "$overrun" first purge
attack_nginx nginx-lock-on 0 "$protected" lock purge
attack_nginx nginx-lock-on-expired 1 "$overrun" lock expiry
attack_nginx nginx-use-stale-expired 0 "$protected" safest expiry

herd=(--users 500 --slo 30s --redis-url "$REDIS_URL" --expire top "${count[@]}")
start_service dogpile "${gunicorn[@]}" app
expect dogpile-lock-off 1 '.outcome == "duplicated" and .origin.queries == 4' attack "$site/top" "${herd[@]}" --stall orders
SETTINGS=safest start_service dogpile "${gunicorn[@]}" app
expect dogpile-lock-on 0 "$protected" attack "$site/top" "${herd[@]}"

# An unprotected service gets away with a query that no second user meets.
use_database quick
herd=(--window 2s --slo 30s --redis-url "$REDIS_URL" --expire :1:top "${count[@]}")
start_service django "${gunicorn[@]}" shop.wsgi
expect unprotected-quick-query 3 '.result == "inconclusive" and (.doubts[0].remedy | contains("--stall"))' \
  attack "$site/top" "${herd[@]}" --users 1
expect unprotected-stalled 1 '.origin.queries >= 3 and .outcome != "protected"' \
  attack "$site/top" "${herd[@]}" --users 10 --stall orders

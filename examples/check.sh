#!/usr/bin/env bash
# Runs `stampede attack` against nginx and two Python services, and checks each verdict.
# STAMPEDE names the binary. The Python packages go into .tools/.
set -euo pipefail
# shellcheck source=examples/checks.sh
source "$(dirname "$0")/checks.sh"

for folder in /usr/sbin /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done
need initdb postgres psql redis-server redis-cli nginx curl jq python3
python=$examples/../.tools/examples/bin/python
[[ -x $python ]] || python3 -m venv "$examples/../.tools/examples"
"$python" -m pip install --quiet --disable-pip-version-check --requirement "$examples/requirements.txt"

start_postgres() {
  local port as=()
  port=$(free_port)
  mkdir "$work/postgres"
  if ((EUID == 0)); then
    chown nobody "$work/postgres"
    as=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  fi
  (cd "$work" && "${as[@]}" initdb --no-sync -U shop -A trust -D postgres >/dev/null)
  start postgres "${as[@]}" postgres -D "$work/postgres" -p "$port" -h 127.0.0.1 -k '' \
    -c shared_preload_libraries=pg_stat_statements
  export DATABASE_URL=postgres://shop@127.0.0.1:$port/postgres
  await postgres psql "$DATABASE_URL" -c 'select 1'
  psql -q -v ON_ERROR_STOP=1 "$DATABASE_URL" -f "$examples/schema.sql"
}

start_redis() {
  local port
  port=$(free_port)
  start redis redis-server --port "$port" --bind 127.0.0.1 --save '' --dir "$work"
  export REDIS_URL=redis://127.0.0.1:$port
  await redis redis-cli -p "$port" ping
}

# start_gunicorn MODULE OPTION...: sets $port.
start_gunicorn() {
  port=$(free_port)
  start "$1" "$python" -B -m gunicorn --chdir "$examples" --bind "127.0.0.1:$port" --preload \
    --no-control-socket --graceful-timeout 1 "${@:2}" "$1"
  await "$1" curl -f --noproxy '*' "http://127.0.0.1:$port/"
}

start_postgres
start_redis
count=(--database-url "$DATABASE_URL" --match 'from orders')

start_gunicorn nginx_backend --threads 20
nginx_port=$(free_port)
nginx=http://127.0.0.1:$nginx_port
mkdir "$work/nginx"
sed "s/@PORT@/$nginx_port/; s/@BACKEND_PORT@/$port/" "$examples/nginx.conf" >"$work/nginx/nginx.conf"
start nginx nginx -e stderr -p "$work/nginx" -c nginx.conf
await nginx curl -f --noproxy '*' "$nginx/healthz"

# The verdicts are to rest on counts, however slow the machine.
herd=(--users 500 --slo 30s "${count[@]}")
purge=(--trigger "rm '$work'/nginx/cache/*")
# nginx counts in whole seconds, so an entry that is valid for 1s has surely expired after 2s.
expiry=(--fresh-for 2s --warm-url /healthz)
stampeded='.outcome == "stampede" and .origin.queries >= 10 and .herd.failures.status >= 100'
protected='.outcome == "protected" and .origin.queries == 1 and .herd.ok == .herd.scheduled'
expect nginx-lock-off 1 "$stampeded" attack "$nginx/lock-off" "${herd[@]}" "${purge[@]}"
expect nginx-lock-on 0 "$protected" attack "$nginx/lock-on" "${herd[@]}" "${purge[@]}"
expect nginx-lock-on-expired 1 "$stampeded" attack "$nginx/expiring" "${herd[@]}" "${expiry[@]}"
expect nginx-use-stale-expired 0 "$protected" attack "$nginx/expiring-stale" "${herd[@]}" "${expiry[@]}"

herd=(--users 500 --slo 30s --redis-url "$REDIS_URL" --expire top "${count[@]}")
DISTRIBUTED_LOCK=off start_gunicorn gunicorn_dogpile --workers 4
expect dogpile-lock-off 1 '.outcome == "duplicated" and .origin.queries == 4' \
  attack "http://127.0.0.1:$port/" "${herd[@]}"
DISTRIBUTED_LOCK=on start_gunicorn gunicorn_dogpile --workers 4
expect dogpile-lock-on 0 "$protected" attack "http://127.0.0.1:$port/" "${herd[@]}"

# Users this far apart let the unprotected service get away with one query.
herd=(--users 10 --window 2s --slo 30s --redis-url "$REDIS_URL" --expire quick "${count[@]}")
start_gunicorn unprotected --workers 4
expect unprotected-quick-query 3 '.outcome == "inconclusive" and (.doubts[0].remedy | contains("--stall"))' \
  attack "http://127.0.0.1:$port/" "${herd[@]}"
expect unprotected-stalled 1 '.origin.queries >= 3 and .outcome != "protected"' \
  attack "http://127.0.0.1:$port/" "${herd[@]}" --stall orders

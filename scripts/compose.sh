#!/usr/bin/env bash
# Drives docker-compose.yml, with `docker compose` or `docker-compose`.
#
#   up [SERVICE...]   starts Prometheus and Grafana, or the named services, and waits until they are healthy
#   down [FLAG...]    stops them all; --volumes also forgets past runs
#   address SERVICE   prints where a service listens
#   offer             like up, but never pulls and never fails: prints the flag for `stampede run`
#                     on standard output, or says in one line why there are no dashboards
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export COMPOSE_PROJECT_NAME=${COMPOSE_PROJECT_NAME:-stampede}

fail() {
  echo "$*" >&2
  exit 1
}

find_compose() {
  command -v docker >/dev/null || fail "Docker is not installed"
  docker info >/dev/null 2>&1 || fail "Docker is not running, or not open to this user"
  if docker compose version >/dev/null 2>&1; then
    compose=(docker compose)
  elif command -v docker-compose >/dev/null; then
    compose=(docker-compose)
  else
    fail "Docker Compose is not installed"
  fi
  compose+=(--file docker-compose.yml --profile playground)
}

address() {
  local port
  case $1 in
    prometheus) port=9090 ;;
    grafana) port=3000 ;;
    postgres) port=5432 ;;
    redis) port=6379 ;;
    *) fail "there is no service named $1" ;;
  esac
  docker port "$("${compose[@]}" ps -q "$1")" "$port"
}

image() {
  "${compose[@]}" config | awk -v service="$1:" '/^  [^ ]/ { here = $1 == service } here && $1 == "image:" { print $2 }'
}

start() {
  "${compose[@]}" up -d "$@" >&2 || fail "Compose could not start $*. If a port is taken, set" \
    "PROMETHEUS_PORT, GRAFANA_PORT, POSTGRES_PORT or REDIS_PORT"
  local service container state
  for service; do
    container=$("${compose[@]}" ps -q "$service")
    # Each health check gives up by itself, so this ends.
    while state=$(docker inspect --format '{{.State.Status}} {{.State.Health.Status}}' "$container" 2>&1) &&
      [[ $state == "running starting" ]]; do
      sleep 0.3
    done
    [[ $state == "running healthy" ]] || fail "$service did not become healthy: see ${compose[*]} logs $service"
  done
}

announce() {
  local at
  at=$(address "$1")
  case $1 in
    prometheus) echo "Prometheus: --prometheus-url http://$at" ;;
    grafana) echo "Dashboards: http://$at/d/stampede-live, http://$at/d/stampede-compare and http://$at/d/stampede-limit" ;;
    postgres) echo "Postgres:   --database-url postgres://stampede:stampede@$at/stampede" ;;
    redis) echo "Redis:      --redis-url redis://$at" ;;
  esac
}

start_without_pulling() {
  local service name
  for service in prometheus grafana; do
    name=$(image "$service")
    docker image inspect "$name" >/dev/null 2>&1 || fail "the image $name is not here, and \`make up\` fetches it"
  done
  start prometheus grafana
}

case ${1:-} in
  up)
    shift
    (($#)) || set -- prometheus grafana
    find_compose
    start "$@"
    for service; do announce "$service"; done
    ;;
  down)
    find_compose
    "${compose[@]}" down "${@:2}"
    ;;
  address)
    find_compose
    address "${2:?name a service}"
    ;;
  offer)
    if said=$({ find_compose && start_without_pulling; } 2>&1); then
      find_compose
      announce grafana >&2
      echo "--prometheus-url=http://$(address prometheus)"
    else
      echo "No Grafana for this run: ${said##*$'\n'}." >&2
    fi
    ;;
  *) fail "usage: $0 up [SERVICE...] | down [--volumes] | address SERVICE | offer" ;;
esac

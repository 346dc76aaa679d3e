#!/usr/bin/env bash
# Runs each scenario under a strategy that must fail it and one that must not, and checks what each must show.
#
#   check-scenarios.sh STAMPEDE_BINARY [--full] [SCENARIO|herds|traffic]...
#
# `herds` are the scenarios of one hot key. `traffic` are those of many keys, which need a machine at rest.
# Herds are small and unrecovered runs end early, unless --full is given.
set -euo pipefail
stampede=$1
shift
full=false
if [ "${1:-}" = --full ]; then
  full=true
  shift
fi
chosen=" $* "
mkdir -p runs
runs=$(mktemp -d runs/scenarios-XXXXXX)
made=0
overlaps=false
# Long enough for a run to start its servers and time its query.
head_start=3

# run SCENARIO STRATEGY 'FLAGS THAT MAKE IT SMALL' CONDITION...
run() {
  local scenario=$1 strategy=$2 small=$3 flags=() condition attempt late
  shift 3
  $full || read -r -a flags <<<"$small"
  for condition in "$@"; do flags+=(--require "$condition"); done
  for attempt in 1 2 3; do
    local out=$runs/$scenario-$strategy-$attempt began=$SECONDS
    if "$stampede" run "$scenario" --strategy "$strategy" ${flags[@]+"${flags[@]}"} --out "$out" >"$out.txt" 2>&1; then
      printf 'ok      %-18s %-13s %3d s  %s\n' "$scenario" "$strategy" $((SECONDS - began)) "$*"
      echo "$out" >>"$runs/passed"
      return
    fi
    # A run whose load was late says nothing of the strategy, so it is made again, as in an audit.
    late=$(grep -m 1 -o '^Doubt: the generator fell behind ([^)]*)' "$out.txt") || break
    printf 'void    %-18s %-13s %s\n' "$scenario" "$strategy" "$late"
  done
  printf 'FAILED  %-18s %-13s %3d s  %s\n' "$scenario" "$strategy" $((SECONDS - began)) "$*"
  sed -n '/stopping the servers/,$p; /^error/p' "$out.txt"
}

check() {
  [ "$chosen" = "  " ] || [[ $chosen == *" $1 "* || $chosen == *" $group "* ]] || return 0
  made=$((made + 1))
  if $overlaps && ! $full; then
    run "$@" &
    sleep "$head_start"
  else
    wait
    run "$@"
  fi
}

falls() { check "$1" "$2" "$3" result==lost "${@:4}"; }
stands() { check "$1" "$2" "$3" result==survived "${@:4}"; }

few='--users 200 --recovery-wait 4s'
quick="$few --query-time 250ms --acquire-timeout 1s"
# The smaller form has its trigger after 3 s, where the full one waits for 10.
soon='--small --window 500ms'

: >"$runs/passed"

group=herds
falls expiry naive "$soon $quick --pool 20" outcome==stampede 'origin.queries>=20' pool.peak_in_use==20
stands expiry xfetch "$soon $quick" origin.queries==1
falls cold-start swr "$quick" outcome==stampede
falls fleet singleflight "$soon $few --acquire-timeout 3s" origin.queries==20
stands fleet mutex "$soon $quick" origin.queries==1
falls max-connections naive '--users 500 --recovery-wait 4s' 'origin.refused>0'
falls collapse naive "$soon --pool 20 --acquire-timeout 3s --timeout 1500ms --recovery-wait 10s" recovered==false
falls retry-storm naive "$soon $quick --pool 20" 'herd.amplification>2'
falls impatient-lock mutex "$soon $quick --pool 20" outcome==stampede
falls redis-restart mutex "$quick" 'requests.failed>0'
falls redis-hang naive "$quick" 'requests.failed>0'
falls holder-dies mutex '--users 200' 'herd.max_ms>9000'
stands holder-dies shield '--users 200' origin.queries==2 'requests.caught>0'
# On a shared host the query's time can halve from one second to the next.
falls short-lease mutex "$few --query-time 200ms --lease 70ms" 'origin.queries>=2'
stands short-lease shield "$few --query-time 2s --lease 800ms"
falls holder-pauses redlock "$few" 'freshness.stale_reads>0'
stands holder-pauses shield "$few"
falls write-race naive '' 'freshness.max_stale_ms>6000'
stands write-race shield '--duration 4s'
falls caller-leaves naive --small 'origin.queries>2'
stands caller-leaves shield '--small --query-time 1s' origin.queries==1
# Only prewarm has a warmer.
falls warmer-dies prewarm "$quick" 'warmer.warning_ms>0'

# These make a query or two and otherwise wait, and their results hold if a query takes twice or half its time.
overlaps=true
stands cold-start shield "$quick" origin.queries==1
stands max-connections shield "$few" origin.queries==1
stands collapse singleflight "$soon $quick --timeout 1500ms"
stands retry-storm swr "$soon $quick" requests.retries==0
stands impatient-lock swr "$soon $quick" origin.queries==1
stands redis-restart shield "$quick" requests.failed==0
stands redis-hang shield "$quick" requests.failed==0
# Only redlock uses the lock nodes.
stands lock-node-down redlock "$quick" origin.queries==1
falls origin-down naive "$quick --duration 0s" 'requests.failed>0'
stands origin-down shield "$quick" 'cache.stale_hits>0'
stands write-warm shield --small write.ok==3
stands write-in-outage shield --small
stands write-after-outage shield --small write.ok==1
overlaps=false

group=traffic
falls mass-expiry naive '--small --duration 0s' 'cache.peak_misses_per_second>=900'
stands mass-expiry jitter '--duration 0s'
falls mass-invalidation naive ''
stands mass-invalidation shield '' bystander.failed==0
falls eviction none '--duration 4s' 'requests.failed>0'
stands eviction shield '--duration 6s' 'redis.evictions>0' 'cache.hit_rate>0.5'
falls many-keys none '--rate 1200 --duration 4s --recovery-wait 3s' 'steady.failed>100'
stands many-keys shield '' steady.failed==0
falls overload naive '--recovery-wait 4s' 'steady.failures.timeout>1100'
stands overload shield '' 'steady.failures.overloaded>0'
falls slow-keys naive '--recovery-wait 4s' 'steady.p99_ms>1000'
stands slow-keys shield '' 'pool.peak_in_use>=12'
# The next two test a cap on loads and a subscription, and no textbook strategy falls to them.
stands redis-slow shield ''
stands redis-failover shield '' 'write.ok>20'
falls partial-loss naive '--recovery-wait 8s' 'bystander.failed>0'
stands partial-loss shield '' 'steady.failures.overloaded>0'

wait
failures=$((made - $(wc -l <"$runs/passed")))
echo "$failures of $made runs failed their check. They are in $runs."
[ "$failures" = 0 ] && [ "$made" -gt 0 ]

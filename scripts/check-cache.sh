#!/usr/bin/env bash
# Checks stampede-cache in the ways that `cargo test` does not.
#
#   check-cache.sh example   the README's service on PostgreSQL and Redis, under 50 readers at once
#   check-cache.sh package   `cargo package`, and what the crate depends on
#   check-cache.sh git       the README's first example as a crate outside the checkout, from the last commit
#   check-cache.sh rolling   an instance of each release beside one of this checkout, on one Redis
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

RELEASES=(5c5c953 cefb5ee)

scratch=$(mktemp -d)
# Postgres drops root, and must be able to enter it.
chmod 755 "$scratch"
started=()
trap 'kill ${started[@]+"${started[@]}"} 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

fail() {
  echo "$1" >&2
  exit 1
}

wait_for() { # text, file
  for _ in {1..300}; do
    grep -qsi "$1" "$2" && return
    sleep 0.1
  done
  fail "no \"$1\" in: $(cat "$2")"
}

readme_example() { # its number
  awk -v wanted="$1" '/^```/ { inside = /^```rust/ && ++seen == wanted; next } inside' cache/README.md
}

start_redis() { # name
  "${REDIS_SERVER:-redis-server}" --port 0 --unixsocket "$scratch/$1.sock" --save '' >"$scratch/$1.redis.log" &
  started+=($!)
  wait_for 'ready to accept' "$scratch/$1.redis.log"
  export REDIS_URL=redis+unix://$scratch/$1.sock
}

start_postgres() {
  local as=(env) folder
  for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done
  mkdir -m 700 "$scratch/postgres"
  if ((EUID == 0)); then
    chown nobody "$scratch/postgres"
    as=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  fi
  (cd "$scratch" && "${as[@]}" initdb --no-sync -U shop -A trust -D postgres >/dev/null)
  "${as[@]}" postgres -D "$scratch/postgres" -h '' -k "$scratch/postgres" -c log_statement=all 2>"$scratch/postgres.log" &
  started+=($!)
  wait_for 'ready to accept' "$scratch/postgres.log"
  export DATABASE_URL="postgres:///postgres?user=shop&host=$scratch/postgres"
}

check_example() {
  readme_example 2 | diff - cache/examples/service.rs || fail "the README's service is not examples/service.rs"
  # --workspace keeps the dependencies' features as they are in the other builds, so they are not built again.
  cargo build --locked --release --workspace --example service
  start_redis example
  start_postgres
  local instance urls=() curl=(curl --no-progress-meter --fail --noproxy '*' --max-time 30 --write-out '\n')
  for instance in 0 1; do
    LISTEN=127.0.0.1:0 "$CARGO_TARGET_DIR/release/examples/service" >"$scratch/$instance.log" &
    started+=($!)
    wait_for listening "$scratch/$instance.log"
    urls+=("http://$(sed -n 's/^listening on //p' "$scratch/$instance.log")/prices/1")
  done

  "${curl[@]}" -X PUT --json 2900 "${urls[0]}" >/dev/null
  "${curl[@]}" --parallel --parallel-immediate "${urls[0]}?[1-25]" "${urls[1]}?[1-25]" >"$scratch/answers"
  [[ $(grep -o 2900 "$scratch/answers" | grep -c .) == 50 ]] || fail "a read failed"
  [[ $(grep -c 'SELECT cents' "$scratch/postgres.log") == 1 ]] || fail "50 readers did not share one query"
  "${curl[@]}" -X PUT --json 2400 "${urls[0]}" >/dev/null
  [[ $("${curl[@]}" "${urls[0]}") == 2400 ]] || fail "a write was not read back"
  sleep 1
  [[ $("${curl[@]}" "${urls[1]}") == 2400 ]] || fail "the other instance did not hear of a write within 1 s"
}

check_package() {
  cargo package --locked --allow-dirty -p stampede-cache
  cargo tree --locked -p stampede-cache --all-features --edges normal --prefix none >"$scratch/tree"
  if grep -E '^(sqlx|axum|prometheus)' "$scratch/tree"; then fail "the library must not depend on these"; fi
}

check_git() {
  mkdir "$scratch/src"
  # The same versions as the package's build, which it reuses.
  cp Cargo.lock "$scratch"
  cat >"$scratch/Cargo.toml" <<EOF
[package]
name = "outside"
edition = "2024"

[dependencies]
stampede-cache = { git = "file://$PWD", rev = "$(git rev-parse HEAD)" }
tokio = { version = "1", features = ["macros", "rt"] }
EOF
  readme_example 1 >"$scratch/src/main.rs"
  [[ $(cd "$scratch" && cargo run) == '["kettle"], Loaded' ]] || fail "the README's example printed something else"
}

check_rolling() { # the release's commit
  rm -rf "$scratch/rolling" "$scratch/released"
  mkdir "$scratch/rolling" "$scratch/released"
  # With today's time, or Cargo would take the last release's build for this one's.
  git archive "$1" | tar -x -m -C "$scratch/released"
  # Cargo takes two packages of one name from folders only if their versions differ.
  sed -i.old 's/^version.workspace = true/version = "0.0.1"/' "$scratch/released/cache/Cargo.toml"
  cp Cargo.lock "$scratch/rolling"
  cat >"$scratch/rolling/Cargo.toml" <<EOF
[package]
name = "rolling"
edition = "2024"

[workspace]

[lib]
path = "$PWD/scripts/rolling-deploy.rs"

[dependencies]
released = { package = "stampede-cache", path = "../released/cache" }
current = { package = "stampede-cache", path = "$PWD/cache" }
tokio = { version = "1", features = ["macros", "rt"] }
EOF
  start_redis "$1"
  (cd "$scratch/rolling" && cargo test --lib) | tee "$scratch/log"
  grep -q ' 10 passed' "$scratch/log" || fail "the tests of a rolling deploy did not all run"
}

(($#)) || set -- example package git rolling
for check; do
  case $check in
    example) check_example ;;
    package) check_package ;;
    git) check_git ;;
    rolling) for release in "${RELEASES[@]}"; do check_rolling "$release"; done ;;
    *) fail "usage: $0 [example|package|git|rolling]..." ;;
  esac
  echo "stampede-cache: $check is in order."
done

#!/usr/bin/env bash
# Checks stampede-cache in the ways that `cargo test` does not.
#
#   check-cache.sh tls       the `tls` feature, against a TLS Redis
#   check-cache.sh example   the example service, under 50 readers at once
#   check-cache.sh package   `cargo package`, and what the crate depends on
#   check-cache.sh git       the README's example as a crate outside the checkout, from the last commit
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

scratch=$(mktemp -d)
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

# --workspace keeps the dependencies' features as they are in the other builds, so they are not built again.
check_tls() {
  cargo test --locked --release --workspace --features stampede-cache/tls --test cache tls:: | tee "$scratch/log"
  grep -q ' 1 passed' "$scratch/log" || fail "the TLS test did not run"
}

check_example() {
  cargo build --locked --release --workspace --example service
  "${REDIS_SERVER:-redis-server}" --port 0 --unixsocket "$scratch/redis" --save '' >"$scratch/redis.log" &
  started+=($!)
  wait_for 'ready to accept' "$scratch/redis.log"
  REDIS_URL=redis+unix://$scratch/redis LISTEN=127.0.0.1:0 "$CARGO_TARGET_DIR/release/examples/service" >"$scratch/log" &
  started+=($!)
  wait_for listening "$scratch/log"

  local url curl=(curl --no-progress-meter --fail --noproxy '*' --max-time 30)
  url=http://$(sed -n 's/^listening on //p' "$scratch/log")/prices/kettle
  [[ $("${curl[@]}" --parallel --parallel-immediate "$url?[1-50]" | grep -c 2900) == 50 ]] || fail "a read failed"
  [[ $(grep -c load_started "$scratch/log") == 1 ]] || fail "50 readers did not share one load"
  "${curl[@]}" -X PUT -d 2400 "$url"
  [[ $("${curl[@]}" "$url") == 2400 ]] || fail "a write was not read back"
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
  awk '/^```/ && inside { exit } inside; /^```rust/ { inside = 1 }' cache/README.md >"$scratch/src/main.rs"
  [[ $(cd "$scratch" && cargo run) == '["kettle"], Loaded' ]] || fail "the README's example printed something else"
}

(($#)) || set -- tls example package git
for check; do
  case $check in
    tls) check_tls ;;
    example) check_example ;;
    package) check_package ;;
    git) check_git ;;
    *) fail "usage: $0 [tls|example|package|git]..." ;;
  esac
  echo "stampede-cache: $check is in order."
done

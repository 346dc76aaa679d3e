#!/usr/bin/env bash
# Installs the programs that the benchmark measures against: wrk, PgBouncer and HAProxy with apt, k6 and oha into .tools/peers.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/asking.sh
source scripts/asking.sh
peers=$PWD/.tools/peers
PATH=$PATH:$peers/bin:/usr/sbin
mkdir -p "$peers/bin"

if ! command -v wrk >/dev/null || ! command -v pgbouncer >/dev/null || ! command -v haproxy >/dev/null; then
  apt_install wrk pgbouncer haproxy
fi
if ! command -v k6 >/dev/null; then
  conda=$(command -v micromamba || command -v conda) || give_up "Install k6, or micromamba so that this can."
  "$conda" create --yes --quiet --prefix "$peers/k6" --override-channels --channel conda-forge k6=1.2.3
  ln -sf ../k6/bin/k6 "$peers/bin"
fi
if ! command -v oha >/dev/null; then
  # Built as a dependency, because only then does cargo pick libraries that this version of Rust can compile.
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  cargo init --quiet --lib --name peers --vcs none
  cargo add --quiet oha@=1.17.0
  cargo build --release --package oha --target-dir target
  install target/release/oha "$peers/bin"
fi

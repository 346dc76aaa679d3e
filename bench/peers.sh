#!/usr/bin/env bash
# Installs the programs that the benchmark measures against: wrk and PgBouncer with apt, k6 and oha into .tools/peers.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/asking.sh
source scripts/asking.sh
peers=$PWD/.tools/peers
PATH=$PATH:$peers/bin:/usr/sbin

if ! command -v wrk >/dev/null || ! command -v pgbouncer >/dev/null; then
  apt_install wrk pgbouncer
fi
if ! command -v k6 >/dev/null; then
  conda=$(command -v micromamba || command -v conda) || give_up "Install k6, or micromamba so that this can."
  "$conda" create --yes --quiet --prefix "$peers/k6" --override-channels --channel conda-forge k6=1.2.3
  mkdir -p "$peers/bin"
  ln -sf ../k6/bin/k6 "$peers/bin"
fi
# Without --locked, cargo picks newer dependencies that oha does not compile with.
command -v oha >/dev/null || cargo install --locked --version 1.17.0 --root "$peers" oha

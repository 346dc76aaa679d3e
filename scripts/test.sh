#!/usr/bin/env bash
# What `make test` runs, once the servers can be had. It first installs the other programs that the tests start.
#
#   test.sh [CARGO TEST ARGUMENT...]
set -euo pipefail
# shellcheck source=scripts/asking.sh
source "$(dirname "$0")/asking.sh"

find_browser() {
  local name
  for name in "${CHROMIUM:-chromium}" chromium-browser google-chrome \
    '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome'; do
    command -v "$name" && return
  done
}

missing=
find_browser >/dev/null || missing+=" chromium"
command -v curl >/dev/null || missing+=" curl"
command -v openssl >/dev/null || missing+=" openssl"
command -v ps >/dev/null || missing+=" procps"
# The tests of failover start their Redis servers as programs, even where the others are containers.
command -v "${REDIS_SERVER:-redis-server}" >/dev/null || missing+=" redis-server"
if [ -n "$missing" ]; then
  command -v apt-get >/dev/null ||
    give_up "The tests also need:$missing. Install them, and run this again. CHROMIUM may name Chrome instead."
  # shellcheck disable=SC2086 # It is a list of words.
  apt_install $missing >&2
fi
CHROMIUM=$(find_browser) || give_up "Chromium was not found: name its program, or Chrome's, in CHROMIUM."
export CHROMIUM

[ "${STAMPEDE_BACKEND:-auto}" != auto ] || export STAMPEDE_BACKEND=$FOUND_BACKEND
# The cache's tests use testcontainers directly, which does not know Docker's contexts.
if [ "$STAMPEDE_BACKEND" = docker ] && [ -z "${DOCKER_HOST:-}" ]; then
  host=$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null) && export DOCKER_HOST=$host
fi
# The tests mostly wait, so more go at once than a small machine has cores.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-8}
echo "Testing on the $STAMPEDE_BACKEND backend"
cargo_test() { cargo test --locked --profile quick --workspace "$@"; }
if (($#)); then
  cargo_test "$@"
else
  # Named, so that the cache's example is not built as well: its text is among the doc tests.
  cargo_test --tests
  cargo_test --doc
fi

#!/usr/bin/env bash
# Runs a command where PostgreSQL and Redis can be had, and sets FOUND_BACKEND to say how.
# Docker comes first, then local programs. Only if both are missing does it install anything.
#
#   with-servers.sh STAMPEDE_BINARY COMMAND [ARGUMENT...]
set -euo pipefail
stampede=$1
shift

# Under root, Postgres runs as `nobody`, who cannot enter root's home.
if [ "$(id -u)" = 0 ]; then data=/opt; else data=${XDG_DATA_HOME:-$HOME/.local/share}; fi
conda_env=$data/stampede-servers
export PATH=$PATH:$conda_env/bin

# shellcheck source=scripts/asking.sh
source "$(dirname "$0")/asking.sh"

install_servers() {
  local conda
  if conda=$(command -v micromamba || command -v conda); then
    say "Installing PostgreSQL and Redis from conda-forge into $conda_env. Delete that folder to remove them."
    "$conda" create --yes --quiet --prefix "$conda_env" --override-channels --channel conda-forge \
      'postgresql=17' redis-server
  elif command -v apt-get >/dev/null; then
    apt_install postgresql redis-server
  elif command -v brew >/dev/null; then
    say "Installing PostgreSQL and Redis with Homebrew."
    brew install postgresql@17 redis
  else
    give_up "Install PostgreSQL and Redis, or start Docker: there is no micromamba, conda, apt or brew here."
  fi
}

FOUND_BACKEND=$("$stampede" doctor --print-backend)
if [ "$FOUND_BACKEND" = none ]; then
  install_servers >&2
  FOUND_BACKEND=$("$stampede" doctor --print-backend)
  [ "$FOUND_BACKEND" != none ] || give_up "$("$stampede" doctor)"
fi
export FOUND_BACKEND
exec "$@"

# shellcheck shell=bash
# For the install.sh of a real application, which sources this from its own folder.

# shellcheck source=scripts/asking.sh
source ../../scripts/asking.sh

name=$(basename "$PWD")
build=$(cd ../.. && realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/applications/$name")
mkdir -p "$build"
# A settings file cannot read CARGO_TARGET_DIR, so it finds the products through this link.
ln -sfn "$build" .build

need_debian() {
  local package missing=()
  command -v apt-get >/dev/null || give_up "This needs Debian's packages $*. Run it on Debian 12, or in a container of it."
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) = installed ]] || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

need_python_packages() {
  if [[ ! -x $build/venv/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || need_debian python3-venv
    python3 -m venv "$build/venv"
  fi
  cmp --silent requirements.txt "$build/requirements.txt" && return
  say "Installing $name into $build."
  "$build/venv/bin/pip" install --quiet --disable-pip-version-check --requirement requirements.txt
  cp requirements.txt "$build"
}

postgres_programs() {
  local program
  if program=$(command -v postgres); then
    dirname "$(realpath "$program")"
  else
    compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || need_debian postgresql >&2
    dirname "$(printf '%s\n' /usr/lib/postgresql/*/bin/postgres | sort --version-sort | tail -n 1)"
  fi
}

# need_dump FUNCTION FILE...: runs FUNCTION on a disposable Postgres, and dumps that, unless no FILE has changed since.
need_dump() {
  local recipe
  recipe=$(cat install.sh "${@:2}" | cksum)
  [[ -f $build/dump.sql && $(cat "$build/recipe" 2>/dev/null) = "$recipe" ]] && return
  say "Making the database of $name. This is done once, and can take a few minutes."
  programs=$(postgres_programs)
  # None of the user's own servers may be reached.
  unset REDIS_URL "${!PG@}"
  PGHOST=$(mktemp -d)
  export PGHOST PGPORT=5432 PGUSER=postgres PGPASSWORD=unchecked PGDATABASE=postgres
  owner=(env --chdir "$PGHOST" LC_ALL=C)
  # Postgres refuses to run as root.
  if ((EUID == 0)); then
    chown nobody "$PGHOST"
    owner+=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  fi
  trap '"${owner[@]}" "$programs/pg_ctl" stop --silent -D data --mode immediate || true; rm -rf "$PGHOST"' EXIT
  "${owner[@]}" "$programs/initdb" -D data --username postgres --auth trust --encoding UTF8 --no-sync >/dev/null
  "${owner[@]}" "$programs/pg_ctl" start --silent -D data --log log --options "-F -h '' -k '$PGHOST'"
  "$1"
  rm -f "$build/recipe"
  "$programs/pg_dump" --no-owner --file "$build/dump.sql"
  echo "$recipe" >"$build/recipe"
}

#!/usr/bin/env bash
# Installs stampede as a user would, and makes a run with that one file in an empty folder.
#
#   check-install.sh archive   from the archive that `make dist` makes
#   check-install.sh git       with `cargo install --git`, from the last commit
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/bin" "$scratch/empty"

case ${1:-} in
  archive)
    tar -C "$scratch" -xzf "$(scripts/dist.sh)"
    mv "$scratch"/stampede-*/stampede "$scratch/bin"
    rm -r "$scratch"/stampede-*
    ;;
  git)
    # The project's target folder saves building most dependencies again. Optimising
    # what is left would take minutes, and show nothing about installing it.
    unoptimised=()
    for package in stampede stampede-service stampede-cache sqlx-core sqlx-postgres; do
      unoptimised+=(--config "profile.release.package.$package.opt-level=0")
    done
    cargo install --locked --git "file://$PWD" --rev "$(git rev-parse HEAD)" --root "$scratch" \
      --target-dir "${CARGO_TARGET_DIR:-target}" "${unoptimised[@]}" stampede
    # That moved the binary out of the target folder.
    cargo build --release --locked --workspace --bin stampede
    ;;
  *)
    echo "usage: $0 archive|git" >&2
    exit 2
    ;;
esac

[[ $(ls "$scratch/bin") == stampede ]] || {
  echo "more than one binary was installed" >&2
  exit 1
}
cd "$scratch/empty"
../bin/stampede run --small --strategy singleflight --slo 30s --require 'origin.queries==1'
test -s runs/*/report.html
echo "The binary installed from $1 runs by itself."

#!/usr/bin/env bash
# The steps of action.yml, which hands over its inputs as variables so that none is ever run as a command.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
home=$RUNNER_TEMP/stampede
wheels=$RUNNER_TEMP/stampede-wheel
usual_baseline=stampede-baseline.json

# A branch's name would go on meaning an old wheel, so a kept one is known by its source.
fingerprint() {
  local digest
  digest=$(cd "$checkout" && find Cargo.* cache service loadtest sql -type f -print0 | sort -z | xargs -0 cat | git hash-object --stdin)
  echo "fingerprint=$digest" >>"$GITHUB_OUTPUT"
}

find_wheel() {
  [ ! -d "$wheels" ] || return 0
  if [ -n "$TAG" ] && gh release download "$TAG" --repo "$REPOSITORY" --pattern '*.whl' --dir "$wheels"; then return; fi
  echo "::notice::This version of stampede has no released wheel, so one is compiled and kept. That takes minutes."
  "$checkout/scripts/dist.sh" "$wheels"
}

install() {
  local source=("$WHEEL")
  if [ -z "$WHEEL" ]; then
    find_wheel
    # pip picks the one for this machine.
    source=(--find-links "$wheels" stampede-audit)
  fi
  python3 -m venv "$home/venv"
  "$home/venv/bin/pip" install --quiet --disable-pip-version-check --no-index --force-reinstall "${source[@]}"
  # Alone in its folder, or this Python would come before the service's.
  mkdir -p "$home/bin"
  ln -sf "$home/venv/bin/stampede" "$home/bin"
  echo "$home/bin" >>"$GITHUB_PATH"
}

gate() {
  local folder word words=() status=0
  folder=$(mktemp -d "$home/results-XXXXXX")
  python3 -c 'import os, shlex; print(*shlex.split(os.environ["STAMPEDE_ARGS"]), "", sep="\0", end="")' >"$folder/words"
  while IFS= read -r -d '' word; do words+=("$word"); done <"$folder/words"
  rm "$folder/words"
  if [ "$STAMPEDE_COMMAND" = audit ] && [ -z "$STAMPEDE_BASELINE" ] && [ -f "$usual_baseline" ]; then
    STAMPEDE_BASELINE=$usual_baseline
  fi
  "$home/bin/stampede" "$STAMPEDE_COMMAND" ${STAMPEDE_BASELINE:+"--baseline=$STAMPEDE_BASELINE"} \
    --out "$folder/run" --junit "$folder/junit.xml" --markdown "$folder/summary.md" ${words[@]+"${words[@]}"} || status=$?
  [ ! -f "$folder/summary.md" ] || cat "$folder/summary.md" >>"$GITHUB_STEP_SUMMARY"
  printf 'status=%s\nfolder=%s\n' "$status" "$folder" >>"$GITHUB_OUTPUT"
  if [ "$status" = 1 ] && [ "$STAMPEDE_COMMAND" = audit ]; then
    echo "::notice::To accept these losses, commit run/audit.json from the artifact as ${STAMPEDE_BASELINE:-$usual_baseline}."
  fi
  exit "$status"
}

case ${1:-} in
  fingerprint) fingerprint ;;
  install) install ;;
  gate) gate ;;
  *)
    echo "usage: $0 fingerprint|install|gate" >&2
    exit 2
    ;;
esac

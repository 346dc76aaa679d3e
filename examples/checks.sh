# shellcheck shell=bash
# What both check scripts share: a scratch folder, servers that end with the script, and assertions.

examples=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
stampede=$(realpath "${STAMPEDE:-$examples/../target/quick/stampede}")
work=$(mktemp -d)
# Servers that drop root must be able to enter it.
chmod 755 "$work"
started=()

stop_servers() {
  if ((${#started[@]})); then kill "${started[@]}" 2>/dev/null || true; fi
  wait
  rm -rf "$work"
}
trap stop_servers EXIT

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# need PROGRAM...: names all that are missing at once.
need() {
  local program missing=()
  for program; do command -v "$program" >/dev/null || missing+=("$program"); done
  ((${#missing[@]} == 0)) || fail "install these, or put them on PATH: ${missing[*]}"
  [[ -x $stampede ]] || fail "run \`make quick\`, or set STAMPEDE to the binary"
}

# Below the range of outgoing ports, so that no connection takes one before its server does, and below stampede's own.
last_port=$((11000 + RANDOM % 1900))

# choose_port VARIABLE
choose_port() {
  last_port=$((last_port + 1))
  while (: <"/dev/tcp/127.0.0.1/$last_port") 2>/dev/null; do last_port=$((last_port + 1)); done
  printf -v "$1" %d "$last_port"
}

# start NAME COMMAND...
start() {
  "${@:2}" >"$work/$1.log" 2>&1 &
  started+=($!)
}

# await NAME COMMAND...: until the command succeeds, for up to a minute.
await() {
  local deadline=$((SECONDS + 60))
  until "${@:2}" >"$work/attempt" 2>&1; do
    ((SECONDS < deadline)) || fail "$1 did not start: $(tail -n 20 "$work/attempt" "$work/$1.log" 2>&1)"
    sleep 0.1
  done
}

# expect NAME STATUS CONDITION ARGUMENT...: runs stampede, and checks its exit status and, with jq, its summary.
expect() {
  local name=$1 wanted=$2 condition=$3 status=0
  "$stampede" "${@:4}" --json --out "$work/$name.run" >"$work/summary" 2>"$work/progress" || status=$?
  if [[ $status != "$wanted" ]] || ! jq -e "$condition" "$work/summary" >/dev/null; then
    jq -c "{result, reason, outcome, origin, herd, doubts}" "$work/summary" >&2 || true
    cat "$work/progress" >&2
    fail "$name: wanted status $wanted and $condition, and got status $status"
  fi
  jq -r --arg name "$name" '"ok  \($name): \(.result), because \(.reason)"' "$work/summary"
}

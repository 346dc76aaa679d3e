#!/usr/bin/env bash
# Runs a command beside one poolcounterd, and sets POOL_COUNTER to its address.
# No instance can start the daemon, because it must outlive the one that the audit kills.
#
#   with-poolcounter.sh COMMAND [ARGUMENT...]
set -euo pipefail

# Its port is fixed, so each daemon takes a loopback address of its own.
export POOL_COUNTER=127.$((($$ >> 16) + 1)).$((($$ >> 8) & 255)).$(($$ & 255))
# It ends with this script, however that ends.
setpriv --pdeathsig KILL "$(dirname "$0")/.build/poolcounter/usr/bin/poolcounterd" -l "$POOL_COUNTER" &
# Without the daemon MediaWiki would quietly parse with no lock, so give it time to fail.
sleep 0.2
kill -0 $! 2>/dev/null || { echo "poolcounterd did not start. Run install.sh, or stop what listens on port 7531." >&2; exit 2; }
"$@"

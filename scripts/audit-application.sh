#!/usr/bin/env bash
# Installs one of the real applications under examples/, and audits it.
#
#   audit-application.sh STAMPEDE_BINARY NAME [ARGUMENT...]
set -euo pipefail
audit=("$(realpath "$1")" audit "${@:3}")
folder=$(dirname "$0")/../examples/${2%-poolcounter}
[[ $2 != *-poolcounter ]] || audit=(./with-poolcounter.sh "${audit[@]}" --settings poolcounter.toml)

# Status 1 would be taken for a lost scenario.
"$folder/install.sh" || exit 3
cd "$folder"
# The audit hides the values of variables, and these would hide the application's name in its keys and tables.
unset ONLY MAKEFLAGS
# Instances are killed, and cannot remove their own folders. Some of their processes run as `nobody`.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
TMPDIR=$scratch "${audit[@]}"

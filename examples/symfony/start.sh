#!/usr/bin/env bash
# One instance: nginx before PHP-FPM.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=examples/nginx.sh
source ../nginx.sh

export SOCKET=$socket HOST_LOCK=$folder/lock
touch "$HOST_LOCK"
"$(compgen -c php-fpm | sort | tail -n 1)" --nodaemonize --allow-to-run-as-root --fpm-config fpm.conf &
run_nginx "include /etc/nginx/fastcgi_params; fastcgi_param SCRIPT_FILENAME $PWD/index.php; fastcgi_pass unix:$socket;"

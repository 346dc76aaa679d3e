#!/usr/bin/env bash
# One instance: nginx before PHP-FPM.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=examples/nginx.sh
source ../nginx.sh

export SOCKET=$socket MW_CONFIG_FILE=$PWD/LocalSettings.php
# APCu is off, so that MediaWiki caches the same things whether or not it is installed.
"$(compgen -c php-fpm | sort | tail -n 1)" --nodaemonize --allow-to-run-as-root --fpm-config fpm.conf -d apc.enabled=0 &
run_nginx "
  set \$script index.php;
  if (\$uri = /api.php) { set \$script api.php; }
  include /etc/nginx/fastcgi_params;
  fastcgi_param SCRIPT_FILENAME /usr/share/mediawiki/\$script;
  fastcgi_pass unix:$socket;"

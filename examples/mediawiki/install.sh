#!/usr/bin/env bash
# Installs Debian's MediaWiki, and makes a database with an article in it.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=examples/applications.sh
source ../applications.sh

maintain() { php "/usr/share/mediawiki/maintenance/$1.php" --quiet "${@:2}"; }

seed() {
  # The installer refuses to run beside settings, and those that it writes are not used.
  MW_CONFIG_FILE=$build/none.php maintain install --confpath "$PGHOST" --dbtype postgres --dbserver "$PGHOST" \
    --dbname "$PGDATABASE" --dbuser "$PGUSER" --dbpass "$PGPASSWORD" --pass "$(mktemp -u XXXXXXXXXXXXXXXX)" Wiki Admin \
    >"$build/install.log" || give_up "$(<"$build/install.log")"
  export MW_CONFIG_FILE=$PWD/LocalSettings.php
  maintain rebuildLocalisationCache --lang en --force
  maintain edit Template:Animal <<<"'''{{PAGENAME}}''' live in {{{home}}}."
  maintain edit Savanna <<<'Grassland with few trees.'
  maintain edit Wildebeest <article.wiki
  maintain runJobs
}

# The web server and PHP come first, or apt would choose Apache for them.
need_debian nginx-light php-fpm php-cli php-pgsql php-redis mediawiki libevent-2.1-7
# shellcheck disable=SC2016
version=$(dpkg-query --show --showformat='${source:Upstream-Version}' mediawiki)
[[ $version = 1.39.* ]] || give_up "These settings are for MediaWiki 1.39, and this is $version. Use Debian 12."

# It is unpacked and not installed, because its service would listen on every address.
if [[ ! -x $build/poolcounter/usr/bin/poolcounterd ]]; then
  (cd "$build" && apt-get download -qq poolcounter && dpkg --extract poolcounter_*.deb poolcounter && rm poolcounter_*.deb)
fi
need_dump seed LocalSettings.php article.wiki <(echo "$version")

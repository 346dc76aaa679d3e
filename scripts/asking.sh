# shellcheck shell=bash
# How the scripts that install something speak to their user.

say() { echo "$*" >&2; }

give_up() {
  say "$1"
  exit 3
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    sh -c "$1"
    return
  fi
  [ -t 0 ] || give_up "That needs sudo, and there is no terminal to ask on. Run: sudo sh -c '$1'"
  read -r -p "Run \`$1\` with sudo? [y/N] " answer
  case $answer in
    y | Y | yes) sudo sh -c "$1" ;;
    *) give_up "Nothing was installed." ;;
  esac
}

apt_install() {
  say "Installing $* with apt, which may also start a server as a service."
  as_root "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $*"
}

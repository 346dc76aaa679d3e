#!/bin/sh
# Makes a picture for the manual from real runs. Run it on an idle machine.
#
#   scripts/picture.sh compare [FLAG...]    naive beside xfetch, in one herd
#   scripts/picture.sh limit [FLAG...]      the limits of naive and shield
#
# STAMPEDE names the program, CHROMIUM the browser and PICTURE the file to write.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
stampede=${STAMPEDE:-$root/target/release/stampede}
chromium=${CHROMIUM:-chromium}
width=1100

command=${1:-}
case $command in
    compare)
        picture=naive-vs-xfetch.png strategies=--strategies=naive,xfetch
        hidden='section:last-of-type, figure:not(#pool, #origin, #latency)'
        ;;
    limit) picture=limit.png strategies=--strategy=naive,shield hidden='header, section' ;;
    *) echo "error: name the picture: compare or limit" >&2 && exit 2 ;;
esac
picture=${PICTURE:-$root/docs/$picture}
shift

if ! command -v "$chromium" >/dev/null; then
    echo "error: the picture needs Chromium: install it, or name its program in CHROMIUM" >&2
    exit 3
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM HUP

# An inconclusive run exits with 3, so it never becomes the picture.
"$stampede" "$command" "$strategies" --out "$scratch/runs" "$@"

# The picture is the report itself, cut to its verdict, its table and its main charts.
page=$scratch/picture.html
style="<style>h2, footer, .scroll + .footnote, $hidden { display: none } main { padding: 24px } section { margin-top: 12px }</style>"
measure='<script>document.body.dataset.height = Math.ceil(document.body.getBoundingClientRect().height)</script>'
sed -e "s|</head>|$style&|" -e "s|</body>|$measure&|" "$scratch/runs/report.html" >"$page"

# The sandbox refuses to start as root, and the page is our own.
browse() {
    "$chromium" --headless --no-sandbox --disable-gpu --hide-scrollbars --virtual-time-budget=5000 \
        --blink-settings=preferredColorScheme=1 --user-data-dir="$scratch/profile" "$@" "$page" 2>"$scratch/log" ||
        { cat "$scratch/log" >&2 && return 3; }
}
height=$(browse --window-size=$width,800 --dump-dom | sed -n 's/.*<body data-height="\([0-9]*\)".*/\1/p')
browse --window-size="$width,${height:?Chromium did not draw the report}" --force-device-scale-factor=1.5 \
    --screenshot="$scratch/picture.png"
mv "$scratch/picture.png" "$picture"
echo "Wrote $picture"

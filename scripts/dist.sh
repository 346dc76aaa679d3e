#!/usr/bin/env bash
# Packs this machine's release binary into dist/, with a checksum, and prints the archive's path.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cargo build --release --locked --workspace --bin stampede
binary=${CARGO_TARGET_DIR:-target}/release/stampede
version=$("$binary" --version)
name=stampede-${version#stampede }-$(rustc -vV | sed -n 's/^host: //p')

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p dist "$stage/$name/completions"
cp -R "$binary" LICENSE README.md docs "$stage/$name"
strip "$stage/$name/stampede"
"$binary" completions bash >"$stage/$name/completions/stampede.bash"
"$binary" completions zsh >"$stage/$name/completions/_stampede"
"$binary" completions fish >"$stage/$name/completions/stampede.fish"

# The variable keeps macOS's tar from adding ._ files.
COPYFILE_DISABLE=1 tar -C "$stage" -czf "dist/$name.tar.gz" "$name"
if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi
(cd dist && "${sum[@]}" "$name.tar.gz" >"$name.tar.gz.sha256")
echo "dist/$name.tar.gz"

#!/usr/bin/env bash
# Builds a wheel and an archive of one binary for this kind of machine, with checksums.
#
#   dist.sh [FOLDER [PROFILE]]     dist/ and release, unless they are given
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
out=${1:-dist}
profile=${2:-release}

packages=(maturin==1.17.3)
portable=()
if [ "$(uname)" = Linux ]; then
  # zig links against glibc 2.28, whichever this machine has. maturin refuses a binary that needs a later one.
  packages+=(ziglang==0.17.1)
  portable=(--zig --compatibility manylinux_2_28)
fi
tools=$PWD/.tools/dist
[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
PATH=$tools/bin:$PATH maturin build --profile "$profile" ${portable[@]+"${portable[@]}"} --out "$stage/files"

python3 -m zipfile --extract "$stage"/files/*.whl "$stage/wheel"
install "$stage"/wheel/*.data/scripts/stampede "$stage"
version=$("$stage/stampede" --version)
name=stampede-${version#stampede }-$(rustc --print host-tuple)
mkdir -p "$stage/$name/completions"
cp "$stage/stampede" "$stage/$name"
# The manual, and the module that an audit's report points to.
tar -c LICENSE README.md CHANGELOG.md docs cache/README.md examples/cure/herd_cache.py | tar -x -C "$stage/$name"
"$stage/stampede" completions bash >"$stage/$name/completions/stampede.bash"
"$stage/stampede" completions zsh >"$stage/$name/completions/_stampede"
"$stage/stampede" completions fish >"$stage/$name/completions/stampede.fish"
# The variable keeps macOS's tar from adding ._ files.
COPYFILE_DISABLE=1 tar -C "$stage" -czf "$stage/files/$name.tar.gz" "$name"

if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi
mkdir -p "$out"
for file in "$stage"/files/*; do
  file=${file##*/}
  mv "$stage/files/$file" "$out"
  (cd "$out" && "${sum[@]}" "$file" >"$file.sha256")
  echo "$out/$file"
done

# shellcheck shell=bash
# The parts of .ci/run.

tools=/tmp/stampede-ci-tools
# Last, because valkey-server installs a redis-server too, which must not stand in for Debian's.
export PATH=$PATH:$tools/bin
export STAMPEDE_BACKEND=local
# Copies, so that these parts neither wait for cargo's lock nor lose their binary to another build.
binary=$PWD/.tools/ci/stampede
scenarios=$PWD/.tools/ci/scenarios

make_without_building() { make --assume-old=quick STAMPEDE="$binary" "$@"; }

# Where there is no image registry, this builds images from Debian's servers.
find_images() {
  local images
  [ -x ../shared/bin/stand-in-images ] || return 0
  images=$(../shared/bin/stand-in-images)
  eval "$images"
}

part_tools() {
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends postgresql redis-server prometheus chromium nginx-light \
    curl jq openssl shellcheck python3-venv python3-jsonschema g++ >/dev/null
  micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge \
    valkey-server actionlint kubernetes-server kubernetes-client etcd ruff mypy
  find_images
  python3 scripts/field_guide --install django lru-cache cure nginx
}

part_build() {
  make quick
  install -D "${CARGO_TARGET_DIR:-target}/quick/stampede" "$binary"
  local built
  built=$(cargo test --locked --profile quick --workspace --test scenarios --no-run --message-format json-render-diagnostics)
  install "$(grep -o '[^"]*/deps/scenarios-[0-9a-f]*' <<<"$built" | tail -1)" "$scenarios"
}

part_style() {
  cargo fmt --check
  git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck -x
  scripts/check-workflows.sh
  git ls-files -z '*.py' | xargs -0 ruff check
  python3 -m unittest discover bench
}

part_test_build() {
  cargo test --locked --profile quick --workspace --tests --no-run
  cargo test --locked --profile quick --workspace --test outside --no-run
  cargo build --locked --profile quick --workspace --example service
}

part_lints() {
  # In this profile they share the tests' build of the macros and the C libraries.
  cargo clippy --locked --profile quick --workspace --all-targets -- -D warnings
  cargo clippy --locked --profile quick --workspace --test scenarios --test outside -- -D warnings
  RUSTDOCFLAGS='-D warnings' cargo doc --locked --profile quick --no-deps
}

part_types() {
  local source
  for source in bench scripts/dashboards scripts/field_guide; do mypy --strict --ignore-missing-imports "$source"; done
  # One at a time, because each service is a module named `app`.
  for source in examples/*/app.py examples/{nginx,django,django-cms,pretix}; do
    MYPYPATH=examples mypy --strict --no-namespace-packages --ignore-missing-imports "$source"
  done
}

# Unoptimised, since the release profile would take a quarter of the time that all the checks have.
part_dist() { CARGO_PROFILE_DEV_DEBUG=false scripts/dist.sh .tools/ci/dist dev; }

part_wheel() { scripts/check-dist.sh .tools/ci/dist; }

part_package() { make_without_building check-outside ARGS=library::; }

part_fuzz() { fuzz/run.sh 15; }

part_herds() { "$scenarios" --nocapture herds; }

part_traffic() { "$scenarios" --nocapture traffic; }

part_audits() { make_without_building audits ARGS='--jobs 5'; }

part_examples() { make_without_building examples; }

part_cure() { make cure; }

part_shards() {
  find_images
  make_without_building shards
}

part_dashboards() {
  local schemas=../shared/grafana-schema
  [ -d "$schemas" ] || schemas=
  find_images
  # Debian's Python, which has jsonschema.
  /usr/bin/python3 scripts/dashboards/check.py --binary "$binary" ${schemas:+--schemas "$schemas"}
}

part_tests() { make test; }

part_containers() {
  find_images
  # All have passed on a local Redis, and a container is slow to start. These use each way of starting one.
  STAMPEDE_BACKEND=docker make test ARGS='--test cache -- contract::naive:: contract::shield:: outages:: setup:: tls:: additions::'
  # Those that start, count at, break and stop containers.
  STAMPEDE_BACKEND=docker make test ARGS='--test cli -- run::cleanup run::serve audit::gate audit::leftovers naive_fills each_server'
  make test ARGS='--test cli -- --ignored audit::pages::'
}

part_library() { make_without_building check-outside ARGS='rolling:: example::'; }

part_installing() { make_without_building check-outside ARGS=install::; }

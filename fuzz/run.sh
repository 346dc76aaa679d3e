#!/usr/bin/env bash
# Fuzzes each of the relay's two decoders for this many seconds (default: 60). It needs a C++ compiler, for libFuzzer.
set -euo pipefail
cd "$(dirname "$0")"

# The flags of cargo-fuzz without its sanitizer, which needs nightly Rust and has no unsafe code to check here.
RUSTFLAGS='-Cdebug-assertions -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4'
for part in inline-8bit-counters pc-table trace-compares; do
  RUSTFLAGS+=" -Cllvm-args=-sanitizer-coverage-$part"
done
export RUSTFLAGS
for protocol in postgres redis; do
  mkdir -p "corpus/$protocol" artifacts
  # With a target, the flags leave build scripts alone.
  cargo run --release --target "$(rustc --print host-tuple)" --bin "$protocol" -- "corpus/$protocol" \
    -dict="$protocol.dict" -artifact_prefix=artifacts/ -max_len=2048 -max_total_time="${1:-60}" -verbosity=0 -print_final_stats=1
done

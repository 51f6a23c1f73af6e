#!/usr/bin/env bash
# Builds one package as wasm, with the given profile: tests/setup/wasm.sh PACKAGE PROFILE
set -euo pipefail

cargo fetch -q --locked --target wasm32-unknown-unknown
# Panic locations would otherwise carry this machine's paths into what is shipped.
for registry in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do remap+=" --remap-path-prefix=$registry/="; done
export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS="${CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS:-}$remap"
exec cargo rustc -q --locked -p "$1" --lib --crate-type cdylib --profile "$2" --target wasm32-unknown-unknown

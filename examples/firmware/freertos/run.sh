#!/usr/bin/env bash
# Builds the node against dist/c, and boots it in QEMU. Time is virtual, so every run is the same.
set -euo pipefail
cd "$(dirname "$0")"
root=$(cd ../../.. && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
build=$target/freertos

cargo build --locked --manifest-path "$root/Cargo.toml" -p weir-cli
[ -d "$build/crates/freertos-next" ] || cargo vendor -q --locked --respect-source-config --manifest-path kernel/Cargo.toml "$build/crates"
cmake -S . -B "$build" -DWEIR_C="$root/dist/c" -DWEIR="$target/debug/weir" -DFREERTOS="$build/crates/freertos-next/FreeRTOS-Kernel" >/dev/null
cmake --build "$build" >/dev/null
./qemu.sh microbit "$build/node"

#!/usr/bin/env bash
# Writes the header, a library for each target, and the CMake file into a folder: embedded/c/dist.sh FOLDER
set -euo pipefail
mkdir -p "$1"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/../../target}
host=$(rustc -vV | sed -n 's/^host: //p')
# Rust's own linker and objcopy know every target.
sysroot=$(rustc --print sysroot)
llvm() { LD_LIBRARY_PATH=$sysroot/lib "$sysroot/lib/rustlib/$host/bin/$1" "${@:2}"; }

cbindgen -q --output "$out/weir.h"
cp CMakeLists.txt "$out"
mapfile -t exports < <(sed -nE 's/^(extern .*|[a-z].*[ *])(weir_[a-z_]+)[(;].*/\2/p' <(grep -v '^typedef\|^}' "$out/weir.h"))

for target in thumbv6m-none-eabi thumbv7em-none-eabihf riscv32imc-unknown-none-elf "$host"; do
  cargo build -q --locked --release --target "$target"
  built=$CARGO_TARGET_DIR/$target/release
  # The application has a memcpy, and Rust's takes 800 bytes. Weir's calls get another name, so that Rust's is not linked.
  ar p "$built/libweir.a" "$(ar t "$built/libweir.a" | grep '^weir-')" >"$built/own.o"
  llvm rust-objcopy --redefine-sym={memcpy,__aeabi_memcpy{,4,8}}=application_memcpy "$built/own.o"
  # Rust's other routines, such as soft float, would silently replace the application's. So link those that Weir needs into
  # one object, and hide all but Weir's names. Each function keeps its section, for the application's linker to drop.
  llvm rust-lld -flavor gnu -r --unique --gc-sections "${exports[@]/#/-u}" -o "$built/weir.o" "$built/own.o" "$built/libweir.a"
  llvm rust-objcopy --wildcard --keep-global-symbol='weir_*' --redefine-sym=application_memcpy=memcpy \
    --strip-debug --remove-section='.llvm*' --remove-section=.comment "$built/weir.o"
  if nm --undefined-only "$built/weir.o" | grep a_panic_is_reachable; then exit 1; fi
  mkdir -p "$out/$target"
  rm -f "$out/$target/libweir.a"
  ar crsD "$out/$target/libweir.a" "$built/weir.o"
done

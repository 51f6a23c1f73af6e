#!/usr/bin/env bash
# Makes the cross targets usable, then runs the command that it was given:
#   tests/setup/targets.sh cargo build --target thumbv6m-none-eabi
# rustup is tried first. Where it cannot download, each target's standard library is built from
# source into a cache folder, and the installed toolchain stays as it was.
set -euo pipefail

targets=(thumbv6m-none-eabi thumbv7em-none-eabihf riscv32imc-unknown-none-elf wasm32-unknown-unknown)
toolchain=$(rustc --print sysroot)
version=$(rustc -vV | sed -n 's/^release: //p')
host=$(rustc -vV | sed -n 's/^host: //p')
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weir/rust-$version
sysroot=$cache/sysroot

fetch_library_source() {
  local source=$toolchain/lib/rustlib/src
  if [ ! -d "$source" ]; then
    command -v micromamba >/dev/null || {
      echo "rustup cannot add the cross targets, and micromamba is not here to fetch their source" >&2
      exit 1
    }
    source=$cache/source/lib/rustlib/src
    [ -d "$source" ] || micromamba create -qy --no-deps -p "$cache/source" -c conda-forge "rust-src=$version"
  fi
  mkdir -p "$sysroot/lib/rustlib"
  ln -sfn "$source" "$sysroot/lib/rustlib/src"
  ln -sfn "$toolchain/lib/rustlib/$host" "$sysroot/lib/rustlib/$host"
}

build_library() {
  local target=$1 crates=core,alloc work=$cache/build
  if [[ $target == wasm32-* ]]; then crates=std,panic_abort; fi
  echo "Building the standard library for $target"
  fetch_library_source
  rm -rf "$work" && mkdir -p "$work/src" "$work/staged/lib"
  printf '[package]\nname = "empty"\nedition = "2024"\n[workspace]\n' >"$work/Cargo.toml"
  echo '#![no_std]' >"$work/src/lib.rs"
  # Cargo looks for the source under the sysroot that rustc reports.
  printf '#!/bin/sh\nexec "%s" --sysroot "%s" "$@"\n' "$toolchain/bin/rustc" "$sysroot" >"$work/rustc"
  chmod +x "$work/rustc"
  (cd "$work" && RUSTC=$work/rustc RUSTC_BOOTSTRAP=1 \
    RUSTFLAGS="-Cembed-bitcode=yes -Zforce-unstable-if-unmarked" \
    cargo build -q --release --target "$target" --target-dir target "-Zbuild-std=$crates")
  find "$work/target/$target/release/deps" \( -name '*.rlib' -o -name '*.rmeta' \) ! -name 'libempty-*' \
    -exec cp {} "$work/staged/lib" \;
  # One rename, so that an interrupted build never looks finished.
  mv "$work/staged" "$sysroot/lib/rustlib/$target"
  rm -rf "$work"
}

for target in "${targets[@]}"; do
  if [ -d "$toolchain/lib/rustlib/$target" ]; then continue; fi
  if [ ! -d "$sysroot/lib/rustlib/$target" ]; then
    if rustup target add "$target" >/dev/null 2>&1; then continue; fi
    build_library "$target"
  fi
  name=${target^^}
  export "CARGO_TARGET_${name//-/_}_RUSTFLAGS=--sysroot $sysroot"
done

exec "$@"

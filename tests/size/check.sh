#!/usr/bin/env bash
# Fails when the rule loader and the engine, as gzipped wasm, outgrow their budget.
set -euo pipefail
cd "$(dirname "$0")/../.."

budget=120000
cargo build -q --locked -p weir-size --profile wasm --target wasm32-unknown-unknown
bytes=$(gzip -9 <"${CARGO_TARGET_DIR:-target}/wasm32-unknown-unknown/wasm/weir_size.wasm" | wc -c)
echo "The rule loader and the engine are $bytes bytes of gzipped wasm, and the budget is $budget."
((bytes <= budget))

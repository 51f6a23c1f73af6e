#!/bin/sh
# Bundles the Worker as Wrangler would, and serves it with workerd, which gets any further arguments. `make run-worker`
set -eu
cd "$(dirname "$0")"
mkdir -p build/storage
esbuild worker.ts --bundle --format=esm --conditions=workerd --external:cloudflare:workers \
  --loader:.wasm=copy --asset-names='[name]' --outdir=build --log-level=warning
exec workerd serve workerd.capnp "$@"

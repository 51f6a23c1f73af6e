using Workerd = import "/workerd/workerd.capnp";

const config :Workerd.Config = (
  services = [(name = "main", worker = (
    modules = [
      (name = "worker.js", esModule = embed "worker.js"),
      (name = "weir-js", esModule = embed "../../../node_modules/weir-js/workerd.mjs"),
      (name = "weir.wasm", wasm = embed "../../../node_modules/weir-js/weir.wasm"),
    ],
    # From before Workers had FinalizationRegistry.
    compatibilityDate = "2025-01-01",
  ))],
  sockets = [(name = "main", address = "127.0.0.1:0", http = (), service = "main")],
);

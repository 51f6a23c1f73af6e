# The Worker twice over, as two isolates on two ports, with one Durable Object namespace between them.
using Workerd = import "/workerd/workerd.capnp";

const modules :List(Workerd.Worker.Module) = [
  (name = "worker.js", esModule = embed "build/worker.js"),
  (name = "weir.wasm", wasm = embed "build/weir.wasm"),
];

const config :Workerd.Config = (
  services = [
    (name = "first", worker = (
      modules = .modules,
      compatibilityDate = "2026-01-01",
      bindings = [(name = "QUOTA", durableObjectNamespace = "Quota")],
      durableObjectNamespaces = [(className = "Quota", uniqueKey = "quota", enableSql = true)],
      durableObjectStorage = (localDisk = "storage"),
    )),
    (name = "second", worker = (
      modules = .modules,
      compatibilityDate = "2026-01-01",
      bindings = [(name = "QUOTA", durableObjectNamespace = (className = "Quota", serviceName = "first"))],
    )),
    (name = "storage", disk = (path = "build/storage", writable = true)),
  ],
  sockets = [
    (name = "first", address = "127.0.0.1:8787", http = (), service = "first"),
    (name = "second", address = "127.0.0.1:8788", http = (), service = "second"),
  ],
);

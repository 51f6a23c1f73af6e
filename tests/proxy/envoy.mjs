// Starts real Envoy, with its listener from file-based xDS so that a test can change it.

import { mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { eventually, start } from "../js/support.mjs";

export const typed = (name, type, settings) => ({
  name,
  typed_config: { "@type": `type.googleapis.com/envoy.extensions.${type}`, ...settings },
});
const socket = (port_value) => ({ socket_address: { address: "127.0.0.1", port_value: Number(port_value) } });

export function wasm(rules, { file = "dist/weir-proxy.wasm", name = "weir" } = {}) {
  const value = typeof rules === "string" ? rules : JSON.stringify(rules);
  return typed("envoy.filters.http.wasm", "filters.http.wasm.v3.Wasm", {
    config: {
      name,
      vm_config: { runtime: "envoy.wasm.runtime.v8", code: { local: { filename: file } } },
      configuration: { "@type": "type.googleapis.com/google.protobuf.StringValue", value },
    },
  });
}

/** `/direct` is answered by Envoy, and every other path by the cluster named `upstream`. */
export function listener(filters, manager = {}) {
  const routes = [
    { match: { prefix: "/direct" }, direct_response: { status: 200 } },
    { match: { prefix: "/" }, route: { cluster: "upstream" } },
  ];
  const http = typed("http", "filters.network.http_connection_manager.v3.HttpConnectionManager", {
    stat_prefix: "test",
    use_remote_address: true,
    route_config: { virtual_hosts: [{ name: "all", domains: ["*"], routes }] },
    http_filters: [...filters, typed("router", "filters.http.router.v3.Router")],
    ...manager,
  });
  const type = "type.googleapis.com/envoy.config.listener.v3.Listener";
  return { "@type": type, name: "test", address: socket(0), filter_chains: [{ filters: [http] }] };
}

/** `clusters` gives each cluster's URL. With the scheme `h2`, it is spoken to in HTTP/2. */
export async function startEnvoy(context, first, clusters, concurrency = 4, more = []) {
  const folder = mkdtempSync(join(tmpdir(), "weir-envoy-"));
  const [listeners, adminFile] = ["listeners.json", "admin"].map((name) => join(folder, name));
  const write = (resource) => {
    writeFileSync(`${listeners}.new`, JSON.stringify({ resources: [resource] }));
    renameSync(`${listeners}.new`, listeners);
  };
  write(first);
  const cluster = ([name, url]) => ({
    name,
    ...(url.startsWith("h2") && { http2_protocol_options: {} }),
    load_assignment: {
      cluster_name: name,
      endpoints: [{ lb_endpoints: [{ endpoint: { address: socket(new URL(url).port) } }] }],
    },
  });
  const bootstrap = {
    node: { id: "test", cluster: "test" },
    admin: { address: socket(0) },
    dynamic_resources: { lds_config: { path_config_source: { path: listeners } } },
    static_resources: { clusters: Object.entries(clusters).map(cluster) },
  };
  const flags = `--concurrency ${concurrency} --log-level warn --disable-hot-restart --admin-address-path`.split(" ");
  const program = start(context, "envoy", ["--config-yaml", JSON.stringify(bootstrap), ...more, ...flags, adminFile]);
  context.after(() => rmSync(folder, { recursive: true }));

  const admin = async (path) => (await fetch(`http://${readFileSync(adminFile, "utf8")}${path}`)).text();
  const stat = async (name) => Number((await admin("/stats")).split(`\n${name}: `)[1]?.split("\n")[0] ?? 0);
  const port = await eventually(async () => {
    await program.printed(/^/);
    const isReady = (await admin("/ready").catch(() => "")).startsWith("LIVE");
    return isReady && (await admin("/listeners")).match(/:(\d+)\n/)?.[1];
  }).catch((error) => Promise.reject(new Error(program.output, { cause: error })));

  return {
    program,
    port: Number(port),
    admin,
    stat,
    /** Each request has a connection of its own unless it is given an agent, so requests spread over the workers. */
    ask: (path, { body, ...options } = {}) =>
      new Promise((resolve, reject) => {
        const answered = async (response) => ({
          status: response.statusCode,
          headers: response.headers,
          body: await text(response),
        });
        request({ host: "127.0.0.1", port, path, agent: false, ...options }, (response) => resolve(answered(response)))
          .on("error", reject)
          .end(body);
      }),
    /** Gives Envoy a new listener, and waits until it has been taken up or rejected. */
    async update(resource) {
      const attempts = () => stat("listener_manager.lds.update_attempt");
      const before = await attempts();
      write(resource);
      await eventually(
        async () => (await attempts()) > before && !(await stat("listener_manager.total_listeners_warming")),
      );
    },
  };
}

/** Makes `count` calls over so many connections, and counts their statuses. */
export async function load(count, connections, call) {
  const [agent, statuses] = [new Agent({ keepAlive: true }), {}];
  let made = 0;
  const client = async () => {
    while (made < count) {
      const { status } = await call(agent, made++);
      statuses[status] = (statuses[status] ?? 0) + 1;
    }
  };
  await Promise.all(Array.from({ length: connections }, client));
  agent.destroy();
  return statuses;
}

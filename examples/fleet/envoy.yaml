# One Envoy of the fleet. It starts with no rules, and takes them from `weir serve`.
static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: 7702 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: shop
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - { name: shop, domains: ["*"], routes: [{ match: { prefix: / }, route: { cluster: upstream } }] }
                http_filters:
                  - name: envoy.filters.http.wasm
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: weir
                        vm_config:
                          runtime: envoy.wasm.runtime.v8
                          code: { local: { filename: dist/weir-proxy.wasm } }
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          value: '{"fleet": {"server": "http://127.0.0.1:7700", "server_cluster": "weir"}}'
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: weir
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints: [{ endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 7700 } } } }]
    - name: upstream
      load_assignment:
        cluster_name: upstream
        endpoints:
          - lb_endpoints: [{ endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 7705 } } } }]

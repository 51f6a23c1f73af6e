# Envoy with Weir, in front of one upstream. Run it from the repository's root: `make run-envoy`.
admin:
  address: { socket_address: { address: 127.0.0.1, port_value: 10002 } }

# These turn the ends of Weir's metric names into Prometheus labels.
stats_config:
  stats_tags:
    - { tag_name: resource, regex: '^wasmcustom\.weir_.*?(\.resource\.([^.]+))$' }
    - { tag_name: reason, regex: '^wasmcustom\.weir_.*?(\.reason\.([^.]+))' }
    - { tag_name: limit, regex: '^wasmcustom\.weir_limit_\w+(\.limit\.([^.]+))' }
    - { tag_name: cause, regex: '^wasmcustom\.weir_.*?(\.cause\.([^.]+))' }

static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: 10000 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: saas
                use_remote_address: true # Otherwise Envoy believes whatever address a client claims.
                route_config:
                  virtual_hosts:
                    - { name: saas, domains: ["*"], routes: [{ match: { prefix: / }, route: { cluster: upstream } }] }
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        text_format_source:
                          inline_string: "%REQ(:METHOD)% %REQ(:PATH)% %RESPONSE_CODE% %RESPONSE_CODE_DETAILS% %FILTER_STATE(wasm.weir_limit:PLAIN)%\n"
                http_filters:
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        users:
                          local_jwks: { inline_string: '{"keys": [{"kty": "oct", "alg": "HS256", "k": "b25seS1mb3ItdGhpcy1leGFtcGxlLWFuZC1uby1zZWNyZXQ"}]}' }
                          payload_in_metadata: payload # Weir's jwt: keys look under this name.
                      rules:
                        - match: { prefix: / }
                          requires: { requires_any: { requirements: [{ provider_name: users }, { allow_missing: {} }] } }
                  - name: envoy.filters.http.wasm
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: weir
                        failure_policy: FAIL_RELOAD # Otherwise a worker whose VM fails answers 503 for good.
                        vm_config:
                          runtime: envoy.wasm.runtime.v8
                          code: { local: { filename: dist/weir-proxy.wasm } }
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          value: "{}" # run.mts puts examples/saas/rules.yaml here, as JSON.
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: upstream
      load_assignment:
        cluster_name: upstream
        endpoints:
          - lb_endpoints: [{ endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 10001 } } } }]

# The same filter in Istio. This file has not been run: there is no cluster in this project's tests.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: weir
  namespace: shop
spec:
  selector:
    matchLabels: { app: shop }
  url: https://files.example.com/weir-proxy.wasm # Wherever you have put dist/weir-proxy.wasm.
  phase: STATS # After authentication, so that a verified claim can be a key.
  match: [{ mode: SERVER }]
  pluginConfig:
    http: { trusted_hops: 1 } # The ingress gateway.
    resources:
      shop:
        match: {}
        limits: [{ rate: 100/min, key: ip }]
        breaker: { failure_rate: 0.5 }
        timeout: 2s

# yaml-language-server: $schema=../../docs/rules.schema.json
http: { trusted_hops: 1, exempt: [192.0.2.0/24] }
limits: # A named limit is one allowance, wherever it is used.
  tenant:
    algorithm: sliding_window
    rate: 1000/min
    key: "header:x-api-key"
    overrides: { partner: { rate: 9000/min } }
resources:
  checkout:
    match: { path_prefix: /checkout, methods: [POST] }
    priority: critical
    limits:
      - tenant
      - { algorithm: token_bucket, rate: 10/s, burst: 20, key: ip, max_keys: 65536 }
      - { algorithm: token_bucket, rate: 5000/s, cluster: true, mode: dry_run }
    bulkhead: { max_concurrent: 20, queue: 10, max_wait: 200ms }
    breaker: { window: 10s, min_calls: 20, failure_rate: 0.5, slow_call: 1s, slow_rate: 0.8, open_for: 5s, probes: 3 }
    failure_statuses: [5xx]
    timeout: 2s
  login:
    match: { path: /login }
    limits: [{ algorithm: sliding_log, rate: 5/15min, key: [ip, "header:x-user"], refund_on: [2xx], block_for: 1h }]
  recommendations:
    match: { path_prefix: /recommend }
    priority: low
    access: { key: "header:x-caller", deny: [batch] }
    fallback: { status: 200, headers: { content-type: application/json }, body: '{"items":[]}' }
system: { max_concurrent: 2000, max_latency: 500ms, gauges: { cpu: { above: 0.85 } } }

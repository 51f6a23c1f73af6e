# All that both C and Rust can honour. The tests compare the guards that are generated from it with the engine.
global:
  limits: [{ rate: 40/s, burst: 12 }]
limits:
  "per \"key\" ??/ é": { rate: 3/s, key: key, max_keys: 8, overrides: { "a\"\\??/é1": { rate: 9/s, burst: 2 }, b: { burst: 1 } } }
  daily: { algorithm: fixed_window, rate: 9/1500ms, reserve: 2, block_for: 300ms }
  unused: { rate: 1/s, cluster: true }
resources:
  bucket: { limits: [{ rate: 7/1300ms, burst: 4, start: empty }, daily] }
  alarm: { priority: critical, limits: [daily, "per \"key\" ??/ é"] }
  keyed: { limits: ["per \"key\" ??/ é", { algorithm: sliding_log, rate: 4/s, key: key, max_keys: 40, counts: calls }] }
  paced: { global: false, limits: [{ algorithm: leaky_bucket, rate: 9/s, queue: 3, max_wait: 250ms }] }
  never delays: { limits: [{ algorithm: leaky_bucket, rate: 9/s, queue: 3, max_wait: 0s, key: ip, max_keys: 8 }] }
  warm: { global: false, limits: [{ algorithm: warm_up, rate: 20/s, warm_up: 2s, max_wait: 100ms }] }
  windows:
    limits:
      - { algorithm: sliding_window, rate: 8/s }
      - { algorithm: sliding_window, rate: 20/5s, buckets: 3 }
      - { algorithm: sliding_log, rate: 12/2s, entries: 5 }
  counted:
    breaker: { window_calls: 6, failure_rate: 40%, open_for: 700ms, max_open_for: 3s, probes: 2 }
    bulkhead: { max_concurrent: 2 }
    retry: { backoff: 0s, jitter: 0, budget: 0.2, deadline: 1s }
    timeout: 1s
  timed:
    breaker: { window: 4s, min_calls: 4, slow_call: 600us, slow_rate: 50%, failure_count: 3, open_for: 1s, probe_timeout: 2s }
    limits: [{ rate: 5/s }]
  defaults: { breaker: {}, retry: {} }
  nothing: { global: false }

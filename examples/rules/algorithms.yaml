# Each limiter at 100 calls in 10 seconds, for docs/algorithms.svg.
resources:
  token_bucket:
    limits: [{ algorithm: token_bucket, rate: 100/10s }]
  leaky_bucket:
    limits: [{ algorithm: leaky_bucket, rate: 100/10s, max_wait: 3s }]
  warm_up:
    limits: [{ algorithm: warm_up, rate: 100/10s, warm_up: 15s, max_wait: 500ms }]
  fixed_window:
    limits: [{ algorithm: fixed_window, rate: 100/10s }]
  sliding_window:
    limits: [{ algorithm: sliding_window, rate: 100/10s, buckets: 2 }]
  sliding_log:
    limits: [{ algorithm: sliding_log, rate: 100/10s }]

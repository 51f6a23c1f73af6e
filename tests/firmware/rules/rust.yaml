# What only Rust can honour.
global:
  access: { deny: [c] }
system: { max_concurrent: 9, switch_off_below: normal, gauges: { battery: { below: 3400, sheds: low } } }
limits:
  trial: { rate: 1/s, mode: dry_run, key: key, max_keys: 4, overrides: { b: { rate: 2/s } } }
resources:
  paired: { access: { allow: [b, c, d] }, limits: [trial, { rate: 4/s }] }
  off: { mode: disabled, limits: [trial] }
  queued: { priority: low, bulkhead: { max_concurrent: 1, queue: 2, max_wait: 1s }, limits: [{ rate: 3/s }] }
  slots: { bulkhead: { max_concurrent: 1, max_hold: 1s, key: key, max_keys: 8 }, retry: { on_refusal: true, max_retry_after: 1s } }
  adaptive: { bulkhead: { adaptive: true, max_concurrent: 50 } }
  nested:
    priority: critical
    breaker: { consecutive_failures: 2, open_for: 1s }
    retry: {}
    limits: [{ rate: 9/s }, { rate: 8/s }, { rate: 7/s }, { rate: 6/s }, { rate: 5/s }, { rate: 4/s, key: key, max_keys: 8 }]

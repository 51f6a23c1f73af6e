resources:
  sensor: { breaker: { window_calls: 16 }, bulkhead: { max_concurrent: 2 }, limits: [{ rate: 3/s, burst: 5 }] }
  # The probe never names this one, so none of it should be linked.
  other: { breaker: {}, retry: {}, limits: [{ algorithm: warm_up, rate: 3/s, warm_up: 5s, key: key, max_keys: 8 }] }

limits:
  uplink: { rate: 10/s, burst: 5, reserve: 2 } # One allowance, of which the last two are kept for alarms.
resources:
  report: { limits: [uplink] }
  alarm: { priority: critical, limits: [uplink, { rate: 2/s, burst: 1 }] }
  sensor:
    breaker: { window_calls: 8, consecutive_failures: 3, open_for: 1s }
    retry: { attempts: 2, backoff: 20ms }

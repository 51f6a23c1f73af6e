resources:
  login:
    limits: [{ rate: 2/min, key: ip }]
    breaker: { consecutive_failures: 2, open_for: 10s }

# A limit for a spike and a breaker for an outage, for docs/replay.svg.
resources:
  checkout:
    limits: [{ rate: 100/s }]
    breaker: { window: 4s, failure_rate: 50%, open_for: 8s, probes: 5 }
    timeout: 1s

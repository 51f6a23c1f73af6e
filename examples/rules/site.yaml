resources:
  login:
    match: { path: /login, methods: [POST] }
    limits: [{ rate: 2/min, key: ip, refund_on: [2xx] }]
  reports:
    match: { path: /report }
    bulkhead: { max_concurrent: 1 }
  checkout:
    match: { path_prefix: /checkout }
    limits: [{ rate: 100/s, key: "header:x-api-key" }]
    breaker: { consecutive_failures: 2 }

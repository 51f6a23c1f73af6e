# yaml-language-server: $schema=../../docs/rules.schema.json
# A small SaaS API, behind one load balancer. Users sign in with a JWT that has `sub`, `org` and `plan`.
http:
  trusted_hops: 1
  responses:
    default:
      headers: { content-type: application/json }
      body: '{"error":"{reason}","limit":{limit},"retry_in":{retry_after}}'

global:
  access: { key: ip, deny: [203.0.113.0/24] }
  limits: [per_address]

limits:
  per_address: { rate: 600/min, key: ip }
  quota: # Small numbers, so that they are easy to reach by hand.
    algorithm: fixed_window
    rate: 3/month
    key: "jwt:org"
    missing_key: refuse
    tier: "jwt:plan"
    tiers: { pro: { rate: 20/month }, internal: unlimited }
    refund_on: [5xx]

resources:
  health:
    match: { path: /health }
    global: false
    priority: critical

  login: # Only wrong passwords count.
    match: { path: /login, methods: [POST] }
    limits: [{ algorithm: sliding_log, rate: 3/15min, key: ip, refund_on: [2xx], block_for: 1h }]

  search:
    match: [{ path: /search }, { path_prefix: /v1/search/ }]
    priority: low
    limits: [{ rate: 30/h, burst: 3, key: ip, overrides: { 198.51.100.0/24: { burst: 30 } } }]

  orders:
    match: { path_prefix: "/users/{id}/orders/" }
    limits: [quota]
    timeout: 5s

  export: # One at a time for each customer, and one more may wait.
    match: { path: /exports, methods: [POST] }
    limits: [quota]
    bulkhead: { key: "jwt:org", max_concurrent: 1, queue: 1, max_wait: 30s }

  webhook: # A sender whose events keep failing is told to come back later, and the others are not.
    match: { path: "/webhooks/{sender}", methods: [POST] }
    access: { key: ip, allow: [198.51.100.0/24] }
    breaker: { key: "param:sender", consecutive_failures: 2, open_for: 1min }

  catalogue:
    match: { path_prefix: /catalogue/, methods: [GET] }
    breaker: { consecutive_failures: 3, open_for: 30s }
    timeout: 2s
    fallback:
      on: [failed, timed_out, breaker_open]
      last_good: { max_age: 5min }
      status: 503
      headers: { content-type: application/json }
      body: '{"error":"catalogue_unavailable"}'

system: { max_concurrent: 2000 }

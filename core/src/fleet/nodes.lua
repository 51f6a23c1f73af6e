-- Notes that the nodes in ARGV are alive, and counts those that have been within five seconds.
local now = tonumber(redis.call('TIME')[1])
for _, node in ipairs(ARGV) do redis.call('ZADD', KEYS[1], now, node) end
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - 5)
redis.call('EXPIRE', KEYS[1], 10)
return redis.call('ZCARD', KEYS[1])

-- Adds orders to the fleet's log and reads it on, as `OrderLog` in `orders.rs` does in memory. Times are microseconds.
-- KEYS: the orders by serial number, and the same by when they end. ARGV: an `OrdersRequest`. It returns an `OrdersAnswer`.
local PAGE, MAX_BLOCKS = 500, 100000
local by_serial, by_end, request, time = KEYS[1], KEYS[2], cjson.decode(ARGV[1]), redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local function remove(...)
  redis.call('ZREM', by_serial, ...)
  redis.call('ZREM', by_end, ...)
end
local function end_of(order) return tonumber(redis.call('ZSCORE', by_end, order)) end
local function highest(key) return tonumber(redis.call('ZREVRANGE', key, 0, 0, 'WITHSCORES')[2]) or 0 end
local serial
local function add(order, ends)
  serial = math.max(now, serial + 1)
  redis.call('ZADD', by_serial, serial, order)
  redis.call('ZADD', by_end, ends, order)
end

if #request.add > 0 then
  serial = highest(by_serial)
  local ended = redis.call('ZRANGEBYSCORE', by_end, '-inf', now, 'LIMIT', 0, 2 * PAGE)
  if #ended > 0 then remove(unpack(ended)) end
  local room = 2 * MAX_BLOCKS
  for _, order in ipairs(request.add) do
    if string.match(order[1], '^block ') then room = MAX_BLOCKS end
  end
  if redis.call('ZCARD', by_end) + #request.add > room then
    return redis.error_reply('ERR too many resets and blocks are in force')
  end
  for _, order in ipairs(request.add) do
    local kind, target = string.match(order[1], '^(%S+)( .*)')
    local blocked_until = (kind == 'reset' or kind == 'block') and end_of('block' .. target)
    if blocked_until then
      remove('block' .. target)
      add('unblock' .. target, math.max(blocked_until, end_of('unblock' .. target) or 0))
    end
    add(order[1], now + order[2])
  end
  local life = math.ceil((highest(by_end) - now) / 1000) + 1000
  redis.call('PEXPIRE', by_serial, life)
  redis.call('PEXPIRE', by_end, life)
end

local found, orders = redis.call('ZRANGEBYSCORE', by_serial, request.after + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE), {}
for index = 1, #found, 2 do
  orders[#orders + 1] = { tonumber(found[index + 1]), found[index], end_of(found[index]) or 0 }
end
return { now, orders }

-- Takes tokens from one limit, on Redis's clock. Times are microseconds, and every number stays under 2^53.
-- The value is "is_window count period limit seen level", so that it can be carried over to another rule.
local asked = {}
for index = 1, 7 do asked[index] = tonumber(ARGV[index]) end
local is_window, count, period, limit, owed, least, most = unpack(asked)
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

-- A window's level is the tokens spent. A bucket's is in units: a token is `period`, and a microsecond `count`.
local token = is_window == 1 and 1 or period
local level, old = 0, {}
for number in string.gmatch(redis.call('GET', KEYS[1]) or '', '%d+') do old[#old + 1] = tonumber(number) end
if old[1] == is_window then
  local _, old_count, old_period, old_limit, seen, old_level = unpack(old)
  -- A small step back is waited out. After a large one the state moves to the new time, and gains nothing.
  if seen - now > 1e6 then seen = now else now = math.max(now, seen) end
  if is_window == 1 then
    if now - seen < old_period - seen % old_period then level = old_level end
  else
    level = math.max(0, old_level - (now - seen) * old_count)
    if old_period ~= period or old_limit ~= limit then
      level = math.max(0, (limit - old_limit + math.ceil(level / old_period)) * period)
    end
  end
end

level = math.min(level + owed * token, 2 ^ 52)
local left = math.max(0, limit - math.ceil(level / token))
local granted = 0
if level + least * token <= limit * token then granted = math.min(left, most) end
level = level + granted * token

local whole_in = is_window == 1 and period - now % period or math.ceil(level / count)
local value = string.format('%.0f %.0f %.0f %.0f %.0f %.0f', is_window, count, period, limit, now, level)
redis.call('SET', KEYS[1], value, 'PX', string.format('%.0f', math.ceil(whole_in / 1000) + 1000))
return { granted, left - granted, whole_in }

-- Carries out one trip, on Redis's clock, as `ledger.rs` and `store.rs` do in memory. Times are microseconds, and every
-- number stays under 2^53.
--
-- KEYS: the receipt of the node's lane, and then the allowances.
-- ARGV: the trip's number; for how many seconds to keep its receipt; and its asks as JSON. Each of those is how many
--       allowances in a row it is for, and then the numbers of `Ask` in `message.rs`.
-- It returns the numbers of a `Grant` for each allowance, in one list.
--
-- An allowance is "kind count period limit seen level", so that it can be carried over to another rule. Where they are
-- needed, the end of a lock-out follows, and then a sliding window's buckets: when each began, and what it has spent.
-- A fixed window that follows a calendar has its end in place of those.
local BUCKET, FIXED, SLIDING, SHIFTED, MONTHLY, HAS_TIERS, KEEPS_TIER = 0, 1, 2, 3, 4, 8, 16
local ANY_MARK, DAY = 2 ^ 53, 864e8
local floor, ceil, min, max, format, match = math.floor, math.ceil, math.min, math.max, string.format, string.match
local call, KEYS = redis.call, KEYS
-- `%d` takes a fifth of the time, but a 32-bit Redis cuts it short.
local INTEGER = #format('%d', 2 ^ 40) == 13 and '%d' or '%.0f'
local TWO = INTEGER .. ' ' .. INTEGER

local number, stored = tonumber(ARGV[1]), call('MGET', unpack(KEYS))
if stored[1] then
  local latest, rest = struct.unpack('d', stored[1])
  if number == latest then return cmsgpack.unpack(string.sub(stored[1], rest)) end
  if number < latest then return {} end
end
local time = redis.call('TIME')
local clock = time[1] * 1e6 + time[2]

local function numbers_in(text)
  local numbers = {}
  for digits in string.gmatch(text, '%d+') do numbers[#numbers + 1] = digits + 0 end
  return numbers
end

-- When a window begins and ends, as in `calendar.rs`. Months are counted from March 1600.
local function window_at(now, period, ahead, is_monthly)
  if not is_monthly then
    local begins = now - (now + ahead) % period
    return begins, begins + period
  end
  local function beginning(months)
    local year = floor(months / 12)
    local days = year * 365 + floor(year / 4) - floor(year / 100) + floor(year / 400) + floor((months % 12 * 153 + 2) / 5)
    return (days - 135080) * DAY - ahead
  end
  local months = floor((floor(now / DAY) + 135080 - 7) * 4800 / 146097)
  if beginning(months + 1) <= now then months = months + 1 end
  return beginning(months), beginning(months + 1)
end

-- Brings a stored allowance up to date, under a rule that may be new. A window's level is the tokens spent. A bucket's
-- is in units: a token is `period`, and a microsecond `count`. Returns the time, the level, the lock-out and the buckets,
-- and the end of the stored window if it is a fixed one.
local function read(value, rule_text, kind, count, period, limit, has_tiers)
  local old_rule, seen, level, rest = match(value, '^(%d+ %d+ %d+ %d+ )(%d+) (%d+)(.*)')
  local now, locked_until, spending = clock, 0, kind == SLIDING and {}
  if not old_rule then return now, 0, 0, spending end
  local more = rest ~= '' and numbers_in(rest)
  local old_kind, old_count, old_period, old_limit = kind, count, period, limit
  if old_rule ~= rule_text then old_kind, old_count, old_period, old_limit = unpack(numbers_in(old_rule)) end

  -- A small step back is waited out. After a large one the state moves to the new time, and gains nothing.
  local step, ends = 0, nil
  seen, level = seen + 0, level + 0
  if seen - now > 1e6 then step, seen = seen - now, now elseif seen > now then now = seen end
  if more then locked_until = more[1] - step end
  if old_kind ~= kind then
    level = 0
  elseif kind == BUCKET then
    level = max(0, level - (now - seen) * old_count)
    if has_tiers and old_period ~= period then
      level = min(floor(level / old_period) * period + ceil(level % old_period * period / old_period), 2 ^ 52)
    elseif not has_tiers and (old_period ~= period or old_limit ~= limit) then
      level = max(0, (limit - old_limit + ceil(level / old_period)) * period)
    end
  elseif kind == FIXED then
    ends = more and more[2] or seen - seen % old_period + old_period
    if now >= ends then level = 0 end
  else
    level = 0
    for index = 2, more and #more or 0, 2 do
      if more[index] - step + period > now then
        spending[#spending + 1], level = { more[index] - step, more[index + 1] }, level + more[index + 1]
      end
    end
  end
  return now, level, locked_until, spending, ends
end

-- The count, period and limit of the tier that a key last had, and the end of its window, if it has spent anything.
local function last_tier(value, kind)
  local rule_text = match(value, '^%d+ %d+ %d+ %d+ ')
  local old_kind, count, period, limit = unpack(numbers_in(rule_text or ''))
  if old_kind ~= kind then return end
  local _, level, _, _, ends = read(value, rule_text, kind, count, period, limit)
  if level > 0 then return rule_text, count, period, limit, ends end
end

-- The time until this many tokens have left a sliding window.
local function time_to_expire(spending, tokens, period, now)
  local expires = now
  for _, bucket in ipairs(spending) do
    if tokens > 0 then expires, tokens = bucket[1] + period, tokens - bucket[2] end
  end
  return expires - now
end

local answer, length, written, position = {}, 0, {}, 1
local life, life_text
for _, ask in ipairs(cjson.decode(ARGV[3])) do
  local repeats, kind, count, period, limit, buckets, lock_out,
    refund, refund_mark, debt, excess, resets, block_for, refused, least, most = unpack(ask)
  local keeps_tier, has_tiers, is_monthly, ahead = kind >= KEEPS_TIER, kind % KEEPS_TIER >= HAS_TIERS, false, nil
  kind = kind % HAS_TIERS
  if kind >= SHIFTED then kind, is_monthly, ahead = FIXED, kind == MONTHLY, buckets * 6e7 - DAY end
  local rule_text = format(TWO .. ' ' .. TWO .. ' ', kind, count, period, limit)

  for _ = 1, repeats do
    position = position + 1
    local key = KEYS[position]
    local value = written[key] or stored[position]
    local rule_text, count, period, limit, ends = rule_text, count, period, limit, nil
    local kept = keeps_tier and { last_tier(value or '', kind) }
    if kept and kept[1] then rule_text, count, period, limit, ends = unpack(kept) end
    local token = kind == BUCKET and period or 1
    local now, level, locked_until, spending = read(value or '', rule_text, kind, count, period, limit, has_tiers)
    local mark, stores_end = 0, ahead or ends
    if ahead then
      local own_end
      mark, own_end = window_at(now, period, ahead, is_monthly)
      ends = ends or own_end
    elseif kind ~= BUCKET then
      mark = now - now % period
      ends = ends or mark + period
    end
    if spending then mark = mark + ceil(floor((now - mark) * buckets / period) * period / buckets) end

    if refund > 0 and spending then
      local unreturned = refund
      for _, bucket in ipairs(spending) do
        if bucket[1] == refund_mark or refund_mark == ANY_MARK then
          local given = min(unreturned, bucket[2])
          bucket[2], level, unreturned = bucket[2] - given, level - given, unreturned - given
        end
      end
    elseif refund > 0 and refund_mark >= mark then
      level = max(0, level - refund * token)
    end
    local uncharged = level
    if debt > 0 then level = min(level + debt * token, 2 ^ 52) end
    if excess > 0 then level = level + min(excess, max(0, limit - ceil(level / token))) * token end
    if resets == 1 then level, uncharged, locked_until, spending = 0, 0, 0, spending and {} end

    local left = level < limit * token and limit - ceil(level / token) or 0
    if block_for > 0 then locked_until = now + block_for end
    if left < refused and locked_until <= now then locked_until = now + lock_out end
    local locked_for, granted = locked_until > now and locked_until - now or 0, 0
    if locked_for == 0 and left >= least then granted = left < most and left or most end
    level = level + granted * token

    local lacking, whole_in, enough_in, rest = level + (least - limit) * token, 0, 0, ''
    if locked_for > 0 or spending or stores_end then rest = ' ' .. format(INTEGER, locked_for > 0 and locked_until or 0) end
    if kind == BUCKET then
      whole_in, enough_in = ceil(level / count), lacking > 0 and ceil(lacking / count) or 0
    elseif kind == FIXED then
      whole_in = ends - now
      if stores_end then rest = rest .. ' ' .. format(INTEGER, ends) end
      enough_in = lacking > 0 and whole_in or 0
    else
      if #spending == 0 or spending[#spending][1] < mark then spending[#spending + 1] = { mark, 0 } end
      spending[#spending][2] = spending[#spending][2] + level - uncharged
      whole_in, enough_in = time_to_expire(spending, level, period, now), time_to_expire(spending, lacking, period, now)
      for _, bucket in ipairs(spending) do
        if bucket[2] > 0 then rest = rest .. ' ' .. format(TWO, bucket[1], bucket[2]) end
      end
    end

    if value or level > 0 or locked_for > 0 then
      local idle_in = whole_in > locked_for and whole_in or locked_for
      if idle_in ~= life then life, life_text = idle_in, format(INTEGER, ceil(idle_in / 1000) + 1000) end
      written[key] = rule_text .. format(TWO, now, level) .. rest
      call('SET', key, written[key], 'PX', life_text)
    end
    answer[length + 1], answer[length + 2], answer[length + 3] = granted, left - granted, whole_in
    answer[length + 4], answer[length + 5], answer[length + 6] = enough_in, locked_for, keeps_tier and limit or mark
    length = length + 6
  end
end

if ARGV[2] ~= '0' then call('SET', KEYS[1], struct.pack('d', number) .. cmsgpack.pack(answer), 'EX', ARGV[2]) end
return answer

-- Put before every script.

-- A number above `last` that does not repeat after an eviction or a restart, as text.
local function after(last)
  local time = redis.call('TIME')
  return string.format('%.0f', math.max(time[1] * 1000000 + time[2], (tonumber(last) or 0) + 1))
end

-- The generation and the stamp of an entry. Whatever else is under its name is removed.
local function versions(key)
  local held = redis.pcall('HMGET', key, 'generation', 'stamp')
  local sound = held[1] and #held[1] <= 16 and string.match(held[1], '^[1-9]%d*$')
  if held.err or ((held[1] or held[2]) and not sound) then
    redis.call('DEL', key)
    return false, false
  end
  return held[1], held[2]
end

local function put(key, stamp, entry, keep_ms)
  redis.call('HSET', key, 'stamp', stamp, 'entry', entry, 'slid', 0)
  redis.call('PEXPIRE', key, keep_ms)
end


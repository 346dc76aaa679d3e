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

-- Gives a key a generation, and keeps it for a load or a write. Returns the key's fields.
local function begin(key, keep_ms)
  if not versions(key) then
    redis.call('HSET', key, 'generation', after(0))
  end
  if redis.call('PTTL', key) < tonumber(keep_ms) then
    redis.call('PEXPIRE', key, keep_ms)
  end
  return redis.call('HMGET', key, 'generation', 'stamp', 'entry', 'slid', 'invalidated')
end

-- Moves a key on from generation `old`. Returns the new one, and whether there was room to note it.
local function invalidate(key, lock, old)
  local generation = after(old)
  if type(redis.pcall('HSET', key, 'generation', generation, 'invalidated', 1)) == 'table' then
    -- A Redis that is out of memory still deletes, and no load can store without its generation.
    redis.call('DEL', key)
    return generation, false
  end
  -- What is left serves a waiter that has just been woken, and an instance that returns from an outage.
  if not old or (redis.call('EXISTS', lock) == 0 and redis.call('PTTL', key) > 10000) then
    redis.call('PEXPIRE', key, 10000)
  end
  return generation, true
end

-- A user with no right to the channel can do without it, but only while nobody relies on hearing it.
local function publish(channel, message)
  local sent = redis.pcall('PUBLISH', channel, message)
  if type(sent) == 'table' and (redis.pcall('PUBSUB', 'NUMSUB', channel)[2] or 0) > 0 then
    error({ err = 'NOPERM other instances listen on ' .. channel .. ', and this user may not publish there' })
  end
end


-- Put before every script.

local SECOND = 1000000
-- For so long after a writer has fallen silent, its commit may still reach the origin.
local LATEST_COMMIT = 60 * SECOND
-- How long a key that has no value keeps its other fields.
local MARK_MS = 10000

local function now()
  local time = redis.call('TIME')
  return time[1] * SECOND + time[2]
end

local function digits(number)
  return string.format('%.0f', number)
end

-- A number above `last` that does not repeat after an eviction or a restart, as text.
local function after(last)
  return digits(math.max(now(), (tonumber(last) or 0) + 1))
end

-- The generation, the stamp and the writers of an entry. Whatever else is under its name is removed.
local function versions(key)
  local held = redis.pcall('HMGET', key, 'generation', 'stamp', 'writers')
  local sound = held[1] and #held[1] <= 16 and string.match(held[1], '^[1-9]%d*$')
  if held.err or ((held[1] or held[2]) and not sound) then
    redis.call('DEL', key)
    return false, false, ''
  end
  return held[1], held[2], held[3] or ''
end

-- The same, after invalidating the key for any writer whose deadline has passed. Also the next such deadline.
local function settled(key)
  local generation, stamp, writers = versions(key)
  if writers == '' then
    return generation, stamp, writers
  end
  local time, marks, has_lapsed, due = now(), '', false, nil
  for owner, heard, deadline in string.gmatch(writers, '(%x+):(%d+):(%d+);') do
    deadline = tonumber(deadline)
    local is_lapsed, silence = deadline <= time, time - heard
    if is_lapsed then
      -- A commit can outlive its process, so the key is invalidated again, ever less often.
      has_lapsed, deadline = true, time + math.max(SECOND, silence / 2)
    end
    if not is_lapsed or silence < LATEST_COMMIT then
      marks = marks .. owner .. ':' .. heard .. ':' .. digits(deadline) .. ';'
      due = math.min(due or deadline, deadline)
    end
  end
  if has_lapsed then
    generation = after(generation)
    redis.call('HSET', key, 'generation', generation, 'invalidated', 1, 'writers', marks)
  end
  return generation, stamp, marks, due
end

local function without(owner, writers)
  return (string.gsub(writers, owner .. ':%d+:%d+;', ''))
end

local function keep_at_least(key, keep_ms)
  if redis.call('PTTL', key) < tonumber(keep_ms) then
    redis.call('PEXPIRE', key, keep_ms)
  end
end

local function put(key, stamp, entry, keep_ms, writers)
  redis.call('HSET', key, 'stamp', stamp, 'entry', entry, 'slid', 0, 'holder', '', 'ran_for', 0)
  redis.call('PEXPIRE', key, keep_ms)
  if writers ~= '' then
    keep_at_least(key, MARK_MS)
  end
end

-- Gives a key a generation, and keeps it for a load or a write. Returns the key's fields.
local function begin(key, keep_ms)
  if not settled(key) then
    redis.call('HSET', key, 'generation', after(0))
  end
  keep_at_least(key, keep_ms)
  return redis.call('HMGET', key, 'generation', 'stamp', 'entry', 'slid', 'invalidated', 'writers', 'ran_for')
end

-- Moves a key on from generation `old`. Returns the new one, and whether there was room to note it.
local function invalidate(key, lock, old, writers)
  local generation = after(old)
  local noted = redis.pcall('HSET', key, 'generation', generation, 'invalidated', 1, 'writers', writers)
  if type(noted) == 'table' then
    -- A Redis that is out of memory still deletes, and no load can store without its generation.
    redis.call('DEL', key)
    return generation, false
  end
  -- What is left serves a waiter that has just been woken, and an instance that returns from an outage.
  if not old or (writers == '' and redis.call('EXISTS', lock) == 0 and redis.call('PTTL', key) > MARK_MS) then
    redis.call('PEXPIRE', key, MARK_MS)
  end
  return generation, true
end

-- Publishes, and returns the script's reply: `generation`, or an error if anyone may have needed to hear.
local function announce(channel, message, generation)
  local is_sent = type(redis.pcall('PUBLISH', channel, message)) ~= 'table'
  if is_sent or redis.pcall('PUBSUB', 'NUMSUB', channel)[2] == 0 then
    return generation
  end
  return { err = 'UNHEARD ' .. generation }
end

local function sequence_of(write)
  return tonumber(string.match(write or '', '"sequence":(%d+)'))
end


-- Mends a queue that has lost writes, or gone back in time. Returns the keys that it dropped, and those that
-- it set aside.
-- KEYS: writes, order, sequence, flushed, spans, lock, rejected.
-- ARGV: how many keys `flushed` remembers, as JSON the spans of sequence numbers that the instance knows to be
--       flushed, then each key and the write that it acknowledged.
local writes, order, flushed, spans = KEYS[1], KEYS[2], KEYS[4], KEYS[5]
-- Flushing waits, so that the other instances can say what they know.
redis.call('SET', KEYS[6], 'requeue', 'NX', 'PX', 1000)

local told, known = cjson.decode(ARGV[2]), {}
for _, span in ipairs(told) do
  redis.call('HSET', spans, digits(span[1]) .. ' ' .. digits(span[2]), digits(now()))
end
for _, span in ipairs(redis.call('HKEYS', spans)) do
  local from, to = string.match(span, '(%d+) (%d+)')
  table.insert(known, { tonumber(from), tonumber(to) })
  if tonumber(redis.call('HGET', spans, span)) < now() - 86400 * SECOND then
    redis.call('HDEL', spans, span)
  end
end

local function is_flushed(key, sequence)
  for _, span in ipairs(known) do
    if span[1] < sequence and sequence <= span[2] then
      return true
    end
  end
  return (tonumber(redis.call('ZSCORE', flushed, key)) or 0) >= sequence
end

local dropped, set_aside = {}, {}
for _, key in ipairs(#told > 0 and redis.call('HKEYS', writes) or {}) do
  local sequence = sequence_of(redis.call('HGET', writes, key))
  if sequence and is_flushed(key, sequence) then
    redis.call('HDEL', writes, key)
    redis.call('ZREM', order, key)
    table.insert(dropped, key)
  end
end

local forgotten_to = 0
if redis.call('ZCARD', flushed) >= tonumber(ARGV[1]) then
  forgotten_to = tonumber(redis.call('ZRANGE', flushed, 0, 0, 'WITHSCORES')[2])
end
for index = 3, #ARGV, 2 do
  local key, write = ARGV[index], ARGV[index + 1]
  local sequence = sequence_of(write)
  if not is_flushed(key, sequence) and (sequence_of(redis.call('HGET', writes, key)) or 0) < sequence then
    if sequence < forgotten_to then
      -- A newer write may have been flushed since, which this one would undo.
      redis.call('HSET', KEYS[7], key, write)
      table.insert(set_aside, key)
    else
      redis.call('HSET', writes, key, write)
      redis.call('ZADD', order, 'LT', digits(sequence), key)
    end
  end
  if (tonumber(redis.call('GET', KEYS[3])) or 0) < sequence then
    redis.call('SET', KEYS[3], digits(sequence))
  end
end
return { dropped, set_aside }

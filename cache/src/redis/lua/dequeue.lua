-- Removes flushed writes. A key that was written again meanwhile stays, at the new write's place.
-- KEYS: writes, order, rejected, flushed.
-- ARGV: '1' to set them aside as rejected, how many keys `flushed` remembers, then each key and its write.
for index = 3, #ARGV, 2 do
  local key, write = ARGV[index], ARGV[index + 1]
  local queued = redis.call('HGET', KEYS[1], key)
  if queued == write then
    redis.call('HDEL', KEYS[1], key)
    redis.call('ZREM', KEYS[2], key)
  elseif queued then
    redis.call('ZADD', KEYS[2], digits(sequence_of(queued) or now()), key)
  end
  if ARGV[1] == '1' then
    redis.call('HSET', KEYS[3], key, write)
  end
  redis.call('ZADD', KEYS[4], 'GT', digits(sequence_of(write) or 0), key)
end
redis.call('ZREMRANGEBYRANK', KEYS[4], 0, -1 - ARGV[2])

-- Removes flushed writes. A key that was written again meanwhile stays, at the new write's place.
-- KEYS: writes, order, rejected. ARGV: '1' to set them aside as rejected, then each key and its write.
for index = 2, #ARGV, 2 do
  local key, write = ARGV[index], ARGV[index + 1]
  local queued = redis.call('HGET', KEYS[1], key)
  if queued == write then
    redis.call('HDEL', KEYS[1], key)
    redis.call('ZREM', KEYS[2], key)
  elseif queued then
    redis.call('ZADD', KEYS[2], string.match(queued, '"sequence":(%d+)') or after(0), key)
  end
  if ARGV[1] == '1' then
    redis.call('HSET', KEYS[3], key, write)
  end
end

-- Returns the keys that have waited longest, each with its write. KEYS: writes, order. ARGV: how many.
if redis.call('ZCARD', KEYS[2]) < redis.call('HLEN', KEYS[1]) then
  -- The order was evicted, and the writes were not.
  for _, key in ipairs(redis.call('HKEYS', KEYS[1])) do
    redis.call('ZADD', KEYS[2], 'NX', digits(sequence_of(redis.call('HGET', KEYS[1], key)) or now()), key)
  end
end
local found = {}
for _, key in ipairs(redis.call('ZRANGE', KEYS[2], 0, ARGV[1] - 1)) do
  local write = redis.call('HGET', KEYS[1], key)
  if write then
    table.insert(found, { key, write })
  else
    redis.call('ZREM', KEYS[2], key)
  end
end
return found

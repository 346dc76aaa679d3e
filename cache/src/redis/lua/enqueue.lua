-- Queues a write in place of any older one for its key. Returns 0 if the queue is full.
-- KEYS: writes, order, sequence. ARGV: key, value as a JSON list of none or one, the queue's limit.
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 and redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[3]) then
  return 0
end
local sequence = after(redis.call('GET', KEYS[3]))
redis.call('SET', KEYS[3], sequence)
redis.call('HSET', KEYS[1], ARGV[1], '{"format":1,"sequence":' .. sequence .. ',"value":' .. ARGV[2] .. '}')
redis.call('ZADD', KEYS[2], 'NX', sequence, ARGV[1])
return 1

-- Queues a write in place of any older one for its key. Returns its sequence number, or 0 if the queue is full.
-- KEYS: writes, order, sequence, receipts.
-- ARGV: key, value as a JSON list of none or one, the queue's limit, the instance's token, its last receipt.
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 and redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[3]) then
  return 0
end
local sequence = after(math.max(tonumber(redis.call('GET', KEYS[3])) or 0, tonumber(ARGV[5])))
redis.call('SET', KEYS[3], sequence)
redis.call('HSET', KEYS[1], ARGV[1], '{"format":1,"sequence":' .. sequence .. ',"value":' .. ARGV[2] .. '}')
redis.call('ZADD', KEYS[2], 'NX', sequence, ARGV[1])
-- A receipt that has gone back stays so, for review.lua to find.
if (tonumber(redis.call('HGET', KEYS[4], ARGV[4])) or 0) >= tonumber(ARGV[5]) then
  redis.call('HSET', KEYS[4], ARGV[4], sequence)
end
return sequence

-- Checks that the queue has lost nothing that an instance has seen. Returns nothing if it has. Else it returns
-- the instance's new receipt, the sequence number up to which all is flushed, and how many keys are queued.
-- KEYS: writes, order, sequence, receipts. ARGV: the instance's token, its last receipt.
local queued, ordered = redis.call('HLEN', KEYS[1]), redis.call('ZCARD', KEYS[2])
if ordered > queued then
  -- The writes went, and the order did not. Every instance must learn of it.
  redis.call('DEL', KEYS[2], KEYS[4])
  ordered = 0
end
local receipt = tonumber(redis.call('HGET', KEYS[4], ARGV[1])) or 0
if receipt < tonumber(ARGV[2]) then
  return
end
local sequence = tonumber(redis.call('GET', KEYS[3])) or 0
if receipt == 0 and sequence > 0 then
  for _, token in ipairs(redis.call('HKEYS', KEYS[4])) do
    if tonumber(redis.call('HGET', KEYS[4], token)) < sequence - 86400 * SECOND then
      redis.call('HDEL', KEYS[4], token)
    end
  end
end
-- A full Redis must still be flushed.
if sequence > receipt and type(redis.pcall('HSET', KEYS[4], ARGV[1], digits(sequence))) ~= 'table' then
  receipt = sequence
end
local flushed_to = queued == 0 and math.max(sequence, receipt) or 0
if queued > 0 and ordered == queued then
  flushed_to = redis.call('ZRANGE', KEYS[2], 0, 0, 'WITHSCORES')[2] - 1
end
return { receipt, flushed_to, queued }

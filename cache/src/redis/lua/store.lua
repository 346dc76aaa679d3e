-- Stores a load, and ends its lease. Returns 1 if it became the current value.
-- KEYS: entry, lock.
-- ARGV: entry ('' for a value that stays in its instance's memory), milliseconds to keep it, the generation
--       at which the load began ('' for no fence), the lease's owner ('' for none), channel, message.
local began, owner = ARGV[3], ARGV[4]
if owner ~= '' then
  if redis.call('GET', KEYS[2]) == owner then
    redis.call('DEL', KEYS[2])
    redis.pcall('PUBLISH', ARGV[5], ARGV[6])
  elseif began ~= '' then
    return 0
  end
end

local generation, stamp = versions(KEYS[1])
if ARGV[1] == '' then
  return (began == '' or began == generation) and 1 or 0
end
if began == '' and not generation then
  generation = after(0)
  redis.call('HSET', KEYS[1], 'generation', generation)
end
if began == '' or began == generation then
  put(KEYS[1], generation, ARGV[1], ARGV[2])
  return 1
end
-- Overtaken by an invalidation. Readers that came before it may still take this load, so that
-- a storm of invalidations starves nobody.
if owner ~= '' and generation and stamp ~= generation and tonumber(began) < tonumber(generation) then
  redis.call('HSET', KEYS[1], 'stamp', began, 'entry', ARGV[1], 'slid', 0)
end
return 0

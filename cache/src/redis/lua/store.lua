-- Stores a load, and ends its lease. Returns 0 unless it became the current value. Else it returns 1, or the
-- time at which a write that is under way would invalidate it by falling silent.
-- KEYS: entry, lock.
-- ARGV: entry ('' for a value that stays in its instance's memory), milliseconds to keep it, the generation
--       at which the load began ('' for no fence), the lease's owner ('' for none), channel, message.
local began, owner = ARGV[3], ARGV[4]
local leased_to = owner ~= '' and redis.call('GET', KEYS[2])
if leased_to == owner then
  redis.call('DEL', KEYS[2])
  redis.pcall('PUBLISH', ARGV[5], ARGV[6])
end
local generation, stamp, writers, due = settled(KEYS[1])

if owner ~= '' and began ~= '' and leased_to ~= owner then
  local holder, passed_over = unpack(redis.call('HMGET', KEYS[1], 'holder', 'passed_over'))
  if not holder or holder == '' then
    return 0
  end
  -- Another took the lease. If that load loses it too, it is stored, or slow loads would undo each other for ever.
  if (leased_to or holder ~= owner) and passed_over ~= owner then
    redis.call('HSET', KEYS[1], 'passed_over', holder)
    return 0
  end
  redis.pcall('PUBLISH', ARGV[5], ARGV[6])
end

if began == '' or began == generation then
  if ARGV[1] ~= '' then
    if not generation then
      generation = after(0)
      redis.call('HSET', KEYS[1], 'generation', generation)
    end
    put(KEYS[1], generation, ARGV[1], ARGV[2], writers)
  end
  return due or 1
end
-- Overtaken by an invalidation. Readers that came before it may still take this load, so that
-- a storm of invalidations starves nobody.
if ARGV[1] ~= '' and owner ~= '' and generation and stamp ~= generation and tonumber(began) < tonumber(generation) then
  redis.call('HSET', KEYS[1], 'stamp', began, 'entry', ARGV[1], 'slid', 0)
end
return 0

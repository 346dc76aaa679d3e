-- Takes a key's lease and begins its load, in one round trip.
-- KEYS: entry, lock. ARGV: milliseconds to keep the generation, owner, milliseconds of the lease.
-- Returns nothing if another holds the lease, else OK and what begin.lua returns.
local granted = redis.call('SET', KEYS[2], ARGV[2], 'NX', 'PX', ARGV[3])
-- A Cluster client sends a command again if its connection breaks.
if granted or redis.call('GET', KEYS[2]) == ARGV[2] then
  local fields = begin(KEYS[1], ARGV[1])
  redis.call('HSET', KEYS[1], 'holder', ARGV[2])
  return { { ok = 'OK' }, fields }
end

-- Moves a key to a new generation, and tells every instance.
-- KEYS: entry, lock. ARGV: channel, message; and to store a written value: entry, milliseconds to
-- keep it, the generation at which the write began ('' to store it whatever has happened since).
local old = versions(KEYS[1])
local stores = ARGV[3] and (ARGV[5] == '' or ARGV[5] == old)
if old or stores then
  local generation = after(old)
  if type(redis.pcall('HSET', KEYS[1], 'generation', generation)) == 'table' then
    -- A Redis that is out of memory still deletes, and no load can store without its generation.
    redis.call('DEL', KEYS[1])
  elseif stores then
    put(KEYS[1], generation, ARGV[3], ARGV[4])
  elseif redis.call('EXISTS', KEYS[2]) == 0 and redis.call('PTTL', KEYS[1]) > 5000 then
    -- Only a waiter that has just been woken may still want the old value.
    redis.call('PEXPIRE', KEYS[1], 5000)
  end
end
redis.call('PUBLISH', ARGV[1], ARGV[2])

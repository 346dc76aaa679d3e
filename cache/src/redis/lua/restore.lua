-- Returns the version at which all instances are to restore the namespace. The first to ask chooses it.
-- KEYS: restored. ARGV: the version that is being left, the highest that is known, milliseconds to keep the choice.
local chosen = redis.call('GET', KEYS[1])
if (tonumber(chosen) or 0) <= tonumber(ARGV[1]) then
  chosen = after(ARGV[2])
  redis.call('SET', KEYS[1], chosen, 'PX', ARGV[3])
end
return chosen

-- Gives a key a generation, and keeps it for the load or write that is about to begin.
-- KEYS: entry. ARGV: milliseconds to keep it. Returns generation, stamp, entry, slid.
if not versions(KEYS[1]) then
  redis.call('HSET', KEYS[1], 'generation', after(0))
end
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[1]) then
  redis.call('PEXPIRE', KEYS[1], ARGV[1])
end
return redis.call('HMGET', KEYS[1], 'generation', 'stamp', 'entry', 'slid')

-- Notes how long an overtaken load had run when it stepped down, so that the next one is given longer.
-- KEYS: entry. ARGV: microseconds.
if versions(KEYS[1]) then
  redis.call('HSET', KEYS[1], 'ran_for', ARGV[1])
end

-- Prolongs the current value. KEYS: entry. ARGV: its new expiry, milliseconds to keep it.
local generation, stamp = versions(KEYS[1])
if generation and generation == stamp then
  redis.call('HSET', KEYS[1], 'slid', ARGV[1])
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
end

-- KEYS: lock. ARGV: owner; and to wake its waiters: channel, message.
if redis.call('GET', KEYS[1]) == ARGV[1] then
  redis.call('DEL', KEYS[1])
  if ARGV[2] then
    redis.pcall('PUBLISH', ARGV[2], ARGV[3])
  end
end

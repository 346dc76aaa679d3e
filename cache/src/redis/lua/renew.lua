-- Returns 1 if the owner still held the lock. KEYS: lock. ARGV: owner, milliseconds.
-- For a load, also KEYS: entry. ARGV: its generation, and the time after which an invalidation ends its lease.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
end
if KEYS[2] and now() > tonumber(ARGV[4]) and versions(KEYS[2]) ~= ARGV[3] then
  return 0
end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])

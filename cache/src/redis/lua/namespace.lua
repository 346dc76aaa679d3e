-- Returns the namespace's version, after moving it on if asked to. One that was lost or rolled back
-- moves on too, since it may have hidden an invalidation.
-- KEYS: namespace. ARGV: the highest version that the caller has seen, '1' to move on, channel,
-- and optionally the version to restore it at.
local version, seen, restored = tonumber(redis.call('GET', KEYS[1])), tonumber(ARGV[1]), tonumber(ARGV[4]) or 0
if version and version >= math.max(seen, restored) and ARGV[2] ~= '1' then
  return version
end
version = restored > seen and ARGV[4] or after(math.max(version or 0, seen))
redis.call('SET', KEYS[1], version)
-- Instances that do not hear it read it at their next heartbeat.
redis.pcall('PUBLISH', ARGV[3], 'namespace ' .. version)
return tonumber(version)

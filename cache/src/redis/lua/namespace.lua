-- Returns the namespace's version, after moving it on if asked to. One that was lost or rolled back
-- moves on too, since it may have hidden an invalidation.
-- KEYS: namespace. ARGV: the highest version that the caller has seen, '1' to move on, channel,
-- and optionally the version to restore a lost namespace at.
local version, seen = tonumber(redis.call('GET', KEYS[1])), tonumber(ARGV[1])
if version and version >= seen and ARGV[2] ~= '1' then
  return version
end
if not version and (tonumber(ARGV[4]) or 0) > seen then
  version = ARGV[4]
else
  version = after(math.max(version or 0, seen))
end
redis.call('SET', KEYS[1], version)
publish(ARGV[3], 'namespace ' .. version)
return tonumber(version)

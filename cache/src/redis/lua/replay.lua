-- Repeats an invalidation that an earlier primary confirmed, unless it was replicated to this one.
-- KEYS: entry, lock. ARGV: channel, message, the generation that it returned.
local old = versions(KEYS[1])
if not old or tonumber(old) < tonumber(ARGV[3]) then
  invalidate(KEYS[1], KEYS[2], old)
  publish(ARGV[1], ARGV[2])
end

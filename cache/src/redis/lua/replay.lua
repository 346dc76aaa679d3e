-- Repeats an invalidation that an earlier primary confirmed, unless it was replicated to this one.
-- KEYS: entry, lock. ARGV: channel, message, the generation that it returned.
local old, _, writers = versions(KEYS[1])
if old and tonumber(old) >= tonumber(ARGV[3]) then
  return old
end
return announce(ARGV[1], ARGV[2], (invalidate(KEYS[1], KEYS[2], old, writers)))

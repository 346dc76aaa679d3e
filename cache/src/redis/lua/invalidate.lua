-- Moves a key to a new generation, and tells every instance. Returns that generation.
-- KEYS: entry, lock. ARGV: channel, message; to store a written value: entry ('' for none), milliseconds to
-- keep it, the generation at which the write began ('' to store it whatever has happened since); and to end
-- a write: its token.
local old, _, writers = versions(KEYS[1])
if ARGV[6] then
  writers = without(ARGV[6], writers)
end
local generation, has_room = invalidate(KEYS[1], KEYS[2], old, writers)
if has_room and (ARGV[3] or '') ~= '' and (ARGV[5] == '' or ARGV[5] == old) then
  put(KEYS[1], generation, ARGV[3], ARGV[4], writers)
end
return announce(ARGV[1], ARGV[2], generation)

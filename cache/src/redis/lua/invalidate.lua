-- Moves a key to a new generation, and tells every instance. Returns that generation.
-- KEYS: entry, lock. ARGV: channel, message; and to store a written value: entry, milliseconds to
-- keep it, the generation at which the write began ('' to store it whatever has happened since).
local old = versions(KEYS[1])
local generation, has_room = invalidate(KEYS[1], KEYS[2], old)
if has_room and ARGV[3] and (ARGV[5] == '' or ARGV[5] == old) then
  put(KEYS[1], generation, ARGV[3], ARGV[4])
end
publish(ARGV[1], ARGV[2])
return generation

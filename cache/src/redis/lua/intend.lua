-- Marks a key as being written, or renews the mark. If it lapses, the key counts as invalidated.
-- KEYS: entry, lock. ARGV: channel, message, the writer's token, milliseconds of the mark.
-- Returns the key's generation.
local generation, _, writers = settled(KEYS[1])
local others, time = without(ARGV[3], writers), now()
local mark = ARGV[3] .. ':' .. digits(time) .. ':' .. digits(time + 1000 * ARGV[4]) .. ';'
generation = generation or after(0)
if type(redis.pcall('HSET', KEYS[1], 'generation', generation, 'writers', others .. mark)) == 'table' then
  -- Redis is out of memory, so the old value goes now. No load can be stored until there is room again.
  redis.call('DEL', KEYS[1])
  return announce(ARGV[1], ARGV[2], generation)
end
keep_at_least(KEYS[1], MARK_MS)
if others ~= writers then
  return generation
end
return announce(ARGV[1], ARGV[2], generation)

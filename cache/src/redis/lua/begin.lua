-- Gives a key a generation, and keeps it for the load that is about to begin.
-- KEYS: entry. ARGV: milliseconds to keep it. Returns the entry's fields.
return begin(KEYS[1], ARGV[1])

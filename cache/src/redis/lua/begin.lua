-- Gives a key a generation, and keeps it for the load or write that is about to begin.
-- KEYS: entry. ARGV: milliseconds to keep it. Returns generation, stamp, entry, slid, invalidated.
return begin(KEYS[1], ARGV[1])

-- Every key of every database, with the milliseconds that it has left. With an argument, its value too.
local found = {}
for database = 0, 15 do
  redis.call('SELECT', database)
  for _, key in ipairs(redis.call('KEYS', '*')) do
    found[#found + 1] = { database, key, redis.call('PTTL', key), ARGV[1] and redis.call('DUMP', key) or '' }
  end
end
return found

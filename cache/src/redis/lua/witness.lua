-- Does nothing but look at a key, if it is given one. What counts is whether the server has this script.
if KEYS[1] then
  return redis.call('HMGET', KEYS[1], unpack(ARGV))
end

-- Invalidates keys as cache/README.md says that any service can. ARGV: the prefix, then each key.
local lost = 0
for index = 2, #ARGV do
  lost = lost + redis.call('DEL', ARGV[1] .. ':{k:' .. ARGV[index] .. '}')
  redis.call('PUBLISH', ARGV[1] .. ':events', 'invalidated ' .. ARGV[index])
end
return lost

-- Returns those of some commands that this user may not run, or that the server lacks. Runs none of them.
-- KEYS: any one, by which a Cluster routes this. ARGV: each command as a JSON list of its words.
local refused = {}
for index, command in ipairs(ARGV) do
  local known, allowed = pcall(redis.acl_check_cmd, unpack(cjson.decode(command)))
  if redis.acl_check_cmd and not (known and allowed) then
    table.insert(refused, index - 1)
  end
end
return refused

-- Goes ahead of every script on a real server, and puts PREFIX on each key or channel that it names.
-- It is joined into one line, so that an error's line number is the script's own.
local redis = (function(real)
  local places = { PLACES }
  local function prefix(words, at)
    if type(words[at]) == "string" or type(words[at]) == "number" then words[at] = "PREFIX" .. words[at] end
  end
  local function listed(call, name, words, count)
    if name == "KEYS" then
      prefix(words, 2)
    elseif count > 1 then
      for at = 3, count, 2 do
        if string.upper(tostring(words[at])) == "MATCH" then prefix(words, at + 1) end
      end
      words, count = { name, words[2], "MATCH", "PREFIX*", unpack(words, 3, count) }, count + 2
    end
    local reply = call(unpack(words, 1, count))
    local keys = name == "SCAN" and reply[2] or reply
    for at, key in ipairs(keys) do keys[at] = string.sub(key, #"PREFIX" + 1) end
    return reply
  end
  local function confined(call)
    return function(...)
      local words, count = { ... }, select("#", ...)
      if type(words[1]) ~= "string" then return call(...) end
      local name = string.upper(words[1])
      local place = places[name] or error("unsupported command " .. name)
      if name == "KEYS" or name == "SCAN" then return listed(call, name, words, count) end
      for at = 4, name == "COPY" and count or 0 do
        if string.upper(tostring(words[at])) == "DB" then error("unsupported command COPY with DB") end
      end
      local first, last = place.first, math.min(place.last or count, count)
      if place.count then last = math.min(place.count + (tonumber(words[place.count]) or 0), count) end
      if place.target then prefix(words, place.target) end
      if not first then
        first = 2
        while first <= count and string.upper(tostring(words[first])) ~= "STREAMS" do
          first = first + (string.upper(tostring(words[first])) == "GROUP" and 3 or 1)
        end
        first, last = first + 1, first + math.ceil((count - first) / 2)
      end
      for at = first, last, place.step or 1 do prefix(words, at) end
      return call(unpack(words, 1, count))
    end
  end
  return setmetatable({ call = confined(real.call), pcall = confined(real.pcall) }, { __index = real })
end)(redis)

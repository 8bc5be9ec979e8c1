-- Builds what scripts see. Nothing in it can be changed, so no script leaves anything for the next.

---@type table<string, function>, table<string, table<string, function>>, function
local native, libraries, meter = ...
local sealed = {}
local forget_debt = meter(native, sealed)
local host

---@param contents table
---@return table
local function seal(contents)
  local front = setmetatable({}, {
    __index = contents,
    __newindex = function() error("Attempt to modify a readonly table", 2) end,
    __metatable = false,
  })
  sealed[front] = true
  return front
end

-- A Rust function returns its complaint first, so that a script catches it as text.
---@param complaint string?
local function raised(complaint, ...)
  if complaint then error(complaint, 3) end
  return ...
end

for _, library in pairs(libraries) do
  for name, fallible in pairs(library) do
    library[name] = function(...) return raised(fallible(...)) end
  end
end

-- A C function names the line that called it, and that may be one of the sandbox's.
---@param problem any
---@return any
local function relocated(problem)
  if type(problem) ~= "string" or string.sub(problem, 1, 8) ~= "sandbox:" then return problem end
  return (string.gsub(problem, "^sandbox:%d+", "user_script:" .. native.line()))
end

-- A script cannot catch its own halting.
---@param ok boolean
local function caught(ok, ...)
  if ok then return true, ... end
  local problem = ...
  native.stay_halted(problem)
  if type(problem) == "table" and type(problem.err) == "string" then problem = problem.err end
  return false, relocated(problem)
end

---@param handler function
---@param ok boolean
local function handled(handler, ok, ...)
  if ok then return true, ... end
  native.stay_halted((...))
  return false, (select(2, caught(pcall(handler, (...)))))
end

local function nothing() end

local redis = {
  call = function(...)
    local reply, failed = host(...)
    if failed then error(reply) end
    return reply
  end,
  pcall = function(...) return (host(...)) end,
  error_reply = function(text)
    text = string.gsub(text, "^%-", "")
    return { err = string.find(text, " ", 1, true) and text or "ERR " .. text }
  end,
  status_reply = function(text) return { ok = text } end,
  sha1hex = libraries.redis.sha1hex,
  replicate_commands = function() return true end,
  log = nothing,
  debug = nothing,
  breakpoint = function() return false end,
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
}
libraries.cjson.null = native.null

-- An address would differ from run to run, so each call numbers what it prints.
local numbers, numbered
---@param value any
---@return string
local function unaddressed(value)
  local text, kind = tostring(value), type(value)
  if kind ~= "table" and kind ~= "function" then return text end
  if type(text) ~= "string" or not string.find(text, "^" .. kind .. ": 0?x?%x+$") then return text end
  numbers = numbers or {}
  if not numbers[value] then numbers[value], numbered = numbered + 1, numbered + 1 end
  return string.format("%s: 0x%012x", kind, numbers[value])
end

-- C's generator is shared by all threads. This is Park and Miller's, seeded for each call.
local seed
math.randomseed = function(value) seed = value end
math.random = function(low, high)
  seed = (math.floor(seed) % 2147483646 + 1) * 48271 % 2147483647
  local fraction = seed / 2147483647
  if not low then return fraction end
  if not high then low, high = 1, low end
  if low > high then error("bad argument to 'random' (interval is empty)", 2) end
  return math.floor(fraction * (high - low + 1)) + low
end

getmetatable("").__metatable = false

---@param library table
---@param name string
---@param missing string[]
---@return table
local function lacking(library, name, missing)
  return setmetatable(library, { __index = function(_, field)
    for _, known in ipairs(missing) do
      if field == known then native.lack(name .. field) end
    end
    if name == "" then
      error("Script attempted to access nonexistent global variable '" .. tostring(field) .. "'", 2)
    end
  end })
end

local globals = lacking({
  redis = seal(lacking(redis, "redis.", { "setresp", "set_repl", "acl_check_cmd", "REDIS_VERSION", "REDIS_VERSION_NUM" })),
  cjson = seal(lacking(libraries.cjson, "cjson.", { "new", "encode_sparse_array", "encode_number_precision", "encode_keep_buffer" })),
  bit = seal(libraries.bit),
  cmsgpack = seal(libraries.cmsgpack),
  struct = seal(libraries.struct),
  math = seal(math),
  string = seal(string),
  table = seal(table),
  pcall = function(...) return caught(pcall(...)) end,
  xpcall = function(body, handler) return handled(handler, pcall(body)) end,
  rawset = function(target, ...)
    if sealed[target] then error("Attempt to modify a readonly table", 2) end
    return rawset(target, ...)
  end,
  tostring = unaddressed,
  __watched = seal(native.watched),
}, "", {
  "coroutine", "collectgarbage", "gcinfo", "getfenv", "setfenv", "load", "loadstring",
})
for name in string.gmatch([[assert error getmetatable ipairs next pairs rawequal rawget select
    setmetatable tonumber type unpack _VERSION]], "%S+") do
  globals[name] = _G[name]
end
globals._G = seal(globals)

---@param problem any
---@return table
local function locate(problem) return { relocated(problem), native.line() } end

---@param script function
---@param callback function
---@param keys string[]
---@param args string[]
---@param first_seed integer
local function run(script, callback, keys, args, first_seed)
  host, globals.KEYS, globals.ARGV, seed = callback, keys, args, first_seed
  numbers, numbered = nil, 0
  forget_debt()
  return xpcall(script, locate)
end

return globals._G, run

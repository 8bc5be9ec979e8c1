-- Makes Lua's C functions pay for their work, which no count of instructions sees. Those that are
-- as quick as copying memory need nothing here: every instruction pays for that much.

---@type table<string, function>, table<table, boolean>
local native, sealed = ...
local type, select, tonumber = type, select, tonumber

-- A call of Rust costs more than most of these functions, so small amounts are saved up.
local owed = 0
---@param steps number
local function spend(steps)
  if steps > 0 then owed = owed + steps end
  if owed > 10000 then owed = native.spend(owed) or 0 end
end

---@param result string
local function paid(result, ...)
  if #result > 64 then spend(#result) end
  return result, ...
end

local upper, lower, reverse, dump = string.upper, string.lower, string.reverse, string.dump
function string.upper(...) return paid(upper(...)) end
function string.lower(...) return paid(lower(...)) end
function string.reverse(...) return paid(reverse(...)) end
function string.dump(...) return paid(dump(...)) end

local format = string.format
function string.format(...)
  spend(500 * select("#", ...))
  return paid(format(...))
end

-- C takes these as 32 bits, so one that is larger may come to anything.
---@param value any
---@return number
local function int(value)
  value = tonumber(value) or 0
  return value > -2 ^ 31 and value < 2 ^ 31 and value or -2 ^ 31
end

local rep = string.rep
function string.rep(...)
  local text, count = ...
  if text == "" and tonumber(count) then return "" end
  spend((type(text) == "string" and #text or 1) * (tonumber(count) or 0))
  return rep(...)
end

local function counted(...)
  spend(8 * select("#", ...))
  return ...
end

local byte, plain_unpack = string.byte, unpack
function string.byte(...) return counted(byte(...)) end
function unpack(...) return counted(plain_unpack(...)) end

local find, match, gmatch, gsub = string.find, string.match, string.gmatch, string.gsub
function string.find(...)
  native.find(...)
  return find(...)
end
function string.match(...)
  native.match(...)
  return match(...)
end
function string.gmatch(...)
  native.gmatch(...)
  return gmatch(...)
end
string.gfind = string.gmatch
function string.gsub(...)
  native.gsub(...)
  return paid(gsub(...))
end

local concat = table.concat
function table.concat(list, separator, first, last)
  if type(list) == "table" then spend(100 * ((last and int(last) or #list) - (first and int(first) or 0))) end
  return paid(concat(list, separator, first, last))
end

---@param list any
---@param place any
local function shift(list, place)
  if type(list) == "table" then spend(8 * (#list - int(place))) end
end

local insert, remove = table.insert, table.remove
function table.insert(list, ...)
  if sealed[list] then error("Attempt to modify a readonly table", 2) end
  if select("#", ...) == 2 then shift(list, (...)) end
  return insert(list, ...)
end
function table.remove(list, place)
  if place then shift(list, place) end
  return remove(list, place)
end

-- A callback in Lua runs instructions, and those are counted.
---@param callback any
---@return any
local function in_lua(callback)
  if type(callback) ~= "function" then return callback end
  return function(one, other) return (callback(one, other)) end
end

local function less(one, other) return one < other end

local sort, foreach, foreachi = table.sort, table.foreach, table.foreachi
function table.sort(list, order) return sort(list, order == nil and less or in_lua(order)) end
function table.foreach(list, visit) return foreach(list, in_lua(visit)) end
function table.foreachi(list, visit) return foreachi(list, in_lua(visit)) end

function table.maxn(list)
  local most = 0
  for key in pairs(list) do
    if type(key) == "number" and key > most then most = key end
  end
  return most
end

-- Each call of a script starts with no debt.
return function() owed = 0 end

-- Makes Lua's C functions pay for their work, which no count of instructions sees. Those that are
-- as quick as copying memory need nothing here: every instruction pays for that much.

---@type table<string, function>
local native = ...
local spend, type, select = native.spend, type, select

-- Less than this is not worth a call.
local SMALL = 64

---@param result any
local function paid(result, ...)
  if type(result) == "string" and #result > SMALL then spend(#result) end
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

local plain_tonumber = tonumber
function tonumber(...)
  local text = ...
  if type(text) == "string" and #text > SMALL then spend(#text) end
  return plain_tonumber(...)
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
  local count = select("#", ...)
  if count > SMALL then spend(8 * count) end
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
  if type(list) == "table" then spend(100 * ((last and int(last) or #list) - int(first))) end
  return paid(concat(list, separator, first, last))
end

---@param list any
---@param place any
local function shift(list, place)
  local moved = type(list) == "table" and #list - int(place) or 0
  if moved > SMALL then spend(8 * moved) end
end

local insert, remove = table.insert, table.remove
function table.insert(list, ...)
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

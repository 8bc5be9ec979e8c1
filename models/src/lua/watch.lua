-- Operators that report their operands. `watch.rs` says how a script comes to use them.

---@type function, function
local compared, divided = ...

---@param event string
---@param apply function
---@return userdata
local function operator(event, apply)
  local proxy = newproxy(true)
  local behaviour = getmetatable(proxy)
  behaviour[event], behaviour.__metatable = apply, false
  return proxy
end

---@param value any
---@return string
local function exactly(value)
  return type(value) == "number" and string.format("%.17g", value) or value
end

-- `..` groups from the right, and nothing runs between its two steps.
---@param test function
---@return userdata
local function comparison(test)
  local right
  local half = operator("__concat", function(left)
    local holds, kind = test(left, right), type(left)
    if kind == type(right) and (kind == "number" or kind == "string") then
      compared(exactly(left) .. " " .. exactly(right), left < right and -1 or right < left and 1 or 0, holds)
    end
    return holds
  end)
  return operator("__concat", function(_, value)
    right = value
    return half
  end)
end

local dividend = {
  __metatable = false,
  __mod = function(half, right)
    local rest = half[1] % right
    if type(rest) == "number" then divided(tonumber(half[1]) or 0, tonumber(right) or 1) end
    return rest
  end,
}

-- As time goes on these can turn back, which would hide a window between two equal results.
---@param apply function
---@return function
local function turning(apply)
  return function(first, second, ...)
    local left, right = tonumber(first) or 0, tonumber(second) or 0
    compared(exactly(left) .. " " .. exactly(right), left < right and -1 or 1, false)
    if second == nil then return apply(first) end
    return apply(first, second, ...)
  end
end

return {
  abs = turning(math.abs),
  max = turning(math.max),
  min = turning(math.min),
  lt = comparison(function(left, right) return left < right end),
  le = comparison(function(left, right) return left <= right end),
  gt = comparison(function(left, right) return left > right end),
  ge = comparison(function(left, right) return left >= right end),
  eq = comparison(function(left, right) return left == right end),
  ne = comparison(function(left, right) return left ~= right end),
  mod = operator("__mod", function(left) return setmetatable({ left }, dividend) end),
}

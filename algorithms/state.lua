-- The variables through which a script, request.lua and the algorithms communicate.

-- The limit. parameter depends on the algorithm; see Limit.AppendLuaArgs.
local algorithm, capacity, window, parameter
-- The request, and the key of its state.
local key, action, units, chargeResetAt, chargedAt
-- The state's part of the result.
local used, resetAt
-- Set if a calendar limit was encoded for a time too far from now.
local isClockSkewed
-- How many more SlidingLog entries this call may rewrite.
local rewriteBudget = 4096

local TAKE = 0
local CHECK = 1
local FORCE_TAKE = 2
local REFUND = 3
local RESET = 4

local FIXED_WINDOW = 1
local LIMIT_SIZE = 18

-- resolveCalendar sets the parameter of a fixed window that is a calendar window
-- to the first of its two boundaries that is after now.
local function resolveCalendar(data, offset)
  local a, b, c, d, e, f, g, h = byte(data, offset, offset + 7)
  local validFrom = parameter * 1e6
  parameter = validFrom + (((a * 256 + b) * 256 + c) * 256 + d) * 1e6
  if parameter <= now then parameter = validFrom + (((e * 256 + f) * 256 + g) * 256 + h) * 1e6 end
  if now < validFrom or parameter <= now then isClockSkewed = true end
  return offset + 8
end

-- readLimit sets the limit from what Limit.AppendLuaArgs wrote, and returns the
-- offset after it.
local function readLimit(data, offset)
  local index, c1, c2, c3, c4, c5, c6, w1, w2, w3, w4, w5, w6, p1, p2, p3, p4, p5 = byte(data, offset, offset + (LIMIT_SIZE - 1))
  algorithm = index
  capacity = ((((c1 * 256 + c2) * 256 + c3) * 256 + c4) * 256 + c5) * 256 + c6
  window = ((((w1 * 256 + w2) * 256 + w3) * 256 + w4) * 256 + w5) * 256 + w6
  parameter = (((p1 * 256 + p2) * 256 + p3) * 256 + p4) * 256 + p5
  offset = offset + LIMIT_SIZE
  if parameter > 1 and index == FIXED_WINDOW then
    offset = resolveCalendar(data, offset)
  end
  return offset
end

-- requireWrongType raises the error of a protected call, such as an ACL denial,
-- unless it only says that the key holds another type.
local function requireWrongType(errorReply)
  if not string.find(errorReply.err, 'WRONGTYPE', 1, true) then error(errorReply.err, 0) end
end

-- fetchValue returns the key's string, or false.
local function fetchValue()
  local reply = redis.pcall('GET', key)
  if reply and reply.err then
    requireWrongType(reply)
    reply = false
  end
  return reply
end

-- The parts of the payload and the reply that all scripts share.
local FLAG_TIMES = 8

local FLAG_ALLOWED = 1
local FLAG_WIDE_USED = 2
local FLAG_RESET_AFTER_WINDOW = 4
local FLAG_RESET_AT = 8
local FLAG_RETRY_AT = 16

-- readRequest sets the request from its first two bytes and the payload at
-- offset, and returns the offset after it.
local function readRequest(actionByte, unitsByte, offset)
  action, units, chargeResetAt = actionByte, unitsByte, nil
  if units > 127 then
    units, offset = finishCount(payload, offset, units)
  end
  if action >= FLAG_TIMES then
    action = action - FLAG_TIMES
    chargeResetAt = readTime(payload, offset)
    chargedAt = readTime(payload, offset + TIME_SIZE)
    offset = offset + 2 * TIME_SIZE
  end
  return offset
end

local previousResetAt = now

local function packResult(allowed, retryAt)
  local flags, times, packed = allowed and FLAG_ALLOWED or 0, nil, nil
  if resetAt == now + window then
    flags = flags + FLAG_RESET_AFTER_WINDOW
  elseif resetAt ~= previousResetAt then
    flags, previousResetAt = flags + FLAG_RESET_AT, resetAt
    times = packTime(resetAt)
  end
  if retryAt then
    local packedRetryAt = packInteger(retryAt)
    flags, times = flags + FLAG_RETRY_AT, (times or '') .. packedRetryAt
  end
  if used < 65536 then
    local low = used % 256
    packed = char(flags, (used - low) / 256, low)
  else
    local packedUsed = packInteger(used)
    packed = char(flags + FLAG_WIDE_USED) .. packedUsed
  end
  return times and packed .. times or packed
end

-- writeValue is setValue without caching. SETRANGE is the cheapest write, and
-- keeps the TTL.
local function writeValue(value, expiresAt, replacedValue)
  if replacedValue and #replacedValue == #value then
    call('SETRANGE', key, '0', value)
  else
    local ttl = formatTTL(expiresAt)
    call('SET', key, value, 'EX', ttl)
  end
end


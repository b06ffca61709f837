-- Stored: the time of the last write, the used count, and the refilled fraction
-- of the next unit, in 1/window units. After a refund, the time and the level of
-- each low-water mark follow; see lowwater.go.
-- parameter is the number of units that refill in one window.
local MAX_REFILL_MICROS = 2 * 3653 * 86400e6
local MAX_LOW_WATER_MARKS = 8
local MAX_MARK_LEVEL = 2^46

local timestamp, remainder, writtenAt, packedMarks

-- mulDivLong is mulDiv by binary long multiplication, reduced at each step.
local function mulDivLong(a, b, c, d) -- noinline
  local stepRemainder, modulus = b % d, c % d
  local stepQuotient, quotient = (b - stepRemainder) / d, (c - modulus) / d
  while a > 0 do
    if a % 2 == 1 then a, quotient, modulus = a - 1, quotient + stepQuotient, modulus + stepRemainder end
    if modulus >= d then quotient, modulus = quotient + 1, modulus - d end
    a, stepQuotient, stepRemainder = a / 2, stepQuotient * 2, stepRemainder * 2
    if stepRemainder >= d then stepQuotient, stepRemainder = stepQuotient + 1, stepRemainder - d end
  end
  return quotient, modulus
end

-- mulDiv returns the quotient and remainder of (a*b + c) / d, for b and d below
-- 2^50. A quotient above 2^53 is approximate.
local function mulDiv(a, b, c, d)
  local stepRemainder = b % d
  local sum, quotient, modulus = a * stepRemainder + c, nil, nil
  if sum < 2^52 then
    modulus = sum % d
    quotient = a * ((b - stepRemainder) / d) + (sum - modulus) / d
  else
    quotient, modulus = mulDivLong(a, b, c, d)
  end
  return quotient, modulus
end

local function loadState()
  local storedValue, marksOffset
  storedValue = getValue()
  if storedValue then
    writtenAt, used, remainder, marksOffset = readHeader(storedValue)
  end
  timestamp, packedMarks = now, nil
  if not storedValue or not writtenAt then
    used, remainder = 0, 0
  elseif now > writtenAt then
    local refilledUnits
    refilledUnits, remainder = mulDiv(now - writtenAt, parameter, remainder % window, window)
    used = used - refilledUnits
    if used <= 0 then used, remainder = 0, 0 end
  else
    timestamp, remainder = writtenAt, remainder % window
  end
  if used > 0 and #storedValue + 1 >= marksOffset + 2 * TIME_SIZE then packedMarks = sub(storedValue, marksOffset) end
end

local function computeRefillTime(count, refilledFraction)
  local micros = window -- if nothing refills, the state must still expire
  if parameter > 0 then
    micros = mulDiv(count - 1, window, window - refilledFraction + parameter - 1, parameter)
  end
  return micros < MAX_REFILL_MICROS and micros or MAX_REFILL_MICROS
end

local function computeReleaseTime(count)
  local micros = computeRefillTime(count, remainder)
  return timestamp + micros
end

-- splitMarks leaves the times packed, since few of them are compared.
local function splitMarks()
  local packedTimes, levels = {}, {}
  for index = 1, math.min(#packedMarks / (2 * TIME_SIZE), MAX_LOW_WATER_MARKS) do
    local offset = (index - 1) * 2 * TIME_SIZE + 1
    packedTimes[index], levels[index] = sub(packedMarks, offset, offset + TIME_SIZE - 1), readTime(packedMarks, offset + TIME_SIZE)
  end
  return packedTimes, levels
end

local function joinMarks(packedTimes, levels)
  packedMarks = ''
  for index, level in ipairs(levels) do packedMarks = packedMarks .. packedTimes[index] .. packInteger(level) end
end

local function recordCharge() -- noinline
  local packedTimes, levels = splitMarks()
  if readTime(packedTimes[#levels], 1) >= timestamp then return end
  table.insert(packedTimes, packTime(timestamp))
  table.insert(levels, math.min(computeRefillTime(used, remainder), MAX_MARK_LEVEL))
  for index = #levels - 1, 1, -1 do
    if levels[index] >= levels[index + 1] then
      table.remove(packedTimes, index)
      table.remove(levels, index)
    end
  end
  if #levels > MAX_LOW_WATER_MARKS then
    local closest = 1
    for index = 2, #levels - 1 do
      if levels[index + 1] - levels[index] < levels[closest + 1] - levels[closest] then closest = index end
    end
    table.remove(packedTimes, closest)
    table.remove(levels, closest + 1)
  end
  joinMarks(packedTimes, levels)
end

-- recordRefund returns the level to refund. maxLevel applies if chargedAt is unknown.
local function recordRefund(maxLevel, chargeLevel)
  packedMarks = packedMarks or packTime(writtenAt) .. packInteger(0)
  local packedTimes, levels = splitMarks()
  local firstLater = #levels + 1
  while firstLater > 1 and readTime(packedTimes[firstLater - 1], 1) > chargedAt do firstLater = firstLater - 1 end
  local level = math.min(maxLevel, chargeLevel)
  if chargedAt > 0 then
    local ownLevel = chargeLevel - (readTime(packedTimes[#levels], 1) - chargedAt)
    level = chargeLevel
    for index = firstLater, #levels do level = math.min(level, math.max(levels[index], ownLevel)) end
  end
  for index = firstLater, #levels do levels[index] = math.max(0, levels[index] - level) end
  if firstLater <= #levels then joinMarks(packedTimes, levels) end
  return level
end

local function addUnits(count)
  if packedMarks then
    recordCharge()
  end
  used = used + count
  resetAt = computeReleaseTime(used)
end

local function adjustUnits(delta) -- noinline
  local count, micros = math.abs(delta), math.max(0, chargeResetAt - timestamp)
  if delta < 0 then
    micros = recordRefund(micros, computeRefillTime(count, 0))
  elseif packedMarks then
    recordCharge()
  end
  local wholeUnits, fraction = mulDiv(micros, parameter, 0, window)
  if wholeUnits >= count then wholeUnits, fraction = count, 0 end
  if delta < 0 then wholeUnits, fraction = -wholeUnits, -fraction end
  remainder = remainder - fraction
  used, remainder = used + wholeUnits - math.floor(remainder / window), remainder % window
  if used <= 0 then timestamp, used, remainder, packedMarks = now, 0, 0, nil end
end

local function saveState()
  local packedTime = packTime(timestamp)
  local packedCounts = packCountPair(used, remainder)
  setValue(packedTime .. packedCounts .. (packedMarks or ''), resetAt, false)
end

-- At a lower rate than it was written with, the state outlasts its TTL.
local function extendTTL()
  local ttl = formatTTL(resetAt)
  call('EXPIRE', key, ttl, 'GT')
end

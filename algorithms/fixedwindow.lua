-- Stored: the end of the window, then the used count. Bytes after it are ignored.
-- parameter is one of these, or the end of the current calendar period.
local EPOCH_ALIGNED = 0
local FROM_FIRST_REQUEST = 1

local windowEnd, storedValue

local function loadState()
  storedValue = getValue()
  if storedValue then
    windowEnd, used = readHeader(storedValue)
  end
  if not storedValue or not windowEnd or windowEnd <= now then used, storedValue = 0, false end
end

local function addUnits(count)
  if used == 0 then
    storedValue, windowEnd = false, parameter
    if parameter == EPOCH_ALIGNED then
      windowEnd = now - now % window + window
    elseif parameter == FROM_FIRST_REQUEST then
      windowEnd = now + window
    end
  end
  used, resetAt = used + count, windowEnd
end

local function adjustUnits(delta)
  if delta > 0 then
    local isFirstCharge = used == 0
    addUnits(delta)
    if isFirstCharge and parameter ~= EPOCH_ALIGNED then
      windowEnd = math.min(math.max(windowEnd, now + window), chargeResetAt)
    end
  elseif chargeResetAt == windowEnd then
    used = math.max(0, used + delta)
  end
end

local function computeReleaseTime(_)
  return windowEnd
end

local function saveState()
  local packedEnd = packTime(windowEnd)
  local packedUsed = packCount(used)
  setValue(packedEnd .. packedUsed, windowEnd, storedValue)
end

local function extendTTL()
end

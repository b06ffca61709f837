-- Stored: the time of the newest slice's last admission, the used count of all
-- slices, and the newest slice's count. Then a time and a count for each older
-- slice, oldest first. Most calls read only the first of those, and carry the
-- rest along as the string olderSlices.
-- parameter is the number of slices.
local newestTime, newestUnits, olderSlices
-- The stored value, while its TTL covers the newest slice.
local storedValue

local cutoff, currentSliceStart = now - window, nil

-- computeSliceStart returns the first microsecond of time's slice.
local function computeSliceStart(time)
  -- The product is offset * parameter modulo window, computed without exceeding 2^53.
  local offset, low = time % window, parameter % 32
  local product = offset * low
  if parameter > low then product = product + offset * 32 % window * ((parameter - low) / 32) end
  product = product % window
  return time - (product - product % parameter) / parameter
end

local function readSlice(data, offset)
  local time = readTime(data, offset)
  local count, nextOffset = readCount(data, offset + TIME_SIZE)
  return time or 0, count, nextOffset
end

local function packSlice(time, count)
  local packedTime = packInteger(time)
  local packedCount = packCount(count)
  return packedTime .. packedCount
end

local function loadState()
  local offset
  storedValue = getValue()
  if storedValue then
    newestTime, used, newestUnits, offset = readHeader(storedValue)
  end
  if not storedValue or not newestTime or newestTime <= cutoff then
    used = 0
  else
    olderSlices = ''
    while offset <= #storedValue do
      local time = readTime(storedValue, offset)
      if time and time > cutoff then
        olderSlices = sub(storedValue, offset)
        break
      end
      local expiredUnits
      expiredUnits, offset = readCount(storedValue, offset + TIME_SIZE)
      used = used > expiredUnits and used - expiredUnits or 0
    end
  end
end

local function appendUnits(time, sliceStart, count)
  if used == 0 then
    newestTime, newestUnits, olderSlices, storedValue = time, 0, '', false
  elseif time > newestTime then
    if newestTime < sliceStart then
      local packed = packSlice(newestTime, newestUnits)
      olderSlices, newestUnits, storedValue = olderSlices .. packed, 0, false
    end
    newestTime = time
  end
  used, newestUnits, resetAt = used + count, newestUnits + count, newestTime + window
end

local function addUnits(count)
  if not currentSliceStart and used > 0 then
    currentSliceStart = computeSliceStart(now)
  end
  appendUnits(now, currentSliceStart, count)
end

-- adjustSlice adds delta to the slice of admittedAt, which is at most newestTime.
local function adjustSlice(admittedAt, delta)
  local slices, retained, offset = olderSlices .. packSlice(newestTime, newestUnits), {}, 1
  while offset <= #slices do
    local time, count, nextOffset = readSlice(slices, offset)
    local isSame = computeSliceStart(time) == computeSliceStart(admittedAt)
    if isSame and (delta > 0 or delta < 0 and time >= admittedAt) then
      delta = math.max(delta, -count, -used)
      time, count, used = math.max(time, admittedAt), count + delta, used + delta
      delta = 0
    elseif delta > 0 and time > admittedAt then -- insert a slice, then read this one again
      time, count, used, nextOffset = admittedAt, delta, used + delta, offset
      delta = 0
    end
    if count > 0 then
      retained[#retained + 1], newestTime, newestUnits = packSlice(time, count), time, count
    end
    offset = nextOffset
  end
  olderSlices = table.concat(retained, '', 1, #retained - 1)
end

local function adjustUnits(delta) -- noinline
  local admittedAt = chargeResetAt - window
  if delta > 0 and (used == 0 or admittedAt >= newestTime) then
    admittedAt = math.min(admittedAt, now)
    appendUnits(admittedAt, computeSliceStart(admittedAt), delta)
  else
    adjustSlice(admittedAt, delta)
  end
end

local function computeReleaseTime(count)
  local releasedAt, offset = newestTime, 1
  if count <= used - newestUnits then
    while offset <= #olderSlices do
      local time, sliceUnits, nextOffset = readSlice(olderSlices, offset)
      count, offset = count - sliceUnits, nextOffset
      if count <= 0 then
        releasedAt = time
        break
      end
    end
  end
  return releasedAt + window
end

-- The TTL covers the whole newest slice, so it is written once for each slice.
local function saveState()
  local packedTime = packTime(newestTime)
  local packedCounts = packCountPair(used, newestUnits)
  setValue(packedTime .. packedCounts .. olderSlices, resetAt + window / parameter, storedValue)
end

local function extendTTL()
end

-- The script for any number of decisions, each executed as backends.Decide does.
local FLAG_CONTINUES_DECISION = 16
local FLAG_PRECHECK = 32
local FLAG_DRY_RUN = 64
local FLAG_RUN = 128
-- unpack cannot return many more values.
local MAX_PREFETCHED_KEYS = 1024

local keys, keyIndex = KEYS, nil
local keyCount = #keys

local limitCount, offset = readCount(payload, 1)
local limits = limitCount > 1 and {}
for index = 1, limitCount do
  offset = readLimit(payload, offset)
  if limits then limits[index] = {algorithm = algorithm, capacity = capacity, window = window, parameter = parameter} end
end
if isClockSkewed then return packedNow end
local currentLimitIndex = limitCount

-- values holds each key's string or false, including the writes so far.
local values = call('MGET', unpack(keys, 1, keyCount < MAX_PREFETCHED_KEYS and keyCount or MAX_PREFETCHED_KEYS))
-- A key that may have been written already is written again only at the end:
-- pendingWrites holds its expiry time, or true to keep its TTL.
local maxWrittenKeyIndex, pendingWrites = 0, nil

local function getValue()
  local value = values[keyIndex]
  if value == nil then
    value = fetchValue()
  end
  return value
end

local function setValue(value, expiresAt, replacedValue)
  values[keyIndex] = value
  if keyIndex > maxWrittenKeyIndex then
    maxWrittenKeyIndex = keyIndex
    writeValue(value, expiresAt, replacedValue)
  else
    pendingWrites = pendingWrites or {}
    local keepsTTL = replacedValue and #replacedValue == #value and (pendingWrites[keyIndex] or true) == true
    pendingWrites[keyIndex] = keepsTTL or expiresAt
  end
end

local function deleteKey()
  call('UNLINK', key)
  values[keyIndex] = false
  if pendingWrites then pendingWrites[keyIndex] = false end
end

local isRefused, refusedGroups -- of the current decision

-- joinDecision records the op's refusal, or makes it a Check after another op's.
local function joinDecision(dryRunGroup)
  if used + units <= capacity then
    if (isRefused or dryRunGroup and refusedGroups and refusedGroups[dryRunGroup]) and action == TAKE then action = CHECK end
  elseif action <= CHECK and dryRunGroup then
    refusedGroups = refusedGroups or {}
    refusedGroups[dryRunGroup] = true
  elseif action <= CHECK then
    isRefused = true
  end
end

local reply, replyLength = {packedNow, '', '', '', '', '', '', ''}, 1 -- preallocated for a small batch
local payloadLength = #payload
while offset <= payloadLength do
  local keyHigh, keyLow, limitHigh, limitLow, flags, unitsByte = byte(payload, offset, offset + 5)
  local limitIndex = limitHigh * 256 + limitLow
  if limitIndex ~= currentLimitIndex then
    local limit = limits[limitIndex]
    algorithm, capacity, window, parameter = limit.algorithm, limit.capacity, limit.window, limit.parameter
    currentLimitIndex = limitIndex
  end
  offset = readRequest(flags % FLAG_CONTINUES_DECISION, unitsByte, offset + 6)

  local firstKeyIndex = keyHigh * 256 + keyLow
  local lastKeyIndex, repeatCount, isRun, isPrecheck, dryRunGroup = firstKeyIndex, 1, nil, nil, nil
  if flags >= FLAG_RUN then
    local runLength
    runLength, repeatCount = byte(payload, offset, offset + 1)
    lastKeyIndex, isRun, offset = firstKeyIndex + runLength - 1, true, offset + 2
  else
    if flags >= FLAG_DRY_RUN then
      flags = flags - FLAG_DRY_RUN
      dryRunGroup, offset = readCount(payload, offset)
    end
    if flags >= FLAG_PRECHECK then flags, isPrecheck = flags - FLAG_PRECHECK, true end
    if flags < FLAG_CONTINUES_DECISION then isRefused, refusedGroups = nil, nil end
  end

  -- begin algorithm scope
  for index = firstKeyIndex, lastKeyIndex do
    keyIndex, key = index, keys[index]
    prepareState()
    if not isRun then
      joinDecision(dryRunGroup)
    end
    if not isPrecheck then
      local lastReplyIndex, allowed, retryAt = replyLength + repeatCount, nil, nil
      repeat
        allowed, retryAt = applyRequest()
        replyLength = replyLength + 1
        reply[replyLength] = packResult(allowed, retryAt)
      until replyLength == lastReplyIndex
      storeState(allowed)
    end
  end
  -- end algorithm scope
end

if pendingWrites then
  for index, expiresAt in pairs(pendingWrites) do
    if expiresAt then
      key = keys[index]
      writeValue(values[index], expiresAt, expiresAt == true and values[index])
    end
  end
end
return table.concat(reply)

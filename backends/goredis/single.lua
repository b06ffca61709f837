-- The script for one op. It allocates no tables.
local function getValue()
  local value = fetchValue()
  return value
end

local function setValue(value, expiresAt, replacedValue)
  writeValue(value, expiresAt, replacedValue)
end

local function deleteKey()
  call('UNLINK', key)
end

key = KEYS[1]
local requestOffset = readLimit(payload, 1)
if isClockSkewed then return packedNow end
local actionByte, unitsByte = byte(payload, requestOffset, requestOffset + 1)
readRequest(actionByte, unitsByte, requestOffset + 2)

-- begin algorithm scope
prepareState()
local allowed, retryAt = applyRequest()
storeState(allowed)
local result = packResult(allowed, retryAt)
return packedNow .. result
-- end algorithm scope

-- The Lua implementation of Limit.ApplyRequest. It follows an algorithm's file,
-- which defines:
--
--   loadState()                 sets used and its own variables for key, as of now
--   addUnits(count)             charges count units, and sets resetAt
--   adjustUnits(delta)          a backdated charge, or a refund if delta < 0
--   computeReleaseTime(count)   returns when the oldest count units expire
--   saveState()                 requires used > 0
--   extendTTL()                 is called after a refusal
local MAX_USED = 2^44

local isDirty

local function prepareState()
  if action == RESET then
    deleteKey()
  end
  isDirty = false
  loadState()
end

-- applyRequest returns whether the units were within the limit, and the retry
-- time, which is nil if that is now or never.
local function applyRequest()
  local allowed, delta, retryAt = used + units <= capacity, 0, nil
  if action == TAKE and allowed then
    delta = units -- the capacity is at most MAX_USED
  elseif action == FORCE_TAKE then
    delta = math.min(units, MAX_USED - used)
  elseif action == REFUND and used > 0 then
    delta = -units
  end

  if delta > 0 and not chargeResetAt then
    addUnits(delta)
    isDirty = true
  else
    if delta ~= 0 and chargeResetAt and chargeResetAt > now then
      adjustUnits(delta)
      isDirty = true
    end
    resetAt = now
    if used > 0 then
      resetAt = computeReleaseTime(used)
    end
  end

  if used + units > capacity and units <= capacity then
    retryAt = computeReleaseTime(used + units - capacity)
  end
  return allowed, retryAt
end

-- storeState follows the last applyRequest, which returned allowed.
local function storeState(allowed)
  if not isDirty then
    if not allowed and action == TAKE and used > 0 then
      extendTTL()
    end
  elseif used > 0 then
    saveState()
  else
    deleteKey()
  end
end

-- Stored: a sorted set with one member for each time at which units were
-- admitted, scored by that time. A member is the time, the prefix sum of the
-- units before it, and its own units. Prefix sums make any total one
-- subtraction.
local TOTAL_MODULUS = 2^48
-- These bound the time for which one op blocks Redis.
local MAX_REMOVALS = 1000
local MAX_REWRITES = 128

local newestMember, newestTime, newestPrefixSum, newestUnits
-- The oldest unexpired entry.
local oldestTime, oldestPrefixSum, oldestUnits
-- An estimate of the expired entries that are still stored, or nil if there are none.
local expiredUnits
local needsDelete, isNewestDirty

local function formatScore(time)
  return string.format('%.0f', time)
end

local function packMember(time, prefixSum, entryUnits)
  local packedTime = packTime(time)
  local packedCounts = packCountPair(prefixSum % TOTAL_MODULUS, entryUnits)
  return packedTime .. packedCounts
end

local function countExpiredEntries()
  local cutoffScore = formatScore(now - window)
  return expiredUnits and call('ZCOUNT', key, '-inf', cutoffScore) or 0
end

local function loadState()
  local cutoff, last = now - window, redis.pcall('ZRANGE', key, '-1', '-1')
  if last.err then
    requireWrongType(last)
  end
  used, newestMember, expiredUnits, isNewestDirty = 0, last[1], nil, false
  newestTime, newestPrefixSum, newestUnits = readHeader(newestMember or '')
  if newestTime and newestTime > cutoff then
    oldestTime, oldestPrefixSum, oldestUnits = readHeader(call('ZRANGE', key, '0', '0')[1])
    if not oldestTime or oldestTime <= cutoff then
      local firstPrefixSum = oldestTime and oldestPrefixSum
      local cutoffScore = formatScore(cutoff)
      local unexpired = call('ZRANGEBYSCORE', key, '(' .. cutoffScore, '+inf', 'LIMIT', '0', '1')
      oldestTime, oldestPrefixSum, oldestUnits = readHeader(unexpired[1] or '')
      expiredUnits = firstPrefixSum and oldestTime and (oldestPrefixSum - firstPrefixSum) % TOTAL_MODULUS or TOTAL_MODULUS
    end
    if oldestTime then used = (newestPrefixSum + newestUnits - oldestPrefixSum) % TOTAL_MODULUS end
  end
  -- What is stored has all expired, or is not ours.
  needsDelete = used == 0 and (last.err or newestMember)
end

local function appendUnits(time, count)
  if used == 0 then
    newestMember, newestTime, newestPrefixSum, newestUnits = nil, time, 0, 0
    oldestTime, oldestPrefixSum, oldestUnits = time, 0, 0
  elseif time > newestTime then
    newestPrefixSum = newestPrefixSum + newestUnits
    newestMember, newestTime, newestUnits = nil, time, 0
  end
  used, newestUnits, isNewestDirty, resetAt = used + count, newestUnits + count, true, newestTime + window
end

local function addUnits(count)
  appendUnits(now, count)
end

local function appendZAddArgs(args, time, prefixSum, entryUnits)
  args[#args + 1] = formatScore(time)
  args[#args + 1] = packMember(time, prefixSum, entryUnits)
end

-- replaceMembers adds before it removes, so that the key keeps its TTL.
local function replaceMembers(members, zaddArgs)
  if #zaddArgs > 0 then call('ZADD', key, unpack(zaddArgs)) end
  if #members > 0 then call('ZREM', key, unpack(members)) end
  rewriteBudget = math.max(0, rewriteBudget - #members)
end

-- trimOldestEntries refunds the oldest count units instead of the charge's own,
-- which expire later. An entry of no units stays at oldestTime, so that the
-- refunds of the trimmed entries can be told from those of a reset key.
local function trimOldestEntries(firstRank, count)
  local members, zaddArgs = {}, {}
  local prefixSum = oldestPrefixSum
  for _, member in ipairs(call('ZRANGE', key, firstRank, firstRank + math.min(count, MAX_REWRITES))) do
    local time, _, entryUnits = readHeader(member)
    if count == 0 or not time then break end
    local trimmedUnits = math.min(count, entryUnits)
    members[#members + 1], count, prefixSum = member, count - trimmedUnits, prefixSum + trimmedUnits
    if trimmedUnits < entryUnits then
      appendZAddArgs(zaddArgs, time, prefixSum, entryUnits - trimmedUnits)
    end
  end
  if #members > 1 or #zaddArgs == 0 then
    appendZAddArgs(zaddArgs, oldestTime, prefixSum, 0)
  end
  if prefixSum > oldestPrefixSum then
    replaceMembers(members, zaddArgs)
  end
end

-- adjustEntry adds delta to the entry at admittedAt, which is at most newestTime.
-- The prefix sums on one side of it must move. If both sides are too long, the
-- units are accounted at a later time, which only admits less.
local function adjustEntry(admittedAt, delta)
  local firstRank = countExpiredEntries()
  local rank, lastRank = call('ZCOUNT', key, '-inf', '(' .. formatScore(admittedAt)), call('ZCARD', key) - 1
  local maxRewrites = math.min(MAX_REWRITES, rewriteBudget)
  local isTooFar = math.min(rank - firstRank, lastRank - rank) > maxRewrites
  if isTooFar and delta > 0 then rank = lastRank - maxRewrites end
  local member = call('ZRANGE', key, rank, rank)[1]
  local time, prefixSum, entryUnits = readHeader(member or '')
  if isTooFar and delta > 0 then admittedAt = time end
  local wasTrimmed = oldestUnits == 0 and admittedAt >= oldestTime and rank <= firstRank + 1

  if delta < 0 and (wasTrimmed or isTooFar and time == admittedAt) then
    trimOldestEntries(firstRank, wasTrimmed and -delta or math.min(-delta, entryUnits))
  elseif time and (delta > 0 or time == admittedAt) then
    if time ~= admittedAt then member, entryUnits = nil, 0 end
    delta = math.max(delta, -entryUnits)
    local members, zaddArgs, shift = {}, {}, delta
    if lastRank - rank <= rank - firstRank or rank - firstRank > maxRewrites then
      members = call('ZRANGE', key, member and rank + 1 or rank, lastRank)
    else
      if rank > firstRank then members = call('ZRANGE', key, firstRank, rank - 1) end
      shift, prefixSum = -delta, prefixSum - delta
    end
    for _, other in ipairs(members) do
      local otherTime, otherPrefixSum, otherUnits = readHeader(other)
      if otherTime then
        appendZAddArgs(zaddArgs, otherTime, otherPrefixSum + shift, otherUnits)
      end
    end
    if entryUnits + delta > 0 then
      appendZAddArgs(zaddArgs, admittedAt, prefixSum, entryUnits + delta)
    end
    members[#members + 1] = member
    if delta ~= 0 then
      replaceMembers(members, zaddArgs)
    end
  end
end

local function adjustUnits(delta) -- noinline
  local admittedAt = chargeResetAt - window
  if delta > 0 and (used == 0 or admittedAt >= newestTime) then
    appendUnits(math.min(admittedAt, now), delta)
  else
    adjustEntry(admittedAt, delta)
    loadState()
  end
end

-- searchEntryTime returns the time of the entry that holds the count-th unit.
local function searchEntryTime(count) -- noinline
  local entryTime, low, high = newestTime, countExpiredEntries(), call('ZCARD', key) - 1
  while low <= high do
    local middle = math.floor((low + high) / 2)
    local time, prefixSum, entryUnits = readHeader(call('ZRANGE', key, middle, middle)[1])
    if time and (prefixSum + entryUnits - oldestPrefixSum) % TOTAL_MODULUS >= count then
      entryTime, high = time, middle - 1
    else
      low = middle + 1
    end
  end
  return entryTime
end

local function computeReleaseTime(count)
  local entryTime = newestTime
  if count <= oldestUnits then
    entryTime = oldestTime
  elseif count <= used - newestUnits then
    entryTime = searchEntryTime(count)
  end
  return entryTime + window
end

local function saveState()
  if needsDelete then call('UNLINK', key) end
  if isNewestDirty then
    local score = formatScore(newestTime)
    local member = packMember(newestTime, newestPrefixSum, newestUnits)
    local ttl = formatTTL(resetAt)
    call('ZADD', key, score, member)
    if newestMember then call('ZREM', key, newestMember) end
    call('EXPIRE', key, ttl)
  end
  if expiredUnits then
    local cutoffScore = formatScore(now - window)
    if expiredUnits <= MAX_REMOVALS then
      call('ZREMRANGEBYSCORE', key, '-inf', cutoffScore)
    else
      local removalCount = math.min(MAX_REMOVALS, call('ZCOUNT', key, '-inf', cutoffScore))
      if removalCount > 0 then call('ZREMRANGEBYRANK', key, 0, removalCount - 1) end
    end
  end
end

local function extendTTL()
end

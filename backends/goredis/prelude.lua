-- The start of every script. ARGV[1] is the payload that protocol.go describes.
local call, payload, now = redis.call, ARGV[1], ARGV[2]
if payload == '' then return '-' end

-- ARGV[2] is present if the clock is injected. Keys still expire by the server's
-- clock, so they then get an extra hour.
local ttlMargin = 3600
if now then
  now = now + 0
else
  local time = call('TIME')
  now, ttlMargin = time[1] * 1e6 + time[2], 1
end

-- Formatting a number is slow, and most keys of a batch share a TTL.
local cachedSeconds, cachedTTL
local function formatTTL(expiresAt)
  local seconds = (expiresAt - now) / 1e6
  seconds = seconds - seconds % 1 + ttlMargin
  if seconds ~= cachedSeconds then cachedSeconds, cachedTTL = seconds, string.format('%d', seconds) end
  return cachedTTL
end


-- Numbers are stored and sent in binary, which is several times faster than
-- formatting them, and keeps a value within Redis's smallest allocation.
-- A time is seven bytes, big-endian. A count is an unsigned LEB128 varint.
local byte, char, sub = string.byte, string.char, string.sub

local TIME_SIZE = 7
-- A stored time beyond this is not ours: text, for one, reads as a time that is
-- centuries away.
local maxStoredTime = now + 1e14

local function packInteger(integer)
  local g = integer % 256; integer = (integer - g) / 256
  local f = integer % 256; integer = (integer - f) / 256
  local e = integer % 256; integer = (integer - e) / 256
  local d = integer % 256; integer = (integer - d) / 256
  local c = integer % 256; integer = (integer - c) / 256
  local b = integer % 256
  return char((integer - b) / 256, b, c, d, e, f, g)
end

local packedNow = packInteger(now)

-- Most keys of a batch store now, or the same other time.
local cachedTime, packedCachedTime

local function packTime(time)
  if time ~= now and time ~= cachedTime then
    packedCachedTime = packInteger(time)
    cachedTime = time
  end
  return time == now and packedNow or packedCachedTime
end

-- packCount packs two bytes at a time, since each string is an allocation.
local function packCount(count)
  local packed
  while count > 16383 do
    local a = count % 128; count = (count - a) / 128
    local b = count % 128; count = (count - b) / 128
    packed = (packed or '') .. char(a + 128, b + 128)
  end
  local low = count % 128
  local last = count < 128 and char(count) or char(low + 128, (count - low) / 128)
  return packed and packed .. last or last
end

-- packCountPair creates only one string if the counts are small.
local function packCountPair(first, second)
  local packed
  if first < 128 and second < 128 then
    packed = char(first, second)
  elseif first < 16384 and second < 16384 then
    local a, c = first % 128, second % 128
    local b = (first - a) / 128
    packed = second < 128 and char(a + 128, b, second) or char(a + 128, b, c + 128, (second - c) / 128)
  else
    local packedFirst = packCount(first)
    local packedSecond = packCount(second)
    packed = packedFirst .. packedSecond
  end
  return packed
end

-- readTime returns nil if data is too short.
local function readTime(data, offset)
  local a, b, c, d, e, f, g = byte(data, offset, offset + 6)
  return g and (((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f) * 256 + g
end

-- finishCount returns a count whose first byte has been read, and the offset
-- after it. offset is that of its second byte.
local function finishCount(data, offset, count)
  local scale = 128
  while count >= scale and scale <= 2^42 do
    count = count + ((byte(data, offset) or 0) - 1) * scale -- the 1 is the continuation bit
    offset, scale = offset + 1, scale * 128
  end
  return count, offset
end

local function readCount(data, offset)
  local count = byte(data, offset) or 0
  offset = offset + 1
  if count > 127 then
    count, offset = finishCount(data, offset, count)
  end
  return count, offset
end

-- readHeader returns the time and the two counts at the start of data, and the
-- offset after them. The time is false or nil if data is not ours.
local function readHeader(data)
  local a, b, c, d, e, f, g, first, second, third = byte(data, 1, 10)
  local time, offset = first and (((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f) * 256 + g, 10
  if not second then
    second = 0
  elseif first > 127 and second < 128 then
    first, second, offset = first - 128 + second * 128, third or 0, 11
  elseif first > 127 then
    first, offset = finishCount(data, 9, first)
    second, offset = byte(data, offset) or 0, offset + 1
  end
  if second > 127 then
    second, offset = finishCount(data, offset, second)
  end
  return time and time < maxStoredTime and time, first, second, offset
end

-- One round of one front. It renews its lease, says how far it has got, adds its messages, and reads the others'.
-- Being one script, all of that happens at one instant.
--
-- The state is one hash, so that no part of it can be evicted without the rest:
--   format     1
--   epoch      a front that knew another one drops its cache
--   last       the ID of the newest message, as NUMBER-TIME; each message names the one before it
--   total      the bytes of all messages so far
--   run        Valkey's run_id
--   since      when the hash was made, or that run was first seen
--   unsettled  set from then until every front has found its place in the stream again
--   front:ID   a front, in JSON

local FORMAT = '1'
local MAX_STREAM = 16 * 1024 * 1024
local MAX_READ, MAX_READ_BYTES = 128, 256 * 1024
-- About what Valkey spends on a message besides its body.
local OVERHEAD = 64
-- In milliseconds. A slow network can also make the time seem this much later than expected, which only prolongs a wait.
local MIN_LEAP = 1000

local state, stream = KEYS[1], KEYS[2]
local ask = cjson.decode(ARGV[1])
local me = ask.front
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local held, fronts = {}, {}
local fields = redis.call('HGETALL', state)
for at = 1, #fields, 2 do
  local id = string.match(fields[at], '^front:(.*)')
  if id then fronts[id] = fields[at + 1] else held[fields[at]] = fields[at + 1] end
end

local function set(field, value)
  held[field] = value
  redis.call('HSET', state, field, value)
end

local function put(front)
  fronts[front.id] = cjson.encode(front)
  redis.call('HSET', state, 'front:' .. front.id, fronts[front.id])
end

local function number(id)
  return tonumber(string.match(id, '^%d+'))
end

local function named(entry)
  local values = {}
  for at = 1, #entry[2], 2 do values[entry[2][at]] = entry[2][at + 1] end
  return values
end

local function settle()
  held.unsettled = nil
  redis.call('HDEL', state, 'unsettled')
  redis.call('PUBLISH', ask.bell, '')
end

local function begin_epoch()
  redis.call('DEL', stream)
  set('epoch', me.process .. '-' .. time[1] .. '-' .. time[2])
  set('last', '0-0')
  set('total', 0)
  settle()
end

-- Valkey may have come back with less than it had. Each front may still hold a lease that it has forgotten.
local function note_restart()
  set('run', me.run)
  set('since', now)
  set('unsettled', 1)
  for _, text in pairs(fronts) do
    local front = cjson.decode(text)
    front.expires = now + front.lease
    put(front)
  end
end

-- Whether this front has read something that the stream no longer leads through.
local function is_lost()
  if me.epoch ~= held.epoch then return held.unsettled and me.epoch ~= '' end
  if me.position == held.last then return false end
  if number(me.position) >= number(held.last) then return true end
  local following = number(me.position) + 1
  local entry = redis.call('XRANGE', stream, following, following)[1]
  return entry ~= nil and named(entry).after ~= me.position
end

-- A message that was lost is missed at least by its sender. So none was, once every front has been here.
local function try_to_settle()
  for _, text in pairs(fronts) do
    local front = cjson.decode(text)
    if front.run ~= held.run then
      if now >= front.expires then begin_epoch() end
      return
    end
  end
  settle()
end

local function append(body)
  local id = (number(held.last) + 1) .. '-' .. now
  redis.call('XADD', stream, id, 'after', held.last, 'offset', held.total, 'from', me.id, 'process', me.process,
    'body', body)
  set('last', id)
  set('total', held.total + #body + OVERHEAD)
end

local function trim()
  repeat
    local oldest = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
    local is_full = held.total - (named(oldest).offset or 0) > MAX_STREAM
    if is_full then redis.call('XTRIM', stream, 'MINID', number(oldest[1]) + 1) end
  until not is_full
end

local function read()
  local messages, size = {}, 0
  if me.epoch ~= held.epoch or me.position == held.last then return messages end
  for _, entry in ipairs(redis.call('XRANGE', stream, number(me.position) + 1, held.last, 'COUNT', MAX_READ)) do
    local values = named(entry)
    local body = values.body or ''
    table.insert(messages, { entry[1], values.after or '', values.from or '', values.process or '', body })
    size = size + #body
    if size >= MAX_READ_BYTES then break end
  end
  return messages
end

if not held.format then
  set('format', FORMAT)
  set('run', me.run)
  set('since', now)
  begin_epoch()
elseif held.format ~= FORMAT then
  return redis.error_reply('FORECOURT the other fronts use format ' .. held.format .. ', and this one ' .. FORMAT)
elseif held.run ~= me.run then
  note_restart()
end

-- When Valkey's clock steps, the leases that were running begin again. After a step back they would otherwise make every
-- purge wait for a front that has died. After a step forward no purge would wait for a front that still uses its cache.
local has_leapt = ask.expected_time > 0 and now > ask.expected_time + MIN_LEAP
if tonumber(held.since) > now then set('since', now) end
for _, text in pairs(fronts) do
  local front = cjson.decode(text)
  if front.expires > now + front.lease or (has_leapt and front.expires > ask.expected_time) then
    front.expires = now + front.lease
    put(front)
  end
end

-- Another process writes under this ID: the state folder has been copied.
local writer = fronts[me.id] and cjson.decode(fronts[me.id]).process or ''
if not ask.is_first and writer ~= '' and writer ~= me.process then return false end

for _, front in ipairs(ask.remembered) do
  if not fronts[front.id] then
    front.process, front.expires = '', held.since + front.lease
    put(front)
  end
end
for _, id in ipairs(ask.forget) do
  if fronts[id] and cjson.decode(fronts[id]).expires <= now then
    fronts[id] = nil
    redis.call('HDEL', state, 'front:' .. id)
  end
end

if is_lost() then begin_epoch() end
me.seen, me.expires = now, me.has_stopped and 0 or now + me.lease
put(me)
if held.unsettled then try_to_settle() end

for at = 2, #ARGV do append(ARGV[at]) end
if #ARGV > 1 then
  trim()
  redis.call('PUBLISH', ask.bell, '')
end
for _, id in ipairs(ask.wake) do redis.call('PUBLISH', ask.bell .. ':' .. id, '') end

local list = {}
for _, text in pairs(ask.wants_fronts and fronts or {}) do table.insert(list, text) end
return { now, held.epoch, held.last, held.unsettled and 0 or 1, list, read() }

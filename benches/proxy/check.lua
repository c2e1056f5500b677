-- For wrk: gives each request an id of its own, and checks each reply.
-- Arguments: the whole HTTP request, the id in it, and the length below which a reply is wrong.
-- luacheck: globals setup init request response done wrong

local threads = {}
local pieces, waiting = {}, {}
local last_id, shortest

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  last_id, shortest, wrong = tonumber(args[2]), tonumber(args[3]), 0
  for piece in (args[1] .. args[2]):gmatch("(.-)" .. args[2]) do
    table.insert(pieces, piece)
  end
end

function request()
  last_id = last_id + 1
  waiting[last_id] = true
  return table.concat(pieces, last_id)
end

function response(status, _, body)
  local _, key_end = body:find('"id":', 1, true)
  local id = key_end and tonumber(body:match("^%d+", key_end + 1) or "")
  if status == 200 and #body >= shortest and id and waiting[id] then
    waiting[id] = nil
  else
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failed = failed + thread:get("wrong")
  end
  print(summary.requests, failed, summary.duration, latency:percentile(50))
end

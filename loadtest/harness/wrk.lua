-- Posts the lines of a file in turn, and counts the answers in which every candidate was scored.
-- Arguments: the file, the line to start from, and the number of candidates.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds; long nanoseconds; } moment;
  int clock_gettime(int clock, moment *now);
]])
local MONOTONIC, moment = 1, ffi.new("moment")
local requests, place, wanted, worker = {}, 0, nil, nil

-- Globals, so that done() can read them from the worker thread.
full, other, first, last = 0, 0, 0, 0

function setup(thread)
  worker = thread
end

function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body)
  end
  place, wanted = tonumber(args[2]), '"scored":' .. args[3] .. ","
end

function request()
  place = place % #requests + 1
  return requests[place]
end

function response(status, headers, body)
  if status == 200 and body:find(wanted, 1, true) then
    ffi.C.clock_gettime(MONOTONIC, moment)
    last = tonumber(moment.seconds) + tonumber(moment.nanoseconds) / 1e9
    if full == 0 then first = last end
    full = full + 1
  else
    other = other + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"full": %d, "other": %d, "seconds": %f, "median_ms": %f}',
    worker:get("full"),
    worker:get("other") + errors.connect + errors.read + errors.write + errors.timeout,
    worker:get("last") - worker:get("first"),
    latency:percentile(50) / 1000
  ))
end

-- Posts the lines of a file in turn, and reports the latency of each ranked answer.
-- wrk does not say which request an answer is for, so the request id carries the time of sending.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds; long nanoseconds; } moment;
  int clock_gettime(int clock, moment *now);
]])
local MONOTONIC, moment = 1, ffi.new("moment")
local bodies, place, worker = {}, 0, nil

-- Globals, so that done() can read them from the worker thread.
ranked, shed, failed = {}, 0, 0

local function milliseconds()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.seconds) * 1e3 + tonumber(moment.nanoseconds) / 1e6
end

function setup(thread)
  worker = thread
end

function init(args)
  for body in io.lines(args[1]) do
    bodies[#bodies + 1] = body
  end
end

function request()
  place = place % #bodies + 1
  local headers = { ["X-Request-ID"] = string.format("%.3f", milliseconds()) }
  return wrk.format("POST", nil, headers, bodies[place])
end

function response(status, headers, body)
  if status == 200 then
    ranked[#ranked + 1] = milliseconds() - tonumber(headers["x-request-id"])
  elseif status == 503 then
    shed = shed + 1
  else
    failed = failed + 1
  end
end

function done(summary)
  local errors = summary.errors
  print(string.format(
    '{"ranked_ms": [%s], "shed": %d, "failed": %d}',
    table.concat(worker:get("ranked"), ","),
    worker:get("shed"),
    worker:get("failed") + errors.connect + errors.read + errors.write + errors.timeout
  ))
end

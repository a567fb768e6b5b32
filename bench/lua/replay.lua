-- Requests each path in a file once, in order, then ends the run. Arguments: FILE COUNT.
local ffi = require("ffi")
ffi.cdef("int getpid(void); int kill(int pid, int signal);")
dofile("summary.lua")

local SIGINT, A_DAY_MS = 2, 86400000
local next_path, count
local allowed, answered = 0, 0

function init(args)
  next_path, count = io.lines(args[1]), tonumber(args[2])
end

-- wrk has no limit on requests, so park each connection once all the paths are taken.
function delay()
  allowed = allowed + 1
  return allowed <= count and 0 or A_DAY_MS
end

function request()
  -- wrk asks for one request before it starts, and never sends it.
  return wrk.format("GET", allowed == 0 and "/" or next_path())
end

function response(status)
  answered = answered + 1
  -- Only a signal wakes wrk's main thread before the duration is over.
  if answered == count or status ~= 200 then
    ffi.C.kill(ffi.C.getpid(), SIGINT)
  end
end

-- Requests the URL's path with each number below COUNT after it, over and over. Argument: COUNT.
dofile("summary.lua")

local requests, at = {}, 0

function init(args)
  math.randomseed(1)
  for number = 1, tonumber(args[1]) do
    -- Shuffled as it grows, so that no server finds its pages in the order in which it stored them.
    local place = math.random(number)
    requests[number] = requests[place]
    requests[place] = wrk.format("GET", wrk.path .. (number - 1))
  end
end

function request()
  at = at % #requests + 1
  return requests[at]
end

-- Prints the totals as JSON. With no other hook, wrk keeps to its fast path.
function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "bytes": %d, "socket_errors": %d, "bad_statuses": %d, '
      .. '"microseconds": %d, "p50": %d, "p90": %d, "p99": %d}',
    summary.requests,
    summary.bytes,
    errors.connect + errors.read + errors.write + errors.timeout,
    errors.status,
    summary.duration,
    latency:percentile(50),
    latency:percentile(90),
    latency:percentile(99)
  ))
end

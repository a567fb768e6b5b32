-- Prints the totals as JSON. With no other hook, wrk keeps to its fast path.
function done(summary)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "bytes": %d, "socket_errors": %d, "bad_statuses": %d}',
    summary.requests,
    summary.bytes,
    errors.connect + errors.read + errors.write + errors.timeout,
    errors.status
  ))
end

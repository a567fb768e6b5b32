//! The product from the outside: a real server on loopback, a scripted origin, and a clock that the test moves.

mod harness;

mod access_log;
mod bad_requests;
mod capacity;
mod certificates;
mod cgi;
mod coalescing;
mod compression;
mod control_commands;
mod crashes;
mod disk;
mod fastcgi;
mod files;
mod forwarding;
mod freshness;
mod guards;
mod hidden_files;
mod http1;
mod https;
mod mounts;
mod multiplexed_bodies;
mod multiplexed_connections;
mod origins;
mod overrides;
mod passwords;
#[cfg(feature = "outside")]
mod php;
mod privacy;
mod proxy_protocol;
mod purge_dialects;
mod purging;
mod races;
mod ranges;
mod revalidation;
mod routes;
mod run_command;
mod sites;
mod staleness;
mod stopping;
mod streams;
mod variants;
mod warm_command;

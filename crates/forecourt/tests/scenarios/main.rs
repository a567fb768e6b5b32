//! The product from the outside: a real server on loopback, a scripted origin, and a clock that the test moves.

mod harness;

mod access_log;
mod bad_requests;
mod capacity;
mod coalescing;
mod compression;
mod control_commands;
mod crashes;
mod disk;
mod forwarding;
mod freshness;
mod http1;
mod origins;
mod overrides;
mod privacy;
mod purge_dialects;
mod purging;
mod races;
mod ranges;
mod revalidation;
mod run_command;
mod sites;
mod staleness;
mod stopping;
mod streams;
mod variants;
mod warm_command;

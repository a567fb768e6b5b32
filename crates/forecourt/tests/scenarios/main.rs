//! The product from the outside: a real server on loopback, a scripted origin, and a clock that the test moves.

mod harness;

mod access_log;
mod bad_requests;
mod control_commands;
mod forwarding;
mod freshness;
mod http1;
mod origins;
mod run_command;
mod sites;
mod stopping;
mod streams;
mod warm_command;

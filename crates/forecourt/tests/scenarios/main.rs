//! The product from the outside: a real server on loopback, a scripted origin, and a clock that the test moves.

mod harness;

mod access_log;
mod advice;
mod alerts;
mod assets;
mod audit;
mod bad_requests;
mod balancing;
mod bans;
mod bench_command;
mod capacity;
mod certificates;
mod cgi;
mod challenge;
mod clock_steps;
#[cfg(feature = "outside")]
mod cluster;
mod coalescing;
mod compression;
mod conditions;
mod control_commands;
mod cors;
mod crashes;
mod crowded_ledger;
mod disk;
mod doctor_host;
mod evidence;
mod explain_command;
mod failing_disks;
mod fast_path;
mod fastcgi;
mod files;
mod fixtures;
mod forward_auth;
mod forwarding;
mod fragments;
mod freshness;
mod guards;
mod hand_overs;
mod health;
mod hidden_files;
mod http1;
mod https;
mod identities;
mod job_purges;
mod job_queues;
mod jobs;
mod keeper;
mod large_files;
mod listings;
mod log_command;
mod logged_in;
mod mounts;
mod multiplexed_bodies;
mod multiplexed_connections;
mod origin_addresses;
mod origin_certificates;
mod origins;
mod overload;
mod overrides;
mod own_profile;
mod passwords;
#[cfg(feature = "outside")]
#[path = "../../../tls/tests/support/pebble.rs"]
mod pebble;
mod personal_fragments;
#[cfg(feature = "outside")]
mod php;
mod php_profiles;
mod plone_profile;
#[cfg(feature = "outside")]
#[path = "../../../tls/tests/support/ports.rs"]
mod ports;
mod privacy;
mod proxy_protocol;
mod purge_dialects;
mod purge_history;
mod purging;
mod queueing;
mod races;
mod ranges;
mod refill;
#[cfg(feature = "outside")]
mod renewing;
mod reports;
mod request_ids;
mod retries;
mod revalidation;
mod routes;
mod run_command;
#[cfg(feature = "outside")]
mod search_engines;
mod secrets;
mod sites;
mod spooling;
mod staleness;
mod stamps;
mod starvation;
mod statistics;
mod stopping;
mod strangers;
mod streams;
mod unchanged;
mod variants;
mod views;
mod warm_command;

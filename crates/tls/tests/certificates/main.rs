//! The crate as the server uses it, judged by real handshakes.

#[cfg(feature = "outside")]
mod acme;
mod files;
mod handshakes;
mod local;
#[cfg(feature = "outside")]
#[path = "../support/pebble.rs"]
mod pebble;
#[cfg(feature = "outside")]
#[path = "../support/ports.rs"]
mod ports;
mod refusals;
#[cfg(feature = "outside")]
mod renewal_info;
mod scene;

//! The real nginx, Apache, HAProxy and Varnish, each beside a Forecourt on the import of its files.

#![cfg(feature = "outside")]

#[allow(dead_code, unused_imports)]
#[path = "../scenarios/harness/mod.rs"]
mod harness;

mod applications;
mod bench;
mod carried;
mod command;
mod generated;
mod wire;
mod written;

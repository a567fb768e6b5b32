//! The real WordPress, MariaDB and PHP-FPM, from Debian's packages, behind the real binary.

#![cfg(feature = "outside")]

#[allow(dead_code, unused_imports)]
#[path = "../scenarios/harness/mod.rs"]
mod harness;

mod adoption;
mod costs;
mod edits;
mod model;
mod network;
mod own_fpm;
mod plugins;
mod privacy;
mod reports;
mod site;
mod visitor;

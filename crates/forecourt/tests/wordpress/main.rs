//! The real WordPress, MariaDB and PHP-FPM, from Debian's packages, behind the real binary. The other applications
//! that have a profile are here too, since each further test program costs a link.

#![cfg(feature = "outside")]

#[allow(dead_code, unused_imports)]
#[path = "../scenarios/harness/mod.rs"]
mod harness;

mod adoption;
mod costs;
mod dokuwiki;
mod edits;
mod mediawiki;
mod model;
mod network;
mod own_fpm;
mod plugins;
mod privacy;
mod reports;
mod site;
mod visitor;
mod wagtail;
mod wiki;

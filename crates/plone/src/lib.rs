//! Everything that Forecourt knows about Plone, apart from the `plone` key (in `forecourt_config`) and the profile.
//!
//! The work is done by the launcher, a Python package that this crate embeds. The modules here run it for the keeper and
//! for the operator, read its reports, and copy an instance to other machines.

pub mod commands;
pub mod init;
pub mod launcher;
pub mod nodes;
pub mod services;
pub mod status;

//! The `php` and `plone` keys of a pool, which are checked here and expanded into ordinary worker groups.
//!
//! This is the only application code that the configuration needs. The commands, launchers and checks of each
//! application are in the crates `forecourt-php` and `forecourt-plone`, which depend on this crate.

pub(crate) mod php;
pub(crate) mod plone;
mod postgres;

pub(crate) use php::PhpTable;
pub use plone::Plone;
pub use postgres::Postgres;

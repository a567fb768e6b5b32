//! The kinds of value that the file holds, such as sizes, addresses and patterns.
//!
//! Each type accepts the spellings that people really type, and is valid once it has been parsed. The text of a parse
//! error has the problem on its first line and may have advice on a second.

mod address;
mod expression;
mod forms;
mod pattern;
mod quantity;
mod spanned;

pub use address::{Endpoint, Listen, Network, Networks, Protocol, ServerAddress};
pub use expression::{Pattern, compile_pattern};
pub(crate) use forms::{FormsVisitor, displayed_as_first_field, main_keys, written_as, written_as_text};
pub use forms::{HasMainKey, List, Short};
pub use pattern::{Extension, Glob, HostPattern, LanguageTag, Names, PathPrefix, Statuses};
pub use quantity::{Size, Span};
pub use spanned::{Spanned, unplaced};

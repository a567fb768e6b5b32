//! Edge Side Includes: pages that are assembled from fragments.
//!
//! A response that is a template carries its `Markup` to the end of the pipeline. Each of its includes then enters the
//! same pipeline as a request from the same visitor.

mod fragment;
mod markup;
mod page;
mod shell;

pub use markup::{deliver_parsed, is_html, mark_template, read_all};
pub use page::assemble;
pub use shell::{shell, wants_shell};

/// The largest template or fragment.
const MAX_SOURCE: usize = 4 << 20;

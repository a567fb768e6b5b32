//! Pages made of fragments. A response that is to be assembled carries its `Markup` as far as the end of the pipeline.
//! Each of its includes then enters the same pipeline as a request of the same visitor's.

mod fragment;
mod markup;
mod page;
mod shell;

pub use markup::{deliver_parsed, is_html, settle_markup};
pub use page::assemble;
pub use shell::{shell, wants_shell};

/// Of a template, and of a fragment.
const MAX_SOURCE: usize = 4 << 20;

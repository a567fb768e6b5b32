//! Pages made of fragments. A response that is to be assembled carries [`Markup`] as far as the end of the pipeline.
//! Each of its includes then enters the same pipeline as a request of the same visitor's.

mod fragment;
mod markup;
mod page;
mod shell;

use std::sync::Arc;

use forecourt_esi::EsiTemplate;

pub(super) use markup::is_html;

/// Of a template, and of a fragment.
const MAX_SOURCE: usize = 4 << 20;

pub(crate) enum Markup {
    /// A stored one. The response's body is empty.
    Parsed(Arc<EsiTemplate>),
    /// It is in the response's body, as the origin sent it.
    Unread,
}

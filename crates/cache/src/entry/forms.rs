//! The derived forms of an entry's body: its compressed copies, and its parsed ESI template. Each is made on
//! first use. A page with markers has no body, and is stored as one such form.

use std::sync::{Arc, OnceLock};

use forecourt_esi::{EsiTemplate, MarkedPage};
use forecourt_wire::Coding;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::{Entry, Mark};
use crate::content::{Content, allocation};

#[derive(Default)]
pub(super) struct DerivedForms {
    /// `None` in a cell means that the coding saves nothing.
    codings: [OnceCell<Option<Content>>; 3],
    /// Only for a template, a fragment or a page with markers.
    parsed: OnceLock<Box<TemplateCell>>,
}

#[derive(Default)]
struct TemplateCell {
    template: OnceLock<Arc<EsiTemplate>>,
    /// Held while the template is being parsed.
    lock: Mutex<()>,
    marked: Option<Arc<MarkedPage>>,
}

impl Entry {
    /// Whether the entry can have compressed copies.
    #[inline]
    pub fn is_compressible(&self) -> bool {
        self.layout.compressible && self.forms.is_some()
    }

    /// The body in this coding. Returns `None` until the copy has been made, and `Some(None)` if compressing
    /// saves nothing.
    #[inline]
    pub fn compressed(&self, coding: Coding) -> Option<Option<&Content>> {
        self.copy_cell(coding)?.get().map(Option::as_ref)
    }

    #[inline]
    pub(crate) fn copy_cell(&self, coding: Coding) -> Option<&OnceCell<Option<Content>>> {
        Some(&self.forms.as_ref()?.codings[coding as usize])
    }

    /// Whether the body is to be processed as ESI.
    #[inline]
    pub fn is_template(&self) -> bool {
        self.is(Mark::Template)
    }

    /// Notes that the body is to be sent as it is from now on, without ESI processing.
    pub fn mark_not_template(&self) {
        self.unmark(Mark::Template);
    }

    /// The parsed template, once it has been made.
    #[inline]
    pub fn template(&self) -> Option<&Arc<EsiTemplate>> {
        self.forms.as_ref()?.parsed.get()?.template.get()
    }

    /// The page into which a session's values are filled. If there is one, the entry's content is empty.
    #[inline]
    pub fn marked_page(&self) -> Option<&MarkedPage> {
        self.forms.as_ref()?.parsed.get()?.marked.as_deref()
    }

    /// Waits for the right to parse the template, so that only one request does.
    pub async fn template_lock(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.forms.as_ref()?.parsed.get_or_init(Box::default).lock.lock().await)
    }

    pub(crate) fn set_template(&self, template: &Arc<EsiTemplate>) -> bool {
        self.forms.as_ref().is_some_and(|forms| {
            forms.parsed.get_or_init(Box::default).template.set(template.clone()).is_ok()
        })
    }

    /// After a 304 the body is the same, so its compressed copies still hold.
    pub(crate) fn with_copies_of(mut self, older: &Entry) -> Self {
        let is_read_alike = self.is_template() == older.is_template() || older.template().is_none();
        if self.forms.is_some() && older.forms.is_some() && is_read_alike {
            self.forms.clone_from(&older.forms);
        }
        self
    }
}

impl DerivedForms {
    pub fn of_marked(page: Arc<MarkedPage>) -> Self {
        let cell = TemplateCell { marked: Some(page), ..TemplateCell::default() };
        Self { parsed: Box::new(cell).into(), ..Self::default() }
    }

    /// The bytes of memory that the forms hold now.
    pub fn footprint(&self) -> usize {
        let copies = self.codings.iter().filter_map(|cell| cell.get()?.as_ref());
        let template = self.parsed.get().and_then(|parsed| parsed.template.get());
        let marked = self.parsed.get().and_then(|parsed| parsed.marked.as_ref());
        allocation(16 + size_of::<Self>())
            + marked.map_or(0, |page| allocation(size_of::<TemplateCell>()) + page.footprint())
            + copies.map(Content::footprint).sum::<usize>()
            + template.map_or(0, |template| template.footprint())
    }
}

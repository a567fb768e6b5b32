//! The other forms of an entry's body: compressed, and parsed for ESI. Each is made when it is first wanted.

use std::sync::{Arc, OnceLock};

use forecourt_esi::EsiTemplate;
use forecourt_wire::Coding;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::{Entry, Mark};
use crate::content::{Content, allocation};

#[derive(Default)]
pub(super) struct Forms {
    /// `None` in a cell means that the coding saves nothing.
    codings: [OnceCell<Option<Content>>; 3],
    /// Only for a template or a fragment.
    parsed: OnceLock<Box<Parsed>>,
}

#[derive(Default)]
struct Parsed {
    template: OnceLock<Arc<EsiTemplate>>,
    /// Held by whoever makes it.
    turn: Mutex<()>,
}

impl Entry {
    #[inline]
    pub fn is_compressible(&self) -> bool {
        self.layout.compressible && self.forms.is_some()
    }

    /// `None` until the copy is made, and `Some(None)` if it is not worth having.
    #[inline]
    pub fn compressed(&self, coding: Coding) -> Option<Option<&Content>> {
        self.copy_cell(coding)?.get().map(Option::as_ref)
    }

    #[inline]
    pub(crate) fn copy_cell(&self, coding: Coding) -> Option<&OnceCell<Option<Content>>> {
        Some(&self.forms.as_ref()?.codings[coding as usize])
    }

    #[inline]
    pub fn is_template(&self) -> bool {
        self.is(Mark::Template)
    }

    /// It is sent as it is from now on.
    pub fn mark_not_template(&self) {
        self.unmark(Mark::Template);
    }

    /// The body as ESI needs it, once that is made.
    #[inline]
    pub fn template(&self) -> Option<&Arc<EsiTemplate>> {
        self.forms.as_ref()?.parsed.get()?.template.get()
    }

    /// Whoever has it makes the template, and the others wait for that.
    pub async fn template_lock(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.forms.as_ref()?.parsed.get_or_init(Box::default).turn.lock().await)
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

impl Forms {
    /// The memory that they hold now.
    pub fn footprint(&self) -> usize {
        let copies = self.codings.iter().filter_map(|cell| cell.get()?.as_ref());
        let template = self.parsed.get().and_then(|parsed| parsed.template.get());
        allocation(16 + size_of::<Self>())
            + copies.map(Content::footprint).sum::<usize>()
            + template.map_or(0, |template| template.footprint())
    }
}

//! One stored response, which Varnish calls an object. Its head is serialised when it is stored, so that a
//! hit only has to write bytes.

mod audience;
mod forms;
mod marks;
mod text;
mod variant;

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use forecourt_wire::cookie::SetCookie;
use forecourt_wire::{Headers, Name, Status, Timestamp, name};
use serde::{Deserialize, Serialize};

pub(crate) use marks::Mark;
pub use variant::Variant;

use crate::content::{Content, allocation};
use crate::policy::{Lifetime, Shareable, SharingTerms, Vary, compression, reports, tags};
use forms::DerivedForms;
use text::{Ends, TextPart};

/// One variant of one URL. It never changes, except for the marks that uses, purges and failed refreshes
/// leave on it.
pub struct Entry {
    text: Box<[u8]>,
    layout: Layout,
    content: Content,
    forms: Option<Arc<DerivedForms>>,
    born: Timestamp,
    /// When the entry becomes stale. A soft purge moves this earlier.
    expires: AtomicU64,
    grace: u32,
    outage_grace: u32,
    /// The sequence number up to which purges are known not to cover the entry.
    checked: AtomicU64,
    /// The second in which a refresh last failed or was postponed, or zero.
    failed_at: AtomicU32,
    marks: AtomicU16,
    uses: AtomicU16,
}

/// Where the parts of an entry's text end, and its other fixed facts. This is part of the disk format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Layout {
    ends: Ends,
    /// The hash of the settings under which the entry was stored.
    policy: u32,
    status: Status,
    terms: SharingTerms,
    compressible: bool,
    /// The origin sent gzip, which a client may not understand.
    encoded: bool,
    /// The origin said `Accept-Ranges: bytes`. Regardless of that, we serve ranges of what we store, and send
    /// that header ourselves.
    serves_ranges: bool,
}

impl Entry {
    /// `checked` is the number of the last purge before the fetch began.
    pub(crate) fn new(proof: Shareable, content: Content, checked: u64) -> Self {
        let (query, mut head) = (proof.query, proof.head);
        let is_auditable = reports::is_repeatable(&head.headers);
        let compressible = query.policy.compress && compression::is_compressible(&head, content.length());
        let encoded = compression::is_gzipped_text(&head);
        if compressible || encoded {
            compression::add_vary(&mut head.headers);
        }
        let serves_ranges = head.headers.lists(name::ACCEPT_RANGES, "bytes");
        head.headers.remove_all(&[name::ACCEPT_RANGES, name::AGE, tags::FETCHED_WITH]);
        reports::trim_for_storing(&mut head.headers);
        // Any other cookie is here only because `drop_set_cookie` let the response in.
        let is_shared = |line: &[u8]| query.policy.shared_cookies.contains(SetCookie::parse(line).name);
        head.headers.retain(|name, value| name != name::SET_COOKIE || is_shared(value));
        if let Some(names) = &proof.fetched_with {
            head.headers.append(tags::FETCHED_WITH, names);
        }
        let vary = Vary(&proof.vary);
        let (text, ends) = text::compose(query.key.parts(), &head.headers, vary, &vary.selector(query));
        let policy = query.policy.stamp.current;
        let status = head.status;
        let layout =
            Layout { ends, policy, status, terms: proof.terms, compressible, encoded, serves_ranges };
        let mut entry = Self::assemble(text, layout, content, proof.lifetime, checked);
        if let Some(page) = proof.marked {
            entry.forms = Some(Arc::new(DerivedForms::of_marked(page)));
        }
        if is_auditable {
            entry.mark(Mark::Auditable);
        }
        entry
    }

    pub(crate) fn assemble(
        text: Box<[u8]>,
        layout: Layout,
        content: Content,
        lifetime: Lifetime,
        checked: u64,
    ) -> Self {
        let hidden = TextPart::HiddenFields.of(&text, &layout.ends);
        let names_item = Headers::split_lines(hidden).any(|(name, _)| Name::from_bytes(name) == tags::COUNT);
        let is_template = !hidden.is_empty() && forecourt_esi::is_requested(&Headers::from_lines(hidden));
        let has_copies =
            layout.compressible && content.length().is_none_or(|length| length >= compression::MIN_LENGTH);
        let bit = |applies, mark: Mark| if applies { mark as u16 } else { 0 };
        Self {
            text,
            layout,
            content,
            forms: (has_copies || is_template).then(Arc::default),
            born: lifetime.born,
            expires: lifetime.expires.0.into(),
            grace: lifetime.grace,
            outage_grace: lifetime.outage_grace,
            checked: checked.into(),
            failed_at: 0.into(),
            marks: (bit(names_item, Mark::NamesItem) | bit(is_template, Mark::Template)).into(),
            uses: 0.into(),
        }
    }

    /// The same response, with the body that has now arrived.
    pub(crate) fn completed(&self, content: Content) -> Self {
        // Read `checked` first, because a soft purge changes the expiry before it changes that number.
        let checked = self.checked();
        let entry = Self::assemble(self.text.clone(), self.layout, content, self.lifetime(), checked);
        if self.is(Mark::Auditable) {
            entry.mark(Mark::Auditable);
        }
        entry
    }

    /// The response's status.
    #[inline]
    pub fn status(&self) -> Status {
        self.layout.status
    }

    /// The response's body.
    #[inline]
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The entry's age and expiry, after any soft purge.
    #[inline]
    pub fn lifetime(&self) -> Lifetime {
        let expires = Timestamp(self.expires.load(Acquire));
        Lifetime { born: self.born, expires, grace: self.grace, outage_grace: self.outage_grace }
    }

    /// Whether the stored body is gzip from the origin, which must be decoded for a client that does not
    /// accept it.
    #[inline]
    pub fn is_encoded(&self) -> bool {
        self.layout.encoded
    }

    /// Whether the origin said that it serves ranges.
    pub fn origin_serves_ranges(&self) -> bool {
        self.layout.serves_ranges
    }

    /// The item that a view of this response counts for, if the origin named one.
    #[inline]
    pub fn counted_item(&self) -> Option<&[u8]> {
        if self.is(Mark::NamesItem) { self.field(tags::COUNT) } else { None }
    }

    /// Whether the response says that its request has changed something in the application.
    pub(crate) fn has_written(&self) -> bool {
        reports::shows_change(&Headers::from_lines(self.part(TextPart::HiddenFields)))
    }

    /// Whether the entry can ever be used again: as it is, in an outage, or after a 304.
    pub(crate) fn is_worth_keeping(&self, now: Timestamp) -> bool {
        self.lifetime().covers_outage(now)
            || self.field(name::ETAG).or(self.field(name::LAST_MODIFIED)).is_some()
    }

    pub(crate) fn raw(&self) -> (&[u8], Layout) {
        (&self.text, self.layout)
    }

    /// The bytes of memory that the entry holds now. This grows as compressed copies are made.
    pub(crate) fn footprint(&self) -> usize {
        let forms = self.forms.as_deref().map_or(0, DerivedForms::footprint);
        allocation(16 + size_of::<Self>()) + allocation(self.text.len()) + self.content.footprint() + forms
    }
}

//! One stored response.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use forecourt_esi::Template;
use forecourt_wire::url::Scheme;
use forecourt_wire::{Coding, Headers, Method, Name, Request, ResponseHead, Status, Timestamp, name};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::content::{Content, allocation};
use crate::key::KeyRef;
use crate::policy::{Lifetime, Query, Shareable, Terms, Vary, compression, tags};

/// All that it says is fixed, except for what purges and failed refreshes note on it.
pub struct Entry {
    text: Box<[u8]>,
    layout: Layout,
    content: Content,
    copies: Option<Arc<Copies>>,
    born: Timestamp,
    /// A soft purge brings it forward.
    expires: AtomicU64,
    grace: u32,
    outage_grace: u32,
    /// The last purge that is known not to remove it.
    checked: AtomicU64,
    /// The second in which a refresh last failed, or zero.
    failed_at: AtomicU32,
    marks: AtomicU8,
}

/// What the text holds, and the other facts that never change. It is stored on disk as it is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// Where each [`Part`] but the last ends.
    ends: [u32; 5],
    policy: u32,
    status: Status,
    terms: Terms,
    compressible: bool,
    /// The origin sent gzip, which a client may not understand.
    encoded: bool,
    /// The origin said `Accept-Ranges: bytes`. Whatever it can do, we serve ranges of what we hold, and say so ourselves.
    serves_ranges: bool,
}

/// The pieces of an entry's text, in order. They share one allocation, since a small page is mostly overhead.
#[derive(Clone, Copy)]
enum Part {
    Key,
    /// The header lines that visitors get, ready to be written.
    Fields,
    /// Apart from the others, because a compressed copy has a weakened one.
    EtagField,
    HiddenFields,
    Vary,
    Selector,
}

/// The other forms of a body. `None` in a cell means that the coding saves nothing.
#[derive(Default)]
pub(crate) struct Copies {
    codings: [OnceCell<Option<Content>>; 3],
    /// Only for a template or a fragment.
    parsed: OnceLock<Box<Parsed>>,
}

#[derive(Default)]
struct Parsed {
    template: OnceLock<Arc<Template>>,
    /// Held by whoever makes it.
    turn: Mutex<()>,
}

/// Bits that say what has happened to an entry.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    Used = 1,
    /// Used more than once.
    Popular = 2,
    /// Used since the disk last looked for something to evict.
    Recent = 4,
    Softened = 8,
    RefreshQueued = 16,
    /// The last failed refresh kept its visitor waiting.
    FailedSlowly = 32,
    /// It has [`tags::COUNT`], so that no other hit need look for that.
    NamesItem = 64,
    /// It is to be assembled, unless it turns out to have no markup.
    Template = 128,
}

impl Entry {
    /// `checked` is the number of the last purge before the fetch began.
    pub(crate) fn new(
        query: &Query,
        proof: Shareable,
        mut head: ResponseHead,
        content: Content,
        checked: u64,
    ) -> Self {
        let compressible = query.policy.compress && compression::is_compressible(&head, content.length());
        let encoded = compression::is_gzipped_text(&head);
        if compressible || encoded {
            compression::add_vary(&mut head.headers);
        }
        let serves_ranges = head.headers.lists(name::ACCEPT_RANGES, "bytes");
        // The cookie is here only if `drop_set_cookie` let the response in.
        head.headers.remove_all(&[name::ACCEPT_RANGES, name::AGE, name::SET_COOKIE]);
        let selector = Vary(&proof.vary).selector(query);
        let key = query.key.parts().0;
        let mut text =
            Vec::with_capacity(key.len() + head.headers.as_bytes().len() + proof.vary.len() + selector.len());
        let mut ends = [0; 5];
        text.extend_from_slice(key);
        ends[Part::Key as usize] = text.len() as u32;
        for part in [Part::Fields, Part::EtagField, Part::HiddenFields] {
            for (name, value) in
                head.headers.iter().filter(|(name, _)| part_for(*name) as usize == part as usize)
            {
                [name.as_bytes(), b": ", value, b"\r\n"]
                    .into_iter()
                    .for_each(|bytes| text.extend_from_slice(bytes));
            }
            ends[part as usize] = text.len() as u32;
        }
        text.extend_from_slice(&proof.vary);
        ends[Part::Vary as usize] = text.len() as u32;
        text.extend_from_slice(&selector);
        let layout = Layout {
            ends,
            policy: query.policy.stamp,
            status: head.status,
            terms: proof.terms,
            compressible,
            encoded,
            serves_ranges,
        };
        Self::assemble(text.into(), layout, content, proof.lifetime, checked)
    }

    pub(crate) fn assemble(
        text: Box<[u8]>,
        layout: Layout,
        content: Content,
        lifetime: Lifetime,
        checked: u64,
    ) -> Self {
        let hidden =
            layout.ends[Part::EtagField as usize] as usize..layout.ends[Part::HiddenFields as usize] as usize;
        let hidden = text.get(hidden).unwrap_or_default();
        let names_item = Headers::split_lines(hidden).any(|(name, _)| Name::from_bytes(name) == tags::COUNT);
        let has_copies =
            layout.compressible && content.length().is_none_or(|length| length >= compression::MIN_LENGTH);
        let is_template = !hidden.is_empty() && forecourt_esi::is_requested(&Headers::from_lines(hidden));
        Self {
            text,
            layout,
            content,
            copies: (has_copies || is_template).then(Arc::default),
            born: lifetime.born,
            expires: lifetime.expires.0.into(),
            grace: lifetime.grace,
            outage_grace: lifetime.outage_grace,
            checked: checked.into(),
            failed_at: 0.into(),
            marks: ((u8::from(names_item) * Mark::NamesItem as u8)
                | (u8::from(is_template) * Mark::Template as u8))
                .into(),
        }
    }

    /// The same response, with the body that has now arrived.
    pub(crate) fn completed(&self, content: Content) -> Self {
        // In this order: a soft purge moves the expiry before it moves the number.
        let checked = self.checked();
        Self::assemble(self.text.clone(), self.layout, content, self.lifetime(), checked)
    }

    /// After a 304 the body is the same, so its compressed copies still hold.
    pub(crate) fn with_copies_of(mut self, older: &Entry) -> Self {
        let is_read_alike = self.is_template() == older.is_template() || older.template().is_none();
        if self.copies.is_some() && older.copies.is_some() && is_read_alike {
            self.copies.clone_from(&older.copies);
        }
        self
    }

    #[inline]
    pub fn key(&self) -> KeyRef<'_> {
        KeyRef(self.part(Part::Key))
    }

    #[inline]
    pub fn status(&self) -> Status {
        self.layout.status
    }

    /// The header lines for visitors: all but `ETag`, and then that one.
    #[inline]
    pub fn fields(&self) -> [&[u8]; 2] {
        [self.part(Part::Fields), self.part(Part::EtagField)]
    }

    /// The head for visitors.
    pub fn head(&self) -> ResponseHead {
        self.head_through(Part::EtagField)
    }

    /// The head with the fields that only the cache reads.
    pub fn full_head(&self) -> ResponseHead {
        let mut head = self.head_through(Part::HiddenFields);
        if self.layout.serves_ranges {
            head.headers.append(name::ACCEPT_RANGES, "bytes");
        }
        head
    }

    #[inline]
    pub fn content(&self) -> &Content {
        &self.content
    }

    #[inline]
    pub fn is_compressible(&self) -> bool {
        self.layout.compressible && self.copies.is_some()
    }

    #[inline]
    pub fn is_template(&self) -> bool {
        self.is(Mark::Template)
    }

    /// It is sent as it is from now on.
    pub fn note_plain(&self) {
        self.unmark(Mark::Template);
    }

    /// The body as ESI needs it, once that is made.
    #[inline]
    pub fn template(&self) -> Option<&Arc<Template>> {
        self.copies.as_ref()?.parsed.get()?.template.get()
    }

    /// Whoever has it makes the template, and the others wait for that.
    pub async fn template_turn(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.copies.as_ref()?.parsed.get_or_init(Box::default).turn.lock().await)
    }

    pub(crate) fn set_template(&self, template: &Arc<Template>) -> bool {
        self.copies.as_ref().is_some_and(|copies| {
            copies.parsed.get_or_init(Box::default).template.set(template.clone()).is_ok()
        })
    }

    #[inline]
    pub fn is_personal(&self) -> bool {
        self.layout.terms.is_personal()
    }

    #[inline]
    pub fn is_encoded(&self) -> bool {
        self.layout.encoded
    }

    /// Whether the origin said that it serves ranges.
    pub fn origin_serves_ranges(&self) -> bool {
        self.layout.serves_ranges
    }

    /// `None` until the copy is made, and `Some(None)` if it is not worth having.
    #[inline]
    pub fn copy(&self, coding: Coding) -> Option<Option<&Content>> {
        self.copy_cell(coding)?.get().map(Option::as_ref)
    }

    #[inline]
    pub fn lifetime(&self) -> Lifetime {
        let expires = Timestamp(self.expires.load(Acquire));
        Lifetime { born: self.born, expires, grace: self.grace, outage_grace: self.outage_grace }
    }

    /// Whether it was chosen by a header or a cookie that its request had.
    pub fn is_variant(&self) -> bool {
        !self.part(Part::Selector).is_empty()
    }

    pub fn was_fetched_anonymously(&self) -> bool {
        self.layout.terms.fetched_anonymously
    }

    /// What the origin says that this is a view of.
    #[inline]
    pub fn counted_item(&self) -> Option<&[u8]> {
        if self.is(Mark::NamesItem) { self.field(tags::COUNT) } else { None }
    }

    /// A request that selects this variant.
    pub fn request(&self) -> (Scheme, Request) {
        let key = self.key();
        let mut request = Request::new(Method::Get, key.authority(), key.target());
        for (name, value) in Headers::split_lines(Vary::split(self.part(Part::Selector)).1) {
            request.headers.append(Name::from_bytes(name), value);
        }
        (key.scheme(), request)
    }

    /// Whether it is for this URL and these header values. [`Entry::is_for`] says whether the visitor may have it.
    #[inline]
    pub(crate) fn matches(&self, query: &Query) -> bool {
        self.key().0 == query.key.parts().0 && self.vary().selects(query, self.part(Part::Selector))
    }

    /// Of two entries for one URL: whether they answer the same requests. One may have come by way of the disk.
    pub(crate) fn is_same_variant(&self, other: &Entry) -> bool {
        self.was_fetched_anonymously() == other.was_fetched_anonymously()
            && [Part::Vary, Part::Selector].into_iter().all(|part| self.part(part) == other.part(part))
    }

    #[inline]
    pub(crate) fn is_for(&self, query: &Query) -> bool {
        self.layout.terms.allow(query)
    }

    /// Once it is stale, it may be for fewer visitors.
    pub(crate) fn is_still_for(&self, query: &Query, now: Timestamp) -> bool {
        self.is_for(query) && (self.lifetime().is_fresh(now) || self.layout.terms.allow_stale(query))
    }

    #[inline]
    pub(crate) fn follows_policy_of(&self, query: &Query) -> bool {
        self.layout.policy == query.policy.stamp
    }

    /// Whether its request met the conditions of the same routes. If not, its policy may differ and be current too.
    pub(crate) fn is_on_branch_of(&self, query: &Query) -> bool {
        *Vary::split(self.part(Part::Selector)).0 == *Vary::branch(query)
    }

    #[inline]
    pub fn vary(&self) -> Vary<'_> {
        Vary(self.part(Part::Vary))
    }

    pub fn tags(&self) -> impl Iterator<Item = &[u8]> {
        tags::in_lines(self.part(Part::HiddenFields))
    }

    pub fn field(&self, wanted: Name) -> Option<&[u8]> {
        let mut fields = Headers::split_lines(self.part(part_for(wanted)));
        fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes())).map(|(_, value)| value)
    }

    /// Whether it can ever be used again: as it is, in an outage, or after a 304.
    pub(crate) fn is_worth_keeping(&self, now: Timestamp) -> bool {
        self.lifetime().covers_outage(now)
            || self.field(name::ETAG).or(self.field(name::LAST_MODIFIED)).is_some()
    }

    #[inline]
    pub(crate) fn copy_cell(&self, coding: Coding) -> Option<&OnceCell<Option<Content>>> {
        Some(&self.copies.as_ref()?.codings[coding as usize])
    }

    pub(crate) fn raw(&self) -> (&[u8], Layout) {
        (&self.text, self.layout)
    }

    #[inline]
    pub(crate) fn checked(&self) -> u64 {
        self.checked.load(Acquire)
    }

    pub(crate) fn note_checked(&self, sequence: u64) {
        self.checked.fetch_max(sequence, AcqRel);
    }

    pub(crate) fn soften(&self, at: Timestamp) {
        self.expires.fetch_min(at.0, AcqRel);
        self.mark(Mark::Softened);
    }

    /// It writes only while there is something new to say, so that cores do not fight over a hot entry.
    #[inline]
    pub(crate) fn note_use(&self) {
        let marks = self.marks.load(Relaxed);
        let news = Mark::Used as u8 | Mark::Recent as u8 | ((marks & Mark::Used as u8) * Mark::Popular as u8);
        if marks & news != news {
            self.marks.fetch_or(news, Relaxed);
        }
    }

    pub(crate) fn note_failure(&self, now: Timestamp, slowly: bool) {
        self.failed_at.store(now.0.div_ceil(1000) as u32, Relaxed);
        if slowly {
            self.mark(Mark::FailedSlowly)
        } else {
            self.unmark(Mark::FailedSlowly)
        };
    }

    /// Rounded up to a whole second.
    pub(crate) fn failed_at(&self) -> Option<Timestamp> {
        Some(Timestamp(u64::from(self.failed_at.load(Relaxed)) * 1000)).filter(|at| at.0 != 0)
    }

    pub(crate) fn is(&self, mark: Mark) -> bool {
        self.marks.load(Relaxed) & mark as u8 != 0
    }

    /// Says whether it had the mark already.
    pub(crate) fn mark(&self, mark: Mark) -> bool {
        self.marks.fetch_or(mark as u8, Relaxed) & mark as u8 != 0
    }

    /// Says whether it had the mark.
    pub(crate) fn unmark(&self, mark: Mark) -> bool {
        self.marks.fetch_and(!(mark as u8), Relaxed) & mark as u8 != 0
    }

    /// The memory that it holds now. It grows as copies are made.
    pub(crate) fn footprint(&self) -> usize {
        let copies = self.copies.as_ref().map_or(0, |copies| {
            let made = copies.codings.iter().filter_map(|cell| cell.get()?.as_ref());
            allocation(16 + size_of::<Copies>())
                + made.map(Content::footprint).sum::<usize>()
                + self.template().map_or(0, |template| template.footprint())
        });
        allocation(16 + size_of::<Self>()) + allocation(self.text.len()) + self.content.footprint() + copies
    }

    fn head_through(&self, last: Part) -> ResponseHead {
        let lines = self.layout.ends[Part::Key as usize] as usize..self.layout.ends[last as usize] as usize;
        ResponseHead { status: self.status(), headers: Headers::from_lines(&self.text[lines]) }
    }

    #[inline]
    fn part(&self, part: Part) -> &[u8] {
        let end_of = |index: usize| self.layout.ends.get(index).map_or(self.text.len(), |end| *end as usize);
        &self.text[(part as usize).checked_sub(1).map_or(0, end_of)..end_of(part as usize)]
    }
}

fn part_for(name: Name) -> Part {
    if name == name::ETAG {
        Part::EtagField
    } else if tags::is_for_cache(name) {
        Part::HiddenFields
    } else {
        Part::Fields
    }
}

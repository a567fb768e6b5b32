//! What it takes to ask the origin for one variant of a URL again, after its entry has gone.

use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Method, Name, Request};

use super::{Entry, TextPart};
use crate::KeyRef;
use crate::policy::{Query, Vary, Visitor};

/// An entry's key, and the header values that selected it.
pub struct Variant {
    key: Box<[u8]>,
    vary: Box<[u8]>,
    selector: Box<[u8]>,
}

impl Entry {
    /// Which variant of which URL this entry is.
    pub fn variant(&self) -> Variant {
        let [key, vary, selector] =
            [TextPart::Key, TextPart::Vary, TextPart::Selector].map(|part| self.part(part).into());
        Variant { key, vary, selector }
    }
}

impl Variant {
    /// A request with the headers that selected this variant.
    pub fn request(&self) -> (Scheme, Request) {
        let key = KeyRef(&self.key);
        let mut request = Request::new(Method::Get, key.authority(), key.target());
        for (name, value) in Headers::split_lines(Vary::split(&self.selector).1) {
            request.headers.append(Name::from_bytes(name), value);
        }
        (key.scheme(), request)
    }

    /// Whether a request's value of this header decides which variant it gets.
    pub fn varies_on(&self, name: Name) -> bool {
        Vary(&self.vary).lists(name)
    }

    /// Whether this request is anonymous and asks for this very variant. One from [`Self::request`] does not, if the
    /// settings have changed or if a route's conditions chose the variant.
    pub fn is_wanted_by(&self, query: &Query) -> bool {
        query.visitor == Visitor::Anonymous
            && *self.key == *query.key.parts().0
            && Vary(&self.vary).selects(query, &self.selector)
    }

    /// The bytes of its text.
    pub(crate) fn length(&self) -> usize {
        self.key.len() + self.vary.len() + self.selector.len()
    }
}

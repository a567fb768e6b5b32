//! Content codings and their negotiation (RFC 9110 §12.5.3).

use crate::{Headers, name, syntax};

/// A compression that we can produce. The order is our preference, for a client that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Brotli,
    Zstd,
    Gzip,
}

impl Coding {
    pub const ALL: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];

    /// The coding's name in `Content-Encoding`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Brotli => "br",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
        }
    }
}

/// A parsed `Accept-Encoding`: the client's weight for each [`Coding`], in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub struct AcceptEncoding([u16; 3]);

impl AcceptEncoding {
    /// Reads a request's `Accept-Encoding`. Without that field, no coding is accepted.
    #[inline]
    pub fn of(request: &Headers) -> Self {
        if request.has(name::ACCEPT_ENCODING) { Self::parse(request) } else { Self::default() }
    }

    fn parse(request: &Headers) -> Self {
        let (mut named, mut others, mut identity) = ([None; 3], 0, 0);
        for member in request.list(name::ACCEPT_ENCODING) {
            let (token, weight) = syntax::split_weight(member);
            let is = |text: &str| token.eq_ignore_ascii_case(text.as_bytes());
            match Coding::ALL.into_iter().find(|coding| is(coding.as_str())) {
                Some(coding) => named[coding as usize] = Some(weight),
                None if is("x-gzip") => named[Coding::Gzip as usize] = Some(weight),
                None if is("identity") => identity = weight,
                None if is("*") => others = weight,
                None => {}
            }
        }
        Self(named.map(|weight| Some(weight.unwrap_or(others)).filter(|w| *w >= identity).unwrap_or(0)))
    }

    /// Whether the client accepts this coding, and likes it at least as much as no compression.
    pub fn allows(self, coding: Coding) -> bool {
        self.0[coding as usize] > 0
    }

    /// Removes the codings that we cannot offer.
    #[inline]
    pub fn only(self, can_offer: impl Fn(Coding) -> bool) -> Self {
        Self(
            Coding::ALL.map(|coding| {
                if self.allows(coding) && can_offer(coding) { self.0[coding as usize] } else { 0 }
            }),
        )
    }

    /// The coding that the client prefers. Among equals, this is the one that comes first in `ours`.
    #[inline]
    pub fn best(self, ours: [Coding; 3]) -> Option<Coding> {
        ours.into_iter()
            .rev()
            .filter(|coding| self.allows(*coding))
            .max_by_key(|coding| self.0[*coding as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_decide_and_we_break_ties() {
        for (field, expected) in [
            ("gzip, deflate, br, zstd", Some(Coding::Brotli)),
            ("GZIP", Some(Coding::Gzip)),
            ("br;q=0.5, gzip", Some(Coding::Gzip)),
            ("*, br;q=0", Some(Coding::Zstd)),
            ("gzip;q=0", None),
            ("gzip;q=0.5, identity", None),
            ("deflate", None),
            ("", None),
        ] {
            let accepted = AcceptEncoding::of(&Headers::from_iter([("Accept-Encoding", field)]));
            assert_eq!(accepted.best(Coding::ALL), expected, "{field}");
        }
    }
}

//! Which requests a server is working on, for the operator.

use forecourt_wire::Request;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A request that comes while so many are listed is not.
const PLACES: usize = 8;
const MAX_TEXT: usize = 119;

#[derive(Default)]
pub(crate) struct Current(Mutex<Places>);

#[derive(Default)]
struct Places {
    /// One bit for each.
    taken: u8,
    places: [Place; PLACES],
}

#[derive(Clone, Copy)]
struct Place {
    since_micros: u64,
    length: u8,
    text: [u8; MAX_TEXT],
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CurrentRequest {
    /// The method, the host and the path. A query may hold a password.
    pub request: String,
    pub milliseconds: f64,
}

impl Default for Place {
    fn default() -> Self {
        Self { since_micros: 0, length: 0, text: [0; MAX_TEXT] }
    }
}

impl Current {
    /// Gives the place to [`Current::remove`] it from.
    #[inline]
    pub fn add(&self, request: &Request, since_micros: u64) -> Option<u8> {
        let mut all = self.0.lock();
        let number = all.taken.trailing_ones() as u8;
        let place = all.places.get_mut(usize::from(number))?;
        let mut length = 0;
        for part in [request.method.as_str().as_bytes(), b" ", request.authority(), request.path().as_bytes()]
        {
            let part = &part[..part.len().min(MAX_TEXT - length)];
            place.text[length..][..part.len()].copy_from_slice(part);
            length += part.len();
        }
        (place.since_micros, place.length) = (since_micros, length as u8);
        all.taken |= 1 << number;
        Some(number)
    }

    #[inline]
    pub fn remove(&self, number: u8) {
        self.0.lock().taken &= !(1 << number);
    }

    /// The oldest first.
    pub fn list(&self, now_micros: u64) -> Vec<CurrentRequest> {
        let all = self.0.lock();
        let taken = (0..PLACES).filter(|number| all.taken & (1 << number) != 0);
        let describe = |place: &Place| CurrentRequest {
            request: forecourt_wire::syntax::printable(&place.text[..place.length.into()]).into_owned(),
            milliseconds: now_micros.saturating_sub(place.since_micros) as f64 / 1000.0,
        };
        let mut list: Vec<_> = taken.map(|number| describe(&all.places[number])).collect();
        list.sort_by(|a, b| b.milliseconds.total_cmp(&a.milliseconds));
        list
    }
}

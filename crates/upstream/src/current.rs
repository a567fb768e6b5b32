//! Which requests a server is working on, for the operator.

use forecourt_wire::Request;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The most requests that are listed for one server. Further ones are left out.
const ROWS: usize = 8;
const MAX_TEXT: usize = 119;

#[derive(Default)]
pub(crate) struct ActiveRequests(Mutex<RequestRows>);

#[derive(Default)]
struct RequestRows {
    /// One bit for each row that is in use.
    taken: u8,
    rows: [RequestRow; ROWS],
}

#[derive(Clone, Copy)]
struct RequestRow {
    since_micros: u64,
    length: u8,
    text: [u8; MAX_TEXT],
}

/// A request that a server is working on, and for how long it has been.
#[derive(Debug, Serialize, Deserialize)]
pub struct CurrentRequest {
    /// The method, the host and the path. The query is left out, because it may hold a password.
    pub request: String,
    pub milliseconds: f64,
}

impl Default for RequestRow {
    fn default() -> Self {
        Self { since_micros: 0, length: 0, text: [0; MAX_TEXT] }
    }
}

impl ActiveRequests {
    /// Lists a request, and returns the row to pass to [`ActiveRequests::remove`].
    #[inline]
    pub fn add(&self, request: &Request, since_micros: u64) -> Option<u8> {
        let mut all = self.0.lock();
        let number = all.taken.trailing_ones() as u8;
        let row = all.rows.get_mut(usize::from(number))?;
        let mut length = 0;
        for part in [request.method.as_str().as_bytes(), b" ", request.authority(), request.path().as_bytes()]
        {
            let part = &part[..part.len().min(MAX_TEXT - length)];
            row.text[length..][..part.len()].copy_from_slice(part);
            length += part.len();
        }
        (row.since_micros, row.length) = (since_micros, length as u8);
        all.taken |= 1 << number;
        Some(number)
    }

    #[inline]
    pub fn remove(&self, number: u8) {
        self.0.lock().taken &= !(1 << number);
    }

    /// Returns the listed requests, oldest first.
    pub fn list(&self, now_micros: u64) -> Vec<CurrentRequest> {
        let all = self.0.lock();
        let taken = (0..ROWS).filter(|number| all.taken & (1 << number) != 0);
        let describe = |row: &RequestRow| CurrentRequest {
            request: forecourt_wire::syntax::printable(&row.text[..row.length.into()]).into_owned(),
            milliseconds: now_micros.saturating_sub(row.since_micros) as f64 / 1000.0,
        };
        let mut list: Vec<_> = taken.map(|number| describe(&all.rows[number])).collect();
        list.sort_by(|a, b| b.milliseconds.total_cmp(&a.milliseconds));
        list
    }
}

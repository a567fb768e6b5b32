//! A digest of a page, by which to tell whether another response is the same page.
//!
//! Two renders seldom have the same bytes, since they hold times, counters and tokens. Those have digits in them, so
//! only the words without a digit are compared.

use foldhash::HashSet;
use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64;

/// Only this many distinct words from the start of a page are compared.
const MAX_WORDS: usize = 8192;
const PASSWORD_FIELDS: [&str; 3] = ["type=\"password\"", "type='password'", "type=password"];

/// The hashes of a page's title and words, and whether it has a password field.
#[derive(PartialEq)]
pub struct PageDigest {
    title: Option<u64>,
    words: HashSet<u64>,
    asks_for_password: bool,
}

impl PageDigest {
    /// Digests a page's HTML or text.
    pub fn of(page: &[u8]) -> Self {
        let from = |mark: &str| memmem::find(page, mark.as_bytes()).map(|at| &page[at..]);
        let title = from("<title").and_then(|rest| Some(&rest[..memmem::find(rest, b"</title")?]));
        // The head's styles and scripts are much the same on every page of a site.
        let body = from("<body").unwrap_or(page);
        let mut known = HashSet::default();
        for word in words(body) {
            known.insert(word);
            if known.len() == MAX_WORDS {
                break;
            }
        }
        Self {
            title: title.map(|title| words(title).fold(0, u64::wrapping_add)),
            words: known,
            asks_for_password: PASSWORD_FIELDS.iter().any(|field| from(field).is_some()),
        }
    }

    pub fn asks_for_password(&self) -> bool {
        self.asks_for_password
    }

    /// A hash that differs between pages, but usually not between two renders of one page.
    pub fn identity(&self) -> u64 {
        self.title.unwrap_or_else(|| self.words.iter().copied().fold(0, u64::wrapping_add))
    }

    /// Whether `other` could be the same page with some random parts, such as a choice of related posts.
    pub fn resembles(&self, other: &Self) -> bool {
        let shared = self.words.intersection(&other.words).count();
        self.title == other.title
            && self.asks_for_password == other.asks_for_password
            && shared * 2 >= self.words.len()
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = u64> {
    let all = text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    all.filter(|word| !word.is_empty() && !word.iter().any(u8::is_ascii_digit)).map(xxh3_64)
}

//! The tables that hold one front's counts. This front's own are in `items` and `buckets`. Each other front's
//! are in a pair of tables of the same shape, so that they can be replaced as a whole.

use std::fmt;

use rusqlite::{Connection, Result};
use serde::{Deserialize, Serialize};

/// Identifies one pair of tables. It displays as the suffix of their names.
#[derive(Clone, Copy, PartialEq)]
pub struct Tables(pub i64);

/// The views of one item. This is stored and sent, so a change to it needs a new [`super::SHARED_FORMAT`].
#[derive(Serialize, Deserialize)]
pub struct ItemCounts {
    pub site: String,
    pub item: String,
    /// The width, the start and the views of each bucket.
    pub buckets: Vec<[i64; 3]>,
}

impl Tables {
    pub const OWN: Self = Self(0);

    /// This front's tables, and those of every other front whose copy has been read completely.
    pub fn all(file: &Connection) -> Result<Vec<Self>> {
        let mut all = vec![Self::OWN];
        if super::sharing::is_on(file)? {
            let mut copies = file.prepare("SELECT id FROM copies WHERE through IS NOT NULL")?;
            all.extend(copies.query_map([], |row| row.get(0).map(Self))?.collect::<Result<Vec<_>>>()?);
        }
        Ok(all)
    }

    pub fn create(self, file: &Connection) -> Result<()> {
        let renamed = |sql: String, name| sql.replace(&format!(" {name} "), &format!(" {name}{self} "));
        let names = ["items", "buckets", "buckets_by_item"].into_iter();
        file.execute_batch(&names.fold(super::FORMAT.schema.to_owned(), renamed))
    }

    pub fn remove(self, file: &Connection) -> Result<()> {
        file.execute_batch(&format!("DROP TABLE items{self}; DROP TABLE buckets{self}"))
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::OWN { Ok(()) } else { write!(f, "_{}", self.0) }
    }
}

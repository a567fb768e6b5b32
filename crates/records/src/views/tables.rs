//! Whose counts a pair of tables holds. This front's own are in `items` and `buckets`, and each copy of another
//! front's is in a pair of the same shape, so that it can be replaced as a whole.

use std::fmt;

use rusqlite::{Connection, Result};
use serde::{Deserialize, Serialize};

/// It displays as the ending of its tables' names.
#[derive(Clone, Copy, PartialEq)]
pub struct Tables(pub i64);

/// Views of one item. It is stored and sent as it is, so it cannot change without [`super::SHARED_FORMAT`].
#[derive(Serialize, Deserialize)]
pub struct Counts {
    pub site: String,
    pub item: String,
    /// The width, the start and the views of each.
    pub buckets: Vec<[i64; 3]>,
}

impl Tables {
    pub const OWN: Self = Self(0);

    /// All that count towards an answer.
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

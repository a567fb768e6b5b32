//! `bans.sqlite`, which carries the bans through a restart. A change writes only its own rows, however many there are.

use std::path::PathBuf;

use forecourt_runtime::Log;
use forecourt_wire::Timestamp;
use ipnet::IpNet;

use super::{BanRecord, BanTerm, canonical};
use crate::{Database, DatabaseFormat, Error};

/// A network is in CIDR notation, and the times are those of [`BanTerm`], in milliseconds since 1970.
pub(super) const FORMAT: DatabaseFormat = DatabaseFormat {
    file_name: "bans.sqlite",
    version: 1,
    pragmas: "",
    schema: "CREATE TABLE bans (
        network TEXT PRIMARY KEY, changed INTEGER NOT NULL, until INTEGER NOT NULL
    ) WITHOUT ROWID",
};

/// The file, which is made with the first ban. Its methods block.
pub(super) struct BanFile(Database);

impl BanFile {
    pub fn new(folder: PathBuf, log: Log) -> Self {
        Self(Database::new(&FORMAT, folder, log))
    }

    pub fn load(&mut self) -> Result<Vec<BanRecord>, Error> {
        if !self.0.exists() {
            return Ok(Vec::new());
        }
        self.0.change(|file| {
            let mut query = file.prepare("SELECT network, changed, until FROM bans")?;
            let rows = query.query_map([], |row| {
                let time = |column: usize| row.get(column).map(|time: i64| Timestamp(time as u64));
                let term = BanTerm { changed: time(1)?, until: time(2)? };
                Ok(row.get_ref(0)?.as_str()?.parse().ok().map(|network| (canonical(network), term)))
            })?;
            Ok(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?)
        })
    }

    /// Removes the `forgotten` networks and then stores the `changed` ones, in one transaction.
    pub fn write(&mut self, forgotten: &[IpNet], changed: &[BanRecord]) -> Result<(), Error> {
        if changed.is_empty() && forgotten.is_empty() {
            return Ok(());
        }
        self.0.change(|file| {
            let mut delete = file.prepare("DELETE FROM bans WHERE network = ?")?;
            for network in forgotten {
                delete.execute([network.to_string()])?;
            }
            let mut insert = file.prepare("INSERT OR REPLACE INTO bans VALUES (?, ?, ?)")?;
            for (network, term) in changed {
                insert.execute((network.to_string(), term.changed.0 as i64, term.until.0 as i64))?;
            }
            Ok(())
        })
    }
}

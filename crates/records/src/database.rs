//! A SQLite file that is created when first needed, records the version of its format, and is never deleted.
//! A damaged file is renamed, and one in another format is left alone.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use forecourt_runtime::Log;
use forecourt_wire::Clock;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};

/// How long to wait for another server's transaction to end.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// The name, format version and schema of one kind of file.
pub struct DatabaseFormat {
    pub file_name: &'static str,
    pub version: i64,
    pub pragmas: &'static str,
    pub schema: &'static str,
}

/// The writing connection to one file, which is opened on first use.
pub struct Database {
    format: &'static DatabaseFormat,
    folder: PathBuf,
    connection: Option<Connection>,
    log: Log,
}

/// A failure, with the path of the file.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: DatabaseFault,
}

/// Why a transaction failed.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseFault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is in format {found}, and this version reads format {known}, so it is left as it is")]
    Format { found: i64, known: i64 },
}

impl Database {
    /// Prepares to use the file in this directory, without touching the disk.
    pub fn new(format: &'static DatabaseFormat, folder: PathBuf, log: Log) -> Self {
        Self { format, folder, connection: None, log }
    }

    /// Whether the file has been created.
    pub fn exists(&self) -> bool {
        self.connection.is_some() || self.path().exists()
    }

    /// Runs `work` in a transaction, which is on disk when this succeeds. A damaged file is renamed, and
    /// `work` runs again on a new one.
    pub fn change<T>(
        &mut self,
        mut work: impl FnMut(&Transaction) -> Result<T, DatabaseFault>,
    ) -> Result<T, Error> {
        let outcome = match self.attempt(&mut work) {
            Err(cause) if cause.is_damage() => self.set_aside(&cause).and_then(|()| self.attempt(&mut work)),
            outcome => outcome,
        };
        outcome.map_err(|cause| Error { path: self.path(), cause })
    }

    fn attempt<T>(
        &mut self,
        work: impl FnOnce(&Transaction) -> Result<T, DatabaseFault>,
    ) -> Result<T, DatabaseFault> {
        // What is written to a file that somebody has deleted would be lost, so a new one is begun.
        if matches!(self.path().try_exists(), Ok(false)) {
            self.connection = None;
        }
        let connection = match &mut self.connection {
            Some(connection) => connection,
            None => self.connection.insert(self.format.open(&self.folder)?),
        };
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !self.format.is_set_up(&transaction)? {
            transaction.execute_batch(self.format.schema)?;
            transaction.pragma_update(None, "user_version", self.format.version)?;
        }
        let value = work(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }

    fn set_aside(&mut self, cause: &DatabaseFault) -> Result<(), DatabaseFault> {
        self.connection = None;
        let name = self.format.file_name;
        let aside = format!("damaged-{}-{name}", Clock::system().now().0);
        // The journals go first: one that was left behind would be played into the new file.
        for suffix in ["-wal", "-shm", "-journal", ""] {
            let [from, to] = [name, &aside].map(|name| self.folder.join(format!("{name}{suffix}")));
            match std::fs::rename(from, to) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        let path = self.path();
        self.log
            .warn(format_args!("{} is damaged ({cause}), and has been set aside as {aside}", path.display()));
        Ok(())
    }

    fn path(&self) -> PathBuf {
        self.folder.join(self.format.file_name)
    }
}

impl DatabaseFormat {
    /// Runs `work` on a connection of its own, so that no write waits for it. Returns `None` if nothing has
    /// ever been written.
    pub fn read<T>(
        &self,
        folder: &Path,
        work: impl FnOnce(&Transaction) -> Result<T, DatabaseFault>,
    ) -> Result<Option<T>, Error> {
        let path = folder.join(self.file_name);
        let read = || {
            if !path.try_exists()? {
                return Ok(None);
            }
            let mut connection = connect(&path, OpenFlags::empty())?;
            let transaction = connection.transaction()?;
            self.is_set_up(&transaction)?.then(|| work(&transaction)).transpose()
        };
        read().map_err(|cause| Error { path, cause })
    }

    fn open(&self, folder: &Path) -> Result<Connection, DatabaseFault> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let connection = connect(&folder.join(self.file_name), OpenFlags::SQLITE_OPEN_CREATE)?;
        // Even a pragma could alter a file of another format.
        self.is_set_up(&connection)?;
        connection.execute_batch(self.pragmas)?;
        Ok(connection)
    }

    /// Whether the schema exists. Every transaction checks this, because a later release may have taken the
    /// file over.
    fn is_set_up(&self, connection: &Connection) -> Result<bool, DatabaseFault> {
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => Ok(false),
            found if found == self.version => Ok(true),
            found => Err(DatabaseFault::Format { found, known: self.version }),
        }
    }
}

impl DatabaseFault {
    fn is_damage(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }
}

/// The size of the file without its free pages, which are reused before it grows.
pub(crate) fn bytes_used(file: &Connection) -> rusqlite::Result<i64> {
    let sql = "SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    file.query_row(sql, [], |row| row.get(0))
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let usual = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, usual | flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA cache_size = -1024; PRAGMA synchronous = FULL")?;
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: DatabaseFormat =
        DatabaseFormat { file_name: "a.sqlite", version: 1, pragmas: "", schema: "CREATE TABLE t (x)" };
    const SECOND: DatabaseFormat = DatabaseFormat { version: 2, ..FIRST };

    fn add_row(format: &'static DatabaseFormat, folder: &Path) -> Result<usize, Error> {
        Database::new(format, folder.into(), Log::new(io::sink()).unwrap())
            .change(|file| Ok(file.execute("INSERT INTO t VALUES (1)", [])?))
    }

    #[test]
    fn a_file_of_a_later_format_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        add_row(&SECOND, folder.path()).unwrap();
        let content = || std::fs::read(folder.path().join("a.sqlite")).unwrap();
        let before = content();
        assert!(add_row(&FIRST, folder.path()).unwrap_err().to_string().contains("is in format 2"));
        assert!(FIRST.read(folder.path(), |_| Ok(())).is_err());
        assert_eq!(content(), before);
    }

    #[test]
    fn a_file_that_was_deleted_while_it_was_open_is_begun_anew() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("state");
        let mut database = Database::new(&FIRST, folder.clone(), Log::new(io::sink()).unwrap());
        let mut add_row =
            || database.change(|file| Ok(file.execute("INSERT INTO t VALUES (1)", [])?)).unwrap();
        add_row();
        std::fs::remove_dir_all(&folder).unwrap();
        add_row();
        let count = |file: &Transaction| Ok(file.query_row("SELECT count(*) FROM t", [], |row| row.get(0))?);
        assert_eq!(FIRST.read(&folder, count).unwrap(), Some(1));
    }

    #[test]
    fn a_damaged_file_is_kept_under_another_name() {
        let (folder, rubbish) = (tempfile::tempdir().unwrap(), "rubbish".repeat(1000));
        std::fs::write(folder.path().join("a.sqlite"), &rubbish).unwrap();
        assert_eq!(add_row(&FIRST, folder.path()).unwrap(), 1);
        let mut paths = std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
        let aside = paths.find(|path| !path.ends_with("a.sqlite")).unwrap();
        assert_eq!(std::fs::read_to_string(aside).unwrap(), rubbish);
    }
}

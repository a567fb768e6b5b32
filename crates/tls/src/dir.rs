//! Keys and certificates on disk. They are users' data: private, replaced whole or not at all, and never deleted.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use forecourt_runtime::{Log, atomic_file};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{TlsProblem, pem};

const FORMAT: u32 = 1;

/// The directory of stored keys and certificates. Its methods that touch files block.
#[derive(Clone)]
pub(crate) struct CertDir {
    root: PathBuf,
    log: Log,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct FormatOnly {
    format: u32,
}

impl CertDir {
    /// A handle for `root`, which is made at the first write.
    pub fn new(root: &Path, log: Log) -> Self {
        Self { root: root.into(), log }
    }

    /// The path of a file in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Reads a JSON record and passes it to `check`. `None` if there is no such file, or if it is damaged and has
    /// been set aside.
    pub fn load<T: DeserializeOwned, U>(
        &self,
        name: &str,
        check: impl FnOnce(T) -> Result<U, String>,
    ) -> Result<Option<U>, TlsProblem> {
        let path = self.path(name);
        let bytes = match pem::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(TlsProblem::fatal(&path, format_args!("cannot be read: {error}"))),
        };
        if let Ok(FormatOnly { format }) = serde_json::from_slice(&bytes)
            && format > FORMAT
        {
            let cause = format!("a newer Forecourt wrote it, in format {format}; this one reads {FORMAT}");
            return Err(TlsProblem::fatal(&path, cause));
        }
        let stored = serde_json::from_slice::<Versioned<T>>(&bytes).map_err(|error| error.to_string());
        match stored.and_then(|stored| check(stored.content)) {
            Ok(content) => Ok(Some(content)),
            Err(cause) => self.set_aside(name, &format!("it is damaged ({cause})")).map(|()| None),
        }
    }

    /// Replaces a JSON record, and adds the format number.
    pub fn save(&self, name: &str, content: &impl Serialize) -> Result<(), TlsProblem> {
        let json = serde_json::to_vec_pretty(&Versioned { format: FORMAT, content });
        self.write(name, &json.expect("our records are plain structs"))
    }

    /// Replaces a file, and syncs it and its directories.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<(), TlsProblem> {
        let path = self.path(name);
        let written = self.replace(&path, bytes);
        written.map_err(|error| TlsProblem::fatal(&path, format_args!("cannot be written: {error}")))
    }

    /// Renames a file that cannot be used to `NAME.aside-N`, and logs why.
    pub fn set_aside(&self, name: &str, why: &str) -> Result<(), TlsProblem> {
        let path = self.path(name);
        let mut names = (1u64..).map(|number| self.path(&format!("{name}.aside-{number}")));
        let index = names.find(|index| !index.exists()).expect("the numbers do not end");
        fs::rename(&path, &index).map_err(|error| {
            TlsProblem::fatal(&path, format_args!("{why}, and cannot be set aside: {error}"))
        })?;
        self.log.warn(format_args!("{}: {why}; set aside as {}", path.display(), index.display()));
        Ok(())
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let parent = path.parent().unwrap_or(&self.root);
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        // Someone else may have made the folder.
        if fs::metadata(&self.root)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(&self.root, Permissions::from_mode(0o700))?;
        }
        atomic_file::replace_private(path, bytes)?;
        // Any of the folders on the way may be as new as the file.
        let mut ours = parent.ancestors().take_while(|dir| dir.starts_with(&self.root));
        ours.try_for_each(|dir| File::open(dir)?.sync_all())?;
        // The directory above is not ours, and need not be readable.
        let _ = File::open(self.root.join("..")).and_then(|above| above.sync_all());
        Ok(())
    }
}

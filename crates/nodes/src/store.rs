//! The files that a link keeps: JSON with a format number, private, and replaced whole or not at all. Loading and
//! saving block, so the event loop calls them through [`in_thread`].

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

const FORMAT: u64 = 1;

/// Reads a file. `None` if there is no such file. A file that cannot be understood is an error, and is left as it is.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?,
    };
    let damaged = |error| Error::new(format!("{} is damaged: {error}", path.display()));
    let content: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    if content["format"] != FORMAT {
        let (path, found) = (path.display(), &content["format"]);
        return Err(Error::new(format!("{path} has format {found}, and this Forecourt knows only {FORMAT}")));
    }
    serde_json::from_value(content).map(Some).map_err(damaged)
}

/// Replaces a file, and syncs it and its directory.
pub fn save(path: &Path, content: &impl Serialize) -> Result<()> {
    let mut content = serde_json::to_value(content)?;
    content["format"] = FORMAT.into();
    replace(path, &serde_json::to_vec_pretty(&content)?)
        .map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())))
}

/// Does blocking work on another thread.
pub async fn in_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    // The loop's few blocking threads would not do, since a fetch or a reload takes minutes.
    let (done, outcome) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("aside".into()).spawn(move || drop(done.send(work())))?;
    outcome.await.map_err(Error::new)?
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    forecourt_control::create_private_dir(dir)?;
    forecourt_runtime::atomic_file::replace_private(path, bytes)?;
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_and_one_of_a_later_format_are_named_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("register.json");
        assert!(load::<Value>(&path).unwrap().is_none());
        for (text, cause) in [("{\"format\": 2}", "has format 2"), ("{\"for", "is damaged")] {
            fs::write(&path, text).unwrap();
            assert!(load::<Value>(&path).unwrap_err().to_string().contains(cause));
            assert_eq!(fs::read_to_string(&path).unwrap(), text);
        }
    }
}

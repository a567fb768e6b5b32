//! Copying an application's files to a node, which asks only for those that it does not have.
//!
//! The sender lists its entries, and then `null`. The receiver answers with the indexes in that list of the files
//! that it wants. Each of those then comes as a header and its bytes. Both ends block, so each gets a thread.

mod receive;
mod send;

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::{BASE64_STANDARD, Engine};
use forecourt_control::json_lines;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use receive::{Copied, receive};
pub use send::send;

use crate::net::PeerConn;
use crate::store::in_thread;
use crate::{Error, Result};

const MAX_LINE: u64 = 8 << 20;
const TIMEOUT: Duration = Duration::from_secs(120);

/// A file or a directory of the sender's (`source`), and its path in the copy (`name`).
pub struct Tree {
    pub name: PathBuf,
    pub source: PathBuf,
}

#[derive(Deserialize, Serialize)]
enum TreeEntry {
    Folder,
    Link(PathBuf),
    File(FileHeader, String),
}

#[derive(PartialEq, Deserialize, Serialize)]
struct FileHeader {
    size: u64,
    mode: u32,
    /// The copy keeps this time, since compiled Python is valid only with the time of its source.
    modified: SystemTime,
}

struct FileTransfer<'a> {
    input: BufReader<&'a UnixStream>,
    output: BufWriter<&'a UnixStream>,
}

/// Runs the sender or the receiver on a thread, with a socket that leads to the other machine through `conn`.
pub async fn run_over<T: Send + 'static>(
    conn: PeerConn,
    end: impl FnOnce(UnixStream) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (ours, theirs) = UnixStream::pair()?;
    theirs.set_read_timeout(Some(TIMEOUT)).and(theirs.set_write_timeout(Some(TIMEOUT)))?;
    ours.set_nonblocking(true)?;
    let mut ours = tokio::net::UnixStream::from_std(ours)?;
    let carry = async move { conn.pipe(&mut ours).await };
    tokio::join!(in_thread(move || end(theirs)), carry).0
}

/// The file's SHA-256. Size and time are not enough, since a deployment may change a file and leave both.
fn digest_of(path: &Path) -> io::Result<String> {
    let (mut file, mut context, mut buffer) = (File::open(path)?, Context::new(&SHA256), [0; 32 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(BASE64_STANDARD.encode(context.finish())),
            count => context.update(&buffer[..count]),
        }
    }
}

impl FileHeader {
    fn of(metadata: &Metadata) -> io::Result<Self> {
        let modified = metadata.modified()?.max(SystemTime::UNIX_EPOCH);
        Ok(Self { size: metadata.len(), mode: metadata.mode() & 0o777 | 0o400, modified })
    }
}

impl<'a> FileTransfer<'a> {
    fn on(socket: &'a UnixStream) -> Self {
        let input = BufReader::with_capacity(64 << 10, socket);
        Self { input, output: BufWriter::with_capacity(64 << 10, socket) }
    }

    fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.output.write_all(&json_lines::encode(message)?)?)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.output.flush()?;
        let mut line = Vec::new();
        (&mut self.input).take(MAX_LINE).read_until(b'\n', &mut line)?;
        Ok(json_lines::decode(&line, MAX_LINE, "the other machine")?)
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn copy(root: &Path, names: &[&str], to: &str, earlier: Option<&str>) -> Result<Copied> {
        let tree = |name: &&str| Tree { name: name.into(), source: root.join("app").join(name) };
        let (trees, private) = (names.iter().map(tree).collect::<Vec<_>>(), [root.join("app/./var")]);
        let (ours, theirs) = UnixStream::pair().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| send(theirs, &trees, &private));
            receive(ours, &root.join(to), earlier.map(|name| root.join(name)).as_deref())
        })
    }

    fn application() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("run", "#!"), ("src/a é\n.py", "one"), ("var/key", "secret"), (".git/HEAD", "")]
        {
            let path = root.path().join("app").join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        fs::set_permissions(root.path().join("app/run"), Permissions::from_mode(0o4755)).unwrap();
        symlink("var/key", root.path().join("app/link")).unwrap();
        root
    }

    #[test]
    fn a_copy_has_modes_times_and_links_but_nothing_private() {
        let root = application();
        assert_eq!(copy(root.path(), &[""], "one", None).unwrap().files, 2);
        let old = root.path().join("app/run").metadata().unwrap();
        let new = root.path().join("one/run").metadata().unwrap();
        assert_eq!((new.mode() & 0o7777, new.modified().unwrap()), (0o755, old.modified().unwrap()));
        assert_eq!(fs::read_link(root.path().join("one/link")).unwrap(), Path::new("var/key"));
        assert!(["one/var", "one/.git", "one/link"].iter().all(|name| !root.path().join(name).exists()));
    }

    #[test]
    fn only_what_has_changed_is_fetched_even_if_its_size_and_time_have_not() {
        let root = application();
        copy(root.path(), &[""], "one", None).unwrap();
        let file = File::options().write(true).open(root.path().join("app/src/a é\n.py")).unwrap();
        let time = file.metadata().unwrap().modified().unwrap();
        (&file).write_all(b"two").and_then(|()| file.set_modified(time)).unwrap();
        let copied = copy(root.path(), &["src", "run", "src/a é\n.py", "run"], "two", Some("one")).unwrap();
        assert_eq!((copied.files, copied.fetched), (2, 1));
        let read = |copy: &str| fs::read_to_string(root.path().join(copy).join("src/a é\n.py")).unwrap();
        assert_eq!([read("one"), read("two")], ["one", "two"]);
    }

    #[test]
    fn the_receiver_is_told_what_the_sender_cannot_read() {
        let error = copy(application().path(), &["missing"], "one", None).err().unwrap();
        assert!(error.to_string().contains("app/missing: No such file"), "{error}");
    }
}

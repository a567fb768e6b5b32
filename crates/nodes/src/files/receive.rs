//! The worker node's end of copying an application.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};

use super::{FileHeader, FileTransfer, TreeEntry, at, digest_of};
use crate::{Error, Result};

/// How many files a copy has, and how many files and bytes had to be fetched for it.
#[derive(Default)]
pub struct Copied {
    pub files: usize,
    pub fetched: usize,
    pub bytes: u64,
}

/// Makes the copy in `dir`. Files that are the same in the `earlier` copy are hard-linked from there.
pub fn receive(socket: UnixStream, dir: &Path, earlier: Option<&Path>) -> Result<Copied> {
    let (mut transfer, mut copied) = (FileTransfer::on(&socket), Copied::default());
    let (mut wanted, mut links) = (Vec::new(), Vec::new());
    fs::create_dir_all(dir).map_err(at(dir))?;
    for index in 0.. {
        let Some((name, entry)) = transfer.receive::<Result<Option<(PathBuf, TreeEntry)>>>()?? else { break };
        if !name.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::new(format!("{} is no path within the application", name.display())));
        }
        let path = dir.join(&name);
        let parent = if matches!(entry, TreeEntry::Folder) { &path } else { path.parent().unwrap_or(dir) };
        fs::create_dir_all(parent).map_err(at(parent))?;
        match entry {
            TreeEntry::Folder => {}
            TreeEntry::Link(target) => links.push((target, path)),
            TreeEntry::File(header, digest) => {
                copied.files += 1;
                let same =
                    earlier.map(|earlier| earlier.join(&name)).filter(|old| is_same(old, &header, &digest));
                if same.is_none_or(|old| fs::hard_link(old, &path).is_err()) {
                    wanted.push((index, path));
                }
            }
        }
    }
    transfer.send(&wanted.iter().map(|(index, _)| index).collect::<Vec<&usize>>())?;
    for (_, path) in &wanted {
        let Some(header) = transfer.receive::<Result<Option<FileHeader>>>()?? else { continue };
        receive_file(&mut transfer, &header, path).map_err(at(path))?;
        (copied.fetched, copied.bytes) = (copied.fetched + 1, copied.bytes + header.size);
    }
    // Symbolic links are made last, so that nothing is written through one.
    for (target, path) in links {
        symlink(target, &path).map_err(at(&path))?;
    }
    Ok(copied)
}

fn receive_file(transfer: &mut FileTransfer, header: &FileHeader, path: &Path) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    if io::copy(&mut (&mut transfer.input).take(header.size), &mut file)? < header.size {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the first machine has hung up"));
    }
    transfer.receive::<Result<()>>().flatten().map_err(io::Error::other)?;
    file.set_modified(header.modified)?;
    file.set_permissions(Permissions::from_mode(header.mode))
}

fn is_same(path: &Path, header: &FileHeader, digest: &str) -> bool {
    let own =
        fs::symlink_metadata(path).ok().filter(Metadata::is_file).and_then(|own| FileHeader::of(&own).ok());
    own.as_ref() == Some(header) && digest_of(path).is_ok_and(|own| own == digest)
}

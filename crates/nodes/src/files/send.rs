//! The first machine's end of copying an application.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use super::{FileHeader, FileTransfer, Tree, TreeEntry, at, digest_of};
use crate::{Error, Result};

const MAX_ENTRIES: usize = 500_000;

/// Sends the trees. Nothing at one of the `private` paths is sent, and no symbolic link is followed but a tree's own.
pub fn send(socket: UnixStream, trees: &[Tree], private: &[PathBuf]) -> Result<()> {
    let mut transfer = FileTransfer::on(&socket);
    let mut send = || {
        let sources = list(&mut transfer, trees, private)?;
        transfer.send(&Ok::<_, ()>(()))?;
        for index in transfer.receive::<Vec<usize>>()? {
            let source = sources.get(index).and_then(Option::as_ref);
            send_file(&mut transfer, source.ok_or_else(|| Error::new("that file was not listed"))?)?;
        }
        Ok(transfer.output.flush()?)
    };
    send().inspect_err(|error| {
        drop(transfer.send(&Err::<(), _>(error)).and_then(|()| Ok(transfer.output.flush()?)))
    })
}

/// Sends the list of entries. For each entry, it returns the path if the entry is a file.
fn list(transfer: &mut FileTransfer, trees: &[Tree], private: &[PathBuf]) -> Result<Vec<Option<PathBuf>>> {
    let identity = |metadata: &Metadata| (metadata.dev(), metadata.ino());
    let private: Vec<_> =
        private.iter().filter_map(|path| Some(identity(&fs::metadata(path).ok()?))).collect();
    // A tree within another would be listed twice.
    let is_own = |(at, tree): &(usize, &Tree)| {
        let covers = |(other_at, other): (usize, &Tree)| {
            tree.name.starts_with(&other.name) && (tree.name != other.name || other_at < *at)
        };
        !trees.iter().enumerate().any(covers)
    };
    let top = |(_, tree): (usize, &Tree)| {
        Ok((tree.name.clone(), tree.source.canonicalize().map_err(at(&tree.source))?))
    };
    let (mut pending, mut sources) =
        (trees.iter().enumerate().filter(is_own).map(top).collect::<Result<Vec<_>>>()?, Vec::new());
    while let Some((name, source)) = pending.pop() {
        let Some(metadata) = unless_gone(fs::symlink_metadata(&source)).map_err(at(&source))? else {
            continue;
        };
        if private.contains(&identity(&metadata)) || name.ends_with(".git") {
            continue;
        }
        let entry = unless_gone(entry(&name, &source, &metadata, &mut pending)).map_err(at(&source))?;
        let Some(entry) = entry.flatten() else { continue };
        if sources.len() >= MAX_ENTRIES {
            let why =
                format!("the application has more than {MAX_ENTRIES} files: name some in `nodes.files`");
            return Err(Error::new(why));
        }
        let line = serde_json::to_value(Ok::<_, ()>((&name, &entry))).map_err(io::Error::from);
        transfer.send(&line.map_err(at(&source))?)?;
        sources.push(matches!(entry, TreeEntry::File(..)).then_some(source));
    }
    Ok(sources)
}

/// Describes one entry, and adds a directory's content to `pending`. `None` for a socket and the like.
fn entry(
    name: &Path,
    source: &Path,
    metadata: &Metadata,
    pending: &mut Vec<(PathBuf, PathBuf)>,
) -> io::Result<Option<TreeEntry>> {
    if metadata.is_dir() {
        for child in fs::read_dir(source)? {
            let child = child?;
            pending.push((name.join(child.file_name()), child.path()));
        }
        Ok(Some(TreeEntry::Folder))
    } else if metadata.is_symlink() {
        fs::read_link(source).map(TreeEntry::Link).map(Some)
    } else if metadata.is_file() {
        Ok(Some(TreeEntry::File(FileHeader::of(metadata)?, digest_of(source)?)))
    } else {
        Ok(None)
    }
}

fn send_file(transfer: &mut FileTransfer, source: &Path) -> Result<()> {
    let Some(file) = unless_gone(File::open(source)).map_err(at(source))? else {
        return transfer.send(&Ok::<_, ()>(()));
    };
    let header = FileHeader::of(&file.metadata()?)?;
    transfer.send(&Ok::<_, ()>(&header))?;
    // Padding keeps the receiver in step, so that it reads why we give up.
    let sent = io::copy(&mut file.take(header.size), &mut transfer.output)?;
    io::copy(&mut io::repeat(0).take(header.size - sent), &mut transfer.output)?;
    if sent < header.size {
        return Err(Error::new(format!("{} has changed while it was being read", source.display())));
    }
    transfer.send(&Ok::<_, ()>(()))
}

/// Turns a missing file into `None`. Running workers make and remove files of their own.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

//! The first machine's end.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use super::{Entry, Exchange, Header, Tree, at, digest_of};
use crate::{Error, Result};

const MAX_ENTRIES: usize = 500_000;

/// Nothing that is at one of the `private` paths is sent, and no link is followed but a tree's own.
pub fn send(socket: UnixStream, trees: &[Tree], private: &[PathBuf]) -> Result<()> {
    let mut exchange = Exchange::on(&socket);
    let mut send = || {
        let sources = list(&mut exchange, trees, private)?;
        exchange.say(&Ok::<_, ()>(()))?;
        for place in exchange.hear::<Vec<usize>>()? {
            let source = sources.get(place).and_then(Option::as_ref);
            send_file(&mut exchange, source.ok_or_else(|| Error::new("that file was not listed"))?)?;
        }
        Ok(exchange.output.flush()?)
    };
    send().inspect_err(|error| {
        drop(exchange.say(&Err::<(), _>(error)).and_then(|()| Ok(exchange.output.flush()?)))
    })
}

/// Gives the path of each entry that is a file.
fn list(exchange: &mut Exchange, trees: &[Tree], private: &[PathBuf]) -> Result<Vec<Option<PathBuf>>> {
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
    let (mut ahead, mut sources) =
        (trees.iter().enumerate().filter(is_own).map(top).collect::<Result<Vec<_>>>()?, Vec::new());
    while let Some((name, source)) = ahead.pop() {
        let Some(metadata) = unless_gone(fs::symlink_metadata(&source)).map_err(at(&source))? else {
            continue;
        };
        if private.contains(&identity(&metadata)) || name.ends_with(".git") {
            continue;
        }
        let entry = unless_gone(entry(&name, &source, &metadata, &mut ahead)).map_err(at(&source))?;
        let Some(entry) = entry.flatten() else { continue };
        if sources.len() >= MAX_ENTRIES {
            return Err(Error::new(format!(
                "the application has more than {MAX_ENTRIES} files: name some in `nodes.files`"
            )));
        }
        let line = serde_json::to_value(Ok::<_, ()>((&name, &entry)))
            .map_err(io::Error::from)
            .map_err(at(&source))?;
        exchange.say(&line)?;
        sources.push(matches!(entry, Entry::File(..)).then_some(source));
    }
    Ok(sources)
}

/// `None` for a socket and the like. A folder's content is added to `ahead`.
fn entry(
    name: &Path,
    source: &Path,
    metadata: &Metadata,
    ahead: &mut Vec<(PathBuf, PathBuf)>,
) -> io::Result<Option<Entry>> {
    if metadata.is_dir() {
        for child in fs::read_dir(source)? {
            let child = child?;
            ahead.push((name.join(child.file_name()), child.path()));
        }
        Ok(Some(Entry::Folder))
    } else if metadata.is_symlink() {
        fs::read_link(source).map(Entry::Link).map(Some)
    } else if metadata.is_file() {
        Ok(Some(Entry::File(Header::of(metadata)?, digest_of(source)?)))
    } else {
        Ok(None)
    }
}

fn send_file(exchange: &mut Exchange, source: &Path) -> Result<()> {
    let Some(file) = unless_gone(File::open(source)).map_err(at(source))? else {
        return exchange.say(&Ok::<_, ()>(()));
    };
    let header = Header::of(&file.metadata()?)?;
    exchange.say(&Ok::<_, ()>(&header))?;
    // Padding keeps the receiver in step, so that it reads why we give up.
    let sent = io::copy(&mut file.take(header.size), &mut exchange.output)?;
    io::copy(&mut io::repeat(0).take(header.size - sent), &mut exchange.output)?;
    if sent < header.size {
        return Err(Error::new(format!("{} has changed while it was being read", source.display())));
    }
    exchange.output.write_all(b"{\"Ok\":null}\n").map_err(Error::from)
}

/// Running workers make and remove files of their own.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

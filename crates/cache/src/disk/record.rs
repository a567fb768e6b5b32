//! Encodes the records of the index: a checksum, followed by a value in `postcard`'s encoding.
//!
//! The types here, and the types inside them, are the stored format. Changing one needs a new
//! `index::FORMAT`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::files::{BodyFile, BodyFiles, FileFacts};
use crate::entry::Layout;
use crate::policy::Lifetime;
use crate::{Content, Entry};

#[derive(Debug, thiserror::Error)]
#[error("a record fails its checksum")]
pub struct Damaged;

#[derive(Serialize, Deserialize)]
struct StoredVariant<'a> {
    #[serde(serialize_with = "as_bytes")]
    text: &'a [u8],
    layout: Layout,
    lifetime: Lifetime,
    checked: u64,
    #[serde(serialize_with = "as_bytes")]
    body: &'a [u8],
    file: Option<FileFacts>,
}

fn as_bytes<S: serde::Serializer>(bytes: &[u8], output: S) -> Result<S::Ok, S::Error> {
    output.serialize_bytes(bytes)
}

/// Encodes a value behind its checksum.
pub fn pack(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(value, vec![0; 8]).expect("our records can all be encoded");
    let checksum = xxh3_64(&bytes[8..]);
    bytes[..8].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// Verifies the checksum, and decodes the value.
pub fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Damaged> {
    let (checksum, value) = bytes.split_first_chunk().ok_or(Damaged)?;
    if u64::from_le_bytes(*checksum) != xxh3_64(value) {
        return Err(Damaged);
    }
    postcard::from_bytes(value).map_err(|_| Damaged)
}

/// The record of a URL with these variants.
pub fn encode(entries: &[Arc<Entry>]) -> Vec<u8> {
    let variants = entries.iter().map(|entry| {
        let ((text, layout), checked) = (entry.raw(), entry.checked());
        let body = if let Content::Memory(bytes) = entry.content() { &bytes[..] } else { &[] };
        let file = entry.content().file().map(|file| file.facts);
        StoredVariant { text, layout, lifetime: entry.lifetime(), checked, body, file }
    });
    pack(&variants.collect::<Vec<_>>())
}

/// The variants in a URL's record. `swept` is the number of a purge that had been applied to the whole index
/// before these bytes were read.
pub fn decode(bytes: &[u8], swept: u64, files: &Arc<BodyFiles>) -> Result<Vec<Arc<Entry>>, Damaged> {
    let entry = |variant: StoredVariant| {
        let content = match variant.file {
            Some(facts) => Content::File(Arc::new(BodyFile::indexed(files, facts))),
            None => Content::Memory(variant.body.into()),
        };
        let checked = variant.checked.max(swept);
        Arc::new(Entry::assemble(variant.text.into(), variant.layout, content, variant.lifetime, checked))
    };
    Ok(unpack::<Vec<StoredVariant>>(bytes)?.into_iter().map(entry).collect())
}

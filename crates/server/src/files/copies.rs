//! Keeps compressed and rewritten copies of static files in memory. Each is made once, and stays for as long
//! as it is popular.

use std::io::{self, Read};
use std::sync::Arc;

use forecourt_runtime::{Budget, event_loop};
use forecourt_wire::Coding;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::FileBody;
use super::static_file::ContentVersion;
use crate::compress::Compressor;

/// A version of a file, and the number of a coding or `CHANGED`.
type CopyKey = (ContentVersion, u8);
const CHANGED: u8 = u8::MAX;

/// The copies, shared by all event loops.
pub struct FileCopies(Cache<CopyKey, Arc<[u8]>, CopyWeight, foldhash::quality::RandomState>);

#[derive(Clone)]
struct CopyWeight;

impl Weighter<CopyKey, Arc<[u8]>> for CopyWeight {
    fn weight(&self, _: &CopyKey, copy: &Arc<[u8]>) -> u64 {
        copy.len() as u64 + 168
    }
}

impl FileCopies {
    pub fn new(capacity: u64) -> Self {
        let options =
            OptionsBuilder::new().weight_capacity(capacity).shards(1).build().expect("the capacity is set");
        Self(Cache::with_options(options, CopyWeight, Default::default(), DefaultLifecycle::default()))
    }

    /// Whether a copy of this file would be kept. A longer file is compressed as it is sent, because its copy
    /// would push out all the others.
    pub fn takes(&self, file: &FileBody) -> bool {
        file.length() <= (self.0.capacity() / 2).min(4 << 20)
    }

    /// The compressed copy, if it has been made.
    #[inline]
    pub fn get(&self, file: &FileBody, coding: Coding) -> Option<Arc<[u8]>> {
        self.0.get(&(file.version, coding as u8))
    }

    /// The rewritten copy of this version of the file for this `variant`. If there is none yet, `make`
    /// produces it.
    pub async fn changed(
        &self,
        file: &FileBody,
        variant: u64,
        make: impl Future<Output = io::Result<Arc<[u8]>>>,
    ) -> io::Result<Arc<[u8]>> {
        self.0.get_or_insert_async(&(file.version.varied(variant), CHANGED), make).await
    }

    /// The compressed copy, which is made now if there is none.
    pub async fn get_or_make(
        &self,
        file: &FileBody,
        coding: Coding,
        compressor: &Compressor,
        budget: &Budget,
    ) -> io::Result<Arc<[u8]>> {
        let make = async {
            let compress = compressor.prepare(coding, file.length(), budget).await?;
            let (_output, original) =
                (budget.charge(file.length() as usize / 2), file.opened().into_reader());
            event_loop::off_loop(move || {
                let mut copy = Vec::new();
                compress(&mut { original } as &mut dyn Read, &mut copy).map(|()| copy.into())
            })
            .await
        };
        self.0.get_or_insert_async(&(file.version, coding as u8), make).await
    }
}

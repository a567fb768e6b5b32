//! Compressed copies and parsed templates of stored bodies, each made once however many ask for it.

use std::io::{self, Read, Write};
use std::sync::Arc;

use forecourt_esi::EsiTemplate;
use forecourt_runtime::Lane;
use forecourt_wire::Coding;

use crate::content::MAX_IN_MEMORY;
use crate::disk::{Files, Spool};
use crate::memory::Variants;
use crate::{Cache, Content, Entry};

impl Cache {
    /// The stored form of an entry whose body was still arriving.
    pub fn stored_entry(&self, arriving: &Entry, content: &Content) -> Option<Arc<Entry>> {
        self.memory.peek(arriving.key().hash())?.into_first(|entry| entry.content().is(content))
    }

    /// The body in this coding, or `None` if that saves nothing. An error leaves the copy to be made another time.
    ///
    /// `prepare` is awaited only by the one caller who makes the copy. What it gives runs off the event loop.
    pub async fn compressed<C>(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        coding: Coding,
        prepare: impl Future<Output = io::Result<C>>,
    ) -> io::Result<Option<Content>>
    where
        C: FnOnce(&mut dyn Read, &mut dyn Write) -> io::Result<()> + Send + 'static,
    {
        let Some(cell) = entry.copy_cell(coding) else { return Ok(None) };
        let mut is_new = false;
        let make = async || {
            let (compress, cache, original) = (prepare.await?, self.clone(), entry.content().clone());
            is_new = true;
            let (input, length) = (original.open()?.into_reader(), original.length());
            // The copy of a body in memory stays in memory, so it needs no disk.
            if original.file().is_none() {
                return Lane::General.run(move || cache.make_copy(input, length, None, compress)).await;
            }
            let files = self.files().filter(|_| !Lane::Writing.is_stalled());
            Lane::Bulk.run(move || cache.make_copy(input, length, files, compress)).await
        };
        let copy = cell.get_or_try_init(make).await?.clone();
        if is_new {
            self.weigh_again(entry);
        }
        Ok(copy)
    }

    /// One that would take too much of the memory is made again for each use.
    pub fn keep_template(&self, entry: &Entry, template: EsiTemplate) -> Arc<EsiTemplate> {
        let template = Arc::new(template);
        if template.footprint() <= self.max_in_memory() && entry.set_template(&template) {
            self.weigh_again(entry);
        }
        template
    }

    fn make_copy(
        &self,
        mut input: Box<dyn Read + Send>,
        length: Option<u64>,
        files: Option<Arc<Files>>,
        compress: impl FnOnce(&mut dyn Read, &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Option<Content>> {
        let mut output = Output {
            buffer: Vec::new(),
            spool: files.map(|files| Spool::new(files, None, None)),
            max_in_memory: self.max_in_memory(),
        };
        compress(&mut input, &mut output)?;
        Ok(Some(output.finish()?).filter(|copy| copy.length() < length))
    }

    /// Copies live in memory's care only: making one again is cheaper than keeping track of it on disk.
    fn weigh_again(&self, entry: &Entry) {
        let (_flights, hash) = (self.flights.lock(), entry.key().hash());
        if let Some(variants) = self.memory.peek(hash) {
            self.memory.set(hash, Variants::new(variants.entries().to_vec()));
        }
    }
}

/// Memory for a small copy, and a file for a large one if there is a disk.
struct Output {
    buffer: Vec<u8>,
    spool: Option<Spool>,
    max_in_memory: usize,
}

impl Output {
    fn finish(self) -> io::Result<Content> {
        match self.spool.filter(|spool| spool.file().is_some()) {
            Some(mut spool) => spool.append(&self.buffer).and_then(|()| spool.finish()),
            None => Ok(Content::Memory(self.buffer.into())),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if let Some(spool) = self.spool.as_mut().filter(|_| self.buffer.len() > MAX_IN_MEMORY) {
            let is_first = spool.file().is_none();
            match spool.append(&self.buffer) {
                Ok(()) => self.buffer.clear(),
                Err(_) if is_first => self.spool = None,
                Err(error) => return Err(error),
            }
        }
        if self.buffer.len() > self.max_in_memory {
            Err(io::ErrorKind::OutOfMemory.into())
        } else {
            Ok(bytes.len())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

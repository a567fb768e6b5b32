//! Makes the compressed copies and the parsed ESI templates of stored bodies. Each is made once, however many
//! requests want it at the same time, and is never written to the disk index.

use std::io::{self, Read, Write};
use std::sync::Arc;

use forecourt_esi::EsiTemplate;
use forecourt_runtime::ThreadPool;
use forecourt_wire::Coding;

use crate::content::MAX_IN_MEMORY;
use crate::disk::{BodyFiles, BodyWriter};
use crate::memory::Variants;
use crate::{Cache, Content, Entry};

impl Cache {
    /// Given an entry whose body was still arriving, finds the entry that was stored with the finished
    /// `content`.
    pub fn stored_entry(&self, arriving: &Entry, content: &Content) -> Option<Arc<Entry>> {
        self.memory.peek(arriving.key().hash())?.into_first(|entry| entry.content().is(content))
    }

    /// Returns the entry's body in this coding, or `None` if compressing saves nothing. After an error, the
    /// next caller tries again.
    ///
    /// Only the one caller that makes the copy awaits `prepare`. The compressor that it yields runs off the
    /// event loop.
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
                return ThreadPool::General.run(move || cache.make_copy(input, length, None, compress)).await;
            }
            let files = if ThreadPool::Writing.is_stalled() { None } else { self.files() };
            ThreadPool::Bulk.run(move || cache.make_copy(input, length, files, compress)).await
        };
        let copy = cell.get_or_try_init(make).await?.clone();
        if is_new {
            self.weigh_again(entry);
        }
        Ok(copy)
    }

    /// Attaches a parsed template to its entry. A template that would take too much memory is not kept, and
    /// so is parsed again for each use.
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
        files: Option<Arc<BodyFiles>>,
        compress: impl FnOnce(&mut dyn Read, &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Option<Content>> {
        let file_writer = files.map(|files| BodyWriter::new(files, None, None));
        let mut output = CopyWriter { buffer: Vec::new(), file_writer, max_in_memory: self.max_in_memory() };
        compress(&mut input, &mut output)?;
        Ok(Some(output.finish()?).filter(|copy| copy.length() < length))
    }

    /// Updates the entry's weight in memory after it has gained a copy. The disk index is not told, because
    /// making a copy again is cheaper than tracking it there.
    fn weigh_again(&self, entry: &Entry) {
        let (_flights, hash) = (self.flights.lock(), entry.key().hash());
        if let Some(variants) = self.memory.peek(hash) {
            self.memory.set(hash, Variants::new(variants.entries().to_vec()));
        }
    }
}

/// Collects a compressed copy: in memory while it is small, and then in a file if there is a disk.
struct CopyWriter {
    buffer: Vec<u8>,
    file_writer: Option<BodyWriter>,
    max_in_memory: usize,
}

impl CopyWriter {
    fn finish(self) -> io::Result<Content> {
        match self.file_writer.filter(|output| output.file().is_some()) {
            Some(mut output) => output.append(&self.buffer).and_then(|()| output.finish()),
            None => Ok(Content::Memory(self.buffer.into())),
        }
    }
}

impl Write for CopyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if let Some(output) = self.file_writer.as_mut().filter(|_| self.buffer.len() > MAX_IN_MEMORY) {
            let is_first = output.file().is_none();
            match output.append(&self.buffer) {
                Ok(()) => self.buffer.clear(),
                Err(_) if is_first => self.file_writer = None,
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

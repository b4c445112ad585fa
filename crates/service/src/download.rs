//! A file on its way to a caller.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

use bytes::Bytes;
use shukei_formats::write::{FileWriter, Heading, RowSink, WriteOptions};

use crate::{Result, Service};

const CHUNK_BYTES: u64 = 1 << 20;

pub struct Download {
    pub name: String,
    pub media_type: String,
    pub length: u64,
    /// It is one chunk, which is read sooner than a thread is woken to read it.
    pub is_at_hand: bool,
    /// Each is read when it is asked for, which blocks.
    pub chunks: Box<dyn Iterator<Item = io::Result<Bytes>> + Send>,
}

impl Service {
    /// Where a caller's files wait to be read. It is removed when it is dropped.
    pub fn scratch_folder(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(self.lake.scratch())?)
    }

    /// Writes the whole file aside first, so that a failure is an error and never half a file.
    pub(crate) fn spool(
        &self,
        (name, media_type): (String, String),
        write: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
    ) -> Result<Download> {
        let mut out =
            BufWriter::with_capacity(1 << 16, tempfile::tempfile_in(self.lake.scratch())?);
        write(&mut out)?;
        out.flush()?;
        let mut file = out.into_parts().0;
        let length = file.stream_position()?;
        file.rewind()?;
        let chunks = (0..length.div_ceil(CHUNK_BYTES)).map(move |_| {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES.min(length) as usize);
            (&file).take(CHUNK_BYTES).read_to_end(&mut chunk).map(|_| chunk.into())
        });
        Ok(Download { name, media_type, length, is_at_hand: false, chunks: Box::new(chunks) })
    }

    pub(crate) fn spool_rows(
        &self,
        name: &str,
        (headings, total_label, options): (&[Heading], Option<usize>, WriteOptions),
        fill: impl FnOnce(&mut dyn RowSink) -> Result<u64>,
    ) -> Result<Download> {
        self.spool((format!("{name}.{}", options.extension()), options.media_type()), |out| {
            let mut file = FileWriter::new(out, headings, total_label, options)?;
            fill(&mut file)?;
            Ok(file.finish()?)
        })
    }
}

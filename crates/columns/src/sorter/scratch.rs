//! The file that holds the parts which do not stay in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::Result;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

pub(super) enum Content {
    Held(RecordBatch),
    Spilled { offset: u64, length: usize },
}

pub(super) struct Scratch {
    file: File,
    length: AtomicU64,
}

impl Scratch {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, length: AtomicU64::new(0) })
    }

    pub fn spill(&self, rows: &RecordBatch, buffer: &mut Vec<u8>) -> Result<Content> {
        let rows = crate::compacted(rows)?;
        buffer.clear();
        StreamWriter::try_new(&mut *buffer, rows.schema_ref())?.write(&rows)?;
        let offset = self.length.fetch_add(buffer.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(buffer, offset)?;
        Ok(Content::Spilled { offset, length: buffer.len() })
    }

    pub fn rows_of(&self, content: &Content) -> Result<RecordBatch> {
        match *content {
            Content::Held(ref rows) => Ok(rows.clone()),
            Content::Spilled { offset, length } => {
                let mut bytes = vec![0; length];
                self.file.read_exact_at(&mut bytes, offset)?;
                let rows = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
                Ok(rows.ok_or_else(|| io::Error::other("the scratch file is cut short"))?)
            }
        }
    }
}

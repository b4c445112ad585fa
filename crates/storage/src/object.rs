//! One object, being written or being read.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::{at, create_folder, folder_of, sync_folder, write_zeros};
use crate::remote::Remote;

const BUFFER_BYTES: usize = 1 << 18;
const READ_BYTES: usize = 1 << 20;
const REQUEST_BYTES: usize = 8 << 20;

/// An object being written. Dropped before its commit, it is removed.
pub struct NewObject {
    file: BufWriter<File>,
    /// The file, or the folder of a file that has no name.
    path: PathBuf,
    /// Where the file goes at its commit, if not where it is.
    upload: Option<(Remote, String)>,
    length: u64,
    committed: bool,
}

impl NewObject {
    pub(crate) fn on_disk(path: PathBuf) -> io::Result<Self> {
        let created = create_folder(folder_of(&path)).and_then(|()| File::create_new(&path));
        Ok(Self::of(created.map_err(at(&path))?, path, None))
    }

    pub(crate) fn spooled(scratch: &Path, remote: Remote, name: &str) -> io::Result<Self> {
        let file = tempfile::tempfile_in(scratch).map_err(at(scratch))?;
        Ok(Self::of(file, scratch.to_owned(), Some((remote, name.to_owned()))))
    }

    fn of(file: File, path: PathBuf, upload: Option<(Remote, String)>) -> Self {
        Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, file),
            path,
            upload,
            length: 0,
            committed: false,
        }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Destroys part of what has been written.
    pub fn erase(&mut self, range: Range<u64>) -> io::Result<()> {
        self.flush()?;
        write_zeros(self.file.get_ref(), range).map_err(at(&self.path))
    }

    /// Makes the object durable, and gives its length.
    pub fn commit(mut self) -> io::Result<u64> {
        self.flush()?;
        let file = self.file.get_mut();
        match &self.upload {
            Some((remote, name)) => remote.upload(name, file.rewind().and(file.try_clone())?)?,
            None => file
                .sync_data()
                .and_then(|()| sync_folder(folder_of(&self.path)))
                .map_err(at(&self.path))?,
        }
        self.committed = true;
        Ok(self.length)
    }
}

impl Write for NewObject {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes).map_err(at(&self.path))?;
        self.length += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(at(&self.path))
    }
}

impl Drop for NewObject {
    fn drop(&mut self) {
        if !self.committed && self.upload.is_none() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// An open object. On disk, it stays readable even if it is deleted meanwhile.
#[derive(Debug, Clone)]
#[expect(private_interfaces, reason = "only this crate makes one")]
pub enum Object {
    File(Arc<File>),
    Remote(Arc<(Remote, String)>),
    /// Part of one, from `start` on.
    Fetched {
        start: u64,
        bytes: Bytes,
    },
}

impl Object {
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        match self {
            Self::File(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
            }
            Self::Remote(place) => place.0.read(&place.1, range),
            Self::Fetched { start, bytes } => {
                Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
            }
        }
    }

    /// Whether a read waits for the network.
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }

    /// Fetches `range` now, if one request can, so that reads within it need no more. Either way
    /// it fails if the object is missing.
    pub fn prefetched(self, range: Range<u64>) -> io::Result<Self> {
        match &self {
            Self::Remote(place) if range.end - range.start > REQUEST_BYTES as u64 => {
                place.0.head(&place.1).map(|_| self)
            }
            Self::Remote(_) => Ok(Self::Fetched { start: range.start, bytes: self.read(range)? }),
            _ => Ok(self),
        }
    }

    /// The range in pieces, each read as it is asked for.
    pub fn chunks(self, range: Range<u64>) -> impl Iterator<Item = io::Result<Bytes>> + Send {
        let (end, chunk) = (range.end, if self.is_remote() { REQUEST_BYTES } else { READ_BYTES });
        range.step_by(chunk).map(move |start| self.read(start..end.min(start + chunk as u64)))
    }
}

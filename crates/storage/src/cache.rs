//! Copies, on this host's disk, of remote objects that never change. A report reads a few pages of
//! many files, which would otherwise be a request each.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::disk::{at, unless_missing};
use crate::object::Object;

const PARTIAL: &str = "partial";
/// A copy's time says when it was last used, to within this.
const USE_PRECISION: Duration = Duration::from_mins(1);

/// Processes may share its folder.
#[derive(Debug, Clone)]
pub(crate) struct Cache {
    pub folder: PathBuf,
    pub most_bytes: u64,
}

impl Cache {
    pub fn open(&self, url: &str, original: Object, size: u64) -> io::Result<Object> {
        if size > self.most_bytes / 4 {
            return Ok(original);
        }
        let path = self.folder.join(&blake3::hash(url.as_bytes()).to_hex()[..32]);
        let file = match unless_missing(File::open(&path))? {
            Some(file) => file,
            None => self.fetch(&path, original, size).map_err(at(&path))?,
        };
        if file.metadata()?.modified()?.elapsed().is_ok_and(|unused| unused > USE_PRECISION) {
            file.set_modified(SystemTime::now())?;
        }
        Ok(Object::File(file.into()))
    }

    /// Of those who want one object at once, one fetches it and the others wait.
    fn fetch(&self, path: &Path, original: Object, size: u64) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let turn = File::create(path.with_extension("lock"))?;
        turn.lock()?;
        let fetched = unless_missing(File::open(path))?.map_or_else(
            || {
                self.make_room(size)?;
                let mut copy = tempfile::Builder::new()
                    .suffix(&format!(".{PARTIAL}"))
                    .tempfile_in(&self.folder)?;
                original.chunks(0..size).try_for_each(|chunk| copy.write_all(&chunk?))?;
                // Or a power cut could leave the name on the wrong content.
                copy.as_file().sync_data()?;
                Ok(copy.persist(path)?)
            },
            Ok,
        );
        let _ = fs::remove_file(path.with_extension("lock"));
        fetched
    }

    /// Removes the copies that have gone unused for longest. Those who have one open can read on.
    fn make_room(&self, size: u64) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut copies: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        copies.sort_unstable();
        let mut bytes = size + copies.iter().map(|copy| copy.1).sum::<u64>();
        for (used, length, path) in copies {
            let is_being_written =
                path.extension().is_some() && used.elapsed().is_ok_and(|idle| idle < USE_PRECISION);
            if bytes > self.most_bytes && !is_being_written {
                unless_missing(fs::remove_file(path))?;
                bytes -= length;
            }
        }
        Ok(())
    }
}

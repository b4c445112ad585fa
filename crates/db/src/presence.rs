use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// A worker's name, and a lock that the system lets go of when its process dies. So a restart
/// need not wait for a dead worker's leases to run out.
pub struct Presence {
    folder: PathBuf,
    name: String,
    /// Every worker is on this host, so one that has no file is gone.
    sees_all: bool,
    _lock: File,
}

impl Presence {
    pub(crate) fn new(folder: &Path, sees_all: bool) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let name = format!("{}-{:08x}", std::process::id(), rand::random::<u32>());
        let lock = File::create_new(folder.join(&name))?;
        lock.lock()?;
        Ok(Self { folder: folder.to_owned(), name, sees_all, _lock: lock })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the worker of that name has certainly stopped.
    pub fn is_gone(&self, worker: &str) -> bool {
        let path = self.folder.join(worker);
        match File::open(&path) {
            Ok(lock) => lock.try_lock().is_ok() && fs::remove_file(path).is_ok(),
            Err(error) => self.sees_all && error.kind() == io::ErrorKind::NotFound,
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(&self.name));
    }
}

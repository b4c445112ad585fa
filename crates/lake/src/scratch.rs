//! Room on this host's disk for what does not fit in memory.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

/// Every process that uses the folder holds a shared lock on it. One that finds itself alone clears
/// out what killed processes have left.
pub(crate) struct Scratch {
    pub folder: PathBuf,
    _in_use: File,
}

impl Scratch {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let in_use = File::open(&folder)?;
        if in_use.try_lock().is_ok() {
            for left in fs::read_dir(&folder)?.flatten() {
                let _ = fs::remove_dir_all(left.path());
            }
            in_use.unlock()?;
        }
        in_use.lock_shared().map(|()| Self { folder, _in_use: in_use })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_process_leaves_is_cleared_once_no_process_could_be_using_it() {
        let root = tempfile::tempdir().unwrap();
        let open = || Scratch::open(root.path().join("work")).unwrap();
        let first = open();
        let upload = tempfile::tempdir_in(&first.folder).unwrap().keep();
        fs::write(upload.join("rows.csv"), "n\n1\n").unwrap();
        let second = open();
        assert!(upload.exists());
        drop((first, second));
        open();
        assert!(!upload.exists());
    }
}

//! Files that are durable: the file is synced, and then its folder.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::Listed;

pub(crate) fn list(root: &Path, folder: &str) -> io::Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for entry in unless_missing(fs::read_dir(root.join(folder)))?.into_iter().flatten() {
        let entry = entry?;
        if let Some(metadata) = unless_missing(entry.metadata())?.filter(fs::Metadata::is_file) {
            let name = format!("{folder}/{}", entry.file_name().to_string_lossy());
            listed.push(Listed::of_file(name, &metadata)?);
        }
    }
    Ok(listed)
}

pub(crate) fn write_zeros(file: &File, range: Range<u64>) -> io::Result<()> {
    let zeros = [0; 1 << 16];
    range.clone().step_by(zeros.len()).try_for_each(|start| {
        file.write_all_at(&zeros[..zeros.len().min((range.end - start) as usize)], start)
    })
}

pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// A new folder is itself an entry that its parent must sync.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_folder(folder_of(folder))?;
    fs::create_dir_all(folder).map_err(at(folder))?;
    sync_folder(folder_of(folder))
}

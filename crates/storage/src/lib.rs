//! Objects that are durable once written: the file is synced, then its folder, and only then does
//! the call return, so that the caller may go on to commit the object's name.
//!
//! The calls here block, since their callers decode and encode on threads of their own.

mod synced_store;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use object_store::ObjectStore;
use url::Url;

/// A tree of objects, named by paths such as `tables/clicks/part-1.parquet`.
#[derive(Debug, Clone)]
pub struct Storage {
    root: PathBuf,
}

pub struct Listed {
    pub name: String,
    pub modified: SystemTime,
}

impl Storage {
    pub fn local(root: &Path) -> io::Result<Self> {
        create_folder(root)?;
        Ok(Self { root: root.canonicalize()? })
    }

    /// Starts an object under a name that has never been used.
    pub fn create(&self, name: &str) -> io::Result<NewObject> {
        let path = self.root.join(name);
        let created = create_folder(folder_of(&path)).and_then(|()| File::create_new(&path));
        let file = BufWriter::with_capacity(1 << 18, created.map_err(at(&path))?);
        Ok(NewObject { file, path, length: 0, committed: false })
    }

    pub fn put(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut object = self.create(name)?;
        object.write_all(content)?;
        object.commit().map(drop)
    }

    pub fn open(&self, name: &str) -> io::Result<Object> {
        let path = self.root.join(name);
        Ok(Object(Arc::new(File::open(&path).map_err(at(&path))?)))
    }

    pub fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        let path = self.root.join(name);
        fs::read(&path).map_err(at(&path))
    }

    pub fn exists(&self, name: &str) -> io::Result<bool> {
        self.root.join(name).try_exists()
    }

    /// The objects directly in `folder`.
    pub fn list(&self, folder: &str) -> io::Result<Vec<Listed>> {
        let entries = unless_missing(fs::read_dir(self.root.join(folder)))?.into_iter().flatten();
        let mut listed = Vec::new();
        for entry in entries {
            let entry = entry?;
            if let Some(metadata) = unless_missing(entry.metadata())?.filter(fs::Metadata::is_file)
            {
                let name = format!("{folder}/{}", entry.file_name().to_string_lossy());
                listed.push(Listed { name, modified: metadata.modified()? });
            }
        }
        Ok(listed)
    }

    /// Deleting what is not there succeeds.
    pub fn delete(&self, name: &str) -> io::Result<()> {
        unless_missing(fs::remove_file(self.root.join(name))).map(drop)
    }

    /// Destroys part of an object and leaves the rest where it is.
    pub fn erase(&self, name: &str, range: Range<u64>) -> io::Result<()> {
        let opened = File::options().write(true).open(self.root.join(name));
        let Some(file) = unless_missing(opened)? else { return Ok(()) };
        let zeros = [0; 1 << 16];
        for start in range.clone().step_by(zeros.len()) {
            file.write_all_at(&zeros[..zeros.len().min((range.end - start) as usize)], start)?;
        }
        file.sync_data()
    }

    /// The store that [`Storage::url`] refers to, for libraries that read and write by themselves.
    pub fn object_store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(synced_store::SyncedStore::default())
    }

    pub fn url(&self, name: &str) -> Url {
        Url::from_file_path(self.root.join(name)).expect("the root is absolute")
    }

    pub fn create_folder(&self, name: &str) -> io::Result<()> {
        create_folder(&self.root.join(name))
    }
}

/// An object being written. Dropped before its commit, it is removed.
pub struct NewObject {
    file: BufWriter<File>,
    path: PathBuf,
    length: u64,
    committed: bool,
}

impl NewObject {
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Makes the object durable, and gives its length.
    pub fn commit(mut self) -> io::Result<u64> {
        self.flush()?;
        self.file.get_ref().sync_data().map_err(at(&self.path))?;
        sync_folder(folder_of(&self.path))?;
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
        if !self.committed {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// An open object. It stays readable even if it is deleted meanwhile.
#[derive(Debug, Clone)]
pub struct Object(Arc<File>);

impl Object {
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.0.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes.into())
    }

    /// The range in pieces, each read as it is asked for.
    pub fn chunks(self, range: Range<u64>) -> impl Iterator<Item = io::Result<Bytes>> + Send {
        const CHUNK: u64 = 1 << 18;
        let end = range.end;
        range.step_by(CHUNK as usize).map(move |start| self.read(start..end.min(start + CHUNK)))
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// A new folder is itself an entry that its parent must sync.
fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_folder(folder_of(folder))?;
    fs::create_dir_all(folder).map_err(at(folder))?;
    sync_folder(folder_of(folder))
}

#[cfg(test)]
mod tests {
    use object_store::{ObjectStoreExt, PutMode};

    use super::*;

    #[test]
    fn only_a_committed_object_remains_and_erasing_spares_its_neighbours() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::local(folder.path()).unwrap();
        storage.create("a/dropped").unwrap().write_all(b"half").unwrap();
        storage.put("a/kept", b"one two six").unwrap();
        storage.erase("a/kept", 4..7).unwrap();

        let names: Vec<_> =
            storage.list("a").unwrap().into_iter().map(|found| found.name).collect();
        assert_eq!(names, ["a/kept"]);
        assert_eq!(storage.get("a/kept").unwrap(), b"one \0\0\0 six");
    }

    #[tokio::test]
    async fn the_first_of_two_creations_wins() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::local(folder.path()).unwrap();
        let path =
            object_store::path::Path::from_url_path(storage.url("log/0.json").path()).unwrap();
        let store = storage.object_store();

        store.put_opts(&path, "first".into(), PutMode::Create.into()).await.unwrap();
        let second = store.put_opts(&path, "second".into(), PutMode::Create.into()).await;

        assert!(matches!(second, Err(object_store::Error::AlreadyExists { .. })));
        assert_eq!(store.get(&path).await.unwrap().bytes().await.unwrap(), "first");
        assert_eq!(storage.list("log").unwrap().len(), 1);
    }
}

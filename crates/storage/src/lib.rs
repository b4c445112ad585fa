//! Objects that are durable once written, on disk, S3 or Azure. Only then does a call return, so
//! that the caller may go on to commit the object's name.
//!
//! The calls here block, since their callers decode and encode on threads of their own.

mod cache;
mod disk;
mod object;
mod remote;
mod synced_store;

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use cache::Cache;
use disk::{at, create_folder, unless_missing};
pub use object::{NewObject, Object};
use object_store::ObjectStore;
use remote::Remote;
use url::Url;

/// A tree of objects, named by paths such as `tables/clicks/part-1.parquet`.
#[derive(Debug, Clone)]
pub struct Storage(Arc<Place>);

#[derive(Debug)]
enum Place {
    Disk(PathBuf),
    Remote { remote: Remote, scratch: PathBuf, cache: Cache },
}

#[derive(Debug, Clone)]
pub struct Listed {
    pub name: String,
    pub size: u64,
    /// It changes whenever the content does.
    pub version: String,
    pub modified: SystemTime,
}

impl Listed {
    pub fn of_file(name: String, file: &fs::Metadata) -> io::Result<Self> {
        let (size, modified) = (file.len(), file.modified()?);
        let written = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        // Tools can set the time of writing back, but not that of the last change.
        let version =
            format!("{size} {} {}.{}", written.as_nanos(), file.ctime(), file.ctime_nsec());
        Ok(Self { name, size, version, modified })
    }
}

impl Storage {
    pub fn local(root: &Path) -> io::Result<Self> {
        create_folder(root)?;
        Ok(Self(Arc::new(Place::Disk(root.canonicalize()?))))
    }

    /// At an `s3://` or `az://` address. `scratch` holds objects on their way there, and up to
    /// `cache_bytes` of copies.
    pub fn remote(address: &str, scratch: &Path, cache_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(scratch)?;
        let cache = Cache { folder: scratch.join("cache"), most_bytes: cache_bytes };
        Ok(Self(Arc::new(Place::Remote {
            remote: Remote::new(address)?,
            scratch: scratch.to_owned(),
            cache,
        })))
    }

    pub fn is_remote(&self) -> bool {
        matches!(*self.0, Place::Remote { .. })
    }

    /// Starts an object under a name that has never been used.
    pub fn create(&self, name: &str) -> io::Result<NewObject> {
        match &*self.0 {
            Place::Disk(root) => NewObject::on_disk(root.join(name)),
            Place::Remote { remote, scratch, .. } => {
                NewObject::spooled(scratch, remote.clone(), name)
            }
        }
    }

    pub fn put(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut object = self.create(name)?;
        object.write_all(content)?;
        object.commit().map(drop)
    }

    pub fn open(&self, name: &str) -> io::Result<Object> {
        match &*self.0 {
            Place::Disk(root) => {
                let path = root.join(name);
                Ok(Object::File(Arc::new(File::open(&path).map_err(at(&path))?)))
            }
            Place::Remote { remote, .. } => {
                Ok(Object::Remote(Arc::new((remote.clone(), name.to_owned()))))
            }
        }
    }

    /// Opens an object that never changes, for many small reads.
    pub fn open_immutable(&self, name: &str, size: u64) -> io::Result<Object> {
        match &*self.0 {
            Place::Disk(_) => self.open(name),
            Place::Remote { cache, .. } => {
                cache.open(self.url(name).as_str(), self.open(name)?, size)
            }
        }
    }

    pub fn get(&self, name: &str) -> io::Result<Bytes> {
        match &*self.0 {
            Place::Disk(root) => {
                fs::read(root.join(name)).map(Bytes::from).map_err(at(&root.join(name)))
            }
            Place::Remote { remote, .. } => remote.get(name),
        }
    }

    pub fn exists(&self, name: &str) -> io::Result<bool> {
        match &*self.0 {
            Place::Disk(root) => root.join(name).try_exists(),
            Place::Remote { remote, .. } => Ok(unless_missing(remote.head(name))?.is_some()),
        }
    }

    /// The objects directly in `folder`.
    pub fn list(&self, folder: &str) -> io::Result<Vec<Listed>> {
        match &*self.0 {
            Place::Disk(root) => disk::list(root, folder).map_err(at(&root.join(folder))),
            Place::Remote { remote, .. } => remote.list(folder),
        }
    }

    /// The remote objects in `folder` and in the folders within it.
    pub fn list_within(&self, folder: &str) -> io::Result<Vec<Listed>> {
        self.remote_only()?.list_within(folder)
    }

    /// A remote object, if it is there.
    pub fn find(&self, name: &str) -> io::Result<Option<Listed>> {
        unless_missing(self.remote_only()?.head(name))
    }

    fn remote_only(&self) -> io::Result<&Remote> {
        match &*self.0 {
            Place::Disk(_) => Err(io::ErrorKind::Unsupported.into()),
            Place::Remote { remote, .. } => Ok(remote),
        }
    }

    /// Deleting what is not there succeeds.
    pub fn delete(&self, name: &str) -> io::Result<()> {
        let deleted = match &*self.0 {
            Place::Disk(root) => fs::remove_file(root.join(name)).map_err(at(&root.join(name))),
            Place::Remote { remote, .. } => remote.delete(name),
        };
        unless_missing(deleted).map(drop)
    }

    /// Destroys part of an object and leaves the rest where it is.
    pub fn erase(&self, name: &str, range: Range<u64>) -> io::Result<()> {
        let erased = match &*self.0 {
            Place::Disk(root) => {
                let erase = |file| disk::write_zeros(&file, range).and_then(|()| file.sync_data());
                File::options()
                    .write(true)
                    .open(root.join(name))
                    .and_then(erase)
                    .map_err(at(&root.join(name)))
            }
            Place::Remote { remote, .. } => remote.erase(name, range),
        };
        unless_missing(erased).map(drop)
    }

    /// The store that [`Storage::url`] refers to, for libraries that read and write by themselves.
    pub fn object_store(&self) -> Arc<dyn ObjectStore> {
        match &*self.0 {
            Place::Disk(_) => Arc::new(synced_store::SyncedStore::default()),
            Place::Remote { remote, .. } => remote.store.clone(),
        }
    }

    pub fn url(&self, name: &str) -> Url {
        match &*self.0 {
            Place::Disk(root) => {
                Url::from_file_path(root.join(name)).expect("the root is absolute")
            }
            Place::Remote { remote, .. } => {
                let mut url = remote.url.clone();
                url.path_segments_mut()
                    .expect("it has a bucket")
                    .pop_if_empty()
                    .extend(name.split('/'));
                url
            }
        }
    }

    /// Where an object is, as the operator would look for it.
    pub fn describe(&self, name: &str) -> String {
        match &*self.0 {
            Place::Disk(root) => root.join(name).display().to_string(),
            Place::Remote { remote, .. } => format!("{}{name}", remote.url),
        }
    }

    pub fn create_folder(&self, name: &str) -> io::Result<()> {
        match &*self.0 {
            Place::Disk(root) => create_folder(&root.join(name)),
            Place::Remote { .. } => Ok(()),
        }
    }
}

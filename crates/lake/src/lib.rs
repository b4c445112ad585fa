//! Commits, compacts and scans tables, which are plain Delta Lake.
//!
//! A table is a few *runs*. A run is the files that one write made: each is sorted by account and
//! time, and they divide the accounts between them, so an account's rows are a few short stretches.
//!
//! The calls here block. They belong on threads of their own, not on the async runtime's.

mod account;
mod arrivals;
mod commit;
mod complete;
mod data_file;
mod error;
mod ledger;
mod load;
mod scan;
mod slots;
mod snapshot;
mod sorter;
mod upkeep;
mod writer;

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use account::AccountId;
pub use arrivals::Whose;
pub use data_file::DataFile;
pub use error::{LakeError, Result};
pub use load::{Load, LoadOptions, LoadOutcome, Progress};
use parking_lot::Mutex;
pub use scan::{Selection, time_bounds};
use shukei_model::Table;
use shukei_storage::Storage;
pub use snapshot::Snapshot;
use tokio::runtime::Handle;

pub struct Lake {
    storage: Storage,
    /// On this host, for locks and for rows that do not fit in memory.
    scratch: PathBuf,
    runtime: Handle,
    latest: Mutex<HashMap<String, Latest>>,
}

type Latest = Arc<Mutex<Option<Arc<Snapshot>>>>;

impl Lake {
    pub fn new(storage: Storage, scratch: &Path, runtime: Handle) -> Result<Self> {
        fs::create_dir_all(scratch)?;
        Ok(Self { storage, scratch: scratch.to_owned(), runtime, latest: Mutex::default() })
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// The table as it stands now, with every load that has returned, in any process.
    pub fn snapshot(&self, table: &Arc<Table>) -> Result<Arc<Snapshot>> {
        let snapshot = self.stored(table)?;
        snapshot.check_definition()?;
        Ok(snapshot)
    }

    fn stored(&self, table: &Arc<Table>) -> Result<Arc<Snapshot>> {
        let latest = self.latest.lock().entry(table.name.clone()).or_default().clone();
        let mut latest = latest.lock();
        match &*latest {
            Some(known)
                if (Arc::ptr_eq(&known.table, table) || known.table == *table)
                    && known.is_latest()? =>
            {
                Ok(known.clone())
            }
            known => {
                let fresh = Arc::new(Snapshot::read(self, table, known.as_deref())?);
                Ok(latest.insert(fresh).clone())
            }
        }
    }

    /// Writers on this host take turns, which spares them work that a conflict would throw away.
    /// Being right does not depend on it: a commit fails if the table has moved on.
    fn write_turn(&self, table: &Table) -> Result<File> {
        let lock = File::create(self.scratch.join(format!("{}.lock", table.name)))?;
        lock.lock()?;
        Ok(lock)
    }
}

fn table_folder(table: &Table) -> String {
    format!("tables/{}", table.name)
}

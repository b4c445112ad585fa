//! Commits, compacts and scans tables, which are plain Delta Lake.
//!
//! A table is a few *runs*. A run is the files that one write made: each is sorted by account and
//! time, and they divide the accounts between them, so an account's rows are a few short stretches.
//!
//! The calls here block. They belong on threads of their own, not on the async runtime's.

mod account;
mod arrivals;
mod commit;
mod compaction;
mod complete;
mod data_file;
mod error;
mod history;
mod ledger;
mod load;
mod scan;
mod scratch;
mod selection;
mod slots;
mod snapshot;
mod vacuum;
mod versions;
mod writer;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use account::AccountId;
pub use arrivals::Whose;
pub use data_file::DataFile;
pub use error::{LakeError, Result};
pub use load::{Load, LoadOptions, LoadOutcome, Notes, Progress, Push, Write};
use parking_lot::Mutex;
pub use selection::{Selection, time_bounds};
use shukei_model::Table;
use shukei_storage::Storage;
pub use snapshot::Snapshot;
use tokio::runtime::Handle;
pub use versions::{Note, Version};

/// The note in which a sync keeps its cursor, with the cursor's `column`.
pub const SYNC_NOTE: &str = "sync";

/// The note in which a stream says up to which microsecond its table is whole. Its latest row says nothing of that.
pub const REACHED_NOTE: &str = "reached";
const MOST_CONFLICTS: u64 = 50;

pub struct Lake {
    storage: Storage,
    /// A folder on this host.
    locks: PathBuf,
    scratch: scratch::Scratch,
    runtime: Handle,
    latest: Mutex<HashMap<String, Latest>>,
    earlier: Mutex<Vec<(String, Arc<Snapshot>)>>,
}

type Latest = Arc<Mutex<Option<Arc<Snapshot>>>>;

impl Lake {
    pub fn new(storage: Storage, scratch: &Path, runtime: Handle) -> Result<Self> {
        // Plain conditional writes make commits safe on an object store too, as they do on disk.
        let (logs, url) = (deltalake_core::logstore::logstore_factories(), storage.url(""));
        let scheme = |name| url::Url::parse(&format!("{name}://")).expect("it is a URL");
        let plain = logs.get(&scheme("file")).expect("Delta registers it").clone();
        logs.insert(scheme(url.scheme()), plain);
        Ok(Self {
            storage,
            locks: scratch.to_owned(),
            scratch: scratch::Scratch::open(scratch.join("work"))?,
            runtime,
            latest: Mutex::default(),
            earlier: Mutex::default(),
        })
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn scratch(&self) -> &Path {
        &self.scratch.folder
    }

    /// The table as it stands now, with every load that has returned, in any process.
    pub fn snapshot(&self, table: &Arc<Table>) -> Result<Arc<Snapshot>> {
        let snapshot = self.stored(table)?;
        snapshot.check_definition()?;
        Ok(snapshot)
    }

    /// The same, whether or not its rows fit `table`'s definition.
    pub fn stored(&self, table: &Arc<Table>) -> Result<Arc<Snapshot>> {
        let latest = self.latest.lock().entry(table.name.clone()).or_default().clone();
        // Looked at without the lock, since on an object store this is a request.
        let known = latest.lock().clone();
        if let Some(known) =
            known.filter(|known| Arc::ptr_eq(&known.table, table) || known.table == *table)
            && known.is_latest()?
        {
            return Ok(known);
        }
        let mut latest = latest.lock();
        match &*latest {
            Some(known) if known.table == *table && known.is_latest()? => Ok(known.clone()),
            known => {
                let fresh = Arc::new(Snapshot::read(self, table, known.as_deref(), None)?);
                Ok(latest.insert(fresh).clone())
            }
        }
    }

    /// Runs `attempt`, which prepares a commit and makes it, again while other writers come first.
    /// Those on this host take turns, which spares them work that a conflict would throw away.
    fn change<T>(&self, table: &Table, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let turn = File::create(self.locks.join(format!("{}.lock", table.name)))?;
        turn.lock()?;
        for conflicts in 1..MOST_CONFLICTS {
            match attempt() {
                Err(LakeError::Conflict) => {
                    std::thread::sleep(Duration::from_millis(rand::random_range(
                        0..20 * conflicts,
                    )));
                }
                outcome => return outcome,
            }
        }
        attempt()
    }
}

fn table_folder(table: &Table) -> String {
    format!("tables/{}", table.name)
}

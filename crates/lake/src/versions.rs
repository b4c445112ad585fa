//! A table as it was: listing its versions, reading one, and going back to one.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shukei_model::Table;

use crate::commit::{Change, NOTE};
use crate::writer::NewFiles;
use crate::{Lake, LakeError, Result, Snapshot, table_folder};

/// Earlier versions that stay open, for the reports of a batch and of the next.
const KEPT_OPEN: usize = 16;

#[derive(Debug, Clone)]
pub struct Version {
    pub number: u64,
    pub at: Timestamp,
    pub note: Note,
}

/// What a commit says of itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    pub what: String,
    /// In the table after it.
    pub rows: Option<u64>,
}

impl Lake {
    /// The versions that the log still has, oldest first.
    pub fn version_numbers(&self, table: &Table) -> Result<Vec<u64>> {
        let entries = self.storage.list(&format!("{}/_delta_log", table_folder(table)))?;
        let numbers = entries
            .iter()
            .filter_map(|entry| entry.name.rsplit('/').next()?.strip_suffix(".json")?.parse().ok());
        let mut numbers: Vec<u64> = numbers.collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn version(&self, table: &Table, number: u64) -> Result<Version> {
        let entry =
            self.storage.get(&format!("{}/_delta_log/{number:020}.json", table_folder(table)))?;
        let mut actions =
            serde_json::Deserializer::from_slice(&entry).into_iter::<serde_json::Value>();
        let info =
            actions.find_map(|action| action.ok()?.get("commitInfo").cloned()).unwrap_or_default();
        let at = info["timestamp"].as_i64().and_then(|time| Timestamp::from_millisecond(time).ok());
        let operation = || Note {
            what: info["operation"].as_str().unwrap_or_default().to_lowercase(),
            rows: None,
        };
        Ok(Version {
            number,
            at: at.ok_or_else(|| {
                LakeError::Refused(format!("version {number} of `{}` has no time", table.name))
            })?,
            note: Note::deserialize(&info[NOTE]).unwrap_or_else(|_| operation()),
        })
    }

    /// The version that stood at `time`. Delta's own search would give its oldest for any earlier time.
    pub fn version_at(&self, table: &Table, time: Timestamp) -> Result<u64> {
        let numbers = self.version_numbers(table)?;
        let (mut low, mut high) = (0, numbers.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.version(table, numbers[middle])?.at <= time {
                low = middle + 1
            } else {
                high = middle
            }
        }
        let name = &table.name;
        match (low.checked_sub(1), numbers.first()) {
            (Some(position), _) => Ok(numbers[position]),
            (None, None) => Err(LakeError::NotKept(format!("`{name}` has never been loaded"))),
            (None, Some(&oldest)) => Err(LakeError::NotKept(format!(
                "`{name}` is not kept as of {time}: its oldest version is of {}",
                self.version(table, oldest)?.at
            ))),
        }
    }

    /// The table as it was known at `time`, from its versions or else from its history.
    pub fn snapshot_as_of(&self, table: &Arc<Table>, time: Timestamp) -> Result<Arc<Snapshot>> {
        match self.version_at(table, time).and_then(|version| self.snapshot_at(table, version)) {
            Err(LakeError::NotKept(_)) if table.history => self.as_known_at(table, time),
            snapshot => snapshot,
        }
    }

    pub fn snapshot_at(&self, table: &Arc<Table>, version: u64) -> Result<Arc<Snapshot>> {
        let snapshot = self.stored_at(table, version)?;
        snapshot.check_definition().map(|()| snapshot)
    }

    pub(crate) fn stored_at(&self, table: &Arc<Table>, version: u64) -> Result<Arc<Snapshot>> {
        let latest = self.stored(table)?;
        if latest.version == Some(version) {
            return Ok(latest);
        }
        let gone =
            || LakeError::NotKept(format!("version {version} of `{}` is not kept", table.name));
        if !latest.has_commit(version)? {
            return Err(gone());
        }
        let snapshot = self.remembered(table, format!("version {version}"), || {
            match Snapshot::read(self, table, Some(&latest), Some(version)) {
                Err(LakeError::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => {
                    Err(gone())
                }
                // The log's entry may outlive the checkpoint that it builds on.
                Err(LakeError::Delta(_)) if !latest.has_commit(0)? => Err(gone()),
                snapshot => snapshot,
            }
        })?;
        let current: HashSet<_> = latest.files.iter().map(|file| &file.path).collect();
        for replaced in snapshot.files.iter().filter(|file| !current.contains(&file.path)) {
            self.storage.exists(&replaced.object)?.ok_or_else(gone)?;
        }
        Ok(snapshot)
    }

    pub(crate) fn remembered(
        &self,
        table: &Table,
        name: String,
        make: impl FnOnce() -> Result<Snapshot>,
    ) -> Result<Arc<Snapshot>> {
        let mut earlier = self.earlier.lock();
        if let Some((_, known)) =
            earlier.iter().find(|(known, snapshot)| *known == name && *snapshot.table == *table)
        {
            return Ok(known.clone());
        }
        earlier.insert(0, (name, Arc::new(make()?)));
        earlier.truncate(KEPT_OPEN);
        Ok(earlier[0].1.clone())
    }

    /// Makes an earlier version the latest, with its cursor, its known files and its closed days.
    pub fn restore(&self, table: &Arc<Table>, version: u64) -> Result<u64> {
        let restored = self.change(table, || {
            let (base, old) = (self.stored(table)?, self.stored_at(table, version)?);
            let paths = |snapshot: &Snapshot| {
                snapshot.files.iter().map(|file| file.path.clone()).collect::<HashSet<_>>()
            };
            let (now, then) = (paths(&base), paths(&old));
            let mut ledger = old.ledger.clone();
            ledger.next_source = base.ledger.next_source;
            let state = self.runtime.block_on(old.delta.eager_snapshot())?;
            let adds = state.log_data().iter().map(|file| file.add_action()).collect::<Vec<_>>();
            self.commit(Change {
                added: NewFiles::new(&base, true),
                restored: adds.into_iter().filter(|add| !now.contains(&add.path)).collect(),
                removed: base
                    .files
                    .iter()
                    .filter(|file| !then.contains(&file.path))
                    .cloned()
                    .collect(),
                ledger,
                changes_rows: true,
                what: format!("restore of version {version}"),
            })
        })?;
        self.record_history(table).map(|()| restored)
    }
}

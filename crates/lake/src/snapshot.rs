use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use deltalake_core::table::state::DeltaTableState;
use deltalake_core::{DeltaTable, DeltaTableBuilder};
use shukei_model::{ColumnType, Table};
use shukei_storage::Storage;

use crate::ledger::{self, Ledger};
use crate::{DataFile, Lake, LakeError, Result, table_folder};

/// One version of a table. Its files outlive it, so a report can read it at leisure.
pub struct Snapshot {
    pub table: Arc<Table>,
    /// The declared columns. Rows stored before one was added hold null in it.
    pub schema: SchemaRef,
    /// `None` until the first load.
    pub version: Option<u64>,
    /// Older runs first, and a run's files in order.
    pub files: Vec<Arc<DataFile>>,
    pub(crate) ledger: Ledger,
    pub(crate) ledger_name: Option<String>,
    pub(crate) delta: DeltaTable,
    pub storage: Storage,
    /// Where its files are, if it was made from a history.
    pub(crate) scratch: Option<tempfile::TempDir>,
}

impl Snapshot {
    /// Reads `version` or else the latest, keeping the cached footers of the files that `earlier` has too.
    pub(crate) fn read(
        lake: &Lake,
        table: &Arc<Table>,
        earlier: Option<&Snapshot>,
        version: Option<u64>,
    ) -> Result<Self> {
        let (storage, folder) = (lake.storage.clone(), table_folder(table));
        let still_there = |earlier: &&Snapshot| {
            earlier.version.is_some_and(|version| earlier.has_commit(version).unwrap_or(false))
        };
        let earlier = earlier.filter(still_there);
        let mut delta = match earlier {
            Some(earlier) => earlier.delta.clone(),
            None => {
                storage.create_folder(&folder)?;
                let url = storage.url(&folder);
                DeltaTableBuilder::from_url(url.clone())?
                    .with_storage_backend(storage.object_store(), url)
                    .build()?
            }
        };
        let (mut files, mut ledger, mut ledger_name) = (Vec::new(), Ledger::default(), None);
        if earlier.is_some()
            || storage.exists(&format!("{folder}/_delta_log/_last_checkpoint"))?
            || !storage
                .list(&format!("{folder}/_delta_log"))?
                .iter()
                .all(|entry| entry.name.contains('#'))
        {
            match version {
                Some(version) => lake.runtime.block_on(delta.load_version(version))?,
                None => lake.runtime.block_on(delta.update_state())?,
            }
            let state = lake.runtime.block_on(delta.eager_snapshot())?;
            // With its files kept, the next version is read from its own commit alone.
            delta.state = Some(DeltaTableState::new(state.clone()));
            let known: HashMap<&str, &Arc<DataFile>> = earlier
                .iter()
                .flat_map(|earlier| &earlier.files)
                .map(|file| (file.path.as_str(), file))
                .collect();
            for view in state.log_data().iter() {
                files.push(match known.get(&*view.path()) {
                    Some(&file) => file.clone(),
                    None => Arc::new(DataFile::of(&view, &folder)?),
                });
            }
            files.sort_by(|a, b| (a.layout.run, &a.path).cmp(&(b.layout.run, &b.path)));
            ledger_name = state.metadata().configuration().get(ledger::PROPERTY).cloned();
            if let Some(name) = &ledger_name {
                ledger = serde_json::from_slice(&storage.get(&format!("{folder}/{name}"))?)?;
            }
        }
        let (schema, version) = (shukei_formats::table_schema(table), delta.version());
        Ok(Self {
            table: table.clone(),
            schema,
            version,
            files,
            ledger,
            ledger_name,
            delta,
            storage,
            scratch: None,
        })
    }

    /// The table before its first load.
    pub fn emptied(&self) -> Self {
        let (table, schema, delta, storage) =
            (self.table.clone(), self.schema.clone(), self.delta.clone(), self.storage.clone());
        let (version, files, ledger, ledger_name, scratch) = Default::default();
        Self { table, schema, version, files, ledger, ledger_name, delta, storage, scratch }
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    /// The columns that its files hold, and which of them is the time.
    pub fn stored_columns(&self) -> (Vec<(String, ColumnType)>, Option<String>) {
        let definition = &self.ledger.definition;
        let columns = definition
            .columns
            .iter()
            .filter_map(|(name, kind)| Some((name.clone(), kind.parse().ok()?)));
        (columns.collect(), definition.time.clone())
    }

    /// What a writer stored with this version's rows, or with earlier ones.
    pub fn note(&self, name: &str) -> Option<&serde_json::Value> {
        self.ledger.notes.get(name)
    }

    /// Whether it was made from the table's history, whose version it then has.
    pub fn is_from_history(&self) -> bool {
        self.scratch.is_some()
    }

    /// Where the table is, for other engines.
    pub fn url(&self) -> url::Url {
        self.storage.url(&table_folder(&self.table))
    }

    /// The first and last value of the time column, unless another tool wrote some of the files.
    pub fn time_span(&self) -> Option<(i64, i64)> {
        let spans: Option<Vec<_>> = self.files.iter().map(|file| file.layout.times).collect();
        spans?.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Whether an engine that rounds its timestamps to milliseconds still puts each in the right minute.
    pub fn rounds_within_minutes(&self) -> bool {
        self.files.iter().all(|file| file.layout.rounds_within_minutes)
    }

    /// Refuses a table whose rows might repeat its key, which a join would multiply.
    pub fn check_key(&self) -> Result<()> {
        if self.files.is_empty() || self.ledger.definition.proves_key_of(&self.table) {
            return Ok(());
        }
        let name = &self.table.name;
        Err(LakeError::Refused(format!(
            "the key of `{name}` changed after its last load; load it again before joining it"
        )))
    }

    pub(crate) fn check_definition(&self) -> Result<()> {
        match self
            .ledger
            .definition
            .conflict_with(&self.table)
            .filter(|_| !self.files.is_empty() && !self.table.is_unfilled())
        {
            Some(why) => Err(LakeError::Refused(format!(
                "table `{0}`: {why}; undo the change, or load all of its files again with `shukei load {0} --mode replace`",
                self.table.name
            ))),
            None => Ok(()),
        }
    }

    /// Old commits are cleaned up oldest first, so while this one is there, so is any next one.
    pub fn is_latest(&self) -> Result<bool> {
        match self.version {
            _ if self.is_from_history() => Ok(false),
            Some(version) => Ok(!self.has_commit(version + 1)? && self.has_commit(version)?),
            None => Ok(!self.has_commit(0)?),
        }
    }

    pub(crate) fn has_commit(&self, version: u64) -> Result<bool> {
        Ok(self
            .storage
            .exists(&format!("{}/_delta_log/{version:020}.json", table_folder(&self.table)))?)
    }
}

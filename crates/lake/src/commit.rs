//! The one way in which a table changes.

use std::sync::Arc;

use deltalake_core::DeltaTableError;
use deltalake_core::kernel::transaction::{CommitBuilder, CommitProperties, TableReference};
use deltalake_core::kernel::{
    Action, Add, DataType, MetadataExt, StructField, StructType, new_metadata,
};
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use shukei_model::ColumnType;

use crate::ledger::{self, Definition, Ledger};
use crate::vacuum::LONGEST_KEPT;
use crate::writer::NewFiles;
use crate::{DataFile, Lake, LakeError, Note, Result, table_folder};

pub(crate) struct Change<'a> {
    pub added: NewFiles<'a>,
    /// Files of an earlier version that come back.
    pub restored: Vec<Add>,
    pub removed: Vec<Arc<DataFile>>,
    pub ledger: Ledger,
    /// False if the same rows only move to other files.
    pub changes_rows: bool,
    /// For the table's list of versions.
    pub what: String,
}

/// The member of a commit's information that holds its [`Note`].
pub(crate) const NOTE: &str = "shukei";

impl Lake {
    /// Makes `change` the version after the one that it was prepared from, or fails with
    /// [`LakeError::Conflict`] if there already is one. Delta's own retry is off, since it would
    /// let two writers add the same day or key.
    pub(crate) fn commit(&self, change: Change) -> Result<u64> {
        let Change { added, restored, removed, mut ledger, changes_rows, what } = change;
        let base = added.base;
        let (mut adds, source_rows) = added.release();
        adds.extend(restored);
        let rows_of =
            |add: &Add| add.get_stats().ok().flatten().map_or(0, |stats| stats.num_records as u64);
        let rows = base.rows() + adds.iter().map(rows_of).sum::<u64>()
            - removed.iter().map(|file| file.rows).sum::<u64>();
        let note = serde_json::to_value(Note { what, rows: Some(rows) })?;
        for (id, source) in &mut ledger.sources {
            source.rows += source_rows.get(id).unwrap_or(&0);
        }
        ledger.sources.retain(|_, source| source.rows > 0);
        let ledger_name =
            format!("{}/ledger-{}.json", ledger::FOLDER, uuid::Uuid::new_v4().simple());
        self.storage.put(
            &format!("{}/{ledger_name}", table_folder(&base.table)),
            &serde_json::to_vec(&ledger)?,
        )?;

        let schema = delta_schema(&ledger.definition)?;
        let state = base.delta.state.as_ref();
        let mut actions = Vec::new();
        let metadata = match state {
            Some(state) => MetadataExt::with_schema(state.metadata().clone(), &schema)?,
            None => {
                let readable_everywhere =
                    serde_json::json!({"minReaderVersion": 1, "minWriterVersion": 2});
                actions.push(Action::Protocol(serde_json::from_value(readable_everywhere)?));
                new_metadata(&schema, [""; 0], [("delta.checkpointInterval", "10")])?
            }
        };
        // Checkpoints name the replaced files for this long.
        let kept =
            format!("interval {} seconds", self.span_of_versions(base).min(LONGEST_KEPT).as_secs());
        let metadata =
            metadata.add_config_key("delta.deletedFileRetentionDuration".to_owned(), kept)?;
        actions.push(Action::Metadata(
            metadata.add_config_key(ledger::PROPERTY.to_owned(), ledger_name.clone())?,
        ));
        actions.extend(removed.iter().map(|file| Action::Remove(file.removal(changes_rows))));
        actions.extend(
            adds.into_iter().map(|add| Action::Add(Add { data_change: changes_rows, ..add })),
        );
        let mode = if removed.is_empty() { SaveMode::Append } else { SaveMode::Overwrite };
        let operation = match changes_rows {
            true => DeltaOperation::Write { mode, partition_by: None, predicate: None },
            false => DeltaOperation::Optimize { predicate: None, target_size: 0 },
        };
        let commit = CommitBuilder::from(
            CommitProperties::default()
                .with_max_retries(0)
                // It would list the whole log at every commit, so it is left to vacuum.
                .with_cleanup_expired_logs(Some(false))
                .with_metadata([(NOTE.to_owned(), note)]),
        )
        .with_actions(actions)
        .build(
            state.map(|state| state as &dyn TableReference),
            base.delta.log_store(),
            operation,
        );
        let error = match self.runtime.block_on(commit.into_future()) {
            Ok(done) => return Ok(done.version()),
            Err(error) => error,
        };
        // A commit that reports an error may have happened all the same, as when its checkpoint fails.
        match self.stored(&base.table) {
            Ok(now) if now.ledger_name == Some(ledger_name) => Ok(added.run()),
            Ok(now) if now.version != base.version => Err(LakeError::Conflict),
            _ => Err(error.into()),
        }
    }
}

fn delta_schema(definition: &Definition) -> Result<StructType, DeltaTableError> {
    let mut fields = Vec::new();
    for (name, kind) in &definition.columns {
        let kind = match kind.parse().map_err(DeltaTableError::Generic)? {
            ColumnType::Text => DataType::STRING,
            ColumnType::Int => DataType::LONG,
            ColumnType::Decimal(digits, places) => DataType::decimal(digits, places)?,
            ColumnType::Float => DataType::DOUBLE,
            ColumnType::Bool => DataType::BOOLEAN,
            ColumnType::Date => DataType::DATE,
            ColumnType::Timestamp => DataType::TIMESTAMP,
        };
        fields.push(StructField::nullable(name, kind));
    }
    Ok(StructType::try_new(fields)?)
}

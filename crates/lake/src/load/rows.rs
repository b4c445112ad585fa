//! A load of rows that are typed already, as from a database or a query.

use std::sync::Arc;

use arrow::array::RecordBatch;
use jiff::civil::Date;
use shukei_model::{LoadMode, Table};

use super::admission::Admission;
use super::{Load, LoadOptions, LoadOutcome};
use crate::{Lake, LakeError, Result, Snapshot};

pub type Push<'a> = &'a mut (dyn FnMut(RecordBatch) -> Result<()> + Send);
/// What is stored in the same commit as the rows, such as a cursor. See [`Snapshot::note`].
pub type Notes = Vec<(String, serde_json::Value)>;
/// Pushes rows in the table's schema. It is given the version that they will go onto, and is
/// called again if another writer comes first.
pub type RowSource<'a> = &'a (dyn Fn(&Snapshot, Push) -> Result<Notes> + Sync);

pub struct Write<'a> {
    pub table: &'a Arc<Table>,

    pub mode: LoadMode,
    /// With `replace_days`: this day, and every day that the rows hold, is replaced for all accounts.
    pub day: Option<Date>,
    /// For the table's list of versions, and for errors.
    pub what: String,
    pub rows: RowSource<'a>,
    /// With `upsert`: stored rows with these rows' keys go. None of `rows` may have such a key.
    pub deleted: Option<&'a RecordBatch>,
    /// With `upsert`: a row replaces the stored one with its key even if that is another account's.
    pub key_spans_accounts: bool,
}

impl<'a> Write<'a> {
    pub fn new(table: &'a Arc<Table>, mode: LoadMode, what: String, rows: RowSource<'a>) -> Self {
        Self { table, mode, day: None, what, rows, deleted: None, key_spans_accounts: false }
    }
}

impl Lake {
    /// Writes all the rows or none.
    pub fn write(&self, write: &Write) -> Result<LoadOutcome> {
        let (options, progress) = (&LoadOptions::default(), &Default::default());
        let load =
            Load { table: write.table, zone: &write.table.zone, inputs: &[], options, progress };
        self.load_admitted(&load, |base| Admission::of_rows(base, write))
    }
}

/// A file's reader makes the same check, and can name the line.
pub(super) fn check_required(table: &Table, rows: &RecordBatch, what: &str) -> Result<()> {
    match table
        .columns
        .keys()
        .find(|name| table.requires(name) && rows[name.as_str()].null_count() > 0)
    {
        Some(name) => Err(LakeError::Refused(format!(
            "{what}: a row has no `{name}`, which every row of `{}` needs",
            table.name
        ))),
        None => Ok(()),
    }
}

//! The keys that a load holds, so that it rewrites only the files that have one of them.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use foldhash::HashSet;
use parking_lot::Mutex;
use shukei_model::Table;

use crate::data_file::leading_column;
use crate::{AccountId, DataFile, Result};

/// A load with more than this is no small change, and every stored row may as well be sorted with it.
const MOST_KEYS: usize = 1 << 21;

pub(super) struct NewKeys<'a> {
    table: &'a Table,
    key: Vec<&'a str>,
    hasher: foldhash::fast::RandomState,
    /// `None` once there are too many, or if there is nothing to compare them with.
    held: Mutex<Option<Held>>,
}

#[derive(Default)]
pub(super) struct Held {
    hashes: HashSet<u64>,
    /// The values of [`leading_column`].
    leading: Vec<AccountId>,
}

impl<'a> NewKeys<'a> {
    pub fn new(table: &'a Table, key: Vec<&'a str>, is_wanted: bool) -> Self {
        Self {
            table,
            key,
            hasher: Default::default(),
            held: Mutex::new(is_wanted.then(Held::default)),
        }
    }

    fn hashes(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        let key: Vec<ArrayRef> = self.key.iter().map(|&name| rows[name].clone()).collect();
        let converter = RowConverter::new(
            key.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
        )?;
        Ok(converter
            .convert_columns(&key)?
            .iter()
            .map(|key| self.hasher.hash_one(key.data()))
            .collect())
    }

    pub fn add(&self, rows: &RecordBatch) -> Result<()> {
        if self.held.lock().is_none() {
            return Ok(());
        }
        let (hashes, mut held) = (self.hashes(rows)?, self.held.lock());
        if let Some(own) = held.as_mut() {
            own.hashes.extend(hashes);
            let leading = leading_column(self.table)
                .map(|name| AccountId::stretches(Some(&rows[name]), rows.num_rows()));
            own.leading.extend(leading.into_iter().flatten().map(|(value, _)| value));
        }
        held.take_if(|own| own.hashes.len().max(own.leading.len()) > MOST_KEYS);
        Ok(())
    }

    /// Call it once all have been added.
    pub fn finish(&self) -> Option<Held> {
        self.held.lock().take().map(|mut held| {
            held.leading.sort_unstable();
            held
        })
    }

    /// For each row, whether a new one may have its key.
    pub fn may_hold(&self, held: &Held, rows: &RecordBatch) -> Result<Vec<bool>> {
        Ok(self.hashes(rows)?.iter().map(|hash| held.hashes.contains(hash)).collect())
    }

    pub fn may_be_in(&self, held: &Held, file: &DataFile) -> bool {
        let bounds = file
            .layout
            .keys
            .as_ref()
            .filter(|(column, ..)| Some(column.as_str()) == leading_column(self.table));
        bounds.is_none_or(|(_, least, most)| {
            held.leading
                .get(held.leading.partition_point(|value| value < least))
                .is_some_and(|value| value <= most)
        })
    }
}

//! Merges a table's runs. Like vacuum it follows every load, so that nobody has to think of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use shukei_columns::sorter::{Budget, SortKey, Sorter};
use shukei_model::Table;

use crate::commit::Change;
use crate::writer::NewFiles;
use crate::{DataFile, Lake, Result, Snapshot};

/// This many runs of about one size become one, so a row is rewritten only a few times.
const FAN_IN: usize = 4;
/// The smallest tier is rewritten at every third write, which for events is every two seconds.
const SMALLEST_TIER_ROWS: u64 = 1 << 10;
/// Larger runs are left alone. They then hold the days of a season, and a report skips the others.
const SETTLED_ROWS: u64 = 1 << 24;

impl Lake {
    /// Compacts and vacuums the table if either is due.
    pub fn tidy(&self, table: &Arc<Table>) -> Result<()> {
        self.change(table, || {
            loop {
                let snapshot = self.snapshot(table)?;
                let files = files_to_merge(&snapshot.files);
                if files.is_empty() || table.is_unfilled() {
                    return self.vacuum_if_due(&snapshot);
                }
                self.merge(&snapshot, files)?;
            }
        })
    }

    fn merge(&self, snapshot: &Snapshot, removed: Vec<Arc<DataFile>>) -> Result<()> {
        let added = NewFiles::new(snapshot, true);
        // Keys stay in order too, so that an upsert finds its few in few files.
        let mut order = added.order();
        order.extend(
            crate::data_file::leading_column(&snapshot.table)
                .and_then(|name| added.schema.index_of(name).ok()),
        );
        let order = SortKey::ascending(&order);
        let sorter =
            Sorter::new(added.schema.clone(), order, false, self.scratch(), Budget::default())?;
        removed.par_iter().enumerate().try_for_each(|(rank, file)| -> Result<()> {
            let mut feed = sorter.feed(rank, |piece| added.count(piece, -1));
            for rows in file.open(&self.storage)?.read(&added.schema, None)? {
                feed.push(rows?)?;
            }
            Ok(feed.flush()?)
        })?;
        sorter.finish()?.map(|number, rows| added.write(added.run(), number, &rows))?;
        let mut ledger = snapshot.ledger.clone();
        ledger.definition.columns.clone_from(&added.definition.columns);
        self.commit(Change {
            added,
            restored: Vec::new(),
            removed,
            ledger,
            changes_rows: false,
            what: "compaction".to_owned(),
        })
        .map(drop)
    }
}

/// The files of the smallest tier that has enough runs.
fn files_to_merge(files: &[Arc<DataFile>]) -> Vec<Arc<DataFile>> {
    let mut tiers = BTreeMap::<u32, Vec<&[Arc<DataFile>]>>::new();
    for run in files.chunk_by(|a, b| a.layout.run == b.layout.run) {
        let rows: u64 = run.iter().map(|file| file.rows).sum();
        if rows < SETTLED_ROWS {
            tiers
                .entry((rows / SMALLEST_TIER_ROWS).max(1).ilog(FAN_IN as u64))
                .or_default()
                .push(run);
        }
    }
    tiers.into_values().find(|runs| runs.len() >= FAN_IN).unwrap_or_default().concat()
}

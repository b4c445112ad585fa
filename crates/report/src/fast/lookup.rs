//! Joined tables in memory, indexed by their keys.

use std::collections::HashMap;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use parking_lot::Mutex;
use shukei_columns::{KeyIndex, compacted};
use shukei_expr::{Dataset, Source};
use shukei_lake::{LakeError, Selection, Snapshot};

use crate::plan::sorted;
use crate::tables::inputs_of;
use crate::{Plan, Result, Tables};

/// A larger table is read again for each scan's accounts.
const CACHED_ROWS: u64 = 2_000_000;
/// Reading a few accounts' rows is cheaper than indexing everyone's, until it has been done this often.
const USES_BEFORE_CACHING: usize = 8;

pub(super) struct Lookup {
    rows: RecordBatch,
    /// The table's columns that `rows` holds.
    columns: Vec<usize>,
    index: KeyIndex,
}

impl Lookup {
    fn read(
        snapshot: &Snapshot,
        key: &[usize],
        columns: Vec<usize>,
        selection: &Selection,
    ) -> Result<Self> {
        let schema = Arc::new(snapshot.schema.project(&columns)?);
        let mut batches = Vec::new();
        snapshot.scan_batches(selection, &schema, |rows, _| {
            batches.push(compacted(&rows)?);
            Ok::<_, LakeError>(())
        })?;
        let rows = concat_batches(&schema, &batches)?;
        drop(batches);
        let key: Vec<ArrayRef> = key
            .iter()
            .map(|column| rows.column(columns.partition_point(|held| held < column)).clone())
            .collect();
        Ok(Self { index: KeyIndex::new(&key)?, rows, columns })
    }

    pub fn column(&self, column: usize) -> &ArrayRef {
        self.rows.column(self.columns.partition_point(|&held| held < column))
    }

    /// The row that has each key, or null.
    pub fn find(&self, key: &[ArrayRef]) -> datafusion::common::Result<UInt32Array> {
        Ok(self.index.find(key)?)
    }
}

/// Whole tables that are kept until their version changes.
#[derive(Default)]
pub(crate) struct Lookups(Mutex<HashMap<TableAndColumns, Arc<Mutex<Entry>>>>);

type TableAndColumns = (String, Vec<usize>);

#[derive(Default)]
struct Entry {
    uses: usize,
    whole: Option<(Arc<Snapshot>, Arc<Lookup>)>,
}

impl Lookups {
    /// By join, a lookup that holds at least the plans' accounts.
    pub(super) fn for_plans(
        &self,
        plans: &[(usize, &Plan)],
        tables: &Tables,
    ) -> Result<Vec<Option<Arc<Lookup>>>> {
        let lookup = |(join, snapshot): (usize, &Option<Arc<Snapshot>>)| {
            snapshot.as_ref().map(|snapshot| self.lookup(plans, join, snapshot)).transpose()
        };
        tables.joined.iter().enumerate().map(lookup).collect()
    }

    fn lookup(
        &self,
        plans: &[(usize, &Plan)],
        join: usize,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Arc<Lookup>> {
        let dataset = &plans[0].1.dataset;
        let key: Vec<usize> = dataset.joins[join].on.iter().map(|(column, _)| *column).collect();
        let columns = sorted(columns_used(dataset, join).chain(key.iter().copied()));
        let entry = self
            .0
            .lock()
            .entry((snapshot.table.name.clone(), columns.clone()))
            .or_default()
            .clone();
        let mut entry = entry.lock();
        match &entry.whole {
            Some((cached, lookup)) if Arc::ptr_eq(cached, snapshot) => return Ok(lookup.clone()),
            Some(_) => *entry = Entry::default(),
            None => {}
        }
        entry.uses += plans.len();
        if entry.uses > USES_BEFORE_CACHING && snapshot.rows() <= CACHED_ROWS {
            let lookup = Arc::new(Lookup::read(snapshot, &key, columns, &Selection::ALL)?);
            return Ok(entry.whole.insert((snapshot.clone(), lookup)).1.clone());
        }
        drop(entry);
        let accounts: Option<Vec<_>> =
            plans.iter().map(|(_, plan)| plan.accounts_in(&snapshot.table)).collect();
        let selection = Selection {
            accounts: accounts.map(|accounts| sorted(accounts.concat())),
            ..Selection::ALL
        };
        Ok(Arc::new(Lookup::read(snapshot, &key, columns, &selection)?))
    }
}

/// The columns of a joined table that any of the dataset's fields reads.
fn columns_used(dataset: &Dataset, wanted: usize) -> impl Iterator<Item = usize> {
    inputs_of(dataset, 0..dataset.row_exprs.len()).into_iter().filter_map(
        move |input| match dataset.inputs[input].source {
            Source::Joined { join, column } if join == wanted => Some(column),
            _ => None,
        },
    )
}

//! The versions of a dataset's tables that some reports read.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use shukei_expr::{Dataset, Join, Source};
use shukei_lake::{Lake, Snapshot};
use shukei_model::Table;

use crate::Result;
use crate::plan::sorted;

/// By table. One that has never been loaded is left out.
pub type Versions = BTreeMap<String, u64>;

/// Which versions a report reads. By default, the latest.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pins {
    pub as_of: Option<Timestamp>,
    /// Those that an earlier run of the report read.
    pub versions: Option<Versions>,
    /// If the dataset has historical joins, the end of the report's last day.
    pub(crate) true_at: Option<Timestamp>,
}

impl Pins {
    pub(crate) fn snapshot(&self, lake: &Lake, table: &Arc<Table>) -> Result<Arc<Snapshot>> {
        Ok(match (&self.versions, self.as_of) {
            (Some(versions), _) if versions.contains_key(&table.name) => {
                lake.snapshot_at(table, versions[&table.name])?
            }
            (_, Some(time)) => lake.snapshot_as_of(table, time)?,
            (Some(_), None) => Arc::new(lake.snapshot(table)?.emptied()),
            (None, None) => lake.snapshot(table)?,
        })
    }

    fn joined(&self, lake: &Lake, join: &Join) -> Result<Arc<Snapshot>> {
        let (Some(true_at), Some(history)) =
            (self.true_at.filter(|_| join.is_historical), join.table.history_table())
        else {
            return self.snapshot(lake, &join.table);
        };
        let version = match (&self.versions, self.as_of) {
            (Some(versions), _) if !versions.contains_key(&history.name) => {
                return self.snapshot(lake, &join.table);
            }
            (Some(versions), _) => Some(versions[&history.name]),
            (None, time) => time.map(|time| lake.version_at(&history, time)).transpose()?,
        };
        Ok(lake.as_true_at(&join.table, true_at, version)?)
    }
}

pub struct Tables {
    pub facts: Vec<Arc<Snapshot>>,
    /// By join. One that the reports do not use is not opened.
    pub(crate) joined: Vec<Option<Arc<Snapshot>>>,
}

impl Tables {
    pub(crate) fn pin(
        lake: &Lake,
        dataset: &Dataset,
        inputs: &[usize],
        pins: &Pins,
    ) -> Result<Self> {
        let facts = dataset
            .facts
            .iter()
            .map(|table| pins.snapshot(lake, table))
            .collect::<Result<_, _>>()?;
        let mut joined = vec![None; dataset.joins.len()];
        for &input in inputs {
            if let Source::Joined { join, .. } = dataset.inputs[input].source
                && joined[join].is_none()
            {
                joined[join].insert(pins.joined(lake, &dataset.joins[join])?).check_key()?;
            }
        }
        Ok(Self { facts, joined })
    }

    /// The latest day that is complete in all the facts, for the report's accounts.
    pub fn complete_through(&self, scope: &crate::Scope) -> Option<jiff::civil::Date> {
        self.facts.iter().map(|facts| facts.complete_through(scope.whose(), &scope.zone)).min()?
    }

    pub fn versions(&self) -> Versions {
        let name = |snapshot: &Snapshot| match snapshot.is_from_history() {
            true => snapshot.table.history_name(),
            false => snapshot.table.name.clone(),
        };
        self.all().filter_map(|snapshot| Some((name(snapshot), snapshot.version?))).collect()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Snapshot> {
        self.facts.iter().chain(self.joined.iter().flatten()).map(Arc::as_ref)
    }
}

/// The inputs that `row_exprs` read, with the keys of the joins that those come through.
pub(crate) fn inputs_of(
    dataset: &Dataset,
    row_exprs: impl IntoIterator<Item = usize>,
) -> Vec<usize> {
    let mut inputs = sorted(
        row_exprs
            .into_iter()
            .flat_map(|row_expr| &dataset.row_exprs[row_expr].expression.inputs)
            .copied(),
    );
    let mut next = 0;
    while let Some(&input) = inputs.get(next) {
        if let Source::Joined { join, .. } = dataset.inputs[input].source {
            inputs.extend(dataset.joins[join].on.iter().map(|(_, input)| input));
        }
        next += 1;
    }
    sorted(inputs)
}

//! The versions of a dataset's tables that some reports read.

use std::collections::BTreeMap;
use std::sync::Arc;

use shukei_expr::{Dataset, Source};
use shukei_lake::{Lake, Snapshot};

use crate::Result;
use crate::plan::sorted;

/// By table. One that has never been loaded is left out.
pub type Versions = BTreeMap<String, u64>;

pub struct Tables {
    pub facts: Vec<Arc<Snapshot>>,
    /// By join. One that the reports do not use is not opened.
    pub(crate) joined: Vec<Option<Arc<Snapshot>>>,
}

impl Tables {
    pub(crate) fn pin(lake: &Lake, dataset: &Dataset, inputs: &[usize]) -> Result<Self> {
        let facts =
            dataset.facts.iter().map(|table| lake.snapshot(table)).collect::<Result<_, _>>()?;
        let mut joined = vec![None; dataset.joins.len()];
        for &input in inputs {
            if let Source::Joined { join, .. } = dataset.inputs[input].source
                && joined[join].is_none()
            {
                joined[join].insert(lake.snapshot(&dataset.joins[join].table)?).check_key()?;
            }
        }
        Ok(Self { facts, joined })
    }

    /// The latest day that is complete in all the facts, for the report's accounts.
    pub fn complete_through(&self, scope: &crate::Scope) -> Option<jiff::civil::Date> {
        self.facts.iter().map(|facts| facts.complete_through(scope.whose(), &scope.zone)).min()?
    }

    pub fn versions(&self) -> Versions {
        self.all()
            .filter_map(|snapshot| Some((snapshot.table.name.clone(), snapshot.version?)))
            .collect()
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

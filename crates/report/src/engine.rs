//! Chooses how each report is computed.

use std::sync::Arc;

use shukei_formats::write::RowSink;
use shukei_lake::Lake;

use crate::fast::{self, Limits, Lookups};
use crate::planned::{self, Planner, QueryResult};
use crate::tables::inputs_of;
use crate::{Catalog, Plan, Result, Tables, periods};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Route {
    /// The fast path, and DataFusion for what outgrows it.
    #[default]
    Auto,
    DataFusion,
}

/// Its calls block, so they belong on threads of their own.
pub struct Engine {
    lake: Arc<Lake>,
    planner: Planner,
    lookups: Lookups,
    route: Route,
}

/// A report whose rows are ready to be written.
pub struct Answer<'a> {
    pub tables: &'a Tables,
    plan: &'a Plan,
    rows: Rows<'a>,
}

enum Rows<'a> {
    Grouped(fast::Grouped<'a>),
    Planned(&'a Planner),
}

impl Answer<'_> {
    /// Whether it is still to be computed, as a stream of any length.
    pub fn is_large(&self) -> bool {
        matches!(self.rows, Rows::Planned(_))
    }

    /// Gives the number of rows, not counting a total. After an error the sink holds a fragment.
    pub fn write(self, sink: &mut dyn RowSink) -> Result<u64> {
        match self.rows {
            Rows::Grouped(grouped) => grouped.write(sink),
            Rows::Planned(planner) => planned::write(planner, self.plan, self.tables, sink),
        }
    }
}

impl Engine {
    pub fn new(lake: Arc<Lake>, route: Route) -> Self {
        Self { planner: Planner::new(lake.clone()), lake, lookups: Lookups::default(), route }
    }

    /// Answers every plan, in no particular order, reading the rows that they share once.
    /// One report's failure is its own.
    pub fn answer(&self, plans: &[&Plan], each: &mut dyn FnMut(usize, Result<Answer>)) {
        let mut left: Vec<usize> = (0..plans.len()).collect();
        while let Some(dataset) = left.first().map(|&first| &plans[first].dataset) {
            let together: Vec<usize> =
                left.extract_if(.., |index| Arc::ptr_eq(&plans[*index].dataset, dataset)).collect();
            self.answer_together(plans, together, each);
        }
    }

    fn answer_together(
        &self,
        plans: &[&Plan],
        mut indexes: Vec<usize>,
        each: &mut dyn FnMut(usize, Result<Answer>),
    ) {
        let dataset = &plans[indexes[0]].dataset;
        let inputs = inputs_of(
            dataset,
            crate::plan::sorted(indexes.iter().flat_map(|&index| &plans[index].row_exprs).copied()),
        );
        let tables = match Tables::pin(&self.lake, dataset, &inputs) {
            Ok(tables) => tables,
            Err(error) if indexes.len() == 1 => return each(indexes[0], Err(error)),
            Err(_) => {
                return indexes
                    .into_iter()
                    .for_each(|index| self.answer_together(plans, vec![index], each));
            }
        };
        indexes.retain(|&index| {
            periods::check(plans[index], &tables).map_err(|error| each(index, Err(error))).is_ok()
        });

        let mut fast_path = |indexes: Vec<usize>, limits| {
            let members = indexes.into_iter().map(|index| (index, plans[index])).collect();
            fast::run(members, &tables, &self.lookups, limits, &mut |index, grouped| {
                each(
                    index,
                    grouped.map(|grouped| Answer {
                        tables: &tables,
                        plan: plans[index],
                        rows: Rows::Grouped(grouped),
                    }),
                );
            })
        };
        if self.route == Route::Auto {
            if indexes.len() > 1 {
                indexes = fast_path(indexes, Limits::SHARED);
            }
            indexes = indexes
                .into_iter()
                .flat_map(|index| fast_path(vec![index], Limits::ALONE))
                .collect();
        }
        for index in indexes {
            each(
                index,
                Ok(Answer {
                    tables: &tables,
                    plan: plans[index],
                    rows: Rows::Planned(&self.planner),
                }),
            );
        }
    }

    /// Plans read-only SQL over the project's tables.
    pub fn sql(&self, catalog: &Catalog, query: &str) -> Result<QueryResult> {
        self.planner.sql(catalog.project(), query)
    }
}

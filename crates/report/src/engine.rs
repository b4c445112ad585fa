//! Chooses how each report is computed.

use std::sync::Arc;

use arrow::array::new_null_array;
use shukei_formats::write::RowSink;
use shukei_lake::{Lake, Selection};
use shukei_model::EngineName;
use tokio_util::sync::CancellationToken;

use crate::fast::{self, Limits, Lookups, Overflow};
use crate::planned::{Planner, Queries, Query, QueryResult};
use crate::tables::inputs_of;
use crate::trino::Declined;
use crate::{Catalog, Plan, ReportError, Result, Tables, Trino, periods};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Route {
    /// The fast path. What is too large for memory goes to Trino if there is one, and else spills.
    #[default]
    Auto,
    /// Everything that the engine can compute exactly. If Trino fails, so does the report.
    Only(EngineName),
    DataFusion,
    /// The fast path, with even the smallest report divided between threads.
    Threads,
    /// Every report spills, after a handful of groups.
    Overflow,
}

/// Its calls block, so they belong on threads of their own.
pub struct Engine {
    lake: Arc<Lake>,
    planner: Planner,
    lookups: Lookups,
    trino: Option<Trino>,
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
    Large(&'a Engine),
}

#[derive(Debug, Clone, Copy)]
pub struct Written {
    /// Not counting a total.
    pub rows: u64,
    pub engine: EngineName,
}

impl Answer<'_> {
    /// Whether it is still to be computed, as a stream of any length.
    pub fn is_large(&self) -> bool {
        matches!(self.rows, Rows::Large(_))
    }

    /// After an error the sink holds a fragment. `abandon` cancels a query on another engine.
    pub fn write(self, sink: &mut dyn RowSink, abandon: &CancellationToken) -> Result<Written> {
        let written = match self.rows {
            Rows::Grouped(grouped) => {
                Written { rows: grouped.write(sink)?, engine: EngineName::Embedded }
            }
            Rows::Large(engine) => engine.write_large(self.plan, self.tables, sink, abandon)?,
        };
        let plan = self.plan;
        if plan.output.is_ly_style && plan.total_label.is_some() && written.rows == 0 {
            let nothing =
                |&metric: &usize| new_null_array(&plan.dataset.metrics[metric].field.data_type, 1);
            plan.write_total(&Vec::from_iter(plan.metrics.iter().map(nothing)), sink)?;
        }
        Ok(written)
    }
}

impl Engine {
    pub fn new(lake: Arc<Lake>, trino: Option<Trino>, route: Route) -> Self {
        let trino = trino.filter(|_| matches!(route, Route::Auto | Route::Only(EngineName::Trino)));
        Self {
            planner: Planner::new(lake.clone()),
            lake,
            lookups: Lookups::default(),
            trino,
            route,
        }
    }

    /// At most how many rows of facts a plan reads, alone or among others.
    pub fn rows_to_read(&self, plan: &Plan) -> Result<usize> {
        let mut rows = 0;
        for table in &plan.dataset.facts {
            let facts = plan.pins.snapshot(&self.lake, table)?;
            rows += match plan.selection_in(table) {
                Selection { accounts: None, .. } => facts.rows() as usize,
                selection => facts.most_rows(&selection)?,
            };
        }
        Ok(rows)
    }

    /// Reaches Trino, if reports go there.
    pub fn check(&self) -> Result<()> {
        self.trino.as_ref().map_or(Ok(()), Trino::check)
    }

    /// Answers every plan, in no particular order, reading the rows that they share once.
    /// One report's failure is its own.
    pub fn answer(&self, plans: &[&Plan], each: &mut dyn FnMut(usize, Result<Answer>)) {
        let mut left: Vec<usize> = (0..plans.len()).collect();
        while let Some(first) = left.first().map(|&first| plans[first]) {
            let is_alike =
                |plan: &Plan| Arc::ptr_eq(&plan.dataset, &first.dataset) && plan.pins == first.pins;
            let together: Vec<usize> =
                left.extract_if(.., |index| is_alike(plans[*index])).collect();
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
        let row_exprs = indexes.iter().flat_map(|&index| &plans[index].row_exprs).copied();
        let inputs = inputs_of(dataset, crate::plan::sorted(row_exprs));
        let tables = match Tables::pin(&self.lake, dataset, &inputs, &plans[indexes[0]].pins) {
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
        let mut large: Vec<usize> =
            indexes.extract_if(.., |index| self.skips_fast_path(plans[*index], &tables)).collect();
        let mut fast_path = |indexes: Vec<usize>, limits| {
            let members = indexes.into_iter().map(|index| (index, plans[index])).collect();
            fast::run(members, &tables, &self.lookups, limits, &mut |index, grouped| {
                let answer = |grouped| Answer {
                    tables: &tables,
                    plan: plans[index],
                    rows: Rows::Grouped(grouped),
                };
                each(index, grouped.map(answer));
            })
        };
        if indexes.len() > 1 {
            indexes = fast_path(indexes, Limits::SHARED);
        }
        large.extend(indexes.into_iter().flat_map(|index| fast_path(vec![index], self.limits())));
        for index in large {
            each(
                index,
                Ok(Answer { tables: &tables, plan: plans[index], rows: Rows::Large(self) }),
            );
        }
    }

    /// Of a report that runs alone.
    fn limits(&self) -> Limits {
        match self.route {
            Route::Threads => Limits::ALWAYS_DIVIDED,
            Route::Overflow => Limits::ALWAYS_FULL,
            _ => Limits::ALONE,
        }
    }

    fn skips_fast_path(&self, plan: &Plan, tables: &Tables) -> bool {
        matches!(self.route, Route::DataFusion | Route::Overflow | Route::Only(EngineName::Trino))
            || self.trino.as_ref().is_some_and(|trino| trino.suits(plan, tables))
    }

    /// What Trino declines is computed here, from the same versions.
    fn write_large(
        &self,
        plan: &Plan,
        tables: &Tables,
        sink: &mut dyn RowSink,
        abandon: &CancellationToken,
    ) -> Result<Written> {
        let queries = || Queries::new(&self.planner, plan, tables);
        if let Some(trino) = &self.trino {
            let queries = queries()?;
            match trino.group(&queries.groupings()?, (plan, tables), self.lake.scratch(), abandon) {
                Ok(results) => {
                    let rows = self.planner.write(&queries, results, sink)?;
                    return Ok(Written { rows, engine: EngineName::Trino });
                }
                Err(Declined::Inexact(what)) => {
                    tracing::info!(
                        what,
                        "Trino cannot compute a report exactly, so it runs embedded"
                    );
                }
                Err(Declined::Failed(
                    error @ (ReportError::Unavailable(_) | ReportError::Broken(_)),
                )) if self.route == Route::Auto && !abandon.is_cancelled() => {
                    tracing::warn!(%error, "a large report runs embedded");
                }
                Err(Declined::Failed(error)) => return Err(error),
            }
        }
        let overflow = match self.route {
            Route::DataFusion => None,
            _ => {
                Overflow::gather((plan, tables), &self.lookups, self.lake.scratch(), self.limits())?
            }
        };
        let rows = match overflow {
            Some(overflow) => overflow.write(sink)?,
            None => {
                let queries = queries()?;
                self.planner.write(&queries, queries.groupings()?, sink)?
            }
        };
        Ok(Written { rows, engine: EngineName::Embedded })
    }

    /// Plans read-only SQL over the project's tables.
    pub fn sql(&self, catalog: &Catalog, query: &Query) -> Result<QueryResult> {
        self.planner.sql(catalog.project(), query)
    }
}

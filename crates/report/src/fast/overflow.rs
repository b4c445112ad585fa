//! A report whose groups outgrow memory, if its aggregates are sums and counts.
//!
//! Each thread groups rows as usual, and empties its groups into a sorter whenever they fill their
//! room. Sorted by their dimensions, the shares of a group come together and are added up.

use std::ops::{Add, Range};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, RecordBatch, UInt32Array};
use arrow::compute::{concat, filter_record_batch, partition, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Field, Int64Type, Schema, SchemaRef,
};
use shukei_columns::sorter::{Budget, Partitions, SortKey, Sorter, sort};
use shukei_expr::Kernel;
use shukei_formats::write::RowSink;

use super::cohort::Cohort;
use super::finish::ROWS_PER_WRITE;
use super::pass::Stop;
use super::shards::Shards;
use super::{Limits, Lookups};
use crate::plan::Slot;
use crate::{Plan, Result, Tables};

pub(crate) struct Overflow<'a> {
    plan: &'a Plan,
    scratch: &'a Path,
    budget: Budget,
    threads: usize,
    /// Rows of dimensions and then aggregates.
    shares: Partitions,
}

/// The groups of one partition that pass the filters.
struct Finished {
    /// Dimensions and then metrics.
    rows: RecordBatch,
    /// One value of each aggregate, if there are rows and the report has a total.
    subtotal: Option<Vec<ArrayRef>>,
}

impl<'a> Overflow<'a> {
    /// Reads all of the report's rows. `None` if it has other aggregates, or an expression fails.
    pub fn gather(
        (plan, tables): (&'a Plan, &Tables),
        lookups: &Lookups,
        scratch: &'a Path,
        limits: Limits,
    ) -> Result<Option<Self>> {
        let adds_up = plan.kernels().all(|kernel| matches!(kernel, Kernel::Sum | Kernel::Count));
        if !adds_up || plan.dimensions.is_empty() {
            return Ok(None);
        }
        let shards = Shards::new(plan, tables, limits)?;
        // A thread holds its groups, a piece and that piece sorted.
        let room = limits.cohort / 3 / shards.threads;
        // The shared pool may be busy with a load for minutes.
        let budget = Budget {
            piece_bytes: room,
            held_bytes: room,
            part_rows: 1024,
            pooled_rows: usize::MAX,
        };
        let aggregates = plan.aggregates.iter().map(|&own| &plan.dataset.aggregates[own].data_type);
        let schema = dimensions_and(plan, aggregates);
        let by_dimensions = key(plan, |slot| matches!(slot, Slot::Dimension(_)));
        let sorter = Sorter::new(schema.clone(), by_dimensions, true, scratch, budget)?;
        let grouped = shards.on_threads(lookups, |shard| {
            let (fresh, mut feed) =
                (|| Cohort::new(&[(0, plan)]), sorter.feed(shard.number, |_| {}));
            let mut empty = |cohort: Cohort| -> Result<()> {
                Ok(feed.push(RecordBatch::try_new(schema.clone(), cohort.into_columns()?)?)?)
            };
            let mut cohort = fresh();
            shard.scan(|layout, account, rows| {
                cohort.add(layout, account, rows).map_err(|_| Stop::NobodyLeft)?;
                if cohort.bytes() > room {
                    empty(std::mem::replace(&mut cohort, fresh())).map_err(Stop::Failed)?;
                }
                Ok(())
            })?;
            empty(cohort).and_then(|()| Ok(feed.flush()?)).map_err(Stop::Failed)
        })?;
        let threads = shards.threads;
        grouped
            .map(|_| Ok(Self { plan, scratch, budget, threads, shares: sorter.finish()? }))
            .transpose()
    }

    /// Gives the number of rows.
    pub fn write(self, sink: &mut dyn RowSink) -> Result<u64> {
        let (plan, limit) = (self.plan, self.plan.limit.unwrap_or(usize::MAX));
        let metrics =
            plan.metrics.iter().map(|&own| &plan.dataset.metrics[own].expression.data_type);
        let schema = dimensions_and(plan, metrics);
        let (mut written, mut subtotals) = (0, Vec::new());
        let mut write = |rows: RecordBatch| {
            let shown = rows.num_rows().min(limit - written);
            for start in (0..shown).step_by(ROWS_PER_WRITE) {
                let rows = rows.slice(start, ROWS_PER_WRITE.min(shown - start));
                let column = |&slot| rows.column(position(plan, slot)).clone();
                sink.rows(&Vec::from_iter(plan.columns.iter().map(column)))?;
            }
            written += shown;
            Ok(())
        };
        if plan.order.iter().all(|(slot, _)| matches!(slot, Slot::Dimension(_))) {
            let finish = |_, shares| self.finish(shares, &schema);
            self.in_order(&self.shares, finish, |Finished { rows, subtotal }| {
                subtotals.extend(subtotal);
                write(rows)
            })?;
        } else {
            let order = key(plan, |_| true);
            let sorter =
                Sorter::new(schema.clone(), order.clone(), false, self.scratch, self.budget)?;
            let sort_again = |number, shares| {
                let Finished { mut rows, subtotal } = self.finish(shares, &schema)?;
                if rows.num_rows() > limit {
                    rows = sort(&schema, vec![rows], &order)?.slice(0, limit);
                }
                let mut feed = sorter.feed(number, |_| {});
                feed.push(rows).and_then(|()| feed.flush())?;
                Ok(subtotal)
            };
            self.in_order(&self.shares, sort_again, |subtotal| {
                subtotals.extend(subtotal);
                Ok(())
            })?;
            self.in_order(&sorter.finish()?, |_, rows| Ok(rows), write)?;
        }
        if !subtotals.is_empty() {
            let total = |aggregate: usize| {
                let each = Vec::from_iter(subtotals.iter().map(|own| own[aggregate].as_ref()));
                Ok(total_of(&concat(&each)?))
            };
            let totals = (0..plan.aggregates.len()).map(total).collect::<Result<Vec<_>>>()?;
            plan.write_total(&plan.metrics_of(&totals, 1)?, sink)?;
        }
        Ok(written as u64)
    }

    fn finish(&self, shares: RecordBatch, schema: &SchemaRef) -> Result<Finished> {
        let (plan, width) = (self.plan, self.plan.dimensions.len());
        let groups = merged(shares, width)?;
        let (dimensions, aggregates) = groups.columns().split_at(width);
        let metrics = plan.metrics_of(aggregates, groups.num_rows())?;
        let kept = plan.kept(&metrics, groups.num_rows())?.into();
        let rows = RecordBatch::try_new(schema.clone(), [dimensions, &metrics].concat())?;
        let (rows, mut subtotal) = (filter_record_batch(&rows, &kept)?, None);
        if plan.total_label.is_some() && rows.num_rows() > 0 {
            let groups = filter_record_batch(&groups, &kept)?;
            subtotal = Some(groups.columns()[width..].iter().map(total_of).collect());
        }
        Ok(Finished { rows, subtotal })
    }

    /// Threads take turns to `make` something of a partition, which this one then `uses`.
    fn in_order<T: Send>(
        &self,
        partitions: &Partitions,
        make: impl Fn(usize, RecordBatch) -> Result<T> + Sync,
        mut uses: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let make = &|number| make(number, partitions.take(number)?);
        std::thread::scope(|scope| {
            let start = |first: usize| {
                let (sender, made) = std::sync::mpsc::sync_channel(0);
                let mut numbers = (first..partitions.count()).step_by(self.threads);
                scope.spawn(move || numbers.all(|number| sender.send(make(number)).is_ok()));
                made
            };
            let threads: Vec<_> = (0..self.threads).map(start).collect();
            let mut made = threads.iter().cycle().map_while(|made| made.recv().ok());
            made.try_for_each(|made| uses(made?))
        })
    }
}

fn dimensions_and<'a>(plan: &'a Plan, others: impl Iterator<Item = &'a DataType>) -> SchemaRef {
    let row_exprs = &plan.dataset.row_exprs;
    let types =
        plan.dimensions.iter().map(|&own| &row_exprs[own].expression.data_type).chain(others);
    let field =
        |(position, own): (usize, &DataType)| Field::new(position.to_string(), own.clone(), true);
    Arc::new(Schema::new(Vec::from_iter(types.enumerate().map(field))))
}

fn position(plan: &Plan, slot: Slot) -> usize {
    match slot {
        Slot::Dimension(own) => own,
        Slot::Metric(own) => plan.dimensions.len() + own,
    }
}

/// Some of the report's order.
fn key(plan: &Plan, includes: fn(Slot) -> bool) -> SortKey {
    let included = plan.order.iter().filter(|(slot, _)| includes(*slot));
    SortKey(included.map(|&(slot, descending)| (position(plan, slot), descending)).collect())
}

/// One row for each run of `shares` that agree in their first `width` columns.
fn merged(shares: RecordBatch, width: usize) -> Result<RecordBatch> {
    let (dimensions, aggregates) = shares.columns().split_at(width);
    let groups = partition(dimensions)?;
    if groups.len() == shares.num_rows() {
        return Ok(shares);
    }
    let groups = groups.ranges();
    let firsts = UInt32Array::from_iter_values(groups.iter().map(|rows| rows.start as u32));
    let columns = (dimensions.iter().map(|column| take(column, &firsts, None)))
        .chain(aggregates.iter().map(|column| Ok(sums(column, &groups))));
    Ok(RecordBatch::try_new(shares.schema(), columns.collect::<Result<_, _>>()?)?)
}

fn total_of(shares: &ArrayRef) -> ArrayRef {
    sums(shares, &[0..shares.len(); 1])
}

/// Of sums, which are decimals, or of counts.
fn sums(shares: &ArrayRef, groups: &[Range<usize>]) -> ArrayRef {
    fn of<T: ArrowPrimitiveType<Native: Add<Output = T::Native>>>(
        shares: &PrimitiveArray<T>,
        groups: &[Range<usize>],
    ) -> ArrayRef {
        let sum = |rows: &Range<usize>| {
            let valued = rows.clone().filter(|&row| shares.is_valid(row));
            valued.map(|row| shares.value(row)).reduce(Add::add)
        };
        let sums: PrimitiveArray<T> = groups.iter().map(sum).collect();
        Arc::new(sums.with_data_type(shares.data_type().clone()))
    }
    match shares.as_primitive_opt::<Int64Type>() {
        Some(counts) => of(counts, groups),
        None => of(shares.as_primitive::<Decimal128Type>(), groups),
    }
}

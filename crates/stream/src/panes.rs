//! Fired aggregates to rows: the metrics, `having` and `top`.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringViewArray,
    TimestampMicrosecondArray, make_comparator,
};
use arrow::compute::{SortOptions, cast};
use shukei_formats::{column_type, table_schema};
use shukei_model::{ColumnType, Invalid, Project, Stream, Table};

use crate::bytes::Bytes;
use crate::cell::{Fired, Label, Pane, Span};
use crate::formula::{Formula, failures};
use crate::grouping::Grouping;
use crate::prepare::add_column;
use crate::{Changes, Result};

pub(crate) const WINDOW_START: &str = "window_start";
pub(crate) const WINDOW_END: &str = "window_end";
pub(crate) const INDEX: &str = "index";
/// What a pane has before its keys and metrics.
pub(crate) const LABELS: [(&str, ColumnType); 5] = [
    (WINDOW_START, ColumnType::Timestamp),
    (WINDOW_END, ColumnType::Timestamp),
    ("timing", ColumnType::Text),
    (INDEX, ColumnType::Int),
    ("retraction", ColumnType::Bool),
];

pub(crate) struct Panes {
    pub columns: Table,
    having: Option<Formula>,
    /// How many, and by which column.
    top: Option<(usize, usize)>,
}

impl Panes {
    pub fn new(
        project: &Project,
        name: &str,
        stream: &Stream,
        grouping: &Grouping,
        account: Option<String>,
    ) -> Result<Self, Invalid> {
        let mut columns = Table {
            name: name.to_owned(),
            account: account.filter(|account| stream.by.contains(account)),
            ..Default::default()
        };
        LABELS.iter().try_for_each(|(name, kind)| add_column(&mut columns, name, *kind, ""))?;
        for (name, key) in stream.by.iter().zip(&grouping.keys) {
            add_column(&mut columns, name.rsplit('.').next().unwrap_or(name), key.kind, "by")?;
        }
        for (name, metric) in &grouping.dataset.metrics {
            add_column(
                &mut columns,
                name,
                column_type(&metric.field.data_type),
                &format!("metrics.{name}"),
            )?;
        }
        let top = stream.top.as_ref().map(|top| match columns.columns.get_index_of(&top.by) {
            Some(column) => Ok((top.count.get(), column)),
            None => Err(Invalid::unknown("top.by", "metric", &top.by, stream.metrics.keys())),
        });
        Ok(Self {
            having: Formula::condition(project, &columns, stream.having.as_ref(), "having")?,
            top: top.transpose()?,
            columns,
        })
    }

    /// A pane that its metrics or `having` fail on is added to `left_out`, as its key and window.
    pub fn of_fired(
        &self,
        grouping: &Grouping,
        fired: &Fired,
        left_out: &mut Vec<(String, RecordBatch)>,
    ) -> Result<Changes> {
        let mut panes: Vec<usize> = (0..fired.panes.len()).collect();
        if let Ok(changes) = self.of_some(grouping, fired, &panes) {
            return Ok(changes);
        }
        let failures = failures(0..panes.len(), &mut |some| {
            self.of_some(grouping, fired, &panes[some]).map(drop)
        });
        panes.retain(|pane| failures.binary_search_by_key(pane, |failure| failure.0).is_err());
        for (pane, error) in failures {
            let Pane { label, key, .. } = &fired.panes[pane];
            let end: ArrayRef = Arc::new(
                TimestampMicrosecondArray::from(vec![
                    (label.span != Span::GLOBAL).then_some(label.span.end),
                ])
                .with_timezone("UTC"),
            );
            let keys = self
                .columns
                .columns
                .keys()
                .skip(LABELS.len())
                .map(String::as_str)
                .zip(grouping.key_codec.decode([&**key])?);
            left_out.push((
                format!("in a metric or `having`: {error}"),
                RecordBatch::try_from_iter(keys.chain([(WINDOW_END, end)]))?,
            ));
        }
        self.of_some(grouping, fired, &panes)
    }

    fn of_some(&self, grouping: &Grouping, fired: &Fired, some: &[usize]) -> Result<Changes> {
        let (width, panes) =
            (grouping.combiners.len(), || some.iter().map(|&pane| &fired.panes[pane]));
        let results = grouping.combiners.iter().enumerate().map(|(position, combiner)| {
            combiner.column(some.iter().map(|pane| &fired.values[pane * width + position]))
        });
        let keys = grouping.key_codec.decode(panes().map(|pane| &*pane.key))?;
        let labels: Vec<_> = panes().map(|pane| (pane.label, pane.is_withdrawal)).collect();
        let changes = self.rows(grouping, &labels, keys, &results.collect::<Result<Vec<_>>>()?)?;
        self.select(changes, |row| (fired.panes[some[row]].round, &fired.panes[some[row]].key))
    }

    pub fn rows(
        &self,
        grouping: &Grouping,
        labels: &[(Label, bool)],
        keys: Vec<ArrayRef>,
        results: &[ArrayRef],
    ) -> Result<Changes> {
        let bound = |of: fn(Span) -> i64| -> ArrayRef {
            let times = labels
                .iter()
                .map(|(label, _)| (label.span != Span::GLOBAL).then(|| of(label.span)));
            Arc::new(times.collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
        };
        let withdrawn: Vec<bool> = labels.iter().map(|(_, is_withdrawal)| *is_withdrawal).collect();
        let mut columns = vec![
            bound(|span| span.start),
            bound(|span| span.end),
            Arc::new(StringViewArray::from_iter_values(
                labels.iter().map(|(label, _)| ["early", "on_time", "late"][label.timing as usize]),
            )),
            Arc::new(Int64Array::from_iter_values(
                labels.iter().map(|(label, _)| label.index.into()),
            )),
            Arc::new(BooleanArray::from(withdrawn.clone())),
        ];
        columns.extend(keys);
        let schema = table_schema(&self.columns);
        for metric in grouping.dataset.metrics.values() {
            let values = metric
                .expression
                .evaluate(labels.len(), &mut |aggregate| Ok(results[aggregate].clone()))?;
            columns.push(cast(&values, schema.field(columns.len()).data_type())?);
        }
        // To a stream that reads it, a pane happens at the last moment of its window.
        let times = labels.iter().map(|(label, _)| label.span.end - 1).collect();
        Ok(Changes { rows: RecordBatch::try_new(schema, columns)?, times, withdrawn })
    }

    /// `rank` gives a row's round, within which rows are ranked, and its key, which breaks ties.
    pub fn select<'a>(
        &self,
        changes: Changes,
        rank: impl Fn(usize) -> (u32, &'a Bytes),
    ) -> Result<Changes> {
        let passing = self
            .having
            .as_ref()
            .map(|having| having.holds(changes.rows.columns(), changes.len()))
            .transpose()?;
        let Some((count, column)) = self.top else {
            return passing.map_or(Ok(changes.clone()), |passing| changes.filter(&passing));
        };
        let passes = |row: &usize| {
            passing.as_ref().is_none_or(|passing| passing.is_valid(*row) && passing.value(*row))
        };
        let (rows, values): (Vec<usize>, _) =
            ((0..changes.len()).filter(passes).collect(), changes.rows.column(column));
        let compare =
            make_comparator(values, values, SortOptions { descending: true, nulls_first: false })?;
        let order = |a: &usize, b: &usize| compare(*a, *b).then_with(|| rank(*a).1.cmp(rank(*b).1));
        let mut kept = Vec::new();
        for round in rows.chunk_by(|a, b| rank(*a).0 == rank(*b).0) {
            // The withdrawn rows are the last ranking's, so the same choice among them withdraws it.
            let (before, now): (Vec<usize>, Vec<usize>) =
                round.iter().partition(|&&row| changes.withdrawn[row]);
            for mut rivals in [before, now] {
                if rivals.len() > count {
                    rivals.select_nth_unstable_by(count, order);
                    rivals.truncate(count);
                }
                rivals.sort_unstable_by(order);
                kept.extend(rivals.into_iter().map(|row| row as u32));
            }
        }
        changes.take(&kept.into())
    }
}

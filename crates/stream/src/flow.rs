//! A plan with its state.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, concat_batches, take_record_batch};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};
use serde::{Deserialize, Serialize};
use shukei_columns::KeyIndex;
use shukei_formats::table_schema;
use shukei_model::{PaneMode, Table};

use crate::cell::{Fired, Rules};
use crate::formula::failures;
use crate::grouping::{Share, Windows};
use crate::plan::Input;
use crate::prepare::Lookups;
use crate::{Arrival, Plan, Result, Sink, Source, micros};

/// Rows that come and go, each with its event time.
#[derive(Clone)]
pub struct Changes {
    pub rows: RecordBatch,
    pub times: Vec<i64>,
    /// Such a row takes back an earlier one just like it.
    pub withdrawn: Vec<bool>,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn concat(columns: &Table, all: &[Self]) -> Result<Self> {
        Ok(Self {
            rows: concat_batches(&table_schema(columns), all.iter().map(|changes| &changes.rows))?,
            times: all.iter().flat_map(|changes| &changes.times).copied().collect(),
            withdrawn: all.iter().flat_map(|changes| &changes.withdrawn).copied().collect(),
        })
    }

    pub(crate) fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let positions = || rows.values().iter().map(|&row| row as usize);
        Ok(Self {
            rows: take_record_batch(&self.rows, rows)?,
            times: positions().map(|row| self.times[row]).collect(),
            withdrawn: positions().map(|row| self.withdrawn[row]).collect(),
        })
    }

    pub fn filter(&self, kept: &BooleanArray) -> Result<Self> {
        self.take(&UInt32Array::from_iter_values(
            (0..).zip(kept).filter(|(_, kept)| *kept == Some(true)).map(|(row, _)| row),
        ))
    }

    /// With `schema`'s columns, by name. Those that it lacks are null.
    pub fn conformed(&self, schema: &SchemaRef) -> Result<Self> {
        Ok(Self { rows: Self::conform(&self.rows, schema)?, ..self.clone() })
    }

    pub fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let columns = schema.fields().iter().map(|field| match rows.column_by_name(field.name()) {
            Some(column) => cast_with_options(
                column,
                field.data_type(),
                &CastOptions { safe: false, ..Default::default() },
            ),
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        });
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
    }
}

/// All zero if the table has no timestamps.
pub fn event_times(table: &Table, rows: &RecordBatch) -> Vec<i64> {
    match table.time.as_deref().filter(|_| table.has_timestamps()) {
        Some(time) => rows[time].as_primitive::<TimestampMicrosecondType>().values().to_vec(),
        None => vec![0; rows.num_rows()],
    }
}

pub struct Flow {
    plan: Arc<Plan>,
    share: Share,
    fires_early: bool,
    lookups: Lookups,
    state: State,
    /// Rows that a window left out since this was last taken, with why.
    pub left_out: Vec<(String, RecordBatch)>,
}

#[derive(Serialize, Deserialize)]
struct State {
    watermark: i64,
    clock: i64,
    stage: Stage,
}

/// The state of one stream, and of those that it reads.
#[derive(Serialize, Deserialize)]
struct Stage {
    windows: Windows,
    inputs: Vec<Option<Stage>>,
}

impl Stage {
    fn new(plan: &Plan) -> Self {
        let input = |input: &Input| {
            if let Input::Panes(plan) = input { Some(Self::new(plan)) } else { None }
        };
        Self { windows: Windows::default(), inputs: plan.inputs.iter().map(input).collect() }
    }

    fn cells(&self) -> usize {
        self.windows.cells() + self.inputs.iter().flatten().map(Self::cells).sum::<usize>()
    }
}

impl Flow {
    /// Why a row is left out that nothing was wrong with.
    pub const LATE: &str = "it came after its window had closed";

    pub fn new(plan: Arc<Plan>) -> Self {
        let state = State { watermark: i64::MIN, clock: 0, stage: Stage::new(&plan) };
        Self {
            plan,
            fires_early: true,
            share: Share::ALL,
            lookups: Lookups::new(),
            state,
            left_out: Vec::new(),
        }
    }

    /// It keeps only the keys of one of the stream's partitions.
    pub fn partition(self, part: u32) -> Self {
        Self { share: Share { part, of: self.plan.partitions() }, ..self }
    }

    /// Gives it all the rows of one of [`Plan::lookup_tables`].
    pub fn look_up_in(&mut self, table: &Table, rows: RecordBatch) -> Result<()> {
        let index = KeyIndex::new(
            &table.full_key().into_iter().map(|name| rows[name].clone()).collect::<Vec<_>>(),
        )?;
        self.lookups.insert(table.name.clone(), (rows, index));
        Ok(())
    }

    pub fn save(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_vec(&self.state)?)
    }

    /// Takes up what a plan of the same [`Plan::fingerprint`] saved.
    pub fn restore(&mut self, saved: &[u8]) -> Result<()> {
        self.state = postcard::from_bytes(saved)?;
        Ok(())
    }

    pub fn watermark(&self) -> i64 {
        self.state.watermark
    }

    /// How many pairs of a key and a window it holds.
    pub fn cells(&self) -> usize {
        self.state.stage.cells()
    }

    /// The panes that come of it, withdrawals included.
    pub fn take(&mut self, arrival: &Arrival) -> Result<Changes> {
        let State { watermark, clock, stage } = &mut self.state;
        let before = *watermark;
        match *arrival {
            Arrival::Watermark(time) => *watermark = before.max(time),
            Arrival::Clock(time) => *clock = time.max(*clock),
            Arrival::Events { .. } => {}
        }
        let mut turn = Turn {
            is_first_part: self.share.part == 0,
            fires_early: self.fires_early,
            arrival,
            before,
            watermark: *watermark,
            clock: *clock,
            lookups: &self.lookups,
            left_out: &mut self.left_out,
        };
        let (panes, mut routable) =
            (turn.through(&self.plan, stage, Some(self.share))?, Vec::new());
        if self.plan.routes.iter().all(|route| route.output.filter.is_none()) {
            return Ok(panes);
        }
        sparing(&panes, &mut self.left_out, &mut |panes| {
            self.plan.routes.iter().try_for_each(|route| route.select(&panes).map(drop))?;
            routable.push(panes);
            Ok(())
        });
        Changes::concat(&self.plan.output, &routable)
    }

    /// The panes that a reader is told of: withdrawals only under `mode: retracting`.
    pub fn told(plan: &Plan, panes: &Changes) -> Result<Changes> {
        if plan.stream.mode == PaneMode::Retracting || !panes.withdrawn.contains(&true) {
            return Ok(panes.clone());
        }
        panes.filter(&panes.withdrawn.iter().map(|withdrawn| Some(!withdrawn)).collect())
    }

    /// Runs until the source ends.
    pub fn run(&mut self, source: &mut dyn Source, sink: &mut dyn Sink) -> Result<()> {
        self.fires_early = !source.is_complete();
        while let Some(arrival) = source.next()? {
            let panes = self.take(&arrival)?;
            if !panes.is_empty() {
                sink.write(&Self::told(&self.plan, &panes)?.rows)?;
            }
        }
        Ok(())
    }
}

/// One arrival on its way down through the streams.
struct Turn<'a> {
    arrival: &'a Arrival,
    fires_early: bool,
    /// Of the rows that every partition leaves out, only the first keeps a record.
    is_first_part: bool,
    before: i64,
    watermark: i64,
    clock: i64,
    lookups: &'a Lookups,
    left_out: &'a mut Vec<(String, RecordBatch)>,
}

impl Turn<'_> {
    /// Only the last stream has a `share`: its partitions each compute all of those above it.
    fn through(&mut self, plan: &Plan, stage: &mut Stage, share: Option<Share>) -> Result<Changes> {
        let mut inputs = Vec::new();
        for (input, upstream) in plan.inputs.iter().zip(&mut stage.inputs) {
            let changes = match (input, upstream, self.arrival) {
                (Input::Panes(plan), Some(upstream), _) => self.through(plan, upstream, None)?,
                (Input::Events(own), _, Arrival::Events { table, rows }) if own.name == *table => {
                    Changes {
                        rows: rows.clone(),
                        times: event_times(own, rows),
                        withdrawn: vec![false; rows.num_rows()],
                    }
                }
                _ => continue,
            };
            inputs.push(changes.conformed(&table_schema(&plan.input))?);
        }
        let input = Changes::concat(&plan.input, &inputs)?;
        let mut elsewhere = Vec::new();
        let Some((grouping, panes)) = &plan.grouping else {
            let mut passed = Vec::new();
            sparing(
                &input,
                if self.is_first_part { self.left_out } else { &mut elsewhere },
                &mut |rows| {
                    passed.push(
                        plan.preparation
                            .apply(rows, self.lookups)?
                            .conformed(&table_schema(&plan.output))?,
                    );
                    Ok(())
                },
            );
            return Changes::concat(&plan.output, &passed);
        };
        let mut rules = Rules {
            combiners: &grouping.combiners,
            triggers: if self.fires_early { plan.stream.trigger } else { Default::default() },
            lateness: micros(plan.lateness),
            discards: plan.stream.mode == PaneMode::Discarding,
            ranks: plan.stream.top.is_some(),
            withdraws_at_merge: share.is_none(),
            // What the watermark fired above is in time here.
            watermark: self.before,
            clock: self.clock,
        };
        let (mut fired, mut late) = (Fired::default(), Vec::new());
        sparing(
            &input,
            if self.is_first_part { self.left_out } else { &mut elsewhere },
            &mut |rows| {
                let events = plan.preparation.apply(rows, self.lookups)?;
                let rows = grouping.add(
                    &events,
                    share.unwrap_or(Share::ALL),
                    &mut stage.windows,
                    &rules,
                    &mut fired,
                )?;
                if !rows.is_empty() {
                    late.push((Flow::LATE.to_owned(), events.take(&rows.into())?.rows));
                }
                Ok(())
            },
        );
        let left_out = if self.is_first_part || share.is_some() {
            &mut *self.left_out
        } else {
            &mut elsewhere
        };
        left_out.extend(late);
        rules.watermark = self.watermark;
        if self.watermark > self.before {
            stage.windows.advance(self.before, &rules, &mut fired)?;
        } else if matches!(self.arrival, Arrival::Clock(_))
            && rules.triggers.early.after.or(rules.triggers.late.after).is_some()
        {
            stage.windows.tick(&rules, &mut fired)?;
        }
        if fired.panes.is_empty() {
            Changes::concat(&plan.output, &[])
        } else {
            panes.of_fired(grouping, &fired, left_out)
        }
    }
}

/// Does `work` on the rows, but for those that it fails on.
fn sparing(
    rows: &Changes,
    left_out: &mut Vec<(String, RecordBatch)>,
    work: &mut dyn FnMut(Changes) -> Result<()>,
) {
    let failures = failures(0..rows.len(), &mut |some| {
        work(Changes {
            rows: rows.rows.slice(some.start, some.len()),
            times: rows.times[some.clone()].to_vec(),
            withdrawn: rows.withdrawn[some].to_vec(),
        })
    });
    left_out.extend(failures.into_iter().map(|(row, error)| (error.0, rows.rows.slice(row, 1))));
}

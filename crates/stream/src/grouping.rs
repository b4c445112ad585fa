//! Events into windows, and the panes that come of it.

use arrow::array::{ArrayRef, AsArray};
use serde::{Deserialize, Serialize};
use shukei_expr::{Dataset, identifier};
use shukei_model::{Invalid, PaneMode, Project, Stream, Table, Window};

use crate::accumulator::{Arguments, Combiner};
use crate::bytes::{Codec, bytes_at};
use crate::cell::{Event, Fired, Rules, Span};
use crate::formula::{Formula, compile, evaluate};
use crate::sessions::Sessions;
use crate::sliding::{Sliding, spans};
use crate::{Changes, Result, micros};

pub(crate) struct Grouping {
    pub keys: Vec<Formula>,
    pub key_codec: Codec,
    pub dataset: Dataset,
    pub combiners: Vec<Combiner>,
    window: Window,
}

/// The open windows of one stream. Only one of the two kinds is in use.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Windows {
    sliding: Sliding,
    sessions: Sessions,
}

/// The keys that one of a stream's partitions has.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub part: u32,
    pub of: u32,
}

impl Share {
    pub const ALL: Self = Self { part: 0, of: 1 };

    fn has(self, key: &[u8]) -> bool {
        // Every process must agree, so this is no seeded hash.
        let hash = || {
            key.iter().fold(0u64, |hash, &byte| {
                (hash ^ u64::from(byte))
                    .wrapping_add(1)
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                    .rotate_left(29)
            })
        };
        self.of == 1 || hash() % u64::from(self.of) == u64::from(self.part)
    }
}

impl Grouping {
    pub fn new(
        project: &Project,
        stream: &Stream,
        rows: &Table,
        must_undo: bool,
    ) -> Result<Self, Invalid> {
        if must_undo
            && (matches!(stream.window, Window::Session { .. })
                || stream.mode == PaneMode::Discarding)
        {
            return Err(Invalid::new(
                "from",
                "sessions and discarding panes cannot take rows back, so their input can have no early or late panes",
            ));
        }
        let key = |name: &String| {
            Formula::new(
                project,
                rows,
                &name.split('.').map(identifier).collect::<Vec<_>>().join("."),
                "by",
            )
        };
        let keys = stream.by.iter().map(key).collect::<Result<Vec<_>, _>>()?;
        let dataset = compile(project, rows, &[], None, &stream.metrics)?;
        let combiners =
            dataset.aggregates.iter().map(|aggregate| Combiner::new(aggregate, must_undo));
        Ok(Self {
            combiners: combiners
                .collect::<Result<_>>()
                .map_err(|error| Invalid::new("metrics", error.0))?,
            key_codec: Codec::new(keys.iter().map(Formula::data_type))
                .map_err(|error| Invalid::new("by", error.0))?,
            keys,
            dataset,
            window: stream.window,
        })
    }

    fn arguments(&self, events: &Changes) -> Result<Vec<Arguments>> {
        let values = |row_expr: usize| {
            evaluate(&self.dataset, row_expr, events.rows.columns(), events.len())
        };
        let arguments =
            self.dataset.aggregates.iter().zip(&self.combiners).map(|(aggregate, combiner)| {
                let columns = aggregate
                    .call
                    .arguments
                    .iter()
                    .copied()
                    .map(values)
                    .collect::<Result<Vec<ArrayRef>>>()?;
                let filter = aggregate.call.filter.map(values).transpose()?;
                combiner.arguments(&columns, filter.as_ref().map(|filter| filter.as_boolean()))
            });
        arguments.collect()
    }

    /// Gives the rows that came too late for a window of theirs. Nothing has changed if computing
    /// a row's values fails.
    pub fn add(
        &self,
        events: &Changes,
        share: Share,
        windows: &mut Windows,
        rules: &Rules,
        fired: &mut Fired,
    ) -> Result<Vec<u32>> {
        let keys = self
            .keys
            .iter()
            .map(|key| key.values(events.rows.columns(), events.len()))
            .collect::<Result<Vec<_>>>()?;
        let (keys, arguments) = (self.key_codec.encode(&keys)?, self.arguments(events)?);
        // A withdrawal and what replaces it are one change, and no pane may fall between them.
        let is_one_change = events.withdrawn.contains(&true);
        let fires_early = rules.triggers.early != Default::default();
        let (mut late, mut touched) = (Vec::new(), Vec::new());
        for (row, (&time, &is_withdrawal)) in events.times.iter().zip(&events.withdrawn).enumerate()
        {
            let event = Event {
                key: bytes_at(&keys, row),
                time,
                arguments: &arguments,
                row,
                times: if is_withdrawal { -1 } else { 1 },
            };
            if !share.has(event.key) {
                continue;
            }
            let mut add = |span: Span| {
                if fires_early || span.end <= rules.watermark {
                    touched.push((span, event.key));
                }
                windows.sliding.add(span, event, rules)
            };
            let is_in_time = match self.window {
                Window::Global => add(Span::GLOBAL),
                Window::Sliding { size, every } => {
                    spans(time, micros(size), micros(every)).filter(|&span| !add(span)).count() == 0
                }
                Window::Session { gap } => {
                    windows.sessions.add(micros(gap), event, rules, fired)?
                }
            };
            if !is_in_time {
                late.push(row as u32);
            }
            if !is_one_change {
                touched
                    .drain(..)
                    .try_for_each(|(span, key)| windows.sliding.look_at(span, key, rules, fired))?;
            }
        }
        touched
            .into_iter()
            .try_for_each(|(span, key)| windows.sliding.look_at(span, key, rules, fired))?;
        Ok(late)
    }
}

impl Windows {
    pub fn advance(&mut self, before: i64, rules: &Rules, fired: &mut Fired) -> Result<()> {
        self.sliding.advance(before, rules, fired)?;
        self.sessions.advance(before, rules, fired)
    }

    pub fn tick(&mut self, rules: &Rules, fired: &mut Fired) -> Result<()> {
        self.sliding.tick(rules, fired)?;
        self.sessions.tick(rules, fired)
    }

    pub fn cells(&self) -> usize {
        self.sliding.cells() + self.sessions.cells()
    }
}

//! One key in one window: what it has gathered, when it fires, and what it last showed.

use serde::{Deserialize, Serialize};
use shukei_model::{Firing, Triggers};

use crate::accumulator::{Accumulator, Arguments, Combiner, Value};
use crate::bytes::Bytes;
use crate::{END_OF_TIME, Result, micros};

/// Ordered by the end, as windows close.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Span {
    pub end: i64,
    pub start: i64,
}

impl Span {
    pub const GLOBAL: Self = Self { start: i64::MIN, end: END_OF_TIME };
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Timing {
    Early,
    OnTime,
    Late,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Label {
    pub span: Span,
    pub timing: Timing,
    pub index: u32,
}

/// Panes as they fire, before their metrics are computed.
#[derive(Default)]
pub(crate) struct Fired {
    pub panes: Vec<Pane>,
    /// Each pane's aggregates, one pane after another.
    pub values: Vec<Value>,
    /// Panes that are ranked against each other share it.
    pub round: u32,
}

pub(crate) struct Pane {
    pub label: Label,
    pub key: Bytes,
    pub is_withdrawal: bool,
    pub round: u32,
}

/// How far a trigger has got.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Events since the last pane.
    pub pending: u32,
    pub index: u32,
    /// When the first of them came, by the clock.
    since: i64,
}

impl Default for Progress {
    fn default() -> Self {
        Self { pending: 0, index: 0, since: END_OF_TIME }
    }
}

impl Progress {
    pub fn count(&mut self, clock: i64) {
        (self.pending, self.since) = (self.pending.saturating_add(1), self.since.min(clock));
    }

    pub fn next_pane(&mut self, span: Span, timing: Timing) -> Label {
        let index = self.index;
        *self = Self { index: index + 1, ..Self::default() };
        Label { span, timing, index }
    }

    pub fn merge(&mut self, other: Self) {
        (self.pending, self.since) =
            (self.pending.saturating_add(other.pending), self.since.min(other.since));
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Cell {
    accumulators: Box<[Accumulator]>,
    /// Events, less those taken back.
    rows: i64,
    pub progress: Progress,
    /// What its next pane replaces: its last, or the last of each session that became it.
    shown: Vec<(Label, Box<[Value]>)>,
}

/// What every cell of a stream goes by.
pub(crate) struct Rules<'a> {
    pub combiners: &'a [Combiner],
    pub triggers: Triggers,
    pub lateness: i64,
    pub discards: bool,
    /// A window's keys fire together, to be ranked.
    pub ranks: bool,
    /// Another stream reads it, and might close a window over a session that is no more.
    pub withdraws_at_merge: bool,
    pub watermark: i64,
    pub clock: i64,
}

/// A row of a batch, as a window takes it.
#[derive(Clone, Copy)]
pub(crate) struct Event<'a> {
    pub key: &'a [u8],
    pub time: i64,
    pub arguments: &'a [Arguments],
    pub row: usize,
    /// -1 if it takes an earlier event back.
    pub times: i64,
}

impl Rules<'_> {
    pub fn expiry(&self, span: Span) -> i64 {
        span.end.saturating_add(self.lateness)
    }

    pub fn has_expired(&self, span: Span) -> bool {
        self.expiry(span) <= self.watermark
    }

    fn trigger(&self, span: Span) -> (Firing, Timing) {
        if span.end > self.watermark {
            (self.triggers.early, Timing::Early)
        } else {
            (self.triggers.late, Timing::Late)
        }
    }

    /// The pane that its events or the clock call for, if any.
    #[inline]
    pub fn due(&self, span: Span, progress: &Progress) -> Option<Timing> {
        let (trigger, timing) = self.trigger(span);
        let is_due = trigger.count.is_some_and(|count| progress.pending >= count.get())
            || trigger.after.is_some_and(|after| {
                progress.pending > 0 && progress.since.saturating_add(micros(after)) <= self.clock
            });
        is_due.then_some(timing)
    }

    /// The pane that the watermark calls for, having moved on from `before`.
    pub fn passed(&self, span: Span, progress: &Progress, before: i64) -> Option<Timing> {
        if before < span.end && span.end <= self.watermark {
            Some(Timing::OnTime)
        } else {
            (self.has_expired(span) && progress.pending > 0).then_some(Timing::Late)
        }
    }
}

impl Cell {
    pub fn new(rules: &Rules) -> Self {
        Self {
            accumulators: rules.combiners.iter().map(Combiner::empty).collect(),
            rows: 0,
            progress: Progress::default(),
            shown: Vec::new(),
        }
    }

    #[inline]
    pub fn add(&mut self, event: Event, clock: i64) {
        for (accumulator, arguments) in self.accumulators.iter_mut().zip(event.arguments) {
            accumulator.add(arguments, event.row, event.times);
        }
        self.rows += event.times;
        self.progress.count(clock);
    }

    pub fn merge(&mut self, other: Self) {
        self.accumulators
            .iter_mut()
            .zip(other.accumulators)
            .for_each(|(own, other)| own.merge(other));
        self.rows += other.rows;
        self.progress.merge(other.progress);
        self.shown.extend(other.shown);
    }

    pub fn withdraw(&mut self, key: &Bytes, fired: &mut Fired) {
        for (label, values) in self.shown.drain(..) {
            fired.panes.push(Pane {
                label,
                key: key.clone(),
                is_withdrawal: true,
                round: fired.round,
            });
            fired.values.extend(values);
        }
    }

    pub fn fire(
        &mut self,
        key: &Bytes,
        span: Span,
        timing: Timing,
        rules: &Rules,
        fired: &mut Fired,
    ) -> Result<()> {
        let label = self.progress.next_pane(span, timing);
        self.show(key, label, rules, fired)
    }

    pub fn show(
        &mut self,
        key: &Bytes,
        label: Label,
        rules: &Rules,
        fired: &mut Fired,
    ) -> Result<()> {
        self.withdraw(key, fired);
        if self.rows == 0 {
            return Ok(());
        }
        let first = fired.values.len();
        for (combiner, accumulator) in rules.combiners.iter().zip(&self.accumulators) {
            fired.values.push(combiner.value(accumulator)?);
        }
        fired.panes.push(Pane {
            label,
            key: key.clone(),
            is_withdrawal: false,
            round: fired.round,
        });
        if rules.discards {
            self.accumulators = Self::new(rules).accumulators;
        } else if !rules.has_expired(label.span) {
            self.shown.push((label, fired.values[first..].into()));
        }
        Ok(())
    }
}

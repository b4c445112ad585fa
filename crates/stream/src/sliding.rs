//! Windows that every key shares: fixed, sliding and global.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::bytes::Bytes;
use crate::cell::{Cell, Event, Fired, Progress, Rules, Span, Timing};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sliding(BTreeMap<Span, Window>);

#[derive(Default, Serialize, Deserialize)]
struct Window {
    /// In the order of their first events, so that panes come in the same order after a restart.
    cells: IndexMap<Bytes, Cell, RandomState>,
    /// Of all its keys together, for a stream that ranks them.
    progress: Progress,
}

/// The windows that hold `time`, the first to end first.
pub(crate) fn spans(time: i64, size: i64, every: i64) -> impl Iterator<Item = Span> {
    let first = (time - size).div_euclid(every) * every + every;
    (0..)
        .map(move |step| first + step * every)
        .take_while(move |&start| start <= time)
        .map(move |start| Span { start, end: start + size })
}

impl Sliding {
    /// Says whether the window was still open.
    #[inline]
    pub fn add(&mut self, span: Span, event: Event, rules: &Rules) -> bool {
        if rules.has_expired(span) {
            return false;
        }
        let window = self.0.entry(span).or_default();
        window.progress.count(rules.clock);
        match window.cells.get_mut(event.key) {
            Some(cell) => cell.add(event, rules.clock),
            None => window
                .cells
                .entry(event.key.into())
                .or_insert(Cell::new(rules))
                .add(event, rules.clock),
        }
        true
    }

    /// Fires the key's cell if its trigger is due.
    pub fn look_at(
        &mut self,
        span: Span,
        key: &[u8],
        rules: &Rules,
        fired: &mut Fired,
    ) -> Result<()> {
        let Some(window) = self.0.get_mut(&span) else { return Ok(()) };
        if rules.ranks {
            window.fire(span, rules, fired, |progress| rules.due(span, progress))?;
        } else if let Some((_, key, cell)) = window.cells.get_full_mut(key)
            && let Some(timing) = rules.due(span, &cell.progress)
        {
            cell.fire(key, span, timing, rules, fired)?;
        }
        Ok(())
    }

    pub fn tick(&mut self, rules: &Rules, fired: &mut Fired) -> Result<()> {
        self.0.iter_mut().try_for_each(|(&span, window)| {
            window.fire(span, rules, fired, |progress| rules.due(span, progress))
        })
    }

    /// The watermark has moved on from `before`.
    pub fn advance(&mut self, before: i64, rules: &Rules, fired: &mut Fired) -> Result<()> {
        let mut fire = |span, window: &mut Window| {
            window.fire(span, rules, fired, |progress| rules.passed(span, progress, before))
        };
        while let Some(first) = self.0.first_entry().filter(|first| rules.has_expired(*first.key()))
        {
            let (span, mut window) = first.remove_entry();
            fire(span, &mut window)?;
        }
        let ended = self
            .0
            .range_mut(Span { end: before, start: i64::MAX }..)
            .take_while(|(span, _)| span.end <= rules.watermark);
        ended.into_iter().try_for_each(|(&span, window)| fire(span, window))
    }

    pub fn cells(&self) -> usize {
        self.0.values().map(|window| window.cells.len()).sum()
    }
}

impl Window {
    fn fire(
        &mut self,
        span: Span,
        rules: &Rules,
        fired: &mut Fired,
        due: impl Fn(&Progress) -> Option<Timing>,
    ) -> Result<()> {
        if !rules.ranks {
            return self.cells.iter_mut().try_for_each(|(key, cell)| {
                due(&cell.progress)
                    .map_or(Ok(()), |timing| cell.fire(key, span, timing, rules, fired))
            });
        }
        let Some(timing) = due(&self.progress) else { return Ok(()) };
        let label = self.progress.next_pane(span, timing);
        fired.round += 1;
        self.cells.iter_mut().try_for_each(|(key, cell)| cell.show(key, label, rules, fired))
    }
}

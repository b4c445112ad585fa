//! Windows that each key has to itself, and that merge when an event joins them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;
use crate::cell::{Cell, Event, Fired, Rules, Span};
use crate::{END_OF_TIME, Result};

/// Keys whose alarms fall within this many microseconds wake together.
const ALARM_STEP: i64 = 1 << 16;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sessions {
    keys: HashMap<Bytes, Key>,
    /// An alarm is never moved as its session grows. It rings early, and is set again.
    alarms: BTreeMap<i64, Vec<Bytes>>,
}

#[derive(Serialize, Deserialize)]
struct Key {
    /// In order, and apart.
    sessions: Vec<(Span, Cell)>,
    /// The step of its earliest alarm.
    alarm: i64,
}

impl Key {
    fn set_alarm(
        &mut self,
        key: &[u8],
        span: Span,
        rules: &Rules,
        alarms: &mut BTreeMap<i64, Vec<Bytes>>,
    ) {
        let step = if span.end > rules.watermark { span.end } else { rules.expiry(span) }
            .div_euclid(ALARM_STEP);
        if step < self.alarm {
            self.alarm = step;
            alarms.entry(step).or_default().push(key.into());
        }
    }
}

impl Sessions {
    /// Says whether the event was in time. Sessions that only touch do not merge.
    pub fn add(
        &mut self,
        gap: i64,
        event: Event,
        rules: &Rules,
        fired: &mut Fired,
    ) -> Result<bool> {
        let own = Span { start: event.time, end: event.time + gap };
        if rules.has_expired(own) {
            return Ok(false);
        }
        let key = match self.keys.get_mut(event.key) {
            Some(key) => key,
            None => self
                .keys
                .entry(event.key.into())
                .or_insert(Key { sessions: Vec::with_capacity(1), alarm: END_OF_TIME }),
        };
        let first = key.sessions.partition_point(|(span, _)| span.end <= own.start);
        let after = key.sessions.partition_point(|(span, _)| span.start < own.end);
        if first == after {
            key.sessions.insert(first, (own, Cell::new(rules)));
        }
        let mut merged = key.sessions[first].0;
        for _ in first + 1..after {
            let (span, cell) = key.sessions.remove(first + 1);
            merged.end = span.end;
            key.sessions[first].1.merge(cell);
        }
        merged = Span { start: merged.start.min(own.start), end: merged.end.max(own.end) };
        let (span, cell) = &mut key.sessions[first];
        if std::mem::replace(span, merged) != merged {
            // It is another window now.
            cell.progress.index = 0;
            if rules.withdraws_at_merge {
                cell.withdraw(&event.key.into(), fired);
            }
        }
        cell.add(event, rules.clock);
        if let Some(timing) = rules.due(merged, &cell.progress) {
            cell.fire(&event.key.into(), merged, timing, rules, fired)?;
        }
        key.set_alarm(event.key, merged, rules, &mut self.alarms);
        Ok(true)
    }

    pub fn tick(&mut self, rules: &Rules, fired: &mut Fired) -> Result<()> {
        let mut due = Vec::new();
        for (name, key) in &mut self.keys {
            due.extend(key.sessions.iter_mut().filter_map(|(span, cell)| {
                Some((*span, name, rules.due(*span, &cell.progress)?, cell))
            }));
        }
        due.sort_unstable_by_key(|&(span, name, ..)| (span, name));
        due.into_iter()
            .try_for_each(|(span, name, timing, cell)| cell.fire(name, span, timing, rules, fired))
    }

    /// The watermark has moved on from `before`.
    pub fn advance(&mut self, before: i64, rules: &Rules, fired: &mut Fired) -> Result<()> {
        let later = self.alarms.split_off(&(rules.watermark.div_euclid(ALARM_STEP) + 1));
        let ringing = std::mem::replace(&mut self.alarms, later);
        let mut waiting = Vec::new();
        for (step, name) in ringing
            .into_iter()
            .flat_map(|(step, names)| names.into_iter().map(move |name| (step, name)))
        {
            let Some(key) = self.keys.get_mut(&name).filter(|key| key.alarm == step) else {
                continue;
            };
            key.alarm = END_OF_TIME;
            for (span, cell) in &mut key.sessions {
                if let Some(timing) = rules.passed(*span, &cell.progress, before) {
                    cell.fire(&name, *span, timing, rules, fired)?;
                }
            }
            key.sessions.retain(|(span, _)| !rules.has_expired(*span));
            if key.sessions.is_empty() { drop(self.keys.remove(&name)) } else { waiting.push(name) }
        }
        // Only now, or a key with two alarms in one step would fire twice.
        for name in waiting {
            let key = self.keys.get_mut(&name).expect("it has sessions");
            for session in 0..key.sessions.len() {
                key.set_alarm(&name, key.sessions[session].0, rules, &mut self.alarms);
            }
        }
        if self.keys.len() < self.keys.capacity() / 8 {
            self.keys.shrink_to_fit();
        }
        Ok(())
    }

    pub fn cells(&self) -> usize {
        self.keys.values().map(|key| key.sessions.len()).sum()
    }
}

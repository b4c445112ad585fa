//! Which days, or periods, of which accounts some rows hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use shukei_model::{Days, Table, Zone, date_of_day, day_number};
use smallvec::SmallVec;

use crate::selection::time_bounds;
use crate::{AccountId, Selection};

/// The first and last day of a period, or a day twice.
pub(crate) type Span = (i32, i32);

pub(crate) fn days_of((first, last): Span) -> Days {
    Days { from: date_of_day(first), to: date_of_day(last) }
}

/// An account's spans are sorted. A load keeps these for each of its files, where most accounts have one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Slots(pub BTreeMap<AccountId, SmallVec<Span, 2>>);

/// Calls `each` with the stretches of rows that share an account and a span. In a table without
/// time, every row spans all time.
pub fn each_stretch(
    rows: &RecordBatch,
    table: &Table,
    zone: &Zone,
    mut each: impl FnMut(&AccountId, Span, Range<usize>),
) {
    let accounts = table.account.as_ref().map(|name| rows[name].as_ref());
    let starts = table.range_column().map(|name| &rows[name]);
    let days =
        starts.and_then(|starts| starts.as_primitive_opt::<Date32Type>()).map(|days| days.values());
    let times = starts
        .and_then(|starts| starts.as_primitive_opt::<TimestampMicrosecondType>())
        .map(|times| times.values());
    let ends = table
        .period
        .as_ref()
        .map(|period| rows[&period.end].as_primitive::<Date32Type>().values())
        .or(days);
    for (account, stretch) in AccountId::stretches(accounts, rows.num_rows()) {
        let mut start = stretch.start;
        while start < stretch.end {
            let mut rest = start + 1..stretch.end;
            let (span, end) = if let (Some(days), Some(ends)) = (days, ends) {
                let span = (days[start], ends[start]);
                (span, rest.find(|&row| (days[row], ends[row]) != span))
            } else if let Some(times) = times {
                let date = zone
                    .date_at(jiff::Timestamp::from_microsecond(times[start]).unwrap_or_default());
                let bounds = time_bounds(table, Days { from: date, to: date }, zone);
                (
                    (day_number(date), day_number(date)),
                    rest.find(|&row| !bounds.contains(&times[row])),
                )
            } else {
                ((day_number(Days::ALL.from), day_number(Days::ALL.to)), None)
            };
            let end = end.unwrap_or(stretch.end);
            each(&account, span, start..end);
            start = end;
        }
    }
}

impl Slots {
    pub fn add(&mut self, rows: &RecordBatch, table: &Table, zone: &Zone) {
        each_stretch(rows, table, zone, |account, span, _| self.insert(account, &[span]));
    }

    fn insert(&mut self, account: &AccountId, spans: &[Span]) {
        let held = self.0.entry(account.clone()).or_default();
        for span in spans {
            if let Err(place) = held.binary_search(span) {
                held.insert(place, *span);
            }
        }
    }

    pub fn union<'a>(all: impl IntoIterator<Item = &'a Slots>) -> Self {
        let mut union = Self::default();
        for (account, spans) in all.into_iter().flat_map(|slots| &slots.0) {
            union.insert(account, spans);
        }
        union
    }

    pub fn contains(&self, account: &AccountId, span: Span) -> bool {
        self.0.get(account).is_some_and(|spans| spans.binary_search(&span).is_ok())
    }

    /// A period of this account that shares days with `span` without being the same.
    pub fn cutting(&self, account: &AccountId, span: Span) -> Option<Span> {
        let spans = self.0.get(account)?;
        let earlier = &spans[..spans.partition_point(|other| other.0 <= span.1)];
        earlier.iter().rfind(|other| **other != span && other.1 >= span.0).copied()
    }

    /// For each row, whether it lies outside these slots.
    pub fn spares(&self, rows: &RecordBatch, table: &Table, zone: &Zone) -> Vec<bool> {
        let mut spared = vec![true; rows.num_rows()];
        each_stretch(rows, table, zone, |account, span, rows| {
            spared[rows].fill(!self.contains(account, span))
        });
        spared
    }

    pub fn first_days(&self) -> BTreeSet<i32> {
        self.0.values().flatten().map(|span| span.0).collect()
    }

    /// From the first day held to the last.
    pub fn extent(&self) -> Option<Span> {
        self.0.values().flatten().copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The stored rows that could fall in these slots, or cut one of their periods.
    pub fn selection(&self, table: &Table, zone: &Zone) -> Selection {
        let times = match self.extent() {
            Some(extent) if table.time.is_some() => time_bounds(table, days_of(extent), zone),
            _ => Selection::ALL.times,
        };
        Selection { accounts: Some(self.0.keys().cloned().collect()), times }
    }
}

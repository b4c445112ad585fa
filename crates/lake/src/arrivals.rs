//! The ledger's record of which days have arrived, and for whom.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shukei_model::{Complete, Table, Zone, day_number};

use crate::slots::Slots;

/// Stands for every account.
const EVERYONE: &str = "";
const MOST_LISTED: usize = 1000;

/// The accounts that a day must be complete for.
#[derive(Debug, Clone, Copy)]
pub enum Whose<'a> {
    Everyone,
    /// Those among them that are `agencies` count only if they have rows of their own.
    Accounts {
        accounts: &'a [String],
        agencies: &'a [String],
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Arrivals {
    /// By account, the days that its own loads have held.
    loaded: BTreeMap<String, Vec<Held>>,
    closed: BTreeMap<String, Vec<Held>>,
    /// In a table of timestamps, the microsecond that its data has reached.
    reached: Option<i64>,
    /// A load held too many accounts to list, so there are some that `loaded` does not know.
    has_unlisted: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Held {
    first: i32,
    last: i32,
    /// When they were loaded, unless they had ended in every zone by then.
    at: Option<Timestamp>,
}

impl Held {
    /// The last of its days that had ended in `zone` when it was loaded.
    fn last_complete(self, zone: &Zone) -> Option<i32> {
        let last = self.at.map_or(self.last, |at| self.last.min(day_number(zone.date_at(at)) - 1));
        (last >= self.first).then_some(last)
    }
}

impl Arrivals {
    pub fn record(
        &mut self,
        table: &Table,
        slots: &Slots,
        latest_time: Option<i64>,
        now: Timestamp,
    ) {
        if slots.0.len() > MOST_LISTED {
            self.has_unlisted = true;
        } else {
            slots
                .0
                .keys()
                .for_each(|account| _ = self.loaded.entry(account.to_string()).or_default());
        }
        if table.has_timestamps() {
            self.reached = self.reached.max(latest_time);
        } else if let Some(first) = slots.0.keys().next().filter(|_| table.range_column().is_some())
        {
            let account = if slots.0.len() > 1 { EVERYONE.to_owned() } else { first.to_string() };
            // A day lasts until noon UTC of the next one in the westernmost zone.
            let ended_everywhere = (now.as_second() - 12 * 3600).div_euclid(86_400) as i32 - 1;
            let spans: std::collections::BTreeSet<_> = slots.0.values().flatten().collect();
            let parts = spans.into_iter().flat_map(|&(first, last)| {
                [
                    Held { first, last: last.min(ended_everywhere), at: None },
                    Held { first: first.max(ended_everywhere + 1), last, at: Some(now) },
                ]
            });
            merge(self.loaded.entry(account).or_default(), parts);
        }
    }

    /// Says whether the day was still open.
    pub fn close(&mut self, day: i32, account: Option<&str>) -> bool {
        let list = self.closed.entry(account.unwrap_or(EVERYONE).to_owned()).or_default();
        let was_open = !list.iter().any(|held| (held.first..=held.last).contains(&day));
        merge(list, std::iter::once(Held { first: day, last: day, at: None }));
        was_open
    }

    pub fn latest_complete(
        &self,
        table: &Table,
        up_to: i32,
        whose: Whose,
        zone: &Zone,
    ) -> Option<i32> {
        let automatic = table.complete == Complete::Auto;
        let lists = || std::iter::once(&self.closed).chain(automatic.then_some(&self.loaded));
        let of = |account: &str| {
            let held = lists()
                .filter_map(|lists| lists.get(account))
                .flatten()
                .filter(|held| held.first <= up_to);
            held.filter_map(|held| held.last_complete(zone)).max().map(|last| last.min(up_to))
        };
        let reached = self
            .reached
            .filter(|_| automatic)
            .and_then(|time| Timestamp::from_microsecond(time).ok());
        let for_everyone =
            of(EVERYONE).max(reached.map(|time| (day_number(zone.date_at(time)) - 1).min(up_to)));
        let for_each = match whose {
            _ if for_everyone == Some(up_to) => None,
            Whose::Everyone if self.has_unlisted => None,
            Whose::Everyone => {
                self.loaded.keys().filter(|id| *id != EVERYONE).map(|id| of(id)).min()
            }
            Whose::Accounts { accounts, agencies } => {
                let counts = |id: &&String| !agencies.contains(id) || self.loaded.contains_key(*id);
                accounts.iter().filter(counts).map(|id| of(id)).min()
            }
        };
        for_everyone.max(for_each.flatten())
    }

    pub fn forget_loads(&mut self) {
        (self.loaded, self.reached, self.has_unlisted) = Default::default();
    }
}

/// Keeps the list short by joining neighbours and dropping what a later load says better.
fn merge(list: &mut Vec<Held>, new: impl Iterator<Item = Held>) {
    let mut all: Vec<Held> =
        list.drain(..).chain(new).filter(|held| held.first <= held.last).collect();
    all.sort_by_key(|held| (held.at.map(std::cmp::Reverse), held.first));
    for held in all {
        let is_known =
            list.iter().any(|known| known.first <= held.first && held.last <= known.last);
        match list.last_mut() {
            _ if is_known => {}
            Some(last) if last.at == held.at && held.first <= last.last + 1 => {
                last.last = held.last
            }
            _ => list.push(held),
        }
    }
}

//! Which days of a table are complete, so that a scheduled report may cover them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use shukei_model::{Complete, Days, Table, Zone, date_of_day, day_number};

use crate::commit::Change;
use crate::load::Slots;
use crate::writer::NewFiles;
use crate::{AccountId, Lake, LakeError, Result, Snapshot};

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

impl Snapshot {
    pub fn is_complete(&self, day: Date, whose: Whose, zone: &Zone) -> bool {
        self.latest_complete(day_number(day), whose, zone) == Some(day_number(day))
    }

    pub fn complete_through(&self, whose: Whose, zone: &Zone) -> Option<Date> {
        self.latest_complete(day_number(Days::ALL.to), whose, zone).map(date_of_day)
    }

    fn latest_complete(&self, up_to: i32, whose: Whose, zone: &Zone) -> Option<i32> {
        let arrivals = &self.ledger.arrivals;
        let automatic = self.table.complete == Complete::Auto;
        let lists =
            || std::iter::once(&arrivals.closed).chain(automatic.then_some(&arrivals.loaded));
        let of = |account: &str| {
            let held = lists()
                .filter_map(|lists| lists.get(account))
                .flatten()
                .filter(|held| held.first <= up_to);
            held.filter_map(|held| held.last_complete(zone)).max().map(|last| last.min(up_to))
        };
        let reached = arrivals
            .reached
            .filter(|_| automatic)
            .and_then(|time| Timestamp::from_microsecond(time).ok());
        let for_everyone =
            of(EVERYONE).max(reached.map(|time| (day_number(zone.date_at(time)) - 1).min(up_to)));
        let for_each = match whose {
            _ if for_everyone == Some(up_to) => None,
            Whose::Everyone if arrivals.has_unlisted => None,
            Whose::Everyone => {
                arrivals.loaded.keys().filter(|id| *id != EVERYONE).map(|id| of(id)).min()
            }
            Whose::Accounts { accounts, agencies } => {
                let counts =
                    |id: &&String| !agencies.contains(id) || arrivals.loaded.contains_key(*id);
                accounts.iter().filter(counts).map(|id| of(id)).min()
            }
        };
        for_everyone.max(for_each.flatten())
    }
}

impl Lake {
    /// Declares a day complete, for one account or for all, and gives the table's new version.
    pub fn close(&self, table: &Arc<Table>, day: Date, account: Option<&str>) -> Result<u64> {
        let name = &table.name;
        if table.range_column().is_none() {
            return Err(LakeError::Refused(format!(
                "`{name}` has no `time`, so it has no days to close"
            )));
        }
        if let Some(account) = account
            .filter(|account| account.is_empty() || AccountId::parse(account, table).is_none())
        {
            return Err(LakeError::Refused(format!(
                "{account:?} cannot be an account of `{name}`"
            )));
        }
        let _turn = self.write_turn(table)?;
        let base = self.snapshot(table)?;
        let (added, mut ledger) = (NewFiles::new(&base, true), base.ledger.clone());
        ledger.definition =
            crate::ledger::Definition { key: ledger.definition.key, ..added.definition.clone() };
        let held = Held { first: day_number(day), last: day_number(day), at: None };
        merge(
            ledger.arrivals.closed.entry(account.unwrap_or(EVERYONE).to_owned()).or_default(),
            std::iter::once(held),
        );
        self.commit(Change { added, removed: Vec::new(), ledger, changes_rows: false })
    }
}

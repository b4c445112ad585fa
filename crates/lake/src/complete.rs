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

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Arrivals {
    /// By account, the days that loads have held.
    loaded: BTreeMap<String, Vec<Held>>,
    closed: BTreeMap<String, Vec<Held>>,
    /// In a table of timestamps, the microsecond that its data has reached.
    reached: Option<i64>,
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
        if table.has_timestamps() {
            // One event with a wrong year must not complete the days to come.
            self.reached = self.reached.max(latest_time.map(|time| time.min(now.as_microsecond())));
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
        (self.loaded, self.reached) = Default::default();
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
    /// Whether `day`, in `zone`, is complete for all of `accounts`, or for every account.
    pub fn is_complete(&self, day: Date, accounts: Option<&[String]>, zone: &Zone) -> bool {
        self.latest_complete(day_number(day), accounts, zone) == Some(day_number(day))
    }

    /// The latest day that is complete for all of `accounts`.
    pub fn complete_through(&self, accounts: Option<&[String]>, zone: &Zone) -> Option<Date> {
        self.latest_complete(day_number(Days::ALL.to), accounts, zone).map(date_of_day)
    }

    fn latest_complete(&self, up_to: i32, accounts: Option<&[String]>, zone: &Zone) -> Option<i32> {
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
        // An account that never had a file of its own, such as an agency, holds nobody up.
        let known = || [&arrivals.closed, &arrivals.loaded];
        let for_each = match accounts {
            Some(accounts) => accounts
                .iter()
                .filter(|id| known().iter().any(|lists| lists.contains_key(*id)))
                .map(|id| of(id))
                .min(),
            None if arrivals.loaded.contains_key(EVERYONE) || arrivals.reached.is_some() => None,
            None => known()
                .into_iter()
                .flat_map(BTreeMap::keys)
                .filter(|id| *id != EVERYONE)
                .map(|id| of(id))
                .min(),
        };
        let shares_loads = |id: &String| !known().iter().any(|lists| lists.contains_key(id));
        let has_shared_loads = arrivals.loaded.contains_key(EVERYONE) || arrivals.reached.is_some();
        let some_depend_on_shared =
            has_shared_loads && accounts.is_some_and(|accounts| accounts.iter().any(shares_loads));
        for_everyone.max(for_each.flatten().filter(|_| !some_depend_on_shared))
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

//! Which days of a table are complete, so that a scheduled report may cover them.

use std::sync::Arc;

use jiff::civil::Date;
use shukei_model::{Days, Table, Zone, date_of_day, day_number};

use crate::commit::Change;
use crate::writer::NewFiles;
use crate::{AccountId, Lake, LakeError, Result, Snapshot, Whose};

impl Snapshot {
    pub fn is_complete(&self, day: Date, whose: Whose, zone: &Zone) -> bool {
        self.ledger.arrivals.latest_complete(&self.table, day_number(day), whose, zone)
            == Some(day_number(day))
    }

    pub fn complete_through(&self, whose: Whose, zone: &Zone) -> Option<Date> {
        self.ledger
            .arrivals
            .latest_complete(&self.table, day_number(Days::ALL.to), whose, zone)
            .map(date_of_day)
    }
}

impl Lake {
    /// Declares a day complete, for one account or for all, and gives the table's new version.
    pub fn close(&self, table: &Arc<Table>, day: Date, account: Option<&str>) -> Result<u64> {
        let name = &table.name;
        if table.is_unfilled() {
            return Err(LakeError::Refused(format!("`{name}` has not been filled yet")));
        } else if table.range_column().is_none() {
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
        self.change(table, || {
            let base = self.snapshot(table)?;
            let (added, mut ledger) = (NewFiles::new(&base, true), base.ledger.clone());
            ledger.definition = crate::ledger::Definition {
                key: ledger.definition.key,
                ..added.definition.clone()
            };
            if !ledger.arrivals.close(day_number(day), account)
                && let Some(version) = base.version
            {
                return Ok(version);
            }
            let what = format!(
                "close of {day}{}",
                account.map(|id| format!(" for {id}")).unwrap_or_default()
            );
            self.commit(Change {
                added,
                restored: Vec::new(),
                removed: Vec::new(),
                ledger,
                changes_rows: false,
                what,
            })
        })
    }
}

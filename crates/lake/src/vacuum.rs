//! Forgets a table's old versions, and deletes the files that only they had.

use std::time::{Duration, SystemTime};

use deltalake_core::operations::vacuum::VacuumMode;
use deltalake_core::protocol::checkpoints::cleanup_expired_logs_for;
use jiff::Timestamp;
use shukei_model::limits;

use crate::{Lake, Result, Snapshot, ledger, table_folder};

/// How long a replaced file stays. It is Delta's default.
pub(crate) const LONGEST_KEPT: Duration = Duration::from_hours(7 * 24);
/// However many versions have come since, for the reports that are still reading.
const SHORTEST_KEPT: Duration = Duration::from_mins(10);
/// Versions are listed for longer than they can be read. It is Delta's default too.
const LONGEST_LISTED: Duration = Duration::from_hours(30 * 24);
const VACUUM_EVERY: Duration = Duration::from_hours(1);

fn is_older(time: SystemTime, age: Duration) -> bool {
    time.elapsed().is_ok_and(|elapsed| elapsed > age)
}

fn most_versions(snapshot: &Snapshot) -> u64 {
    snapshot.table.versions.map_or(limits::TABLE_VERSIONS, u64::from)
}

impl Lake {
    /// How far back the table's latest `versions` go. Events make a version a second, and a week of
    /// those would be millions of files, with every checkpoint naming each that was replaced.
    pub(crate) fn span_of_versions(&self, snapshot: &Snapshot) -> Duration {
        let oldest =
            snapshot.version.and_then(|latest| latest.checked_sub(most_versions(snapshot)));
        let made_at =
            oldest.and_then(|oldest| Some(self.version(&snapshot.table, oldest).ok()?.at));
        made_at.map_or(LONGEST_LISTED, |at| {
            let age = Timestamp::now().duration_since(at).try_into().unwrap_or_default();
            SHORTEST_KEPT.max(age).min(LONGEST_LISTED)
        })
    }

    pub(crate) fn vacuum_if_due(&self, snapshot: &Snapshot) -> Result<()> {
        let Some(version) = snapshot.version else { return Ok(()) };
        let stamp = self.locks.join(format!("{}.vacuumed", snapshot.table.name));
        let round = (version / (most_versions(snapshot) / 10).max(10)).to_string();
        let last = stamp.metadata().and_then(|stamp| stamp.modified());
        if last.is_ok_and(|last| !is_older(last, VACUUM_EVERY))
            && std::fs::read_to_string(&stamp)? == round
        {
            return Ok(());
        }
        let listed = self.span_of_versions(snapshot);
        let (log, cutoff) =
            (snapshot.delta.log_store(), (Timestamp::now() - listed).as_millisecond());
        self.delete_replaced_files(snapshot, listed.min(LONGEST_KEPT))?;
        self.delete_ledgers(snapshot, listed.min(LONGEST_KEPT))?;
        self.runtime.block_on(cleanup_expired_logs_for(version, &*log, cutoff))?;
        Ok(std::fs::write(stamp, round)?)
    }

    fn delete_replaced_files(&self, snapshot: &Snapshot, kept: Duration) -> Result<()> {
        // A dry run, since a real one adds two versions to the table for no change in it.
        let vacuum = (snapshot.delta.clone().vacuum())
            .with_mode(VacuumMode::Full)
            .with_retention_period(chrono::TimeDelta::seconds(kept.as_secs() as i64))
            .with_enforce_retention_duration(false)
            .with_dry_run(true);
        for path in self.runtime.block_on(vacuum.into_future())?.1.files_deleted {
            self.storage.delete(&format!("{}/{path}", table_folder(&snapshot.table)))?;
        }
        Ok(())
    }

    fn delete_ledgers(&self, snapshot: &Snapshot, kept: Duration) -> Result<()> {
        let folder = format!("{}/{}", table_folder(&snapshot.table), ledger::FOLDER);
        let mut ledgers = self.storage.list(&folder)?;
        ledgers.retain(|ledger| is_older(ledger.modified, kept));
        ledgers.sort_by_key(|ledger| ledger.modified);
        // The newest of the old ones belongs to the version that stood when the retention began.
        ledgers.pop();
        ledgers.retain(|old| {
            !snapshot.ledger_name.as_ref().is_some_and(|own| old.name.ends_with(own))
        });
        Ok(ledgers.iter().try_for_each(|ledger| self.storage.delete(&ledger.name))?)
    }
}

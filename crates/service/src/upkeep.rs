//! What keeps a deployment from growing or sticking, with nobody looking after it.

use std::time::Duration;

use crate::{Result, Service};
use shukei_bus::Bus;
use shukei_db::sql;
use shukei_jobs::millis;

const SWEEP_EVERY: Duration = Duration::from_mins(1);
const CLEAN_EVERY: Duration = Duration::from_hours(1);
/// Longer than any batch may run, so a file this old that no job names never will be named.
const ORPHAN_AGE: Duration = Duration::from_hours(2);
const AUDIT_KEPT: Duration = Duration::from_hours(400 * 24);

impl Service {
    /// Never returns, unless it cannot start.
    pub(crate) async fn keep_up(&self) -> Result<()> {
        tokio::select! {
            Err(error) = self.jobs.relay(&self.bus), if !self.bus.is_embedded() => Err(error.into()),
            never = self.sweep_and_clean() => match never {},
        }
    }

    async fn sweep_and_clean(&self) -> ! {
        loop {
            let period =
                SWEEP_EVERY.min(self.settings().project().retention).max(Duration::from_secs(1));
            self.clock.sleep_until(Some(self.clock.now() + period)).await;
            if let Err(error) = self.sweep().await.and(self.clean_if_due().await) {
                tracing::error!(%error, "upkeep failed, and will be tried again");
            }
        }
    }

    async fn sweep(&self) -> Result<()> {
        self.jobs.sweep().await?;
        // A load that died just after its commit told nobody.
        if self
            .jobs
            .backlog()
            .await?
            .iter()
            .any(|backlog| backlog.state == shukei_jobs::State::Waiting)
        {
            for table in self.settings().project().tables.values() {
                self.announce_version(table.clone()).await?;
            }
        }
        Ok(())
    }

    /// Applies retention, unless some process has done so lately.
    pub async fn clean_if_due(&self) -> Result<()> {
        let (retention, now) = (self.settings().project().retention, self.clock.now());
        if !self.jobs.take_duty("cleaning", CLEAN_EVERY.min(retention)).await? {
            return Ok(());
        }
        let mut in_use = self.jobs.objects().await?;
        let mut freed = std::collections::HashSet::new();
        if self.jobs.delete_finished_before(now - retention).await? > 0 {
            freed = std::mem::replace(&mut in_use, self.jobs.objects().await?);
        }
        let cleaning = self.blocking(move |service| -> Result<()> {
            // A write that died between its commit and its history's left the history behind.
            for table in service
                .settings_for(|project, table| project.tables[table].history)
                .project()
                .tables
                .values()
            {
                let _ = service
                    .lake
                    .record_history(table)
                    .inspect_err(|error| tracing::warn!(%error, "a history is behind"));
            }
            let storage = service.lake.storage();
            let is_older = |modified, age| {
                jiff::Timestamp::try_from(modified).is_ok_and(|modified| modified + age < now)
            };
            let listed = storage.list(&service.reports_folder)?.into_iter();
            let orphans =
                listed.filter(|file| is_older(file.modified, ORPHAN_AGE)).map(|file| file.name);
            let mut unused = orphans.chain(freed).filter(|name| !in_use.contains(name));
            Ok(unused.try_for_each(|name| storage.delete(&name))?)
        });
        cleaning.await?;
        Bus::forget_old(&self.db, now).await?;
        self.jobs.forget_old_activity().await?;
        let old_sessions = sql("DELETE FROM sessions WHERE expires_at < ?").bind(millis(now));
        let old_entries = sql(
            "DELETE FROM audit WHERE id < coalesce((SELECT id FROM audit WHERE at >= ? ORDER BY id LIMIT 1), 9223372036854775807)",
        );
        let unused_clocks = sql(
            "DELETE FROM clocks WHERE NOT EXISTS (SELECT 1 FROM schedules WHERE clock_id = clocks.id)",
        );
        let cleaning = self.db.write(move |tx| async move {
            tx.execute(old_entries.bind(millis(now - AUDIT_KEPT))).await?;
            tx.execute(old_sessions).await?;
            tx.execute(unused_clocks).await
        });
        Ok(cleaning.await.map(drop)?)
    }
}

//! What the scheduler does for pipelines: their crons, and watching for their files.

use std::time::Duration;

use jiff::Timestamp;
use notify::{RecursiveMode, Watcher};
use shukei_db::{Topic, sql};
use shukei_jobs::{millis, time_of};
use shukei_model::{Pipeline, limits};
use shukei_pipeline::Parameters;
use shukei_pipeline::files::Pattern;

use super::Run;
use super::arrivals::SETTLE;
use crate::settings::Settings;
use crate::{Result, Service};

const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// How often files are listed, for those whose events never came.
const LIST_EVERY: Duration = Duration::from_mins(1);

impl Service {
    pub(crate) async fn keep_triggers(&self) -> Result<()> {
        let mut edits = self.db.listen(Topic::Schedules)?;
        loop {
            let settings = self.settings();
            let project = settings.project();
            let triggers = project.pipelines.iter().map(|(name, pipeline)| {
                futures::future::join(
                    self.keep_cron(&settings, name, pipeline),
                    self.keep_watch(name, pipeline),
                )
            });
            let edited = async {
                let is_same = |now: &Settings| {
                    (&now.project().pipelines, &now.project().timezone)
                        == (&project.pipelines, &project.timezone)
                };
                while is_same(&self.settings()) {
                    edits.next().await;
                }
            };
            tokio::select! {
                _ = futures::future::join_all(triggers), if !project.pipelines.is_empty() => {}
                () = edited => {}
            }
        }
    }

    async fn keep_cron(&self, settings: &Settings, name: &str, pipeline: &Pipeline) -> ! {
        loop {
            let next = self.fire_cron(settings, name, pipeline).await.unwrap_or_else(|error| {
                tracing::error!(%error, pipeline = name, "a pipeline could not be started, and will be tried again");
                Some(self.clock.now() + AFTER_FAILURE)
            });
            self.clock.sleep_until(next).await;
        }
    }

    /// Starts one run for each date that has come due, and says when the next will.
    async fn fire_cron(
        &self,
        settings: &Settings,
        name: &str,
        pipeline: &Pipeline,
    ) -> Result<Option<Timestamp>> {
        let (Some(cron), now) = (settings.cron_of(pipeline), self.clock.now()) else {
            return Ok(None);
        };
        // A new or edited cron makes up for nothing.
        let mark = format!("cron {name} {}", pipeline.trigger.cron.as_deref().unwrap_or_default());
        let fired = self
            .db
            .read_one(sql("SELECT value FROM marks WHERE name = ?").bind(mark.as_str()))
            .await?;
        let fired_up_to = fired.map(|row| row.get(0).map(time_of)).transpose()?.unwrap_or(now);
        let zone = &settings.project().timezone;
        let on_the_day_before = |due: &Timestamp| {
            cron.latest_up_to(zone.start_of(zone.date_at(*due)) - Duration::from_secs(1))
        };
        let missed = std::iter::successors(cron.latest_up_to(now), on_the_day_before)
            .take_while(|&due| due > fired_up_to);
        for due in missed.take(limits::CATCH_UP).collect::<Vec<_>>().into_iter().rev() {
            let parameters = Parameters::new(settings.date_at(pipeline, due), None);
            // Runs that are slower than their cron must not pile up.
            let same = self.latest_run(name, |earlier| earlier.date == parameters.date).await?;
            if same.is_none_or(|run| run.state.is_finished() || run.cause != "cron") {
                let once_key = format!("run {name} {}", millis(due));
                self.jobs
                    .enqueue(vec![Run::new(name, parameters, "cron").batch(Some(once_key))])
                    .await?;
            }
        }
        let moved = sql("INSERT INTO marks (name, value) VALUES (?, ?)
             ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE marks.value < excluded.value");
        self.db.execute(moved.bind(mark).bind(millis(now))).await?;
        Ok(cron.next_after(now))
    }

    async fn keep_watch(&self, name: &str, pipeline: &Pipeline) -> ! {
        let Some(files) = &pipeline.trigger.files else { std::future::pending::<!>().await };
        let ((changed, mut changes), mut known) = (tokio::sync::watch::channel(()), None);
        loop {
            // Started afresh each time, since the folder may have been replaced.
            let watcher = Pattern::of_trigger(files).ok().filter(|pattern| !pattern.is_remote()).map(|pattern| {
                self.watch(&pattern, changed.clone())
                    .inspect_err(|error| tracing::warn!(%error, pipeline = name, "its files are only listed now and then"))
            });
            let until = self.clock.now() + LIST_EVERY;
            while self.clock.now() < until {
                changes.mark_unchanged();
                let next = match self.start_for_new_files(name, &mut known).await {
                    Ok((_, has_unsettled)) if has_unsettled => self.clock.now() + 5 * SETTLE,
                    Ok(_) => until,
                    Err(error) => {
                        tracing::error!(%error, pipeline = name, "its files could not be listed");
                        self.clock.now() + AFTER_FAILURE
                    }
                };
                tokio::select! {
                    _ = changes.changed() => tokio::time::sleep(SETTLE + SETTLE / 4).await,
                    () = self.clock.sleep_until(Some(next.min(until))) => {}
                }
            }
            drop(watcher);
        }
    }

    fn watch(
        &self,
        pattern: &Pattern,
        changed: tokio::sync::watch::Sender<()>,
    ) -> notify::Result<impl Watcher + use<>> {
        use notify::event::{AccessKind, AccessMode, EventKind};
        let (folder, is_deep) = pattern.folder();
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                let is_read = |kind: EventKind| {
                    kind.is_access()
                        && kind != EventKind::Access(AccessKind::Close(AccessMode::Write))
                };
                if !event.is_ok_and(|event| is_read(event.kind)) {
                    changed.send_replace(());
                }
            })?;
        std::fs::create_dir_all(self.folder.join(folder))?;
        let depth = if is_deep { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive };
        watcher.watch(&self.folder.join(folder), depth).map(|()| watcher)
    }
}

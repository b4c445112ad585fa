//! Seeing runs through, with no server needed.

use std::collections::VecDeque;

use shukei_db::Topic;
use shukei_jobs::{Event, JobId};
use tokio::sync::watch;

use super::{LANES, RunRequest, RunView, after_key};
use crate::{Caller, Result, Service, ServiceError};

impl Service {
    /// Starts runs, `at_once` at a time, and works on pipelines until those and the runs that
    /// follow them have finished. `watch` sees each run whenever it may have changed.
    pub async fn see_runs_through(
        &self,
        caller: &Caller,
        name: &str,
        (requests, at_once): (Vec<RunRequest>, usize),
        watch: impl FnMut(&RunView),
    ) -> Result<Vec<RunView>> {
        caller.require_admin()?;
        let (stop, (outages, outage)) = (self.stopping.child_token(), watch::channel(None));
        let lanes = self.lanes().into_iter().filter(|lane| lane.name.starts_with(LANES)).collect();
        let working = self.work(lanes, None, stop.clone(), move |event| {
            if let Event::Outage(why) = event {
                outages.send_replace(Some(why.to_owned()));
            }
        });
        let waiting = async {
            let _stop_working = stop.clone().drop_guard();
            self.wait_for_runs(caller, name, (requests, at_once), outage, watch).await
        };
        let (worked, finished) = tokio::join!(working, waiting);
        worked.and(finished)
    }

    async fn wait_for_runs(
        &self,
        caller: &Caller,
        name: &str,
        (requests, at_once): (Vec<RunRequest>, usize),
        mut outage: watch::Receiver<Option<String>>,
        mut watch: impl FnMut(&RunView),
    ) -> Result<Vec<RunView>> {
        let (settings, mut changes) = (self.settings(), self.db.listen(Topic::Finished)?);
        let (mut requests, mut finished, mut unfinished) =
            (VecDeque::from(requests), Vec::new(), VecDeque::<JobId>::new());
        let is_plain = |request: &RunRequest| {
            request.file.is_none() && request.from.is_none() && request.date.is_none()
        };
        // Asked for no file in particular, a pipeline that files trigger takes those that are new.
        if settings.pipeline(name)?.trigger.files.is_some() && requests.iter().all(is_plain) {
            requests.clear();
            unfinished.extend(self.start_for_new_files(name, &mut Default::default()).await?.0);
            let taken_before = self
                .unfinished_runs(name)
                .await?
                .into_iter()
                .filter(|run| !unfinished.contains(run));
            unfinished.extend(taken_before.collect::<Vec<_>>());
        }
        while !requests.is_empty() || !unfinished.is_empty() {
            while unfinished.len() < at_once
                && let Some(request) = requests.pop_front()
            {
                unfinished.push_back(self.start_run(caller, name, request).await?);
            }
            let count = finished.len();
            for _ in 0..unfinished.len().min(at_once) {
                let run =
                    self.run_view(caller, unfinished.pop_front().expect("it was counted")).await?;
                watch(&run);
                if !run.state.is_finished() || run.is_notifying {
                    unfinished.push_back(run.id);
                    continue;
                }
                for other in settings.project().pipelines.keys() {
                    unfinished.extend(
                        self.jobs.with_once_key(&after_key(run.id, other)).await?.map(|job| job.id),
                    );
                }
                finished.push(run);
            }
            unfinished.make_contiguous().sort_unstable();
            if finished.len() == count {
                tokio::select! {
                    _ = changes.next() => {}
                    Ok(why) = outage.wait_for(Option::is_some) => return Err(ServiceError::Unavailable(why.clone().unwrap_or_default())),
                    () = self.stopping.cancelled() => {
                        return Err(ServiceError::Unavailable("stopped; a server, or the next `shukei run`, goes on with it".to_owned()));
                    }
                }
            }
        }
        Ok(finished)
    }
}

//! Files that start runs. Each version of a file starts one, however Shukei hears of it and however often.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use shukei_db::sql;
use shukei_jobs::JobId;
use shukei_pipeline::Parameters;
use shukei_pipeline::bucket_events::Notice;
use shukei_pipeline::files::{Listed, Pattern, Places};

use super::Run;
use crate::settings::Settings;
use crate::{Caller, Result, Service, ServiceError};

/// How long a file on disk must have been left alone, since a writer may open it again.
pub(super) const SETTLE: Duration = Duration::from_millis(200);
const FILES_PER_COMMIT: usize = 256;

/// By file, the version that has started a run. It is read from the store when first needed.
pub(super) type Known = Option<HashMap<String, String>>;

fn pattern_of(settings: &Settings, name: &str) -> Result<Pattern> {
    let files = settings.pipeline(name)?.trigger.files.as_ref();
    Ok(Pattern::of_trigger(
        files.ok_or_else(|| ServiceError::Conflict(format!("files do not trigger `{name}`")))?,
    )?)
}

impl Service {
    fn places<'a>(&'a self, settings: &'a Settings) -> Places<'a> {
        Places { project: settings.project(), folder: &self.folder, scratch: self.lake.scratch() }
    }

    /// Gives the runs, and whether some file is still being written.
    pub(super) async fn start_for_new_files(
        &self,
        name: &str,
        known: &mut Known,
    ) -> Result<(Vec<JobId>, bool)> {
        let (settings, is_first_look) = (self.settings(), known.is_none());
        let pattern = pattern_of(&settings, name)?;
        let known = match known {
            Some(known) => known,
            none => {
                let rows = self
                    .db
                    .read(sql("SELECT file, version FROM arrivals WHERE pipeline = ?").bind(name))
                    .await?;
                none.insert(
                    rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<_>>()?,
                )
            }
        };
        let (is_remote, own) = (pattern.is_remote(), settings.clone());
        let mut new = self.blocking(move |service| service.places(&own).find(&pattern)).await?;
        new.retain(|file| known.get(&file.name) != Some(&file.version));
        let found = new.len();
        if !is_remote && found > 0 {
            // A command looks only once, perhaps just after the file was written.
            let is_settled = move |file: &Listed| {
                is_first_look || !file.modified.elapsed().is_ok_and(|age| age < SETTLE)
            };
            new.retain(is_settled);
            new = self.blocking(move |service| service.places(&settings).finished(new)).await;
        }
        let (has_unsettled, runs) = (new.len() < found, self.start_for(name, &mut new).await?);
        known.extend(new.into_iter().map(|file| (file.name, file.version)));
        Ok((runs, has_unsettled))
    }

    async fn start_for(&self, name: &str, files: &mut [Listed]) -> Result<Vec<JobId>> {
        let (settings, mut started) = (self.settings(), Vec::new());
        let pipeline = settings.pipeline(name)?;
        files.sort_by(|a, b| (a.modified, &a.name).cmp(&(b.modified, &b.name)));
        for some in files.chunks(FILES_PER_COMMIT) {
            let runs = some.iter().map(|file| {
                let date = Pattern::date_in(&pipeline.trigger, &file.name).unwrap_or(settings.date_at(pipeline, self.clock.now()));
                let note = sql("INSERT INTO arrivals (pipeline, file, version) VALUES (?, ?, ?)
                     ON CONFLICT (pipeline, file) DO UPDATE SET version = excluded.version WHERE arrivals.version <> excluded.version");
                let run = Run::new(name, Parameters::new(date, Some(file.name.clone())), "file");
                (note.bind(name).bind(file.name.as_str()).bind(file.version.as_str()), run.batch(None))
            });
            let (runs, jobs) = (runs.collect::<Vec<_>>(), self.jobs.clone());
            let starting = self.db.write(|tx| async move {
                let mut ids = Vec::new();
                for (note, run) in runs {
                    if tx.execute(note).await? > 0 {
                        ids.extend(jobs.enqueue_one(&tx, run).await?);
                    }
                }
                Ok(ids)
            });
            started.extend(starting.await?);
            self.jobs.announce_work();
        }
        Ok(started)
    }

    /// What a bucket sends with its events. It allows nothing else, so a bucket need hold no key.
    pub async fn events_token(&self, caller: &Caller, name: &str) -> Result<String> {
        caller.require_admin()?;
        pattern_of(&self.settings(), name)?;
        Ok(format!(
            "she_{}",
            BASE64_URL_SAFE_NO_PAD.encode(self.sign(&format!("events {name}")).await?)
        ))
    }

    /// Takes the pipeline's token, or an admin key.
    pub async fn authenticate_events(&self, name: &str, secret: &str) -> Result<()> {
        if !secret.starts_with("she_") {
            return self.authenticate(secret).await?.require_admin();
        }
        match self.events_token(&Caller::OPERATOR, name).await {
            // Hashes are compared, so that the time taken tells nothing of the token.
            Ok(token) if Sha256::digest(&token) == Sha256::digest(secret) => Ok(()),
            Err(error @ ServiceError::Unavailable(_)) => Err(error),
            _ => Err(ServiceError::Unauthenticated),
        }
    }

    /// Looks at the files that an authenticated event names, if they match the pipeline's pattern,
    /// and returns once the runs of those that are new are durable.
    pub async fn take_bucket_events(&self, name: &str, notice: Notice) -> Result<Vec<JobId>> {
        let settings = self.settings();
        let pattern = pattern_of(&settings, name)?;
        let found = self.blocking(move |service| {
            let matching =
                notice.files.iter().filter(|file| pattern.is_remote() && pattern.matches(file));
            matching
                .filter_map(|file| service.places(&settings).look_at(file).transpose())
                .collect::<Result<Vec<_>, _>>()
        });
        self.start_for(name, &mut found.await?).await
    }
}

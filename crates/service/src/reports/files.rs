//! The files of finished reports: fetching them, exporting them and destroying them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use shukei_formats::write::WriteOptions;
use shukei_jobs::{JobFilter, JobId, State};

use super::{Report, Stored};
use crate::{Caller, Download, Paging, Result, Service, ServiceError};

impl Report {
    pub(super) fn place(&self) -> Result<(&str, &Stored)> {
        self.job.object.as_deref().zip(self.stored.as_ref()).ok_or_else(|| {
            ServiceError::Conflict(format!(
                "report {} is {}, so it has no file",
                self.job.id,
                self.job.state.name()
            ))
        })
    }

    fn file_name(&self) -> String {
        self.order.file_name(self.job.id, self.job.due_at)
    }
}

impl Service {
    pub async fn download(&self, caller: &Caller, id: JobId) -> Result<Download> {
        self.download_as(caller, &self.find_report(caller, id).await?, "report.downloaded").await
    }

    pub(crate) async fn download_as(
        &self,
        caller: &Caller,
        report: &Report,
        action: &'static str,
    ) -> Result<Download> {
        let download = self.open_file(report).await?;
        self.db
            .execute(self.entry(caller, action, report.order.summary()).about(report.job.id))
            .await?;
        Ok(download)
    }

    /// A file that is missing is an error here, before any of an answer has been sent.
    pub(crate) async fn open_file(&self, report: &Report) -> Result<Download> {
        let (name, stored) = report.place()?;
        let (mut object, range) = (self.lake.storage().open(name)?, stored.range());
        if object.is_remote() {
            let range = range.clone();
            object = crate::off_thread(move || object.prefetched(range)).await?;
        }
        Ok(Download {
            name: report.file_name(),
            media_type: WriteOptions::of(&report.order.request).media_type(),
            length: stored.bytes,
            is_at_hand: stored.bytes <= 1 << 16,
            chunks: Box::new(object.chunks(range)),
        })
    }

    /// Writes reports that share an object, which is fetched once.
    fn export(&self, neighbours: &[Report], folder: &Path) -> Result<()> {
        let ranges = neighbours
            .iter()
            .map(|report| Ok(report.place()?.1.range()))
            .collect::<Result<Vec<_>>>()?;
        let all = ranges
            .iter()
            .cloned()
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or_default();
        let object = self.lake.storage().open(neighbours[0].place()?.0)?.prefetched(all)?;
        for (report, range) in neighbours.iter().zip(ranges) {
            let mut file = File::create(folder.join(report.file_name()))?;
            object.clone().chunks(range).try_for_each(|chunk| file.write_all(&chunk?))?;
        }
        Ok(())
    }

    /// Cancels a report that is unfinished, and removes one that is finished.
    pub async fn delete_report(&self, caller: &Caller, id: JobId) -> Result<()> {
        self.find_report(caller, id).await?;
        if self.jobs.cancel(id).await? {
            return Ok(());
        }
        self.remove_report(caller, id).await
    }

    /// Destroys a report's record and file, whether or not it has finished.
    pub async fn remove_report(&self, caller: &Caller, id: JobId) -> Result<()> {
        let mut report = self.find_report(caller, id).await?;
        if !report.job.state.is_finished() && !self.jobs.cancel(id).await? {
            report = self.find_report(caller, id).await?;
        }
        // The record goes first: after a crash between the two, nobody is served a file of zeros.
        self.jobs.remove(id).await?;
        self.db
            .execute(self.entry(caller, "report.deleted", report.order.summary()).about(id))
            .await?;
        if let Some((object, stored)) = report.job.object.zip(report.stored) {
            self.blocking(move |service| service.erase(&object, &stored)).await?;
        }
        Ok(())
    }

    pub(super) fn erase(&self, object: &str, stored: &Stored) -> io::Result<()> {
        if stored.alone {
            self.lake.storage().delete(object)
        } else {
            self.lake.storage().erase(object, stored.range())
        }
    }

    /// Writes every finished report into `folder`, and says how many there were.
    pub async fn export_reports(&self, caller: &Caller, folder: &Path) -> Result<usize> {
        fs::create_dir_all(folder)?;
        let (mut paging, mut count) = (Paging::after(None), 0);
        loop {
            let page = self
                .report_page(
                    caller,
                    JobFilter { state: Some(State::Succeeded), ..Default::default() },
                    &paging,
                )
                .await?;
            count += page.items.len();
            let folder = folder.to_owned();
            let written = self.blocking(move |service| {
                let mut together = page.items.chunk_by(|a, b| a.job.object == b.job.object);
                together.try_for_each(|neighbours| service.export(neighbours, &folder))
            });
            written.await?;
            paging.cursor = page.next;
            if paging.cursor.is_none() {
                let entry =
                    self.entry(caller, "reports.exported", serde_json::json!({"reports": count}));
                // An export is how reports are rescued from a full disk, so it does not need its entry.
                let _ = self.db.execute(entry.about(None)).await;
                return Ok(count);
            }
        }
    }
}

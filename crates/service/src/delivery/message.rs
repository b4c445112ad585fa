//! What recipients are told.

use shukei_deliver::{Attachment, DeliveryError, Letter, Preview};
use shukei_jobs::JobId;

use super::Parcel;
use crate::reports::Report;
use crate::{Service, ServiceError};

/// Shukei's own trouble says nothing about the recipient.
pub(crate) fn our_fault(error: impl Into<ServiceError>) -> DeliveryError {
    DeliveryError::Down(error.into().to_string())
}

impl Service {
    /// The same on every try, and different in every deployment. `about` tells the job from one that
    /// had its id before a backup was restored.
    pub(crate) async fn message_id(
        &self,
        job: JobId,
        about: impl std::fmt::Display,
    ) -> Result<String, DeliveryError> {
        let signature = self.sign(&format!("message {job} {about}")).await.map_err(our_fault)?;
        Ok(format!(
            "msg_{job}_{}",
            signature[..8].iter().map(|byte| format!("{byte:02x}")).collect::<String>()
        ))
    }

    pub(super) async fn send_mail(
        &self,
        job: JobId,
        parcel: &Parcel,
        report: &Report,
    ) -> Result<(), DeliveryError> {
        let settings = self.settings();
        let mailer = settings.mailer()?;
        let mut letter = heading(report, parcel.failure.is_some());
        match &parcel.failure {
            Some(why) => letter.paragraphs.push(format!("This report could not be made: {why}.")),
            None => {
                letter.preview = parcel
                    .preview
                    .as_ref()
                    .and_then(|preview| serde_json::from_str::<Preview>(preview.get()).ok());
                self.enclose(
                    report,
                    u64::from(settings.project().mail.attachment_megabytes) << 20,
                    &mut letter,
                )
                .await?;
            }
        }
        mailer.send(&parcel.to, &self.message_id(job, report.job.created_at).await?, letter).await
    }

    /// Attaches the file, or links to it if it is over `most_bytes`.
    async fn enclose(
        &self,
        report: &Report,
        most_bytes: u64,
        letter: &mut Letter,
    ) -> Result<(), DeliveryError> {
        let rows = report.stored.as_ref().map_or(0, |stored| stored.rows);
        match letter.preview.as_ref().map_or(0, |preview| preview.rows.len()) {
            _ if rows == 0 => {
                letter.preview = None;
                letter.paragraphs.push("There are no rows for these days.".to_owned());
            }
            shown if (shown as u64) < rows => {
                letter.paragraphs.push(format!("These are the first {shown} of {rows} rows."))
            }
            _ => {}
        }
        let file = self
            .open_file(report)
            .await
            .map_err(|error| DeliveryError::Deferred(error.to_string()))?;
        if file.length <= most_bytes {
            let is_small = file.is_at_hand;
            let read = move || {
                file.chunks.collect::<std::io::Result<Vec<_>>>().map(|chunks| chunks.concat())
            };
            let content = if is_small { read() } else { self.blocking(|_| read()).await };
            letter.paragraphs.push(format!("The whole report is attached as {}.", file.name));
            letter.attachment = Some(Attachment {
                name: file.name,
                media_type: file.media_type,
                content: content.map_err(our_fault)?,
            });
        } else if let Some((link, expires)) = self.link_to(report).await.map_err(our_fault)? {
            let (megabytes, until) =
                (file.length as f64 / f64::from(1 << 20), expires.strftime("%Y-%m-%d %H:%M UTC"));
            letter.paragraphs.push(format!(
                "At {megabytes:.1} MB the file is not attached. The link works until {until}."
            ));
            letter.link = Some(("Download the report", link));
        } else {
            letter.paragraphs.push(format!(
                "The file is too large to attach. Fetch it from the API at /v1/reports/{}/file.",
                report.job.id
            ));
        }
        Ok(())
    }

    pub(super) async fn call_webhook(
        &self,
        job: JobId,
        parcel: &Parcel,
        report: &Report,
    ) -> Result<(), DeliveryError> {
        let has_succeeded = report.stored.is_some() && parcel.failure.is_none();
        let link =
            if has_succeeded { self.link_to(report).await.map_err(our_fault)? } else { None };
        let mut data = report.outcome(parcel.failure.as_deref());
        data["url"] = link.map(|(url, _)| url).into();
        let body = serde_json::json!({
            "type": if has_succeeded { "report.succeeded" } else { "report.failed" },
            "timestamp": report.job.finished_at.unwrap_or(report.job.created_at),
            "data": data,
        });
        let secret = self.webhook_key(report.job.owner).await.map_err(our_fault)?;
        self.settings()
            .webhooks
            .send(
                &parcel.to,
                &secret,
                &self.message_id(job, report.job.created_at).await?,
                body.to_string(),
                self.clock.now(),
            )
            .await
    }
}

fn heading(report: &Report, has_failed: bool) -> Letter {
    const ACCOUNTS_NAMED: usize = 5;
    let (order, scope) = (&report.order, &report.order.scope);
    let title = order.occurrence.as_ref().map_or_else(
        || format!("Report on {}", order.request.dataset),
        |occurrence| occurrence.schedule.clone(),
    );
    let accounts = match scope.accounts.as_deref() {
        None => ("Accounts", "all".to_owned()),
        Some([only]) => ("Account", only.clone()),
        Some(many) if many.len() > ACCOUNTS_NAMED => ("Accounts", many.len().to_string()),
        Some(few) => ("Accounts", few.join(", ")),
    };
    let mut facts = vec![accounts, ("Days", format!("{} ({})", scope.days, scope.zone))];
    facts.extend(
        report
            .stored
            .as_ref()
            .and_then(|stored| stored.data_through)
            .map(|day| ("Data complete through", day.to_string())),
    );
    let correction = if order.corrects.is_some() { "Corrected: " } else { "" };
    let subject =
        format!("{}{title}: {}", if has_failed { "Failed: " } else { correction }, scope.days);
    Letter { subject, title, facts, ..Default::default() }
}

//! Signed links, with which a report is fetched without a key until they expire.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use shukei_jobs::JobRecord;

use crate::reports::Report;
use crate::{Download, Result, Service, ServiceError};

/// However long reports are kept, a mail that is forwarded does not open one for ever.
const LONGEST_LIFE: std::time::Duration = std::time::Duration::from_hours(7 * 24);

impl Service {
    /// A link and when it expires, if the project has a public address.
    pub(super) async fn link_to(&self, report: &Report) -> Result<Option<(String, Timestamp)>> {
        let settings = self.settings();
        let Some((url, finished_at)) =
            settings.project().services.url.as_ref().zip(report.job.finished_at)
        else {
            return Ok(None);
        };
        let expires =
            (finished_at + settings.project().retention).min(self.clock.now() + LONGEST_LIFE);
        Ok(Some((
            format!(
                "{}/v1/links/{}",
                url.trim_end_matches('/'),
                self.token(&report.job, expires.as_second()).await?
            ),
            expires,
        )))
    }

    /// After a backup is restored, ids are given out again, so the id alone must not open a report.
    async fn token(
        &self,
        JobRecord { id, created_at, .. }: &JobRecord,
        expires: i64,
    ) -> Result<String> {
        let signature = self.sign(&format!("link {id} {created_at} {expires}")).await?;
        Ok(format!("{id}.{expires}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    /// The link works only while the report's owner could fetch it too.
    pub async fn download_by_link(&self, token: &str) -> Result<Download> {
        let gone = || ServiceError::NotFound("such link, or it has expired".to_owned());
        let mut numbers = token.split('.').map(|part| part.parse::<i64>().ok());
        let (id, expires) =
            numbers.next().flatten().zip(numbers.next().flatten()).ok_or_else(gone)?;
        let job = self.jobs.get(id).await?.ok_or_else(gone)?;
        // Hashes are compared, so that the time taken tells nothing of the right signature.
        if Sha256::digest(self.token(&job, expires).await?) != Sha256::digest(token)
            || expires < self.clock.now().as_second()
        {
            return Err(gone());
        }
        let owner = job.owner;
        let caller = self.callers([owner].into_iter()).await?.remove(&owner).ok_or_else(gone)?;
        self.count_request(&caller)?;
        self.download_as(
            &caller,
            &self.find_report(&caller, id).await?,
            "report.downloaded_by_link",
        )
        .await
    }
}

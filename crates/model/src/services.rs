//! `services`: what a project runs on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, from_word};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum EngineName {
    #[default]
    Embedded,
    Trino,
}

impl EngineName {
    pub fn is_embedded(&self) -> bool {
        *self == Self::Embedded
    }
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Services {
    pub database: Option<String>,
    pub broker: Option<String>,
    /// The broker that is being left, whose messages are still consumed.
    pub previous_broker: Option<String>,
    pub storage: Option<String>,
    /// How much of a remote storage's tables each host keeps on its own disk.
    pub cache_gigabytes: Option<u32>,
    pub engine: Option<String>,
    pub force_engine: Option<EngineName>,
    pub smtp: Option<String>,
    pub mail_from: Option<String>,
    /// Where customers reach this server, for links.
    pub url: Option<String>,
    /// Every finished report is an event, and not only those that were asked for through the broker.
    #[serde(default)]
    pub publish_reports: bool,
    /// `DATABASE_URL`, as a platform sets it.
    #[serde(skip)]
    pub platform_database: Option<String>,
}

/// The addresses may hold passwords.
impl std::fmt::Debug for Services {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Services").finish_non_exhaustive()
    }
}

fn is_postgres(address: &str) -> bool {
    address.starts_with("postgres://") || address.starts_with("postgresql://")
}

impl Services {
    /// Whether a process that was started with `self` could run with `other`.
    pub fn connects_like(&self, other: &Self) -> bool {
        let Self { smtp, mail_from, url, publish_reports, .. } = other.clone();
        Self { smtp, mail_from, url, publish_reports, ..self.clone() } == *other
    }

    pub(crate) fn take_overrides(
        &mut self,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<(), Invalid> {
        let variable = |name| environment(name).filter(|value| !value.is_empty());
        for (name, setting) in [
            ("SHUKEI_DATABASE", &mut self.database),
            ("SHUKEI_BROKER", &mut self.broker),
            ("SHUKEI_PREVIOUS_BROKER", &mut self.previous_broker),
            ("SHUKEI_STORAGE", &mut self.storage),
            ("SHUKEI_ENGINE", &mut self.engine),
            ("SHUKEI_SMTP", &mut self.smtp),
            ("SHUKEI_MAIL_FROM", &mut self.mail_from),
            ("SHUKEI_PUBLIC_URL", &mut self.url),
        ] {
            *setting = variable(name).or(setting.take());
        }
        self.platform_database = variable("DATABASE_URL").filter(|address| is_postgres(address));
        let forced = variable("SHUKEI_FORCE_ENGINE").map(|name| from_word(&name)).transpose();
        self.force_engine =
            forced.map_err(|error| error.within("force_engine"))?.or(self.force_engine);
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if self.database.as_deref().is_some_and(|address| !is_postgres(address)) {
            return Err(Invalid::new(
                "database",
                "expected postgres://USER:PASSWORD@HOST/DATABASE; leave it out for SQLite",
            ));
        }
        if self.force_engine == Some(EngineName::Trino) && self.engine.is_none() {
            return Err(Invalid::new("force_engine", "Trino needs its address as `engine`"));
        }
        if self.smtp.is_some() && self.mail_from.is_none() {
            return Err(Invalid::new("smtp", "mail needs `mail_from` too"));
        }
        if self
            .url
            .as_ref()
            .is_some_and(|url| !url.starts_with("https://") && !url.starts_with("http://"))
        {
            return Err(Invalid::new(
                "url",
                "expected an address such as https://reports.example.com",
            ));
        }
        Ok(())
    }
}

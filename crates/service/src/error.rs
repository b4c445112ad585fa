use std::time::Duration;

use shukei_db::DbError;
use shukei_lake::LakeError;
use shukei_model::{ConfigError, Invalid};
use shukei_report::ReportError;

pub type Result<T, E = ServiceError> = std::result::Result<T, E>;

/// Split by what the caller does next. The text of the last two is for the operator alone.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("send a valid key as `Authorization: Bearer KEY`")]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(String),
    #[error("there is no {0}")]
    NotFound(String),
    /// The thing is not in a state that allows this.
    #[error("{0}")]
    Conflict(String),
    #[error("{why}")]
    TooMany { why: String, retry_after: Duration },
    /// The operator must change something.
    #[error("{0}")]
    Broken(String),
    /// It may work next time.
    #[error("{0}")]
    Unavailable(String),
}

impl ServiceError {
    /// For a call in which whatever must be changed is what the admin sent.
    pub(crate) fn of_input(self) -> Self {
        match self {
            Self::Broken(why) => Invalid::new("", why).into(),
            other => other,
        }
    }

    pub(crate) fn too_many_unfinished(most: u32) -> Self {
        let why =
            format!("this account may have {most} unfinished reports; wait for some to finish");
        Self::TooMany { why, retry_after: Duration::from_secs(1) }
    }
}

impl From<ConfigError> for ServiceError {
    fn from(error: ConfigError) -> Self {
        Self::Broken(error.to_string())
    }
}

impl From<DbError> for ServiceError {
    fn from(error: DbError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<shukei_bus::BusError> for ServiceError {
    fn from(error: shukei_bus::BusError) -> Self {
        match error {
            shukei_bus::BusError::Refused(why) => Self::Broken(why),
            error => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<std::io::Error> for ServiceError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<serde_json::Error> for ServiceError {
    fn from(error: serde_json::Error) -> Self {
        Self::Broken(format!("a stored record is unreadable: {error}"))
    }
}

impl From<LakeError> for ServiceError {
    fn from(error: LakeError) -> Self {
        match error {
            LakeError::Read(_) | LakeError::Refused(_) => Self::Broken(error.to_string()),
            LakeError::NotKept(why) => Self::Conflict(why),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<ReportError> for ServiceError {
    fn from(error: ReportError) -> Self {
        match error {
            ReportError::Refused(why) => Self::Invalid(Invalid::new("", why)),
            ReportError::Broken(why) => Self::Broken(why),
            ReportError::Unavailable(why) => Self::Unavailable(why),
        }
    }
}

use shukei_formats::read::{Problem, ReadError};
use shukei_lake::LakeError;
use shukei_model::Invalid;
use shukei_report::ReportError;

pub type Result<T, E = StepError> = std::result::Result<T, E>;

/// Split by whether trying again could help. Its text never holds a connection's address.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

impl StepError {
    pub(crate) fn stopped() -> Self {
        Self::Unavailable("the step was stopped".to_owned())
    }

    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Refused(why) => Self::Refused(format!("{place}: {why}")),
            Self::Unavailable(why) => Self::Unavailable(format!("{place}: {why}")),
        }
    }
}

impl From<StepError> for LakeError {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Refused(why) => Self::Refused(why),
            StepError::Unavailable(why) => Self::Source(why),
        }
    }
}

impl From<LakeError> for StepError {
    fn from(error: LakeError) -> Self {
        match error {
            LakeError::Read(error) => error.into(),
            LakeError::Refused(why) | LakeError::NotKept(why) => Self::Refused(why),
            error => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<ReadError> for StepError {
    fn from(error: ReadError) -> Self {
        match error.problem {
            Problem::Io(_) | Problem::Unfinished(_) => Self::Unavailable(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

impl From<ReportError> for StepError {
    fn from(error: ReportError) -> Self {
        match error {
            ReportError::Refused(why) | ReportError::Broken(why) => Self::Refused(why),
            ReportError::Unavailable(why) => Self::Unavailable(why),
        }
    }
}

impl From<Invalid> for StepError {
    fn from(error: Invalid) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<arrow::error::ArrowError> for StepError {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<std::io::Error> for StepError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<sqlx::Error> for StepError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::Configuration(_) => {
                Self::Refused("its address is malformed, or has an option that is wrong".to_owned())
            }
            sqlx::Error::Database(error) => {
                let code = error.code().unwrap_or_default();
                // Connections, deadlocks, resources, locks and shutdowns.
                let passes = (code.len() == 5
                    && ["08", "40", "53", "55", "57", "70"].contains(&&code[..2]))
                    || error.message().starts_with("Lock wait timeout");
                if passes {
                    Self::Unavailable(error.message().to_owned())
                } else {
                    Self::Refused(error.message().to_owned())
                }
            }
            error => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for StepError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseBusy, DatabaseLocked, OperationInterrupted};
        match error.sqlite_error_code() {
            Some(OperationInterrupted) => Self::stopped(),
            Some(DatabaseBusy | DatabaseLocked) => Self::Unavailable(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

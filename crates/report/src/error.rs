use datafusion::error::DataFusionError;
use shukei_expr::Refusal;
use shukei_lake::LakeError;

pub type Result<T, E = ReportError> = std::result::Result<T, E>;

/// Split by who may read the reason, and whether trying again could help.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ReportError {
    /// It will fail again, for a reason that whoever asked may read.
    #[error("{0}")]
    Refused(String),
    /// It will fail again. The reason may quote data or definitions, so it is for the operator.
    #[error("{0}")]
    Broken(String),
    /// It may work next time. The reason is for the operator.
    #[error("{0}")]
    Unavailable(String),
}

impl From<LakeError> for ReportError {
    fn from(error: LakeError) -> Self {
        match error {
            LakeError::NotKept(why) => Self::Refused(why),
            // Even a definition that does not fit the stored rows passes, once a server takes up an edit.
            error => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<std::io::Error> for ReportError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<arrow::error::ArrowError> for ReportError {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::IoError(_, cause) => cause.into(),
            error => DataFusionError::from(error).into(),
        }
    }
}

impl From<DataFusionError> for ReportError {
    fn from(error: DataFusionError) -> Self {
        use DataFusionError::{External, IoError, ObjectStore, ParquetError, ResourcesExhausted};
        match error.find_root() {
            External(cause) if cause.is::<Refusal>() => Self::Refused(cause.to_string()),
            root @ (IoError(_) | ObjectStore(_) | ParquetError(_) | ResourcesExhausted(_)) => {
                Self::Unavailable(root.to_string())
            }
            root => Self::Broken(root.message().into_owned()),
        }
    }
}

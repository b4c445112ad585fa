use shukei_formats::read::ReadError;

pub type Result<T, E = LakeError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum LakeError {
    #[error(transparent)]
    Read(#[from] ReadError),
    /// The user must change something first; trying again will not help.
    #[error("{0}")]
    Refused(String),
    /// The version or the time that was asked for.
    #[error("{0}")]
    NotKept(String),
    /// What was to give the rows failed, in a way that may pass.
    #[error("{0}")]
    Source(String),
    #[error("another writer changed the table first")]
    Conflict,
    #[error("cannot store the table {table}: {cause}")]
    Store { table: String, cause: std::io::Error },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Delta(#[from] deltalake_core::DeltaTableError),
    #[error(transparent)]
    Parquet(parquet::errors::ParquetError),
    #[error(transparent)]
    Arrow(arrow::error::ArrowError),
    #[error("a table's ledger is unreadable: {0}")]
    Ledger(#[from] serde_json::Error),
}

// A full disk should read as one, whichever library met it.
impl From<parquet::errors::ParquetError> for LakeError {
    fn from(error: parquet::errors::ParquetError) -> Self {
        match error {
            parquet::errors::ParquetError::External(cause) if cause.is::<std::io::Error>() => {
                Self::Io(std::io::Error::other(cause))
            }
            error => Self::Parquet(error),
        }
    }
}

impl From<arrow::error::ArrowError> for LakeError {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::IoError(_, cause) => Self::Io(cause),
            error => Self::Arrow(error),
        }
    }
}

impl From<deltalake_core::kernel::Error> for LakeError {
    fn from(error: deltalake_core::kernel::Error) -> Self {
        Self::Delta(error.into())
    }
}

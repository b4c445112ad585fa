//! The job store's connections, transactions, migrations and wake-ups, on SQLite or PostgreSQL.
//!
//! Statements are plain SQL with `?` for each value, written once for both. Writers take turns, so
//! a transaction sees nothing change under it. A process's writes that arrive together share a
//! commit, and so share its sync.

mod backend;
mod copy;
mod migrate;
mod postgres;
mod presence;
mod sqlite;
mod statement;
mod topics;
mod writer;

use std::path::Path;
use std::sync::Arc;

use backend::Backend;
pub use presence::Presence;
pub use statement::{FromValue, Row, Sql, Value, sql};
use topics::Topics;
pub use topics::{Listener, Topic};
pub use writer::Tx;

pub type Result<T, E = DbError> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("the job store failed: {0}")]
pub struct DbError(Arc<str>);

impl DbError {
    pub fn new(why: impl std::fmt::Display) -> Self {
        Self(why.to_string().into())
    }
}

impl From<sqlx::Error> for DbError {
    fn from(error: sqlx::Error) -> Self {
        error
            .as_database_error()
            .map_or_else(|| Self::new(&error), |cause| Self::new(cause.message()))
    }
}

impl From<rusqlite::Error> for DbError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::SystemIoFailure) => {
                Self::new(format!("{error}; is the disk full?"))
            }
            _ => Self::new(error),
        }
    }
}

impl From<std::io::Error> for DbError {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

#[derive(Clone)]
pub struct Db {
    backend: Arc<dyn Backend>,
    writer: writer::Writer,
    topics: Arc<Topics>,
    folder: Arc<Path>,
    is_on_this_host: bool,
}

impl Db {
    /// Opens the store at a `postgres://` address, or else the one in `folder`, creating or
    /// upgrading it. Any number of processes may do so at once.
    pub async fn open(folder: &Path, address: Option<&str>) -> Result<Self> {
        std::fs::create_dir_all(folder)?;
        let topics = Arc::new(Topics::default());
        let backend: Arc<dyn Backend> = match address {
            Some(address) => Arc::new(postgres::Postgres::open(address, topics.clone()).await?),
            None => Arc::new(sqlite::Sqlite::open(folder, topics.clone()).await?),
        };
        let writer = writer::Writer::start(backend.clone())?;
        let db = Self {
            backend,
            writer,
            topics,
            folder: folder.into(),
            is_on_this_host: address.is_none(),
        };
        migrate::run(&db).await.map(|()| db)
    }

    pub fn exists_in(folder: &Path) -> bool {
        folder.join(sqlite::FILE_NAME).exists()
    }

    /// Sees every write that has returned.
    pub async fn read(&self, statement: Sql) -> Result<Vec<Row>> {
        self.backend.read(statement).await
    }

    pub async fn read_one(&self, statement: Sql) -> Result<Option<Row>> {
        Ok(self.read(statement).await?.into_iter().next())
    }

    /// The first column of the one row that the statement must give.
    pub async fn number(&self, statement: Sql) -> Result<i64> {
        Row::only_number(self.read(statement).await?)
    }

    /// Runs `work` atomically, and returns once it is durable. It runs to its end even if the
    /// caller goes away. An error from it may also fail the writes that share its commit, so it is
    /// for faults of the store, not for refusing a request. After an error it may have committed.
    pub async fn write<T, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.writer.run(work).await.inspect_err(|_| {
            // If it did commit, its caller will not say so. The pause keeps a failing store from spinning.
            let db = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                Topic::ALL.into_iter().for_each(|topic| db.announce(topic));
            });
        })
    }

    /// Writes with one statement, and says how many rows it changed.
    pub async fn execute(&self, statement: Sql) -> Result<u64> {
        self.write(|tx| async move { tx.execute(statement).await }).await
    }

    /// How many transactions this process has committed.
    pub fn transactions(&self) -> u64 {
        self.writer.transactions()
    }

    /// Wakes the topic's listeners, here and in other processes.
    pub fn announce(&self, topic: Topic) {
        self.topics.raised_here(topic);
        self.backend.announce(topic);
    }

    /// Waits for announcements to leave, as a process does before it exits.
    pub async fn flush(&self) {
        self.backend.flush().await;
    }

    /// Listen first and then look, so that nothing falls between the two.
    pub fn listen(&self, topic: Topic) -> Result<Listener> {
        let listener = self.listen_here(topic);
        self.backend.hear_others().map(|()| listener)
    }

    /// Is sure to hear only this process, and so needs no connection.
    pub fn listen_here(&self, topic: Topic) -> Listener {
        self.topics.listen(topic)
    }

    pub fn join(&self) -> Result<Presence> {
        Ok(Presence::new(&self.folder.join("workers"), self.is_on_this_host)?)
    }
}

//! The job store's connections, transactions, migrations and wake-ups, on SQLite.
//!
//! Statements are plain SQL with `?` for each value. Writes go through one connection, where those
//! that arrive together share a commit, and so share its sync.

mod migrate;
mod presence;
mod signals;
mod statement;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use presence::Presence;
pub use signals::{Listener, Topic};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePool, SqlitePoolOptions, SqliteSynchronous};
pub use statement::{FromValue, Row, Sql, Value, sql};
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
        match error.as_database_error().map(|cause| cause.message()) {
            Some(why @ "disk I/O error") => Self::new(format!("{why}; is the disk full?")),
            Some(why) => Self::new(why),
            None => Self::new(error),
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
    readers: SqlitePool,
    writer: writer::Writer,
    signals: Arc<signals::Signals>,
    folder: Arc<Path>,
}

impl Db {
    /// Opens the store in `folder`, creating or upgrading it. Any number of processes may do so at once.
    pub async fn open(folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder)?;
        let options = SqliteConnectOptions::new()
            .filename(folder.join("jobs.sqlite"))
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(30))
            .row_buffer_size(4096)
            .pragma("temp_store", "memory");
        let writer = writer::Writer::start(&options, folder).await?;
        let readers = SqlitePoolOptions::new()
            .max_connections(4)
            .test_before_acquire(false)
            .connect_lazy_with(options.read_only(true));
        Ok(Self {
            readers,
            writer,
            signals: Arc::new(signals::Signals::new(folder)?),
            folder: folder.into(),
        })
    }

    /// Sees every write that has returned.
    pub async fn read(&self, statement: Sql) -> Result<Vec<Row>> {
        statement.rows(&mut *self.readers.acquire().await?).await
    }

    pub async fn read_one(&self, statement: Sql) -> Result<Option<Row>> {
        Ok(self.read(statement).await?.into_iter().next())
    }

    /// Runs `work` atomically, and returns once it is durable. It runs to its end even if the
    /// caller goes away. An error from it may also fail the writes that share its commit, so it is
    /// for faults of the store, not for refusing a request.
    pub async fn write<T, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.writer.run(work).await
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
        self.signals.announce(topic);
    }

    /// Listen first and then look, so that nothing falls between the two.
    pub fn listen(&self, topic: Topic) -> Result<Listener> {
        self.signals.listen(topic)
    }

    pub fn join(&self) -> Result<Presence> {
        Ok(Presence::new(&self.folder.join("workers"))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn concurrent_writes_share_commits_and_all_last() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path()).await.unwrap();
        let before = db.transactions();
        let writes = (0..200i64).map(|n| {
            db.execute(
                sql("INSERT INTO marks (name, value) VALUES (?, ?)").bind(n.to_string()).bind(n),
            )
        });
        futures::future::try_join_all(writes).await.unwrap();

        assert!(db.transactions() - before < 20);
        let reopened = Db::open(folder.path()).await.unwrap();
        let sum = reopened.read_one(sql("SELECT sum(value) FROM marks")).await.unwrap().unwrap();
        assert_eq!(sum.get::<i64>(0).unwrap(), 19_900);
    }

    #[tokio::test]
    async fn a_failed_write_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path()).await.unwrap();
        let rows = (0..1000i64).map(|n| vec![(n % 999).to_string().into(), n.into()]);

        assert!(
            db.execute(sql("INSERT INTO marks (name, value) ?*").bind_rows(rows)).await.is_err()
        );
        assert!(db.read(sql("SELECT name FROM marks")).await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn another_handle_is_woken_and_seen_to_leave() {
        let folder = tempfile::tempdir().unwrap();
        let (one, other) =
            (Db::open(folder.path()).await.unwrap(), Db::open(folder.path()).await.unwrap());
        let mut listener = one.listen(Topic::Work).unwrap();
        other.announce(Topic::Work);
        assert!(listener.next().await);

        let (watcher, leaver) = (one.join().unwrap(), other.join().unwrap());
        let name = leaver.name().to_owned();
        assert!(!watcher.is_gone(&name));
        drop(leaver);
        assert!(watcher.is_gone(&name));
    }
}

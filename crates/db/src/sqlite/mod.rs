//! The store as a file, which any number of processes on its host may share.

mod signals;
mod statement;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use signals::Signals;
use sqlx::sqlite::{
    SqliteConnectOptions, SqliteConnection, SqlitePool, SqlitePoolOptions, SqliteSynchronous,
};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::backend::{Backend, Outcome, Transaction};
use crate::topics::Topics;
use crate::{DbError, Result, Row, Sql, Topic, sql};

pub(crate) const FILE_NAME: &str = "jobs.sqlite";

pub(crate) struct Sqlite {
    readers: SqlitePool,
    writer: Arc<Mutex<SqliteConnection>>,
    /// Held while waiting for the other, so that a busy process cannot take its next turn first.
    next_turn: Arc<File>,
    turn: Arc<File>,
    signals: Signals,
}

impl Sqlite {
    pub async fn open(folder: &Path, topics: Arc<Topics>) -> Result<Self> {
        let lock = |name| File::create(folder.join(name)).map(Arc::new);
        let (next_turn, turn) = (lock("jobs.next.lock")?, lock("jobs.lock")?);
        let options = SqliteConnectOptions::new()
            .filename(folder.join(FILE_NAME))
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(30))
            .row_buffer_size(4096)
            .pragma("temp_store", "memory");
        let writing = options
            .clone()
            .pragma("auto_vacuum", "incremental")
            .pragma("journal_mode", "wal")
            .pragma("cache_size", "-16384")
            // Every writer waits for a checkpoint, so they are kept short.
            .pragma("wal_autocheckpoint", "1500")
            // The log shrinks back after an import.
            .pragma("journal_size_limit", "16777216")
            .statement_cache_capacity(256);
        let _turn = Turn::take(&next_turn, &turn).await?;
        Ok(Self {
            writer: Arc::new(Mutex::new(writing.connect().await?)),
            readers: SqlitePoolOptions::new()
                .max_connections(4)
                .test_before_acquire(false)
                .connect_lazy_with(options.read_only(true)),
            next_turn,
            turn,
            signals: Signals::new(folder, topics)?,
        })
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn read(&self, statement: Sql) -> Result<Vec<Row>> {
        Ok(statement::run(statement, &mut *self.readers.acquire().await?).await?.0)
    }

    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        let connection = self.writer.clone().lock_owned().await;
        let turn = Some(Turn::take(&self.next_turn, &self.turn).await?);
        let mut writing = Writing { connection, turn };
        writing.run(sql("BEGIN IMMEDIATE")).await?;
        Ok(Box::new(writing))
    }

    fn refuses_values(&self) -> bool {
        false
    }

    fn announce(&self, topic: Topic) {
        let _ = self.signals.announce(topic);
    }

    fn hear_others(&self) -> Result<()> {
        self.signals.watch()
    }
}

struct Writing {
    connection: OwnedMutexGuard<SqliteConnection>,
    turn: Option<Turn>,
}

#[async_trait]
impl Transaction for Writing {
    async fn run(&mut self, statement: Sql) -> Result<Outcome> {
        statement::run(statement, &mut self.connection).await
    }

    async fn define(&mut self, script: &str) -> Result<()> {
        Ok(self.connection.execute(AssertSqlSafe(script.to_owned())).await.map(drop)?)
    }

    async fn end(&mut self, commit: bool) -> Result<()> {
        let ended = if commit { self.run(sql("COMMIT")).await.map(drop) } else { Ok(()) };
        if !commit || ended.is_err() {
            // After some errors SQLite has rolled back already.
            let _ = self.run(sql("ROLLBACK")).await;
        }
        self.turn = None;
        ended
    }
}

/// Processes queue on a file lock, which wakes the next at once. SQLite's own wait sleeps and
/// retries, and would starve a server beside a burst.
struct Turn(Arc<File>);

impl Turn {
    async fn take(next: &Arc<File>, current: &Arc<File>) -> Result<Self> {
        for lock in [next.clone(), current.clone()] {
            if lock.try_lock().is_err() {
                tokio::task::spawn_blocking(move || lock.lock()).await.map_err(DbError::new)??;
            }
        }
        let turn = Self(current.clone());
        Ok(next.unlock().map(|()| turn)?)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

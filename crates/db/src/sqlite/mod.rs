//! The store as a file, which any number of processes on its host may share.

mod readers;
mod signals;
mod statement;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use readers::Readers;
use rusqlite::{Connection, OpenFlags};
use signals::Signals;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::backend::{Backend, Outcome, Transaction};
use crate::topics::Topics;
use crate::{DbError, Result, Row, Sql, Topic, sql};

pub(crate) const FILE_NAME: &str = "jobs.sqlite";

pub(crate) struct Sqlite {
    readers: Arc<Readers>,
    writer: Arc<Mutex<Connection>>,
    /// Held while waiting for the other, so that a busy process cannot take its next turn first.
    next_turn: File,
    turn: Arc<File>,
    signals: Signals,
}

fn connect(file: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(file, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.set_prepared_statement_cache_capacity(256);
    connection.execute_batch("PRAGMA temp_store = memory").map(|()| connection)
}

impl Sqlite {
    pub async fn open(folder: &Path, topics: Arc<Topics>) -> Result<Self> {
        let folder = folder.to_owned();
        let opening = tokio::task::spawn_blocking(move || {
            let lock = |name| File::create(folder.join(name));
            let (next_turn, turn) = (lock("jobs.next.lock")?, Arc::new(lock("jobs.lock")?));
            let (_turn, file) = (Turn::take(&next_turn, &turn)?, folder.join(FILE_NAME));
            let writer =
                connect(&file, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
            // Every writer waits for a checkpoint, so they are kept short, and the log shrinks back
            // after an import.
            writer.execute_batch(
                "PRAGMA auto_vacuum = incremental; PRAGMA journal_mode = wal; PRAGMA synchronous = full;
                 PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 1500;
                 PRAGMA journal_size_limit = 16777216",
            )?;
            Ok(Self {
                writer: Arc::new(Mutex::new(writer)),
                readers: Readers::new(file),
                next_turn,
                turn,
                signals: Signals::new(&folder, topics)?,
            })
        });
        opening.await.map_err(DbError::new)?
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn read(&self, statement: Sql) -> Result<Vec<Row>> {
        self.readers.read(statement).await
    }

    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        let connection = self.writer.clone().lock_owned().await;
        let turn = Some(Turn::take(&self.next_turn, &self.turn)?);
        let mut writing = Writing { connection, turn };
        writing.run(sql("BEGIN IMMEDIATE")).await?;
        Ok(Box::new(writing))
    }

    fn is_embedded(&self) -> bool {
        true
    }

    fn announce(&self, topic: Topic) {
        let _ = self.signals.announce(topic);
    }

    fn hear_others(&self) -> Result<()> {
        self.signals.watch()
    }
}

struct Writing {
    connection: OwnedMutexGuard<Connection>,
    turn: Option<Turn>,
}

#[async_trait]
impl Transaction for Writing {
    async fn run(&mut self, statement: Sql) -> Result<Outcome> {
        Ok(statement::run(&statement, &self.connection)?)
    }

    async fn define(&mut self, script: &str) -> Result<()> {
        Ok(self.connection.execute_batch(script)?)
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
    fn take(next: &File, current: &Arc<File>) -> Result<Self> {
        next.lock().and_then(|()| current.lock())?;
        let turn = Self(current.clone());
        Ok(next.unlock().map(|()| turn)?)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

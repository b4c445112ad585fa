//! The one connection that writes, and the queue in front of it.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::{DbError, Result, Row, Sql, migrate, sql};

const MOST_WRITES_PER_COMMIT: usize = 128;

/// An open transaction.
#[derive(Clone)]
pub struct Tx(pub(crate) Arc<Mutex<SqliteConnection>>);

impl Tx {
    /// Says how many rows changed.
    pub async fn execute(&self, statement: Sql) -> Result<u64> {
        statement.execute(&mut *self.0.lock().await).await
    }

    pub async fn rows(&self, statement: Sql) -> Result<Vec<Row>> {
        statement.rows(&mut *self.0.lock().await).await
    }

    pub async fn row(&self, statement: Sql) -> Result<Option<Row>> {
        Ok(self.rows(statement).await?.into_iter().next())
    }

    /// The first column of the one row that the statement must give.
    pub async fn number(&self, statement: Sql) -> Result<i64> {
        self.row(statement).await?.ok_or_else(|| DbError::new("a statement gave no row"))?.get(0)
    }
}

struct Write {
    work: Box<dyn FnOnce(Tx) -> BoxFuture<'static, Result<()>> + Send>,
    committed: oneshot::Sender<Result<()>>,
}

#[derive(Clone)]
pub(crate) struct Writer {
    queue: mpsc::UnboundedSender<Write>,
    transactions: Arc<AtomicU64>,
}

impl Writer {
    pub async fn start(options: &SqliteConnectOptions, folder: &Path) -> Result<Self> {
        let turn = Turn::new(folder)?;
        turn.take().await?;
        let options = options
            .clone()
            .pragma("auto_vacuum", "incremental")
            .pragma("journal_mode", "wal")
            .pragma("cache_size", "-16384");
        // Every writer waits for a checkpoint, so they are kept short. The log shrinks back after an import.
        let options = options
            .pragma("wal_autocheckpoint", "1500")
            .pragma("journal_size_limit", "16777216")
            .statement_cache_capacity(256);
        let tx = Tx(Arc::new(Mutex::new(options.connect().await?)));
        migrate::run(&tx).await?;
        turn.end()?;

        let (queue, mut waiting) = mpsc::unbounded_channel();
        let transactions = Arc::new(AtomicU64::new(0));
        let counter = transactions.clone();
        tokio::spawn(async move {
            let mut writes: Vec<Write> = Vec::new();
            while waiting.recv_many(&mut writes, MOST_WRITES_PER_COMMIT).await > 0 {
                let (works, callers): (Vec<_>, Vec<_>) =
                    writes.drain(..).map(|write| (write.work, write.committed)).unzip();
                let outcome = async {
                    turn.take().await?;
                    tx.execute(sql("BEGIN IMMEDIATE")).await?;
                    for work in works {
                        work(tx.clone()).await?;
                    }
                    tx.execute(sql("COMMIT")).await.map(drop)
                };
                let outcome = std::panic::AssertUnwindSafe(outcome)
                    .catch_unwind()
                    .await
                    .unwrap_or_else(|_| Err(DbError::new("a write panicked")));
                match outcome {
                    Ok(()) => _ = counter.fetch_add(1, Ordering::Relaxed),
                    // After some errors SQLite has rolled back already.
                    Err(_) => _ = tx.execute(sql("ROLLBACK")).await,
                }
                let _ = turn.end();
                callers.into_iter().for_each(|caller| _ = caller.send(outcome.clone()));
            }
        });
        Ok(Self { queue, transactions })
    }

    pub async fn run<T, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let ((value, value_out), (committed, commit_out)) =
            (oneshot::channel(), oneshot::channel());
        let work = Box::new(|tx| {
            async move { work(tx).await.map(|result| _ = value.send(result)) }.boxed()
        });
        let closed = || DbError::new("it is closed");
        self.queue.send(Write { work, committed }).map_err(|_| closed())?;
        commit_out.await.map_err(|_| closed())??;
        value_out.await.map_err(|_| closed())
    }

    pub fn transactions(&self) -> u64 {
        self.transactions.load(Ordering::Relaxed)
    }
}

/// Processes queue on a file lock, which wakes the next at once. SQLite's own wait sleeps and
/// retries, and would starve a server beside a burst.
struct Turn {
    /// Held while waiting for the other, so that a busy process cannot take its next turn first.
    next: Arc<File>,
    current: Arc<File>,
}

impl Turn {
    fn new(folder: &Path) -> Result<Self> {
        let open = |name| File::create(folder.join(name)).map(Arc::new);
        Ok(Self { next: open("jobs.next.lock")?, current: open("jobs.lock")? })
    }

    async fn take(&self) -> Result<()> {
        for lock in [self.next.clone(), self.current.clone()] {
            if lock.try_lock().is_err() {
                tokio::task::spawn_blocking(move || lock.lock()).await.map_err(DbError::new)??;
            }
        }
        Ok(self.next.unlock()?)
    }

    fn end(&self) -> Result<()> {
        Ok(self.current.unlock()?)
    }
}

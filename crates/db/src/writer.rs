//! The queue in front of a process's one transaction.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::backend::{Backend, Transaction};
use crate::{DbError, Result, Row, Sql, sql};

/// PostgreSQL slows down past this many savepoints in a transaction.
const MOST_WRITES_PER_COMMIT: usize = 64;

/// An open transaction.
#[derive(Clone)]
pub struct Tx(Arc<Mutex<Box<dyn Transaction>>>);

impl Tx {
    /// Says how many rows changed.
    pub async fn execute(&self, statement: Sql) -> Result<u64> {
        Ok(self.0.lock().await.run(statement).await?.1)
    }

    pub async fn rows(&self, statement: Sql) -> Result<Vec<Row>> {
        Ok(self.0.lock().await.run(statement).await?.0)
    }

    pub async fn row(&self, statement: Sql) -> Result<Option<Row>> {
        Ok(self.rows(statement).await?.into_iter().next())
    }

    /// The first column of the one row that the statement must give.
    pub async fn number(&self, statement: Sql) -> Result<i64> {
        Row::only_number(self.rows(statement).await?)
    }

    pub(crate) async fn define(&self, script: &str) -> Result<()> {
        self.0.lock().await.define(script).await
    }
}

type Work = Box<dyn FnOnce(Tx) -> BoxFuture<'static, Result<()>> + Send>;

#[derive(Clone)]
pub(crate) struct Writer {
    queue: mpsc::UnboundedSender<(Work, oneshot::Sender<Result<()>>)>,
    transactions: Arc<AtomicU64>,
}

impl Writer {
    pub fn start(backend: Arc<dyn Backend>) -> Result<Self> {
        let (queue, mut waiting) = mpsc::unbounded_channel();
        let writer = Self { queue, transactions: Arc::default() };
        let (transactions, blocks) = (writer.transactions.clone(), backend.is_embedded());
        let writing = async move {
            let mut writes = Vec::new();
            while waiting.recv_many(&mut writes, MOST_WRITES_PER_COMMIT).await > 0 {
                let (works, callers): (Vec<_>, Vec<_>) = writes.drain(..).unzip();
                let outcomes = commit(&*backend, works).await;
                transactions.fetch_add(outcomes.is_ok().into(), Ordering::Relaxed);
                for (position, caller) in callers.into_iter().enumerate() {
                    let own = outcomes.as_ref().map_err(Clone::clone);
                    let _ = caller.send(own.and_then(|outcomes| outcomes[position].clone()));
                }
            }
        };
        if blocks {
            let runtime = tokio::runtime::Handle::current();
            let thread = std::thread::Builder::new().name("job store".to_owned());
            thread.spawn(move || runtime.block_on(writing))?;
        } else {
            tokio::spawn(writing);
        }
        Ok(writer)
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
        self.queue.send((work, committed)).map_err(|_| closed())?;
        commit_out.await.map_err(|_| closed())??;
        value_out.await.map_err(|_| closed())
    }

    pub fn transactions(&self) -> u64 {
        self.transactions.load(Ordering::Relaxed)
    }
}

/// Runs `works` in one transaction, and says how each went.
async fn commit(backend: &dyn Backend, works: Vec<Work>) -> Result<Vec<Result<()>>> {
    let tx = Tx(Arc::new(Mutex::new(backend.begin().await?)));
    // Writes that share a commit must not fail each other.
    let keeps_apart = !backend.is_embedded() && works.len() > 1;
    let working = async {
        let mut outcomes = Vec::new();
        for work in works {
            if keeps_apart {
                tx.execute(sql("SAVEPOINT write")).await?;
            }
            let outcome = work(tx.clone()).await;
            match &outcome {
                Err(_) if keeps_apart => _ = tx.execute(sql("ROLLBACK TO write")).await?,
                outcome => outcome.clone()?,
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    };
    let outcomes = AssertUnwindSafe(working).catch_unwind().await;
    let outcomes = outcomes.unwrap_or_else(|_| Err(DbError::new("a write panicked")));
    let ended = tx.0.lock().await.end(outcomes.is_ok()).await;
    outcomes.and_then(|outcomes| ended.map(|()| outcomes))
}

//! The store on PostgreSQL, in a schema of its own.
//!
//! Writers take turns on one advisory lock, as they do on SQLite's file. Since a batch is one
//! write, there are few of them, and none can deadlock or fail to serialise.

mod signals;
mod statement;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use signals::Signals;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPool, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor};
use tokio::time::timeout;

use crate::backend::{Backend, Outcome, Transaction};
use crate::topics::Topics;
use crate::{DbError, Result, Row, Sql, Topic};

/// How long a caller waits for a server that is restarting.
const CONNECT_TIME: Duration = Duration::from_secs(20);
/// A connection that is silent for this long is taken for dead.
const ANSWER_TIME: Duration = Duration::from_secs(60);
const PING_TIME: Duration = Duration::from_secs(5);
/// An idle process holds no connection, so hundreds of workers need no pooler.
const IDLE_TIME: Duration = Duration::from_secs(10);

/// A process that freezes during its turn loses it. The tables swing from empty to large within a
/// second, faster than statistics follow, so plans go by index whatever those say.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '15s';
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = error;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET enable_material = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(crate) struct Postgres {
    schema: String,
    readers: PgPool,
    writer: PgPool,
    signals: Signals,
}

impl Postgres {
    pub async fn open(address: &str, topics: Arc<Topics>) -> Result<Self> {
        let (options, schema) = parse(address)?;
        let pool = |size| {
            let session = format!("SET search_path = \"{schema}\"; {SESSION}");
            PgPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(CONNECT_TIME)
                .idle_timeout(IDLE_TIME)
                .after_connect(move |connection, _| {
                    let session = AssertSqlSafe(session.clone());
                    Box::pin(async move { connection.execute(session).await.map(drop) })
                })
                .test_before_acquire(false)
                .before_acquire(|connection, known| {
                    Box::pin(async move {
                        Ok(known.idle_for < Duration::from_secs(1)
                            || matches!(timeout(PING_TIME, connection.ping()).await, Ok(Ok(()))))
                    })
                })
                .connect_lazy_with(options.clone())
        };
        let (readers, writer) = (pool(4), pool(1));
        let place = format!("{}:{}", options.get_host(), options.get_port());
        let unreachable = |why| DbError::new(format!("cannot connect to {place}: {why}"));
        // The pool would wait out its time, and then not say what was wrong.
        let first = timeout(CONNECT_TIME, options.connect()).await;
        let first = first.map_err(|_| unreachable("it does not answer".to_owned()))?;
        let _ = first.map_err(|error| unreachable(error.to_string()))?.close().await;
        let signals = Signals::new(readers.clone(), options, schema.clone(), topics);
        Ok(Self { schema, readers, writer, signals })
    }
}

fn parse(address: &str) -> Result<(PgConnectOptions, String)> {
    let mut url = url::Url::parse(address).map_err(DbError::new)?;
    let (schemas, others): (Vec<_>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| name == "schema");
    url.query_pairs_mut().clear().extend_pairs(others);
    let schema = schemas.into_iter().next_back().map_or("shukei".to_owned(), |(_, name)| name);
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if !(1..64).contains(&schema.len()) || !schema.chars().all(is_plain) {
        return Err(DbError::new("`schema` is up to 63 lower-case letters, digits and `_`"));
    }
    let options = PgConnectOptions::from_url(&url)?.statement_cache_capacity(256);
    let name = options.get_application_name().unwrap_or("shukei").to_owned();
    Ok((options.application_name(&name).disable_statement_logging(), schema))
}

#[async_trait]
impl Backend for Postgres {
    async fn read(&self, statement: Sql) -> Result<Vec<Row>> {
        let mut session = Session::of(&self.readers).await?;
        match session.run(statement.clone()).await {
            // As when the server has restarted since the connection was last used.
            Err(_) if session.connection.is_none() => {
                Session::of(&self.readers).await?.run(statement).await
            }
            outcome => outcome,
        }
        .map(|(rows, _)| rows)
    }

    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        let schema = &self.schema;
        let begin = async || {
            let mut session = Session::of(&self.writer).await?;
            let script = format!(
                "BEGIN; SELECT pg_advisory_xact_lock(hashtext('shukei'), hashtext('{schema}'))"
            );
            session.script(script).await.inspect_err(|_| session.discard())?;
            Ok::<_, DbError>(session)
        };
        let session = match begin().await {
            Err(_) => begin().await?,
            Ok(session) => session,
        };
        Ok(Box::new(Writing { session, schema: schema.clone() }))
    }

    /// Such as a text too long for its index.
    fn is_embedded(&self) -> bool {
        false
    }

    fn announce(&self, topic: Topic) {
        self.signals.announce(topic);
    }

    fn hear_others(&self) -> Result<()> {
        self.signals.listen();
        Ok(())
    }

    async fn flush(&self) {
        let _ = timeout(PING_TIME, self.signals.flush()).await;
    }
}

/// A pooled connection that is thrown away once it has failed or fallen silent.
struct Session {
    connection: Option<PoolConnection<sqlx::Postgres>>,
}

impl Session {
    async fn of(pool: &PgPool) -> Result<Self> {
        match pool.acquire().await {
            Err(sqlx::Error::PoolTimedOut) => Err(DbError::new("PostgreSQL cannot be reached")),
            acquired => Ok(Self { connection: Some(acquired?) }),
        }
    }

    async fn run(&mut self, statement: Sql) -> Result<Outcome> {
        let outcome = timeout(ANSWER_TIME, statement::run(statement, self.open()?)).await;
        self.judge(outcome.ok())
    }

    async fn script(&mut self, script: String) -> Result<()> {
        let outcome = timeout(ANSWER_TIME, self.open()?.execute(AssertSqlSafe(script))).await;
        self.judge(outcome.ok()).map(drop)
    }

    fn open(&mut self) -> Result<&mut sqlx::PgConnection> {
        self.connection.as_deref_mut().ok_or_else(|| DbError::new("the connection was lost"))
    }

    fn judge<T>(&mut self, outcome: Option<sqlx::Result<T>>) -> Result<T> {
        let is_statements_fault = |error: &sqlx::Error| {
            let error = error.as_database_error().and_then(|error| error.try_downcast_ref());
            error.is_some_and(|error: &sqlx::postgres::PgDatabaseError| {
                error.severity() == sqlx::postgres::PgSeverity::Error
            })
        };
        if outcome.as_ref().is_none_or(|done| done.as_ref().is_err_and(|e| !is_statements_fault(e)))
        {
            self.discard();
        }
        Ok(outcome.ok_or_else(|| DbError::new("PostgreSQL did not answer in time"))??)
    }

    fn discard(&mut self) {
        drop(self.connection.take().map(PoolConnection::detach));
    }
}

struct Writing {
    session: Session,
    schema: String,
}

#[async_trait]
impl Transaction for Writing {
    async fn run(&mut self, statement: Sql) -> Result<Outcome> {
        self.session.run(statement).await
    }

    async fn define(&mut self, script: &str) -> Result<()> {
        // Asked first, since even `IF NOT EXISTS` needs the right to create schemas.
        let exists = crate::sql("SELECT 1 FROM pg_namespace WHERE nspname = ?");
        if self.run(exists.bind(self.schema.as_str())).await?.0.is_empty() {
            self.session.script(format!("CREATE SCHEMA \"{}\"", self.schema)).await?;
        }
        self.session.script(statement::with_own_types(script)).await
    }

    async fn end(&mut self, commit: bool) -> Result<()> {
        let ended = self.session.script(if commit { "COMMIT" } else { "ROLLBACK" }.into()).await;
        ended.inspect_err(|_| self.session.discard())
    }
}

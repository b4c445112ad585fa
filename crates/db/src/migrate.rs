use sqlx::Executor;

use crate::{DbError, Result, Tx, sql};

/// Applied in order, each once. One that has been released never changes.
const MIGRATIONS: [&str; 1] = [include_str!("../migrations/0001.sql")];

/// The caller holds the lock that keeps other processes out.
pub(crate) async fn run(tx: &Tx) -> Result<()> {
    let applied = tx.number(sql("PRAGMA user_version")).await? as usize;
    if applied > MIGRATIONS.len() {
        return Err(DbError::new("it was written by a newer version of Shukei"));
    }
    for (script, version) in MIGRATIONS.into_iter().zip(1..).skip(applied) {
        let script = format!("BEGIN IMMEDIATE; {script}; PRAGMA user_version = {version}; COMMIT");
        tx.0.lock().await.execute(sqlx::AssertSqlSafe(script)).await?;
    }
    Ok(())
}

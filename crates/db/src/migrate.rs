//! A release adds at most one migration, and the release before it must still work on the result.
//! That is what lets old and new processes run side by side.

use crate::{Db, DbError, Result, sql};

/// Applied in order, each once. One that has been released never changes.
const MIGRATIONS: [&str; 3] = [
    include_str!("../migrations/0001.sql"),
    include_str!("../migrations/0002.sql"),
    include_str!("../migrations/0003.sql"),
];
const LATEST: i64 = MIGRATIONS.len() as i64;

/// Writers take turns, so of many processes that start at once, one migrates and the others find it done.
pub(crate) async fn run(db: &Db) -> Result<()> {
    let count = || sql("SELECT count(*) FROM migrations");
    // This fails in a new store. Most starts then need no write, and work on a full disk.
    let mut applied = db.number(count()).await.unwrap_or(0);
    if applied < LATEST {
        let migrating = db.write(move |tx| async move {
            tx.define("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY)")
                .await?;
            let applied = tx.number(count()).await?;
            for (script, version) in MIGRATIONS.into_iter().zip(1i64..).skip(applied as usize) {
                tx.define(script).await?;
                tx.execute(sql("INSERT INTO migrations (version) VALUES (?)").bind(version))
                    .await?;
            }
            Ok(applied)
        });
        applied = migrating.await?;
    }
    if applied > LATEST + 1 {
        return Err(DbError::new("it was written by a Shukei that is over one release newer"));
    }
    Ok(())
}

//! Accepting events.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use shukei_db::{Topic, Tx, sql};
use shukei_formats::read::{self, BadRow};
use shukei_model::{Invalid, Table, WhenFull, limits};

use super::log;
use crate::{Caller, Result, Service, ServiceError};

const PROBLEMS_SHOWN: usize = 10;

#[derive(Debug, Default, Serialize, utoipa::ToSchema)]
pub struct Receipt {
    /// They are durable. Those that repeat an earlier key are dropped later.
    pub accepted: u64,
    /// They are kept aside with their reasons.
    pub rejected: u64,
    /// Under `when_full`: these events, or the older ones that made room for them.
    pub dropped: u64,
    /// Of the first few that were rejected.
    pub problems: Vec<String>,
}

/// One source's events, as the log stores them.
pub(super) struct Parsed {
    source: String,
    events: i64,
    body: Vec<u8>,
    bad: Vec<BadRow>,
}

impl Parsed {
    pub fn new(table: &Table, source: String, text: &str) -> Result<Self> {
        let (rows, bad) =
            read::events(text, table).map_err(|problem| Invalid::new("", problem.to_string()))?;
        Ok(Self { source, events: rows.num_rows() as i64, body: log::encode(&rows)?, bad })
    }
}

impl Service {
    /// Returns once the events are durable. `source` names a sender whose events are roughly in order.
    pub async fn send_events(
        &self,
        caller: &Caller,
        table: &str,
        source: String,
        lines: Bytes,
    ) -> Result<Receipt> {
        caller.require_admin()?;
        let settings = self.settings();
        let table = settings
            .project()
            .tables
            .get(table)
            .ok_or_else(|| ServiceError::NotFound(format!("table `{table}`")))?
            .clone();
        settings.project().check_takes_events(&table.name)?;
        if source.len() > limits::NAME_BYTES || source.contains('\0') {
            return Err(Invalid::new(
                "source",
                format!("expected a name of at most {} bytes", limits::NAME_BYTES),
            )
            .into());
        }
        let own = table.clone();
        let parsing = crate::off_thread(move || {
            let text = std::str::from_utf8(&lines).map_err(|error| {
                Invalid::new("", format!("events are JSON Lines in UTF-8: {error}"))
            })?;
            Parsed::new(&own, source, text)
        });
        self.accept(&table, Arc::new([parsing.await?]), false).await
    }

    /// `is_behind` says that their broker has more.
    pub(super) async fn accept(
        &self,
        table: &Arc<Table>,
        parsed: Arc<[Parsed]>,
        is_behind: bool,
    ) -> Result<Receipt> {
        let (own, batches, now) = (table.clone(), parsed.clone(), self.now_micros());
        let Some(mut receipt) = self
            .db
            .write(move |tx| async move { append(&tx, &own, &batches, is_behind, now).await })
            .await?
        else {
            let why = format!(
                "`{}` has {} MB of events waiting; send these again later",
                table.name, table.events.backlog_megabytes
            );
            return Err(ServiceError::TooMany { why, retry_after: Duration::from_secs(1) });
        };
        self.db.announce(Topic::Events);
        let bad = parsed.iter().flat_map(|parsed| &parsed.bad);
        receipt.problems = bad
            .take(PROBLEMS_SHOWN)
            .map(|row| format!("line {}: {}", row.line, row.problem))
            .collect();
        if receipt.rejected > 0 {
            let name =
                format!("rejects/{}-events-{now}-{:08x}.jsonl", table.name, rand::random::<u32>());
            let keeping = self.blocking(move |service| {
                let mut object = service.lake.storage().create(&name)?;
                for row in parsed.iter().flat_map(|parsed| &parsed.bad) {
                    writeln!(
                        object,
                        "{}",
                        serde_json::json!({"problem": row.problem, "event": row.cells.first()})
                    )?;
                }
                object.commit()
            });
            keeping.await?;
        }
        Ok(receipt)
    }
}

/// `None` if the log is full and refuses them.
async fn append(
    tx: &Tx,
    table: &Table,
    batches: &[Parsed],
    is_behind: bool,
    now: i64,
) -> shukei_db::Result<Option<Receipt>> {
    let name = table.name.as_str();
    let opening = sql(
        "INSERT INTO event_logs (name) VALUES (?) ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING head, bytes",
    );
    let log = tx.rows(opening.bind(name)).await?.remove(0);
    let (mut head, held): (i64, i64) = (log.get(0)?, log.get(1)?);
    let good: Vec<_> = batches.iter().filter(|batch| batch.events > 0).collect();
    let mut bytes: i64 = good.iter().map(|batch| batch.body.len() as i64).sum();
    let (mut accepted, mut dropped) = (good.iter().map(|batch| batch.events).sum::<i64>(), 0);
    // An empty log takes anything, or a large request could never get in.
    let excess = (held + bytes - (i64::from(table.events.backlog_megabytes) << 20)).min(held);
    match table.events.when_full {
        _ if excess <= 0 || good.is_empty() => {}
        WhenFull::Refuse => return Ok(None),
        WhenFull::DropNewest => (accepted, dropped, bytes) = (0, accepted, 0),
        WhenFull::DropOldest => {
            let enough = sql("SELECT position FROM (SELECT position, sum(bytes) OVER (ORDER BY position) AS freed
                FROM event_batches WHERE name = ?) AS oldest WHERE freed >= ? LIMIT 1");
            dropped =
                log::remove(tx, name, tx.number(enough.bind(name).bind(excess)).await?).await?;
        }
    }
    for batch in good.into_iter().filter(|_| accepted > 0) {
        head = now.max(head + 1);
        let adding = sql(
            "INSERT INTO event_batches (name, position, source, events, bytes, body, is_behind) VALUES (?, ?, ?, ?, ?, ?, ?)",
        );
        tx.execute(
            adding
                .bind(name)
                .bind(head)
                .bind(batch.source.as_str())
                .bind(batch.events)
                .bind(batch.body.len() as i64)
                .bind(batch.body.clone())
                .bind(is_behind),
        )
        .await?;
    }
    let rejected: i64 = batches.iter().map(|batch| batch.bad.len() as i64).sum();
    let counting = sql(
        "UPDATE event_logs SET head = ?, bytes = bytes + ?, accepted = accepted + ?, rejected = rejected + ?, dropped = dropped + ? WHERE name = ?",
    );
    tx.execute(
        counting.bind(head).bind(bytes).bind(accepted).bind(rejected).bind(dropped).bind(name),
    )
    .await?;
    Ok(Some(Receipt {
        accepted: accepted as u64,
        rejected: rejected as u64,
        dropped: dropped as u64,
        problems: Vec::new(),
    }))
}

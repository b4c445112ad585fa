//! Who requested and downloaded what, and who changed keys and schedules.

use jiff::Timestamp;
use serde::Serialize;
use shukei_db::{Row, Sql, sql};
use shukei_jobs::{millis, time_of};

use crate::{Caller, Page, Paging, Result, Service};

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The key that acted, or null for the operator.
    pub key: Option<i64>,
    #[schema(example = "report.downloaded")]
    pub action: String,
    /// The id of the report, schedule or key.
    pub subject: Option<i64>,
    pub detail: serde_json::Value,
}

/// An entry that lacks only its subject.
pub(crate) struct Entry(Sql);

impl Entry {
    pub fn about(self, subject: impl Into<Option<i64>>) -> Sql {
        self.0.bind(subject.into())
    }
}

impl Service {
    pub(crate) fn entry(
        &self,
        caller: &Caller,
        action: &'static str,
        detail: serde_json::Value,
    ) -> Entry {
        let insert =
            sql("INSERT INTO audit (at, actor, action, detail, subject) VALUES (?, ?, ?, ?, ?)");
        Entry(
            insert
                .bind(millis(self.clock.now()))
                .bind(caller.owner)
                .bind(action)
                .bind(detail.to_string()),
        )
    }

    /// Makes a change and, if it changed anything, its entry.
    pub(crate) async fn audited(&self, change: Sql, entry: Sql) -> Result<bool> {
        Ok(
            self.db
                .write(|tx| async move {
                    Ok(tx.execute(change).await? > 0 && tx.execute(entry).await? > 0)
                })
                .await?,
        )
    }

    pub async fn audit_trail(&self, caller: &Caller, paging: &Paging) -> Result<Page<AuditEntry>> {
        caller.require_admin()?;
        let (before, limit) = paging.bounds()?;
        let list = sql("SELECT id, at, nullif(actor, 0), action, subject, detail FROM audit")
            .then_some("WHERE id < ?", before);
        let entry = |row: &Row| {
            let detail = serde_json::from_str(&row.get::<String>(5)?)?;
            Ok(AuditEntry {
                id: row.get(0)?,
                at: time_of(row.get(1)?),
                key: row.get(2)?,
                action: row.get(3)?,
                subject: row.get(4)?,
                detail,
            })
        };
        let rows = self.db.read(list.then("ORDER BY id DESC LIMIT ?").bind(limit)).await?;
        Ok(paging.page(rows.iter().map(entry).collect::<Result<_>>()?, |entry| entry.id))
    }
}

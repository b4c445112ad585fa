//! Looking back at tables, and undoing a load.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use shukei_lake::Whose;
use shukei_model::Invalid;
use utoipa::ToSchema;

use crate::{Caller, Page, Paging, Result, Service};

#[derive(Debug, Serialize, ToSchema)]
pub struct TableView {
    pub name: String,
    /// Null until its first load.
    pub version: Option<u64>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub changed_at: Option<Timestamp>,
    pub rows: u64,
    pub bytes: u64,
    pub files: usize,
    /// The latest day that is complete for every account.
    #[schema(value_type = Option<String>, format = Date)]
    pub complete_through: Option<Date>,
    /// Each with its type.
    pub columns: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct VersionView {
    pub version: u64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub what: String,
    /// In the table after it.
    pub rows: Option<u64>,
}

/// It has one of the two.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreRequest {
    pub version: Option<u64>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub as_of: Option<Timestamp>,
}

impl Service {
    pub async fn list_tables(&self, caller: &Caller) -> Result<Vec<TableView>> {
        caller.require_admin()?;
        let settings = self.settings_for_all().await;
        let view = move |service: &Service| {
            let views = settings.project().tables.values().map(|table| {
                let stored = service.lake.stored(table)?;
                let latest = stored
                    .version
                    .map(|version| service.lake.version(table, version))
                    .transpose()?;
                Ok(TableView {
                    name: table.name.clone(),
                    version: stored.version,
                    changed_at: latest.map(|version| version.at),
                    rows: stored.rows(),
                    bytes: stored.files.iter().map(|file| file.size).sum(),
                    files: stored.files.len(),
                    complete_through: stored.complete_through(Whose::Everyone, &table.zone),
                    columns: table
                        .columns
                        .iter()
                        .map(|(name, column)| format!("{name} {}", column.kind))
                        .collect(),
                })
            });
            views.collect()
        };
        self.blocking(view).await
    }

    pub async fn table_versions(
        &self,
        caller: &Caller,
        table: &str,
        paging: &Paging,
    ) -> Result<Page<VersionView>> {
        caller.require_admin()?;
        let (table, (before, limit)) =
            (self.settings().project().table(table)?.clone(), paging.bounds()?);
        let versions = self.blocking(move |service| {
            let numbers = service.lake.version_numbers(&table)?.into_iter().rev();
            let numbers =
                numbers.filter(|&number| before.is_none_or(|before| (number as i64) < before));
            numbers
                .take(limit as usize)
                .map(|number| service.lake.version(&table, number))
                .collect::<Result<Vec<_>, _>>()
        });
        let views = versions.await?.into_iter().map(|version| VersionView {
            version: version.number,
            at: version.at,
            what: version.note.what,
            rows: version.note.rows,
        });
        Ok(paging.page(views.collect(), |view| view.version as i64))
    }

    /// Makes an earlier version the latest, as a new version, which it gives.
    pub async fn restore_table(
        &self,
        caller: &Caller,
        table: &str,
        request: RestoreRequest,
    ) -> Result<VersionView> {
        caller.require_admin()?;
        let table = self.settings_for_all().await.project().table(table)?.clone();
        if table.is_history {
            return Err(Invalid::new("", "a history only grows; restore its table").into());
        }
        let restored = table.clone();
        let version = self.blocking(move |service| -> Result<u64> {
            let version = match (request.version, request.as_of) {
                (Some(version), None) => version,
                (None, Some(time)) => service.lake.version_at(&restored, time)?,
                _ => return Err(Invalid::new("", "name a `version` or an `as_of`").into()),
            };
            Ok(service.lake.restore(&restored, version)?)
        });
        let version = version.await.map_err(crate::ServiceError::of_input)?;
        let detail = serde_json::json!({"table": table.name, "version": version});
        self.db.execute(self.entry(caller, "table.restored", detail).about(None)).await?;
        self.jobs.set_mark(&crate::tables::mark_of(&table), version as i64).await?;
        let paging = Paging { cursor: Some((version + 1).to_string()), limit: Some(1) };
        Ok(self.table_versions(caller, &table.name, &paging).await?.items.remove(0))
    }
}

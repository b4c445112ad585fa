use anyhow::Result;
use jiff::Timestamp;
use shukei_service::{Page, RestoreRequest, Service};

use super::OPERATOR;
use crate::output::{Listing, count};

#[derive(clap::Subcommand)]
pub enum Tables {
    /// List tables, with how fresh each is
    List(Listing),
    /// List a table's versions
    History {
        table: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Make an earlier version the latest, which undoes the loads after it
    #[command(group = clap::ArgGroup::new("which").required(true))]
    Restore {
        table: String,
        #[arg(long, group = "which", value_name = "N")]
        version: Option<u64>,
        /// Such as 2026-10-01T06:00:00Z
        #[arg(long, group = "which", value_name = "TIME")]
        as_of: Option<Timestamp>,
    },
}

impl Tables {
    pub async fn run(self, service: &Service) -> Result<()> {
        match self {
            Self::List(listing) => {
                let all = async |_: &_| {
                    Ok(Page { items: service.list_tables(OPERATOR).await?, next: None })
                };
                listing
                    .print(
                        &["name", "version", "changed_at", "rows", "bytes", "complete_through"],
                        all,
                    )
                    .await
            }
            Self::History { table, listing } => {
                let versions =
                    async |paging: &_| service.table_versions(OPERATOR, &table, paging).await;
                listing.print(&["version", "at", "what", "rows"], versions).await
            }
            Self::Restore { table, version, as_of } => {
                let restored = service
                    .restore_table(OPERATOR, &table, RestoreRequest { version, as_of })
                    .await?;
                let rows = count(restored.rows.unwrap_or(0), "row");
                eprintln!(
                    "Version {} of {table} is the {}, with {rows}.",
                    restored.version, restored.what
                );
                Ok(())
            }
        }
    }
}

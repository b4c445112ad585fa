//! `tables` and `close`.

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use serde_json::json;
use shukei_model::count;
use shukei_service::VersionView;

use crate::api::{Api, escaped};
use crate::output::Listing;

#[derive(clap::Args)]
pub struct Close {
    table: String,
    date: Date,
    /// For this account alone
    #[arg(long)]
    account: Option<String>,
}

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

impl Close {
    pub async fn run(self, api: &Api) -> Result<()> {
        let Self { table, date, account } = self;
        api.post(
            &format!("/v1/tables/{}/close", escaped(&table)),
            json!({"date": date, "account": account}),
        )
        .await?;
        eprintln!("{date} is complete in {table}.");
        Ok(())
    }
}

impl Tables {
    pub async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::List(listing) => {
                let columns =
                    ["name", "version", "changed_at", "rows", "bytes", "complete_through"];
                listing.print(api, "/v1/tables", &columns).await
            }
            Self::History { table, listing } => {
                let path = format!("/v1/tables/{}/versions", escaped(&table));
                listing.print(api, &path, &["version", "at", "what", "rows"]).await
            }
            Self::Restore { table, version, as_of } => {
                let path = format!("/v1/tables/{}/restore", escaped(&table));
                let VersionView { version, what, rows, .. } =
                    api.call(&path, json!({"version": version, "as_of": as_of})).await?;
                eprintln!(
                    "Version {version} of {table} is the {what}, with {}.",
                    count(rows.unwrap_or(0), "row")
                );
                Ok(())
            }
        }
    }
}

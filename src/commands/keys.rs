use anyhow::Result;
use serde_json::{Value, json};
use shukei_service::NewKey;

use crate::api::{Api, with_query};
use crate::output::Listing;

#[derive(clap::Subcommand)]
pub enum Keys {
    /// Make a key and print it, this once
    #[command(group = clap::ArgGroup::new("access").required(true))]
    Create {
        /// It may see and do everything
        #[arg(long, group = "access")]
        admin: bool,
        /// An account that it may see. An agency's id covers its clients too
        #[arg(long = "account", value_name = "ACCOUNT", group = "access", num_args = 1..)]
        accounts: Vec<String>,
        /// To tell it by in lists
        #[arg(long)]
        name: Option<String>,
    },
    /// List keys
    List(Listing),
    /// Give a key a new secret and print it. It keeps its schedules and links
    Rotate { id: i64 },
    /// Stop a key, and with it its schedules and links
    Revoke { id: i64 },
    /// Print what a key's webhooks are signed with, or else the operator's
    WebhookSecret { id: Option<i64> },
}

impl Keys {
    pub async fn run(self, api: &Api) -> Result<()> {
        let show = |NewKey { id, key }| {
            println!("{key}");
            eprintln!("This is key {id}. Only its hash is stored, so it cannot be shown again.");
        };
        match self {
            Self::Create { admin, accounts, name } => show(
                api.call("/v1/keys", json!({"name": name, "admin": admin, "accounts": accounts}))
                    .await?,
            ),
            Self::List(listing) => {
                let columns = ["id", "name", "admin", "accounts", "created_at", "revoked_at"];
                listing.print(api, "/v1/keys", &columns).await?;
            }
            Self::Rotate { id } => show(api.call(&format!("/v1/keys/{id}/rotate"), ()).await?),
            Self::Revoke { id } => {
                api.delete(&format!("/v1/keys/{id}")).await?;
                eprintln!("Revoked key {id}.");
            }
            Self::WebhookSecret { id } => {
                let found: Value =
                    api.get(&with_query("/v1/webhook-secret", json!({"key": id}))).await?;
                println!("{}", found["secret"].as_str().unwrap_or_default());
            }
        }
        Ok(())
    }
}

use anyhow::Result;
use shukei_model::Scalar;
use shukei_service::{KeyRequest, NewKey, Service};

use super::OPERATOR;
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
    pub async fn run(self, service: &Service) -> Result<()> {
        let show = |NewKey { id, key }| {
            println!("{key}");
            eprintln!("This is key {id}. Only its hash is stored, so it cannot be shown again.");
        };
        match self {
            Self::Create { admin, accounts, name } => {
                show(
                    service
                        .create_key(
                            OPERATOR,
                            KeyRequest {
                                name,
                                admin,
                                accounts: accounts.into_iter().map(Scalar).collect(),
                            },
                        )
                        .await?,
                );
            }
            Self::List(listing) => {
                let columns = ["id", "name", "admin", "accounts", "created_at", "revoked_at"];
                listing
                    .print(&columns, async |paging| service.list_keys(OPERATOR, paging).await)
                    .await?;
            }
            Self::Rotate { id } => show(service.rotate_key(OPERATOR, id).await?),
            Self::Revoke { id } => {
                service.revoke_key(OPERATOR, id).await.map(|()| eprintln!("Revoked key {id}."))?
            }
            Self::WebhookSecret { id } => {
                println!("{}", service.webhook_secret(OPERATOR, id).await?)
            }
        }
        Ok(())
    }
}

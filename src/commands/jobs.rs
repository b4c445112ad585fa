use anyhow::Result;
use serde_json::{Value, json};
use shukei_jobs::State;
use shukei_model::{count, from_word};

use crate::api::{Api, with_query};
use crate::output::{Listing, print_json};

#[derive(clap::Subcommand)]
pub enum Jobs {
    /// List jobs with their attempts and errors
    List {
        /// waiting, queued, running, succeeded, dead or cancelled
        #[arg(long, value_parser = from_word::<State>)]
        state: Option<State>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Print a job as JSON
    Show {
        id: i64,
        #[arg(long, hide = true)]
        json: bool,
    },
    /// Send a dead or cancelled job again
    Retry {
        #[arg(required_unless_present = "dead", conflicts_with = "dead")]
        id: Option<i64>,
        /// Every dead job
        #[arg(long)]
        dead: bool,
    },
    /// Cancel an unfinished job
    Cancel { id: i64 },
}

impl Jobs {
    pub async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::List { state, listing } => {
                let columns = ["id", "kind", "state", "attempts", "created_at", "error"];
                listing
                    .print(api, &with_query("/v1/jobs", json!({"state": state})), &columns)
                    .await?;
            }
            Self::Show { id, .. } => {
                print_json(&api.get::<Value>(&format!("/v1/jobs/{id}")).await?)?
            }
            Self::Retry { id, .. } => {
                let path = id
                    .map_or("/v1/jobs/retry-dead".to_owned(), |id| format!("/v1/jobs/{id}/retry"));
                let queued = api.call::<Value>(&path, ()).await?["jobs"].as_u64().unwrap_or(1);
                eprintln!(
                    "Queued {} again, for `shukei serve` or `shukei schedules run` to work on.",
                    count(queued, "job")
                );
            }
            Self::Cancel { id } => {
                api.post(&format!("/v1/jobs/{id}/cancel"), ()).await?;
                eprintln!("Cancelled job {id}.");
            }
        }
        Ok(())
    }
}

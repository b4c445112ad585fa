use anyhow::Result;
use shukei_jobs::State;
use shukei_model::from_word;
use shukei_service::Service;

use super::OPERATOR;
use crate::output::{Listing, count, print_json};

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
    pub async fn run(self, service: &Service) -> Result<()> {
        match self {
            Self::List { state, listing } => {
                let columns = ["id", "kind", "state", "attempts", "created_at", "error"];
                listing
                    .print(&columns, async |paging| {
                        service.list_jobs(OPERATOR, state, paging).await
                    })
                    .await?;
            }
            Self::Show { id, .. } => print_json(&service.job(OPERATOR, id).await?)?,
            Self::Retry { id, .. } => {
                let queued = match id {
                    Some(id) => service.retry_job(OPERATOR, id).await.map(|_| 1)?,
                    None => service.retry_dead_jobs(OPERATOR).await?,
                };
                eprintln!(
                    "Queued {} again, for `shukei serve` or `shukei schedules run` to work on.",
                    count(queued, "job")
                );
            }
            Self::Cancel { id } => {
                service.cancel_job(OPERATOR, id).await.map(|_| eprintln!("Cancelled job {id}."))?
            }
        }
        Ok(())
    }
}

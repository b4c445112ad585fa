//! `run`, `backfill`, `runs` and `pipelines`.

use std::collections::HashSet;

use anyhow::{Result, bail};
use jiff::ToSpan;
use jiff::civil::Date;
use serde_json::{Value, json};
use shukei_jobs::State;
use shukei_model::count;
use shukei_service::{Page, RunRequest, RunView};

use crate::api::{Api, OPERATOR, escaped, with_query};
use crate::output::{Listing, print_json};

/// Ten years.
const MOST_DAYS: usize = 3660;
const FILES_WATCHED: usize = 16;

#[derive(clap::Args)]
pub struct Run {
    pipeline: String,
    /// [default: yesterday, or with --from that of the latest run]
    #[arg(long)]
    date: Option<Date>,
    /// What `{{ file }}` stands for [default: each new file of a `files` trigger]
    #[arg(long)]
    file: Option<String>,
    /// Resume at this step
    #[arg(long, value_name = "STEP")]
    from: Option<String>,
    /// Have incremental syncs read their whole tables, with the columns that those have now
    #[arg(long)]
    full: bool,
    /// Print each finished run as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Backfill {
    pipeline: String,
    /// The first date
    #[arg(long, value_name = "DATE")]
    from: Date,
    /// The last date, included
    #[arg(long, value_name = "DATE")]
    to: Date,
    /// Runs at a time
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=64))]
    parallel: u8,
    /// Print each finished run as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
pub enum Runs {
    /// List runs
    List {
        pipeline: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Print a run with its steps, as JSON
    Show {
        id: i64,
        #[arg(long, hide = true)]
        json: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum Pipelines {
    /// List pipelines, each with its latest run
    List(Listing),
    /// Print what a bucket must send with its events to /v1/pipelines/NAME/events
    Token { name: String },
}

impl Run {
    pub async fn run(self, api: &Api) -> Result<()> {
        let request =
            RunRequest { date: self.date, file: self.file, from: self.from, full: self.full };
        see_through(api, &self.pipeline, (vec![request], FILES_WATCHED), self.json).await
    }
}

impl Backfill {
    pub async fn run(self, api: &Api) -> Result<()> {
        let dates =
            self.from.series(1.day()).take_while(|date| *date <= self.to).take(MOST_DAYS + 1);
        let requests: Vec<_> =
            dates.map(|date| RunRequest { date: Some(date), ..Default::default() }).collect();
        if !(1..=MOST_DAYS).contains(&requests.len()) {
            bail!("--from to --to must be 1 to {MOST_DAYS} days");
        }
        see_through(api, &self.pipeline, (requests, self.parallel.into()), self.json).await
    }
}

async fn see_through(
    api: &Api,
    pipeline: &str,
    requests: (Vec<RunRequest>, usize),
    json: bool,
) -> Result<()> {
    let mut told = HashSet::new();
    let mut tell = |run: &RunView| {
        for step in &run.steps {
            let outcome = match (step.state, &step.error) {
                (State::Succeeded, _) => {
                    let note =
                        step.note.as_ref().map(|note| format!(", {note}")).unwrap_or_default();
                    format!(
                        "{}{note} ({:.1} s)",
                        count(step.rows.unwrap_or(0), "row"),
                        step.seconds.unwrap_or(0.0)
                    )
                }
                (State::Queued, Some(error)) => format!("will be tried again: {error}"),
                _ => continue,
            };
            if told.insert((step.job, step.attempts, step.state)) {
                eprintln!("{} {}: {outcome}", label(run), step.name);
            }
        }
    };
    let runs = match api {
        Api::Here(service) => {
            super::serve::stop_on_signal(service, Default::default())?;
            service.see_runs_through(OPERATOR, pipeline, requests, &mut tell).await?
        }
        Api::There(_) => {
            let path = format!("/v1/pipelines/{}/backfill", escaped(pipeline));
            api.call::<Page<_>>(&path, json!({"runs": requests.0, "parallel": requests.1}))
                .await?
                .items
        }
    };
    runs.iter().for_each(tell);
    for run in runs.iter().filter(|_| json) {
        println!("{}", serde_json::to_string(run)?);
    }
    let failure = |run: &RunView| {
        let step = run.steps.last().map(|step| format!(" at `{}`", step.name)).unwrap_or_default();
        format!(
            "run {} ({}) stopped{step}: {}",
            run.id,
            label(run),
            run.error.as_deref().unwrap_or("it was cancelled")
        )
    };
    match runs.iter().filter(|run| run.state != State::Succeeded).map(failure).collect::<Vec<_>>() {
        failures if !failures.is_empty() => bail!("{}", failures.join("\n")),
        _ if runs.is_empty() => eprintln!("There is no new file."),
        _ => eprintln!("{} succeeded.", count(runs.len() as u64, "run")),
    }
    Ok(())
}

fn label(run: &RunView) -> String {
    format!(
        "{} {}",
        run.pipeline,
        run.file.as_deref().map_or(run.date.to_string(), crate::output::printable)
    )
}

impl Runs {
    pub async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::List { pipeline, listing } => {
                let columns =
                    ["id", "pipeline", "date", "file", "cause", "state", "created_at", "error"];
                listing
                    .print(api, &with_query("/v1/runs", json!({"pipeline": pipeline})), &columns)
                    .await
            }
            Self::Show { id, .. } => {
                print_json(&api.get::<Value>(&format!("/v1/runs/{id}")).await?)
            }
        }
    }
}

impl Pipelines {
    pub async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::List(listing) => {
                let columns =
                    ["name", "cron", "files", "after", "next_at", "latest/date", "latest/state"];
                listing.print(api, "/v1/pipelines", &columns).await
            }
            Self::Token { name } => {
                let found: Value =
                    api.get(&format!("/v1/pipelines/{}/token", escaped(&name))).await?;
                println!("{}", found["token"].as_str().unwrap_or_default());
                Ok(())
            }
        }
    }
}

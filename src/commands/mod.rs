//! Each command reads its arguments, calls the service and says what happened.

mod bus;
mod jobs;
mod keys;
pub mod load;
mod pipelines;
pub mod report;
pub mod schedules;
mod serve;
mod streams;
mod tables;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::civil::Date;
use shukei_jobs::Clock;
use shukei_service::{Adopted, Caller, Page, Service};

use crate::output::{Listing, count};
use crate::{demo, init};

pub const OPERATOR: &Caller = &Caller::OPERATOR;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a sample project, run a morning's burst and show what to try next
    Demo(demo::Demo),
    /// Write a shukei.yaml that fits your files
    Init(init::Init),
    #[command(flatten)]
    InProject(InProject),
}

#[derive(clap::Subcommand)]
pub enum InProject {
    /// Validate the project and its schedules, and reach its services
    Check,
    /// Load CSV, TSV, JSON Lines, Parquet or XLSX files into a table, as one commit
    Load(load::Load),
    /// Build one report now
    Report(Box<report::Report>),
    /// Run read-only SQL over the tables
    Sql(report::Sql),
    /// List the fields that can be reported on
    Datasets(Listing),
    /// Declare a day complete, so that the reports that wait for it run
    Close {
        table: String,
        date: Date,
        /// For this account alone
        #[arg(long)]
        account: Option<String>,
    },
    /// Look at tables and their versions, and undo a load
    #[command(subcommand)]
    Tables(tables::Tables),
    /// Run a pipeline and wait for it
    Run(pipelines::Run),
    /// Run a pipeline for each date of a range
    Backfill(pipelines::Backfill),
    /// Look at what pipelines have done
    #[command(subcommand)]
    Runs(pipelines::Runs),
    /// Look at pipelines
    #[command(subcommand)]
    Pipelines(pipelines::Pipelines),
    /// Try, look at and replay streams
    #[command(subcommand, alias = "streams")]
    Stream(streams::Streams),
    /// Define and run scheduled reports
    #[command(subcommand)]
    Schedules(schedules::Schedules),
    /// Look at and export stored reports
    #[command(subcommand)]
    Reports(report::Reports),
    /// Look at and steer jobs of every kind
    #[command(subcommand)]
    Jobs(jobs::Jobs),
    /// Manage API keys
    #[command(subcommand)]
    Keys(keys::Keys),
    /// List who requested, downloaded and changed what
    Audit(Listing),
    /// Publish to the broker, and look at its messages and groups
    #[command(subcommand)]
    Bus(bus::Bus),
    /// Copy the job store and the files in .shukei/ to the database and storage that `services` names
    Adopt,
    /// Run the API, the scheduler, the workers and the streams
    Serve(serve::Serve),
}

impl Command {
    pub async fn run(self, folder: Option<PathBuf>) -> Result<()> {
        let here = folder.clone().unwrap_or_else(|| ".".into());
        match self {
            Self::Demo(demo) => demo.run(folder).await,
            Self::Init(init) => init.run(&here),
            Self::InProject(command) => {
                let service = Service::open(&here, Clock::default()).await?;
                let ran = command.run(service.clone()).await;
                service.flush().await;
                ran
            }
        }
    }
}

impl InProject {
    async fn run(self, service: Service) -> Result<()> {
        match self {
            Self::Check => check(&service).await,
            Self::Load(load) => load.run(&service).await,
            Self::Report(report) => report.run(service).await,
            Self::Sql(sql) => sql.run(service).await,
            Self::Datasets(listing) => list_fields(&service, listing).await,
            Self::Close { table, date, account } => {
                service.close(OPERATOR, &table, date, account).await?;
                eprintln!("{date} is complete in {table}.");
                Ok(())
            }
            Self::Tables(command) => command.run(&service).await,
            Self::Run(run) => run.run(&service).await,
            Self::Backfill(backfill) => backfill.run(&service).await,
            Self::Runs(command) => command.run(&service).await,
            Self::Pipelines(command) => command.run(&service).await,
            Self::Stream(command) => command.run(service).await,
            Self::Schedules(command) => command.run(&service).await,
            Self::Reports(command) => command.run(&service).await,
            Self::Jobs(command) => command.run(&service).await,
            Self::Bus(command) => command.run(&service).await,
            Self::Adopt => {
                let Adopted { records, files } = service.adopt(OPERATOR).await?;
                eprintln!("Copied {} and {}.", count(records, "record"), count(files, "file"));
                Ok(())
            }
            Self::Serve(serve) => serve.run(service).await,
            Self::Keys(command) => command.run(&service).await,
            Self::Audit(listing) => {
                listing
                    .print(&["at", "key", "action", "subject", "detail"], async |paging| {
                        service.audit_trail(OPERATOR, paging).await
                    })
                    .await
            }
        }
    }
}

/// `-` is the standard input.
fn path_of(path: &Path) -> &Path {
    if path.as_os_str() == "-" { "/dev/stdin".as_ref() } else { path }
}

async fn check(service: &Service) -> Result<()> {
    let findings = service.check().await?;
    if !findings.problems.is_empty() {
        bail!(
            "{} found:\n{}",
            count(findings.problems.len() as u64, "problem"),
            findings.problems.join("\n")
        );
    }
    let [tables, datasets, schedules] = [
        (findings.tables, "table"),
        (findings.datasets, "dataset"),
        (findings.schedules, "schedule"),
    ]
    .map(|(number, noun)| count(number as u64, noun));
    eprintln!("All is well: {tables}, {datasets} and {schedules}.");
    Ok(())
}

async fn list_fields(service: &Service, listing: Listing) -> Result<()> {
    let fields = async |_: &_| {
        let mut items = Vec::new();
        for dataset in service.datasets(OPERATOR).await? {
            for (role, fields) in [("dimension", &dataset.dimensions), ("metric", &dataset.metrics)]
            {
                items.extend(fields.iter().map(|field| serde_json::json!({"dataset": dataset.name, "field": field.name, "role": role, "type": field.kind, "label": field.label})));
            }
        }
        Ok(Page { items, next: None })
    };
    listing.print(&["dataset", "field", "role", "type"], fields).await
}

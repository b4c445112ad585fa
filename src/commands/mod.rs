//! Each command reads its arguments, calls the API and says what happened. One that moves many
//! rows or shows its progress calls the service itself when it has the project at hand.

mod bus;
mod examples;
mod jobs;
mod keys;
pub mod load;
mod pipelines;
mod project;
mod report;
mod reports;
pub mod schedules;
pub mod serve;
mod streams;
mod tables;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::CommandFactory;
pub use examples::with_examples;
use shukei_jobs::Clock;
use shukei_model::Project;
use shukei_service::Service;

use crate::api::{Api, Remote};
use crate::output::Listing;
use crate::{demo, init};

/// Where the project is.
#[derive(clap::Args)]
#[command(next_help_heading = "Where")]
pub struct Place {
    /// The project's folder, which holds shukei.yaml [default: the current one]
    #[arg(short = 'C', long = "project", value_name = "DIR", global = true)]
    folder: Option<PathBuf>,
    /// Go through the server at this address instead [default, unless -C is given: $SHUKEI_URL]
    #[arg(long, global = true, conflicts_with = "folder")]
    url: Option<String>,
    /// The key for that server [default: $SHUKEI_KEY]
    #[arg(long, global = true)]
    key: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a sample project, run a morning's burst and show what to try next
    Demo(demo::Demo),
    /// Write a shukei.yaml that fits your files
    Init(init::Init),
    /// Run the API, the console, the scheduler, the workers and the streams
    Serve(serve::Serve),
    #[command(flatten)]
    Anywhere(Anywhere),
    /// Copy the job store and the files in .shukei/ to the database and storage that `services` names
    Adopt,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of shukei.yaml, for an editor
    Schema,
}

/// The commands that work through `--url` too.
#[derive(clap::Subcommand)]
pub enum Anywhere {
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
    Close(tables::Close),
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
    Reports(reports::Reports),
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
}

impl Command {
    pub async fn run(self, place: Place) -> Result<()> {
        let here = place.folder.clone().unwrap_or_else(|| ".".into());
        let open = || Service::open(&here, Clock::default());
        let (ran, service) = match self {
            Self::Anywhere(command) => {
                let preset = std::env::var("SHUKEI_URL").ok().filter(|_| place.folder.is_none());
                if let Some(url) = place.url.or(preset.filter(|url| !url.is_empty())) {
                    let key = place.key.or(std::env::var("SHUKEI_KEY").ok());
                    return command.run(&Api::There(Remote::new(&url, key)?)).await;
                } else if place.key.is_some() {
                    bail!(
                        "`--key` needs `--url`; on a project's folder, a command sees every account"
                    );
                }
                let service = open().await?;
                (command.run(&Api::Here(service.clone())).await, service)
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut crate::Arguments::command(),
                    "shukei",
                    &mut script,
                );
                return Ok(std::io::stdout().write_all(&script)?);
            }
            Self::Schema => {
                return Ok(writeln!(std::io::stdout(), "{:#}", Project::json_schema().as_value())?);
            }
            _ if place.url.is_some() => {
                bail!("this command works on a folder, not through `--url`")
            }
            Self::Demo(demo) => return demo.run(place.folder).await,
            Self::Init(init) => return init.run(&here),
            Self::Serve(serve) => {
                let service = open().await?;
                (serve.run(service.clone()).await, service)
            }
            Self::Adopt => {
                let service = open().await?;
                (project::adopt(&service).await, service)
            }
        };
        service.flush().await;
        ran
    }
}

impl Anywhere {
    async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::Check => project::check(api).await,
            Self::Load(load) => load.run(api).await,
            Self::Report(report) => report.run(api).await,
            Self::Sql(sql) => sql.run(api).await,
            Self::Datasets(listing) => project::list_fields(api, listing).await,
            Self::Close(close) => close.run(api).await,
            Self::Tables(command) => command.run(api).await,
            Self::Run(run) => run.run(api).await,
            Self::Backfill(backfill) => backfill.run(api).await,
            Self::Runs(command) => command.run(api).await,
            Self::Pipelines(command) => command.run(api).await,
            Self::Stream(command) => command.run(api).await,
            Self::Schedules(command) => command.run(api).await,
            Self::Reports(command) => command.run(api).await,
            Self::Jobs(command) => command.run(api).await,
            Self::Keys(command) => command.run(api).await,
            Self::Bus(command) => command.run(api).await,
            Self::Audit(listing) => {
                listing.print(api, "/v1/audit", &["at", "key", "action", "subject", "detail"]).await
            }
        }
    }
}

/// `-` is the standard input.
fn path_of(path: &Path) -> &Path {
    if path.as_os_str() == "-" { "/dev/stdin".as_ref() } else { path }
}

fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path_of(path));
    text.map_err(|error| anyhow::anyhow!("{}: {error}", path.display()))
}

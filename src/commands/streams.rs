use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use shukei_formats::read::Input;
use shukei_service::{Page, Service};
use shukei_stream::{Files, Flink, Flow, JsonLines, Plan, Script, Source};

use super::{OPERATOR, path_of};
use crate::output::{Listing, count};

#[derive(clap::Subcommand)]
pub enum Streams {
    /// List streams, with how far each has got
    List(Listing),
    /// Print a stream's panes over files, which are taken as complete
    Run(Run),
    /// Print a stream's panes over a scripted order of arrival
    Test {
        name: String,
        /// Lines of {"event": {...}}, {"watermark": TIME} and {"clock": TIME}
        script: PathBuf,
        /// Leave windows open at the end of the script
        #[arg(long)]
        no_close: bool,
    },
    /// Have the server compute a stream again from the events in its tables
    Replay {
        name: String,
        /// Only the windows that end after this, such as 2026-10-01T06:00:00Z
        #[arg(long, value_name = "TIME")]
        from: Option<Timestamp>,
        /// Send topics and webhooks the windows that they have had, too
        #[arg(long)]
        resend: bool,
    },
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Run {
    name: String,
    /// Each is FILE, or TABLE=FILE if the stream reads several tables
    #[arg(required = true)]
    files: Vec<String>,
    #[arg(long, value_enum, default_value = "embedded")]
    runner: Runner,
    /// The job manager
    #[arg(long, value_name = "HOST:PORT", env = "SHUKEI_FLINK", default_value = "127.0.0.1:8081")]
    flink: String,
    /// Where Flink is installed
    #[arg(long, value_name = "FOLDER", env = "FLINK_HOME", required_if_eq("runner", "flink"))]
    flink_home: Option<PathBuf>,
    /// A folder that Flink's task managers see under the same path [default: the temporary folder]
    #[arg(long, value_name = "FOLDER")]
    flink_folder: Option<PathBuf>,
    /// Print the Flink SQL instead of running it
    #[arg(long)]
    explain: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Runner {
    Embedded,
    Flink,
}

impl Streams {
    pub async fn run(self, service: Service) -> Result<()> {
        match self {
            Self::List(listing) => {
                let all = async |_: &_| {
                    Ok(Page { items: service.list_streams(OPERATOR).await?, next: None })
                };
                listing
                    .print(
                        &["name", "lag", "watermark", "open_windows", "late_events", "error"],
                        all,
                    )
                    .await
            }
            Self::Replay { name, from, resend } => {
                service.replay_stream(OPERATOR, &name, from, resend).await?;
                eprintln!("A server with the `stream` role will replay {name}.");
                Ok(())
            }
            Self::Run(run) => tokio::task::spawn_blocking(move || run.run(&service)).await?,
            Self::Test { name, script, no_close } => {
                let testing = tokio::task::spawn_blocking(move || {
                    let (plan, flow) = service.new_flow(OPERATOR, &name)?;
                    let text = std::fs::read_to_string(path_of(&script))
                        .with_context(|| script.display().to_string())?;
                    print_panes(
                        flow,
                        &mut Script::parse(&plan, &script.display().to_string(), &text, !no_close)?,
                    )
                });
                testing.await?
            }
        }
    }
}

impl Run {
    fn run(self, service: &Service) -> Result<()> {
        let (plan, flow) = service.new_flow(OPERATOR, &self.name)?;
        let shared = self.flink_folder.clone().unwrap_or_else(std::env::temp_dir);
        if self.explain {
            println!("{};", Flink::statements(&plan, &shared)?.join(";\n"));
            return Ok(());
        }
        let Some(home) = self.flink_home.clone().filter(|_| self.runner == Runner::Flink) else {
            return print_panes(flow, &mut self.read(&plan)?);
        };
        // A refusal comes before the files are read.
        Flink::statements(&plan, &shared)?;
        let mut files = self.read(&plan)?;
        Ok(Flink { home, address: self.flink, shared }.run(
            &plan,
            &mut files,
            &mut JsonLines(std::io::stdout()),
        )?)
    }

    fn read(&self, plan: &Plan) -> Result<Files> {
        let (tables, mut inputs) = (plan.tables(), Vec::new());
        for file in &self.files {
            let named = file.split_once('=').and_then(|(name, path)| {
                Some((tables.iter().find(|table| table.name == name)?, path))
            });
            let (table, path) = match (named, tables.as_slice()) {
                (Some(named), _) => named,
                (None, [only]) => (only, file.as_str()),
                (None, _) => bail!(
                    "{} reads several tables, so say whose each file is, as in {}={file}",
                    plan.name,
                    tables[0].name
                ),
            };
            inputs.push((table.clone(), Input::open(path_of(path.as_ref()))?));
        }
        Ok(Files::read(&inputs)?)
    }
}

fn print_panes(mut flow: Flow, source: &mut dyn Source) -> Result<()> {
    let mut lines = JsonLines(BufWriter::with_capacity(1 << 16, std::io::stdout()));
    flow.run(source, &mut lines)?;
    std::io::Write::flush(&mut lines.0)?;
    let (late, failed): (Vec<_>, Vec<_>) =
        flow.left_out.iter().partition(|(why, _)| why == Flow::LATE);
    if !late.is_empty() {
        eprintln!(
            "Dropped {}.",
            count(late.iter().map(|(_, rows)| rows.num_rows() as u64).sum(), "late event")
        );
    }
    match failed.first() {
        Some((why, _)) => bail!(
            "the panes leave out {}, on which the stream's SQL failed: {why}",
            count(failed.len() as u64, "event")
        ),
        None => Ok(()),
    }
}

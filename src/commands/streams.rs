use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;
use shukei_formats::read::Input;
use shukei_model::count;
use shukei_service::{Service, Trial};
use shukei_stream::{Flink, JsonLines};

use super::{path_of, read_text};
use crate::api::{Api, OPERATOR, escaped, with_query};
use crate::output::{Listing, print_body};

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

fn at(stream: &str, what: &str) -> String {
    format!("/v1/streams/{}/{what}", escaped(stream))
}

impl Streams {
    pub async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::List(listing) => {
                let columns = ["name", "lag", "watermark", "open_windows", "late_events", "error"];
                listing.print(api, "/v1/streams", &columns).await
            }
            Self::Replay { name, from, resend } => {
                api.post(&at(&name, "replay"), json!({"from": from, "resend": resend})).await?;
                eprintln!("A server with the `stream` role will replay {name}.");
                Ok(())
            }
            Self::Run(run) => run.run(api).await,
            Self::Test { name, script, no_close } => {
                if let late @ 1.. = test(api, &name, &script, no_close).await? {
                    eprintln!("Dropped {}.", count(late, "late event"));
                }
                Ok(())
            }
        }
    }
}

/// Says how many events were late.
async fn test(api: &Api, name: &str, script: &Path, no_close: bool) -> Result<u64> {
    let text = read_text(script)?;
    if let Api::Here(service) = api {
        let (service, plan) = (service.clone(), service.plan_stream(OPERATOR, name)?);
        let trial = Trial::Script { name: script.display().to_string(), text, closes: !no_close };
        let trying = move || service.try_stream(plan, trial, std::io::stdout());
        return Ok(tokio::task::spawn_blocking(trying).await??);
    }
    let path = with_query(&at(name, "test"), json!({"no_close": no_close}));
    let panes = api.send(Method::POST, &path, text.into()).await?;
    let late =
        panes.headers().get("shukei-late-events").and_then(|late| late.to_str().ok()?.parse().ok());
    print_body(panes).await.map(|()| late.unwrap_or(0))
}

impl Run {
    async fn run(self, api: &Api) -> Result<()> {
        match api {
            Api::Here(service) => {
                let service = service.clone();
                tokio::task::spawn_blocking(move || self.run_here(&service)).await?
            }
            Api::There(_) if self.explain || self.runner == Runner::Flink => {
                bail!("Flink is run from the project's folder, not through `--url`")
            }
            Api::There(remote) => {
                let files: Vec<_> =
                    self.files().map(|(table, path)| (table.unwrap_or("file"), path)).collect();
                print_body(remote.upload(&at(&self.name, "run"), &files).await?).await
            }
        }
    }

    fn run_here(&self, service: &Service) -> Result<()> {
        let plan = service.plan_stream(OPERATOR, &self.name)?;
        let shared = self.flink_folder.clone().unwrap_or_else(std::env::temp_dir);
        if self.explain {
            println!("{};", Flink::statements(&plan, &shared)?.join(";\n"));
            return Ok(());
        }
        let open = |(table, path): (Option<&str>, &Path)| {
            Ok((table.map(str::to_owned), Input::open(path)?))
        };
        let trial = Trial::Files(self.files().map(open).collect::<Result<_>>()?);
        let Some(home) = self.flink_home.clone().filter(|_| self.runner == Runner::Flink) else {
            let out = BufWriter::with_capacity(1 << 16, std::io::stdout());
            return Ok(service.try_stream(plan, trial, out).map(drop)?);
        };
        // A refusal comes before the files are read.
        Flink::statements(&plan, &shared)?;
        let (flink, mut source) =
            (Flink { home, address: self.flink.clone(), shared }, trial.source(&plan)?);
        Ok(flink.run(&plan, &mut *source, &mut JsonLines(std::io::stdout()))?)
    }

    /// Each with its table, if it is written TABLE=FILE.
    fn files(&self) -> impl Iterator<Item = (Option<&str>, &Path)> {
        self.files.iter().map(|file| match file.split_once('=') {
            Some((table, path)) if !Path::new(file).exists() => {
                (Some(table), path_of(path.as_ref()))
            }
            _ => (None, path_of(file.as_ref())),
        })
    }
}

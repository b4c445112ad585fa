//! `reports`: those that are stored.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::civil::Date;
use reqwest::Method;
use serde_json::{Value, json};
use shukei_jobs::State;
use shukei_model::{count, from_word};
use shukei_service::Page;

use crate::api::{Api, OPERATOR, with_query};
use crate::output::{Destination, Listing, print_json};

#[derive(clap::Subcommand)]
pub enum Reports {
    /// List stored reports
    List {
        /// waiting, queued, running, succeeded, dead or cancelled
        #[arg(long, value_parser = from_word::<State>)]
        state: Option<State>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Print all that is known of one, as JSON
    Show { id: i64 },
    /// Write every finished report as a file
    Export {
        #[arg(value_name = "DIR")]
        into: PathBuf,
    },
    /// Build a report again exactly as it was, from the definitions and table versions of that time
    Rerun {
        id: i64,
        /// [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// List the delivered reports whose figures have changed since
    Restated {
        #[command(flatten)]
        filter: Which,
        #[command(flatten)]
        listing: Listing,
    },
    /// Build and deliver those reports again
    Reissue(Which),
}

#[derive(clap::Args, serde::Serialize)]
pub struct Which {
    /// Those that were not mailed or posted to anyone, too
    #[arg(long)]
    all: bool,
    /// Only those that cover a day from this one on
    #[arg(long, value_name = "DATE")]
    from: Option<Date>,
    /// Only those that cover a day up to this one
    #[arg(long, value_name = "DATE")]
    to: Option<Date>,
}

pub const REPORT_COLUMNS: [&str; 9] = [
    "id",
    "state",
    "schedule",
    "due_at",
    "request/dataset",
    "rows",
    "data_through",
    "waiting_for",
    "error",
];

impl Reports {
    pub async fn run(self, api: &Api) -> Result<()> {
        let restated = |filter: Which| with_query("/v1/restatements", json!(filter));
        match self {
            Self::List { state, listing } => {
                let path = with_query("/v1/reports", json!({"state": state}));
                listing.print(api, &path, &REPORT_COLUMNS).await?;
            }
            Self::Show { id } => {
                print_json(&api.get::<Value>(&format!("/v1/reports/{id}")).await?)?
            }
            Self::Rerun { id, output } => {
                let destination = Destination::at(output);
                let report: shukei_service::ReportView =
                    api.get(&format!("/v1/reports/{id}")).await?;
                destination.check_fits(shukei_formats::write::WriteOptions::of(&report.request))?;
                destination
                    .receive(api.post(&format!("/v1/reports/{id}/rerun"), ()).await?)
                    .await?;
            }
            Self::Restated { filter, listing } => {
                let columns = [
                    "id",
                    "schedule",
                    "request/dataset",
                    "accounts",
                    "days/from",
                    "days/to",
                    "finished_at",
                ];
                listing.print(api, &restated(filter), &columns).await?;
            }
            Self::Reissue(filter) => {
                let reissued: Value = api.call(&restated(filter), ()).await?;
                let reports = count(reissued["reports"].as_u64().unwrap_or(0), "report");
                eprintln!(
                    "Queued {reports}, for `shukei serve` or `shukei schedules run` to build and deliver."
                );
            }
            Self::Export { into } => {
                let reports = match api {
                    Api::Here(service) => service.export_reports(OPERATOR, &into).await?,
                    Api::There(_) => download_all(api, &into).await?,
                };
                eprintln!("Wrote {} to {}.", count(reports as u64, "report"), into.display());
            }
        }
        Ok(())
    }
}

async fn download_all(api: &Api, folder: &Path) -> Result<usize> {
    use futures::{StreamExt, TryStreamExt};
    const AT_ONCE: usize = 32;
    std::fs::create_dir_all(folder)?;
    let download = async |report: &Value| {
        let path = format!("/v1/reports/{}/file", report["id"]);
        let mut response = api.send(Method::GET, &path, Vec::new()).await?;
        let name = file_name(&response).context("the server did not name a file")?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        while let Some(chunk) = response.chunk().await? {
            std::io::Write::write_all(&mut file, &chunk)?;
        }
        anyhow::Ok(file.persist(folder.join(name)).map(drop)?)
    };
    let (mut cursor, mut written) = (None, 0);
    loop {
        let wanted = json!({"state": State::Succeeded, "cursor": cursor, "limit": 1000});
        let page: Page<Value> = api.get(&with_query("/v1/reports", wanted)).await?;
        let downloads = futures::stream::iter(&page.items).map(download);
        downloads.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        (written, cursor) = (written + page.items.len(), page.next);
        if cursor.is_none() {
            return Ok(written);
        }
    }
}

/// Without any folder, whatever the server says.
fn file_name(response: &reqwest::Response) -> Option<std::ffi::OsString> {
    let disposition =
        response.headers().get(reqwest::header::CONTENT_DISPOSITION)?.to_str().ok()?;
    let name =
        disposition.split_once("''").map(|(_, name)| name).or(disposition.split('"').nth(1))?;
    let name = percent_encoding::percent_decode_str(name).decode_utf8().ok()?;
    Path::new(&*name).file_name().map(ToOwned::to_owned)
}

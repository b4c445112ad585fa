use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use shukei_formats::read::Input;
use shukei_lake::LoadOptions;
use shukei_model::{LoadMode, OnChange, count, from_word};
use shukei_service::{LoadRequest, LoadView};

use super::path_of;
use crate::api::{Api, OPERATOR, escaped, with_query};
use crate::output::{printable, progress_bar};

#[derive(clap::Args, Default)]
pub struct Load {
    pub table: String,
    /// Plain or gzipped; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Give a column that the files lack, such as the account
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// append, upsert, replace_days, replace_periods or replace [default: the table's `load`]
    #[arg(long, value_parser = from_word::<LoadMode>)]
    pub mode: Option<LoadMode>,
    /// When appending a known file name with new content: append or replace
    #[arg(long, value_parser = from_word::<OnChange>)]
    pub on_change: Option<OnChange>,
    /// Load the other rows if up to this many are bad, and keep the bad ones aside
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_bad_rows: usize,
    /// The files are parts of one export, even if their rows look alike
    #[arg(long)]
    pub parts: bool,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(column, value)| (column.trim().to_owned(), value.trim().to_owned()))
        .ok_or("expected COLUMN=VALUE")
}

impl Load {
    pub async fn run(self, api: &Api) -> Result<()> {
        let (started, Self { table, files, set, mode, on_change, max_bad_rows, parts }) =
            (Instant::now(), self);
        let (paths, set) = (files.iter().map(|path| path_of(path)), set.into_iter().collect());
        let options =
            LoadOptions { mode, on_change, set, max_bad_rows, parts, ..Default::default() };
        let loaded = match api {
            Api::Here(service) => {
                let inputs = paths.map(Input::open).collect::<Result<_, _>>()?;
                let request = Arc::new(LoadRequest {
                    table: table.clone(),
                    inputs,
                    options,
                    progress: Default::default(),
                });
                tokio::select! {
                    loaded = service.load(OPERATOR, request.clone()) => loaded?,
                    never = show_progress(&request) => match never {},
                }
            }
            Api::There(remote) => {
                let options = json!({
                    "set": options.set, "mode": mode, "on_change": on_change,
                    "max_bad_rows": max_bad_rows, "parts": parts,
                });
                let path = with_query(&format!("/v1/tables/{}/files", escaped(&table)), options);
                let files: Vec<_> = paths.map(|path| ("file", path)).collect();
                remote.upload(&path, &files).await?.json().await?
            }
        };
        describe(&table, &loaded, started.elapsed());
        Ok(())
    }
}

/// Reading takes about two thirds of a load, and writing the rest.
async fn show_progress(request: &LoadRequest) -> ! {
    let (bar, bytes) =
        (progress_bar(300), request.inputs.iter().map(Input::length).sum::<u64>().max(1));
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (read, written) = (
            request.progress.read.load(Ordering::Relaxed),
            request.progress.written.load(Ordering::Relaxed),
        );
        let position: u64 = request.inputs.iter().map(Input::position).sum();
        let (verb, rows, done) = if written == 0 {
            ("Reading", read, 200 * position / bytes)
        } else {
            ("Writing", written, 200 + 100 * written / read.max(1))
        };
        bar.set_message(format!("{verb} {}", count(rows, "row")));
        bar.set_position(done);
    }
}

fn describe(table: &str, loaded: &LoadView, took: Duration) {
    match loaded.skipped.as_slice() {
        [] => {}
        [name] => eprintln!("Skipped {name}, which is already loaded."),
        names => {
            eprintln!("Skipped {}, which are already loaded.", count(names.len() as u64, "file"))
        }
    }
    let Some(version) = loaded.version else { return eprintln!("Nothing changed in {table}.") };
    let replacing = match loaded.rows_removed {
        0 => String::new(),
        rows => format!(", replacing {}", count(rows, "row")),
    };
    let (rows, files) = (count(loaded.rows_added, "row"), count(loaded.files, "file"));
    eprintln!(
        "Loaded {rows} from {files} into {table}{replacing} (version {version}, {:.1} s).",
        took.as_secs_f64()
    );
    loaded.notes.iter().for_each(|note| eprintln!("{}", printable(note)));
}

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use shukei_formats::read::Input;
use shukei_lake::LoadOptions;
use shukei_model::{LoadMode, OnChange, from_word};
use shukei_service::{LoadRequest, Loaded, Service};

use super::OPERATOR;
use crate::output::{count, progress_bar};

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
    pub async fn run(self, service: &Service) -> Result<()> {
        let started = Instant::now();
        let open = |path: &PathBuf| Input::open(super::path_of(path));
        let (mode, on_change, max_bad_rows, parts) =
            (self.mode, self.on_change, self.max_bad_rows, self.parts);
        let request = Arc::new(LoadRequest {
            table: self.table,
            inputs: self.files.iter().map(open).collect::<Result<_, _>>()?,
            options: LoadOptions {
                mode,
                on_change,
                set: self.set.into_iter().collect(),
                max_bad_rows,
                parts,
                ..Default::default()
            },
            progress: Default::default(),
        });
        let loaded = tokio::select! {
            loaded = service.load(OPERATOR, request.clone()) => loaded?,
            never = show_progress(&request) => match never {},
        };
        describe(&request.table, &loaded, started.elapsed());
        Ok(())
    }
}

/// Reading takes about two thirds of a load, and writing the rest.
async fn show_progress(request: &LoadRequest) -> std::convert::Infallible {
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

fn describe(table: &str, Loaded { outcome, rejects }: &Loaded, took: Duration) {
    match outcome.skipped.as_slice() {
        [] => {}
        [name] => eprintln!("Skipped {name}, which is already loaded."),
        names => {
            eprintln!("Skipped {}, which are already loaded.", count(names.len() as u64, "file"))
        }
    }
    let Some(version) = outcome.version else { return eprintln!("Nothing changed in {table}.") };
    let summaries = || outcome.files.iter().map(|(_, summary)| summary);
    let replacing = if outcome.rows_removed > 0 {
        format!(", replacing {}", count(outcome.rows_removed, "row"))
    } else {
        String::new()
    };
    let (rows, files) =
        (count(outcome.rows_added, "row"), count(outcome.files.len() as u64, "file"));
    eprintln!(
        "Loaded {rows} from {files} into {table}{replacing} (version {version}, {:.1} s).",
        took.as_secs_f64()
    );

    for (file, period) in
        outcome.files.iter().filter_map(|(file, summary)| Some((file, summary.period?)))
    {
        eprintln!("By its title, {file} covers {period}.");
    }
    for (older, newer) in &outcome.superseded {
        eprintln!(
            "{older} and {newer} hold some of the same days; those are taken from {newer}, which is the later export."
        );
    }
    if outcome.has_parts {
        eprintln!(
            "Some files hold different rows for the same days. They were taken as parts of one export, so all count."
        );
    }
    let note = |number: u64, noun, before: &str, after: &str| {
        (number > 0).then(|| eprintln!("{before} {}{after}.", count(number, noun)))
    };
    note(
        summaries().map(|summary| summary.total_rows).sum(),
        "total row",
        "Left out",
        " (the export's own totals and footnotes)",
    );
    note(outcome.rows_dropped, "row", "Left out", " whose key has the same or a newer version");
    note(
        summaries().map(|summary| summary.rounded).sum(),
        "value",
        "Rounded",
        " to the places that their columns have",
    );
    if let Some(path) = rejects {
        note(
            summaries().map(|summary| summary.bad_rows.len() as u64).sum(),
            "bad row",
            "Left out",
            &format!(", kept in {path}"),
        );
    }
    let unused: std::collections::BTreeSet<_> =
        summaries().flat_map(|summary| &summary.left_out).map(|name| format!("{name:?}")).collect();
    if !unused.is_empty() {
        eprintln!(
            "Left out the columns that {table} does not have: {}.",
            Vec::from_iter(unused).join(", ")
        );
    }
}

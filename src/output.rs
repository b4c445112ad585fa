//! How results reach a terminal, a pipe or a file.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use arrow::array::ArrayRef;
use comfy_table::{CellAlignment, Table};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use shukei_formats::write::{
    FileWriter, Heading, RowSink, WriteOptions, cell_texts, labelled_total,
};
use shukei_model::{Compression, Encoding, FileFormat, from_word};
use shukei_service::{Page, Paging};

/// A terminal shows this many rows of a result. A pipe or a file takes them all.
const TERMINAL_ROWS: usize = 1000;

#[derive(clap::Args, Default)]
pub struct Destination {
    /// csv, tsv, xlsx, xml, json, jsonl, parquet or arrow [default: by the file's name, else csv, or a table on a terminal]
    #[arg(long, value_parser = from_word::<FileFormat>)]
    pub format: Option<FileFormat>,
    /// utf-8, utf-8-bom, shift_jis or utf-16le
    #[arg(long, value_parser = from_word::<Encoding>)]
    pub encoding: Option<Encoding>,
    /// gzip or zip
    #[arg(long, value_parser = from_word::<Compression>)]
    pub compression: Option<Compression>,
    /// In CSV and TSV, put a ' before text that a spreadsheet would run [default: true]
    #[arg(long, value_name = "BOOL")]
    pub escape_formulas: Option<bool>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl Destination {
    pub fn at(output: Option<PathBuf>) -> Self {
        Self { output, ..Default::default() }
    }
    /// Sets a request's format from the flags, or else from the file's name.
    pub fn apply_to(&self, request: &mut shukei_model::ReportRequest) {
        let name = self
            .output
            .as_deref()
            .and_then(Path::file_name)
            .map(|name| name.to_string_lossy().to_lowercase())
            .unwrap_or_default();
        let (name, compression) = match (name.strip_suffix(".gz"), name.strip_suffix(".zip")) {
            (Some(name), _) => (name, Some(Compression::Gzip)),
            (_, Some(name)) => (name, Some(Compression::Zip)),
            _ => (name.as_str(), None),
        };
        request.format = self.format.or_else(|| from_word(name.rsplit_once('.')?.1).ok());
        request.compression = self.compression.or(compression);
        (request.encoding, request.escape_formulas) = (self.encoding, self.escape_formulas);
    }

    /// Hands `fill` the place where its rows go. A file appears only once it is whole.
    pub fn write(
        &self,
        headings: &[Heading],
        total_label: Option<usize>,
        options: WriteOptions,
        fill: impl FnOnce(&mut dyn RowSink) -> Result<u64>,
    ) -> Result<u64> {
        let is_for_eyes = self.output.is_none() && io::stdout().is_terminal();
        if is_for_eyes
            && (options.compression.is_some()
                || matches!(
                    options.format,
                    FileFormat::Xlsx | FileFormat::Parquet | FileFormat::Arrow
                ))
        {
            bail!("this format is not text; name a file with `-o FILE`");
        } else if is_for_eyes && self.format.is_none() {
            return show_table(headings, fill);
        }
        let write_to = |out: &mut (dyn Write + Send)| -> Result<u64> {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            let mut file = FileWriter::new(&mut out, headings, total_label, options)?;
            let rows = fill(&mut file)?;
            file.finish()?;
            Ok(out.flush().map(|()| rows)?)
        };
        match &self.output {
            // Such as /dev/stdout or a link, which must not be replaced.
            Some(path) if path.symlink_metadata().is_ok_and(|found| !found.is_file()) => {
                write_to(&mut std::fs::File::create(path)?)
            }
            Some(path) => {
                use std::os::unix::fs::PermissionsExt;
                let at_path = |error: io::Error| anyhow!("{}: {}", path.display(), error.kind());
                let folder =
                    std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
                let mut file = tempfile::Builder::new()
                    .permissions(PermissionsExt::from_mode(0o666))
                    .tempfile_in(folder)
                    .map_err(at_path)?;
                let rows = write_to(file.as_file_mut())?;
                file.persist(path).map_err(|failed| at_path(failed.error))?;
                Ok(rows)
            }
            None => write_to(&mut io::stdout()),
        }
    }
}

pub fn show_table(
    headings: &[Heading],
    fill: impl FnOnce(&mut dyn RowSink) -> Result<u64>,
) -> Result<u64> {
    let mut shown = Shown(table(headings.iter().map(|heading| heading.name.as_str())));
    let rows = fill(&mut shown)?;
    for (column, _) in shown
        .0
        .column_iter_mut()
        .zip(headings)
        .filter(|(_, heading)| heading.data_type.is_numeric())
    {
        column.set_cell_alignment(CellAlignment::Right);
    }
    writeln!(io::stdout(), "{}", shown.0.trim_fmt())?;
    if rows > TERMINAL_ROWS as u64 {
        eprintln!(
            "These are the first {TERMINAL_ROWS} of {}. Use `-o FILE` or a pipe for all of them.",
            count(rows, "row")
        );
    }
    Ok(rows)
}

fn table<'a>(headings: impl Iterator<Item = &'a str>) -> Table {
    let mut table = Table::new();
    table.load_preset("    ────           ").set_header(headings.map(printable));
    table
}

/// A customer's text must not steer the operator's terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

struct Shown(Table);

impl RowSink for Shown {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()> {
        let room = TERMINAL_ROWS.saturating_sub(self.0.row_count());
        let first: Vec<_> =
            columns.iter().map(|column| column.slice(0, room.min(column.len()))).collect();
        self.0
            .add_rows(cell_texts(&first)?.iter().map(|row| row.iter().map(|cell| printable(cell))));
        Ok(())
    }

    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()> {
        self.0.add_rows(cell_texts(&labelled_total(columns, labelled))?);
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Listing {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Stop after this many, newest first [default: 50 on a terminal, and otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Listing {
    /// Prints a list, fetching it page by page. As a table it shows the members named in `columns`.
    pub async fn print<T: Serialize>(
        &self,
        columns: &[&str],
        fetch: impl AsyncFn(&Paging) -> shukei_service::Result<Page<T>>,
    ) -> Result<()> {
        let mut left = self.limit.unwrap_or(if io::stdout().is_terminal() && !self.json {
            50
        } else {
            usize::MAX
        });
        let (mut out, mut rows) = (
            BufWriter::new(io::stdout()),
            table(columns.iter().map(|column| column.rsplit('/').next().unwrap_or(column))),
        );
        let (mut paging, mut has_more) = (Paging::after(None), true);
        while has_more && left > 0 {
            let page = fetch(&paging).await?;
            for item in page.items.iter().take(left) {
                if self.json {
                    writeln!(out, "{}", serde_json::to_string(item)?)?;
                    continue;
                }
                let item = serde_json::to_value(item)?;
                rows.add_row(columns.iter().map(|column| {
                    match item.pointer(&format!("/{column}")) {
                        None | Some(serde_json::Value::Null) => String::new(),
                        Some(serde_json::Value::String(text)) if column.ends_with("at") => text
                            .parse::<jiff::Timestamp>()
                            .map_or(printable(text), |time| format!("{time:.0}")),
                        Some(serde_json::Value::String(text)) => printable(text),
                        Some(other) => other.to_string(),
                    }
                }));
            }
            has_more = page.next.is_some() || page.items.len() > left;
            (left, paging.cursor) = (left.saturating_sub(page.items.len()), page.next);
        }
        match self.json {
            true => {}
            false if rows.is_empty() => eprintln!("There are none."),
            false => writeln!(out, "{}", rows.trim_fmt())?,
        }
        out.flush()?;
        if has_more && self.limit.is_none() {
            eprintln!("There are more: use `--limit N`, `--json` or a pipe.");
        }
        Ok(())
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// It shows only on a terminal, and clears itself.
pub fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:28} {wide_bar} {percent:>3}%")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

/// Such as "1 row" or "50,000 reports".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

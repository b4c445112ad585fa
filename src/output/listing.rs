//! Lists, as a table or as JSON Lines.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use shukei_service::Page;

use super::printable;
use super::table::table;
use crate::api::{Api, with_query};

const TERMINAL_ITEMS: usize = 50;
const PAGE_ITEMS: usize = 1000;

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
    /// Prints the API's list at `path`. As a table it shows the members named in `columns`.
    pub async fn print(&self, api: &Api, path: &str, columns: &[&str]) -> Result<()> {
        let fetch = async |cursor, limit| {
            api.get(&with_query(path, json!({"cursor": cursor, "limit": limit}))).await
        };
        self.print_pages(columns, fetch).await
    }

    /// `fetch` takes a cursor and how many items are wanted.
    pub async fn print_pages(
        &self,
        columns: &[&str],
        fetch: impl AsyncFn(Option<String>, usize) -> Result<Page<Box<RawValue>>>,
    ) -> Result<()> {
        let is_for_eyes = io::stdout().is_terminal() && !self.json;
        let mut left = self.limit.unwrap_or(if is_for_eyes { TERMINAL_ITEMS } else { usize::MAX });
        let mut rows =
            table(columns.iter().map(|column| column.rsplit('/').next().unwrap_or(column)));
        let (mut out, mut cursor, mut has_more) = (BufWriter::new(io::stdout()), None, true);
        while has_more && left > 0 {
            let page = fetch(cursor, left.min(PAGE_ITEMS)).await?;
            for item in page.items.iter().take(left) {
                if self.json {
                    writeln!(out, "{item}")?;
                } else {
                    let item = serde_json::from_str(item.get())?;
                    rows.add_row(columns.iter().map(|column| cell(&item, column)));
                }
            }
            has_more = page.next.is_some() || page.items.len() > left;
            (left, cursor) = (left.saturating_sub(page.items.len()), page.next);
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

fn cell(item: &Value, column: &str) -> String {
    match item.pointer(&format!("/{column}")) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) if column.ends_with("at") => {
            text.parse::<jiff::Timestamp>().map_or(printable(text), |time| format!("{time:.0}"))
        }
        Some(Value::String(text)) => printable(text),
        Some(other) => other.to_string(),
    }
}

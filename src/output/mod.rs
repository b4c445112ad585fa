//! How results reach a terminal, a pipe or a file.

mod destination;
mod listing;
mod table;

use std::io::{self, Write};

use anyhow::Result;
pub use destination::Destination;
use indicatif::{ProgressBar, ProgressStyle};
pub use listing::Listing;
use serde::Serialize;
pub use table::show_table;

/// A customer's text must not steer the operator's terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// Prints a response's body as it comes.
pub async fn print_body(mut response: reqwest::Response) -> Result<()> {
    let broke_off = |why: reqwest::Error| {
        anyhow::anyhow!("the answer broke off: {}", anyhow::anyhow!(why).root_cause())
    };
    while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
        io::stdout().write_all(&chunk)?;
    }
    Ok(())
}

/// It shows only on a terminal, and clears itself.
pub fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:28} {wide_bar} {percent:>3}%")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

//! What a load did, in figures and in words.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use shukei_formats::read::ReadSummary;
use shukei_lake::LoadOutcome;
use shukei_model::count;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LoadView {
    /// The table's new version, or null if nothing changed.
    pub version: Option<u64>,
    /// How many were read.
    pub files: u64,
    pub rows_added: u64,
    pub rows_removed: u64,
    pub bad_rows: u64,
    /// The files that were loaded before.
    pub skipped: Vec<String>,
    /// What was left out, rounded or assumed.
    pub notes: Vec<String>,
}

impl LoadView {
    /// `rejects` is the file that holds the bad rows, if there were any.
    pub(crate) fn of(outcome: LoadOutcome, rejects: Option<String>) -> Self {
        let sum = |of: fn(&ReadSummary) -> u64| outcome.files.iter().map(|file| of(&file.1)).sum();
        let (bad_rows, mut notes) = (sum(|file| file.bad_rows.len() as u64), Vec::new());
        for (file, summary) in &outcome.files {
            notes.extend(summary.period.map(|days| format!("By its title, {file} covers {days}.")));
        }
        for (older, newer) in &outcome.superseded {
            notes.push(format!(
                "{older} and {newer} hold some of the same days; those are taken from {newer}, \
                 which is the later export."
            ));
        }
        if outcome.has_parts {
            let note = "Some files hold different rows for the same days. They were taken as \
                        parts of one export, so all count.";
            notes.push(note.to_owned());
        }
        let kept = rejects.map(|path| format!(", kept in {path}")).unwrap_or_default();
        let (totals, rounded) = (sum(|file| file.total_rows), sum(|file| file.rounded));
        for (verb, number, noun, why) in [
            ("Left out", totals, "total row", " (the export's own totals and footnotes)"),
            ("Left out", outcome.rows_dropped, "row", " whose key has the same or a newer version"),
            ("Rounded", rounded, "value", " to the places that their columns have"),
            ("Left out", bad_rows, "bad row", &kept),
        ] {
            notes.extend((number > 0).then(|| format!("{verb} {}{why}.", count(number, noun))));
        }
        let unused = outcome.files.iter().flat_map(|(_, summary)| &summary.left_out);
        let unused: BTreeSet<_> = unused.map(|name| format!("{name:?}")).collect();
        if !unused.is_empty() {
            let names = Vec::from_iter(unused).join(", ");
            notes.push(format!("Left out the columns that the table does not have: {names}."));
        }
        Self {
            version: outcome.version,
            files: outcome.files.len() as u64,
            rows_added: outcome.rows_added,
            rows_removed: outcome.rows_removed,
            bad_rows,
            skipped: outcome.skipped,
            notes,
        }
    }
}

//! A load: files in, one commit out.

mod admission;
mod displace;
mod keys;
mod new_keys;
mod overlap;
mod rows;
mod staging;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use admission::{Admission, Admitted};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use new_keys::NewKeys;
use overlap::Overlaps;
use rayon::prelude::*;
pub use rows::{Notes, Push, Write};
use shukei_columns::sorter::{Budget, SortKey, Sorter, sort};
use shukei_formats::read::{Input, ReadSummary};
use shukei_model::{Invalid, LoadMode, OnChange, Table, Zone};
use staging::Staging;

use crate::commit::Change;
use crate::slots::Slots;
use crate::writer::NewFiles;
use crate::{Lake, LakeError, Result, Snapshot};

/// Where in its file a new row of a keyed table began. It is null for a stored row.
const LINE_COLUMN: &str = "_shukei_line";
/// The line of a row that only takes its key's stored row away.
const DELETION: u64 = 0;

#[derive(Debug, Clone, Default)]
pub struct LoadOptions {
    /// Overrides the table's `load`.
    pub mode: Option<LoadMode>,
    /// Overrides the table's `on_change`.
    pub on_change: Option<OnChange>,
    pub set: BTreeMap<String, String>,
    pub max_bad_rows: usize,
    /// The files are parts of one export, however alike their rows look.
    pub parts: bool,
    /// Skip these files if they were last loaded with this content, whatever has been loaded since.
    /// Then running an old load again never undoes a newer one.
    pub once: bool,
    /// The columns that reports aggregate, which a later export may restate.
    pub figures: BTreeSet<String>,
}

pub struct Load<'a> {
    pub table: &'a Arc<Table>,
    pub zone: &'a Zone,
    pub inputs: &'a [Input],
    pub options: &'a LoadOptions,
    pub progress: &'a Progress,
}

/// Rows so far, for a display to watch. Each [`Input`] tells how far it has been read.
#[derive(Debug, Default)]
pub struct Progress {
    pub read: AtomicU64,
    pub written: AtomicU64,
}

#[derive(Debug, Default)]
pub struct LoadOutcome {
    /// The new version, unless the load changed nothing.
    pub version: Option<u64>,
    /// The files that were read, by name.
    pub files: Vec<(String, ReadSummary)>,
    /// Files whose content was loaded before.
    pub skipped: Vec<String>,
    /// Pairs of files where the first gave way to the second on the days that both hold.
    pub superseded: Vec<(String, String)>,
    /// Some files hold different rows for the same days, and all of those were kept.
    pub has_parts: bool,
    pub rows_added: u64,
    pub rows_removed: u64,
    /// Rows that repeat another with their key, or are older versions of it.
    pub rows_dropped: u64,
}

impl Lake {
    /// Loads all the files or none. Repeating a load changes nothing.
    pub fn load(&self, load: &Load) -> Result<LoadOutcome> {
        Input::check_finished(load.inputs)?;
        let columns = &load.table.columns;
        if let Some(name) = load.options.set.keys().find(|name| !columns.contains_key(*name)) {
            let unknown = Invalid::unknown("--set", "column", name, columns.keys());
            return Err(LakeError::Refused(unknown.to_string()));
        }
        if load.table.is_history || load.table.is_unfilled() {
            let why = if load.table.is_history {
                "is written by Shukei alone"
            } else {
                "has no columns until its pipeline has run"
            };
            return Err(LakeError::Refused(format!("`{}` {why}", load.table.name)));
        }
        self.load_admitted(load, |base| Admission::of_files(base, load))
    }

    fn load_admitted<'a>(
        &self,
        load: &Load,
        admit: impl Fn(&Snapshot) -> Result<Admission<'a>>,
    ) -> Result<LoadOutcome> {
        self.check_history_fits(load.table)?;
        let loaded = self.change(load.table, || {
            let base = self.stored(load.table)?;
            self.load_onto(&base, load, &admit(&base)?, &BTreeMap::new())
        });
        loaded.and_then(|outcome| self.record_history(load.table).map(|()| outcome)).map_err(
            |error| match error {
                LakeError::Io(cause) => LakeError::Store { table: load.table.name.clone(), cause },
                error => error,
            },
        )
    }

    /// `superseded` holds, by source, the days that a later export in the same load restates.
    fn load_onto(
        &self,
        base: &Snapshot,
        load: &Load,
        admission: &Admission,
        superseded: &BTreeMap<i32, Slots>,
    ) -> Result<LoadOutcome> {
        let mut outcome = LoadOutcome { skipped: admission.skipped.clone(), ..Default::default() };
        if admission.files.is_empty() {
            return Ok(outcome);
        }
        let (table, began) = (load.table, jiff::Timestamp::now());
        let added = NewFiles::new(base, admission.mode != Some(LoadMode::Replace));
        let key = keys::sort_key(table, &admission.key(table), &added.order());
        let staged_schema = staged_schema(&added.schema, table);
        let stored_order = SortKey::ascending(&added.order());
        let sort_key = if key.is_empty() { stored_order.clone() } else { SortKey::ascending(&key) };
        let sorter = Sorter::new(
            staged_schema.clone(),
            sort_key,
            !key.is_empty(),
            self.scratch(),
            Budget::default(),
        )?
        .keeping_types_of(added.order());

        load.progress.read.store(0, Ordering::Relaxed);
        let keeps_rows = admission.mode != Some(LoadMode::Replace) && !base.files.is_empty();
        let new_keys = NewKeys::new(table, admission.key(table), keeps_rows && !key.is_empty());
        let staging =
            Staging { base, load, schema: &staged_schema, sorter: &sorter, keys: &new_keys };
        let stage = |file: &Admitted| staging.stage(file, superseded.get(&file.id));
        // Errors are taken in the files' order, so that the same load always names the same fault.
        let staged: Vec<_> = match admission.files.as_slice() {
            // A source of rows may wait long, or sort on the pool's threads itself.
            [only] => vec![stage(only)],
            files => files.par_iter().with_max_len(1).map(stage).collect(),
        };
        let decided = admission.is_presumed.then(|| Admission::decided(base, load)).transpose()?;
        if let Some(decided) = decided.as_ref().filter(|decided| !decided.skipped.is_empty()) {
            drop(sorter);
            return self.load_onto(base, load, decided, superseded);
        }
        let admission = decided.as_ref().unwrap_or(admission);
        let (summaries, file_slots, notes): (Vec<_>, Vec<_>, Vec<_>) =
            staged.into_iter().collect::<Result<_>>()?;
        check_bad_rows(load, admission, &summaries)?;
        check_not_emptied(base, load, admission, &summaries)?;
        let slots = Slots::union(&file_slots);
        let displaced = displace::stored_rows(
            &added,
            load,
            admission,
            (&slots, &new_keys),
            &staged_schema,
            &sorter,
        )?;

        let looks_for_overlap = key.is_empty() && !load.options.parts && superseded.is_empty();
        let overlaps = Overlaps::new(load, admission, &file_slots, looks_for_overlap);
        let tallies = sorter.finish()?.map(|number, mut rows| {
            let mut tally = keys::Tally { new_kept: rows.num_rows() as u64, ..Default::default() };
            load.progress.written.fetch_add(rows.num_rows() as u64, Ordering::Relaxed);
            if !key.is_empty() {
                (rows, tally) = keys::one_row_a_key(&rows, &key, table, admission)?;
                rows = rows.project(&(0..added.schema.fields().len()).collect::<Vec<_>>())?;
                if !key.starts_with(&added.order()) {
                    rows = sort(&added.schema, vec![rows], &stored_order)?;
                }
            }
            overlaps.observe(&rows)?;
            added.write(added.run(), number, &rows).map(|()| tally)
        })?;
        let verdict = overlaps.verdict()?;
        if !verdict.given_up.is_empty() {
            drop(added);
            let again = self.load_onto(base, load, admission, &verdict.given_up)?;
            return Ok(LoadOutcome {
                superseded: verdict.superseded,
                has_parts: verdict.has_parts,
                ..again
            });
        }

        outcome.has_parts = verdict.has_parts;
        outcome.rows_added = tallies.iter().map(|tally| tally.new_kept).sum();
        outcome.rows_dropped = tallies.iter().map(|tally| tally.new_dropped).sum();
        outcome.rows_removed =
            displaced.rows + tallies.iter().map(|tally| tally.stored_dropped).sum::<u64>();
        outcome.files =
            admission.files.iter().map(|file| file.name.to_owned()).zip(summaries).collect();
        let mut ledger = admission.next_ledger(base, added.definition.clone());
        ledger.notes.extend(notes.into_iter().flatten());
        let reached = ledger
            .notes
            .get(crate::REACHED_NOTE)
            .map_or(added.latest_time(), serde_json::Value::as_i64);
        ledger.arrivals.record(table, &slots, reached, began);
        let unchanged: u64 = tallies.iter().map(|tally| tally.unchanged).sum();
        let is_same = outcome.rows_added == unchanged && outcome.rows_removed == unchanged;
        // As when a sync finds only the rows that it reads twice.
        if is_same
            && load.inputs.is_empty()
            && (&ledger.notes, &ledger.definition) == (&base.ledger.notes, &base.ledger.definition)
        {
            return Ok(LoadOutcome { files: outcome.files, ..Default::default() });
        }
        let (removed, what) = (displaced.files, admission.what());
        outcome.version = Some(self.commit(Change {
            added,
            restored: Vec::new(),
            removed,
            ledger,
            changes_rows: true,
            what,
        })?);
        Ok(outcome)
    }
}

fn staged_schema(stored: &SchemaRef, table: &Table) -> SchemaRef {
    let line =
        (!table.key.is_empty()).then(|| Arc::new(Field::new(LINE_COLUMN, DataType::Int64, true)));
    Arc::new(Schema::new(stored.fields().iter().cloned().chain(line).collect::<Vec<_>>()))
}

/// An export that failed often has its header and nothing more.
fn check_not_emptied(
    base: &Snapshot,
    load: &Load,
    admission: &Admission,
    summaries: &[ReadSummary],
) -> Result<()> {
    let replaces_unasked = admission.mode == Some(LoadMode::Replace) && load.options.mode.is_none();
    match load.inputs.first() {
        Some(first)
            if replaces_unasked
                && base.rows() > 0
                && summaries.iter().all(|file| file.rows == 0) =>
        {
            Err(LakeError::Refused(format!(
                "{} has no rows, and would empty `{}`; if that is meant, pass `--mode replace`",
                first.name(),
                load.table.name
            )))
        }
        _ => Ok(()),
    }
}

fn check_bad_rows(load: &Load, admission: &Admission, summaries: &[ReadSummary]) -> Result<()> {
    let named = admission.files.iter().zip(summaries);
    let mut bad_rows =
        named.flat_map(|(file, summary)| summary.bad_rows.iter().map(|row| (file.name, row)));
    let most = load.options.max_bad_rows;
    let (fault, why) = match summaries.iter().all(|summary| summary.rows == 0) {
        true => (bad_rows.next(), "every row is bad".to_owned()),
        false => (bad_rows.nth(most), format!("one bad row more than the {most} allowed")),
    };
    fault.map_or(Ok(()), |(file, row)| {
        Err(LakeError::Refused(format!("{file}, line {}: {} ({why})", row.line, row.problem)))
    })
}

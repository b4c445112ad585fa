//! A load: files in, one commit out.

mod admission;
mod displace;
mod keys;
mod overlap;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::slots::Slots;
use admission::{Admission, Admitted};
use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overlap::Overlaps;
use rayon::prelude::*;
use shukei_formats::read::{self, Input, ReadOptions, ReadSummary, Rows};
use shukei_model::{LoadMode, OnChange, Table, Zone};

use crate::commit::Change;
use crate::ledger::SOURCE_COLUMN;
use crate::sorter::{self, Budget, Sorter};
use crate::writer::NewFiles;
use crate::{Lake, LakeError, Result, Snapshot};

/// Where in its file a new row of a keyed table began. It is null for a stored row.
const LINE_COLUMN: &str = "_shukei_line";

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
        let hashes = admission::hashes(load)?;
        let loaded = self.change(load.table, || {
            let base = self.stored(load.table)?;
            self.load_onto(&base, load, &Admission::decide(&base, load, &hashes)?, &BTreeMap::new())
        });
        loaded.map_err(|error| match error {
            LakeError::Io(cause) => LakeError::Store { table: load.table.name.clone(), cause },
            error => error,
        })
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
        let key = keys::sort_key(table, &added.order());
        let staged_schema = staged_schema(&added.schema, table);
        let sort_key = if key.is_empty() { added.order() } else { key.clone() };
        let sorter = Sorter::new(
            staged_schema.clone(),
            sort_key,
            !key.is_empty(),
            &self.scratch,
            Budget::default(),
        )?;

        load.progress.read.store(0, Ordering::Relaxed);
        let stage =
            |file: &Admitted| stage(load, file, &staged_schema, &sorter, superseded.get(&file.id));
        // Errors are taken in the files' order, so that the same load always names the same fault.
        let staged: Vec<_> = admission.files.par_iter().with_max_len(1).map(stage).collect();
        let (summaries, file_slots): (Vec<_>, Vec<_>) =
            staged.into_iter().collect::<Result<Vec<_>>>()?.into_iter().unzip();
        check_bad_rows(load, admission, &summaries)?;
        let slots = Slots::union(&file_slots);
        let displaced =
            displace::stored_rows(&added, load, admission, &slots, &staged_schema, &sorter)?;

        let looks_for_overlap = key.is_empty() && !load.options.parts && superseded.is_empty();
        let overlaps = Overlaps::new(load, admission, &file_slots, looks_for_overlap);
        let tallies = sorter.finish(|number, mut rows| {
            let mut tally = keys::Tally { new_kept: rows.num_rows() as u64, ..Default::default() };
            load.progress.written.fetch_add(rows.num_rows() as u64, Ordering::Relaxed);
            if !key.is_empty() {
                (rows, tally) = keys::one_row_a_key(&rows, &key, table, admission)?;
                rows = rows.project(&(0..added.schema.fields().len()).collect::<Vec<_>>())?;
                if !key.starts_with(&added.order()) {
                    rows = sorter::sort(&added.schema, vec![rows], &added.order())?;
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
        outcome.files = admission
            .files
            .iter()
            .map(|file| file.input.name().to_owned())
            .zip(summaries)
            .collect();
        let mut ledger = admission.next_ledger(base, added.definition.clone());
        ledger.arrivals.record(table, &slots, added.latest_time(), began);
        outcome.version = Some(self.commit(Change {
            added,
            removed: displaced.files,
            ledger,
            changes_rows: true,
        })?);
        Ok(outcome)
    }
}

fn staged_schema(stored: &SchemaRef, table: &Table) -> SchemaRef {
    let line =
        (!table.key.is_empty()).then(|| Arc::new(Field::new(LINE_COLUMN, DataType::Int64, true)));
    Arc::new(Schema::new(stored.fields().iter().cloned().chain(line).collect::<Vec<_>>()))
}

/// Reads one file into the sorter, and says which days of which accounts it holds.
fn stage(
    load: &Load,
    file: &Admitted,
    schema: &SchemaRef,
    sorter: &Sorter,
    superseded: Option<&Slots>,
) -> Result<(ReadSummary, Slots)> {
    let mut slots = Slots::default();
    let mut feed = sorter.feed(file.id as usize, |piece| slots.add(piece, load.table, load.zone));
    let mut push = |Rows { batch, lines }: Rows| {
        let count = batch.num_rows();
        load.progress.read.fetch_add(count as u64, Ordering::Relaxed);
        let extra = schema.fields()[batch.num_columns()..].iter().map(|field| {
            match field.name().as_str() {
                SOURCE_COLUMN => Arc::new(Int32Array::from_value(file.id, count)) as ArrayRef,
                LINE_COLUMN => {
                    Arc::new(Int64Array::from_iter_values(lines.iter().map(|&line| line as i64)))
                }
                _ => new_null_array(field.data_type(), count),
            }
        });
        let rows = RecordBatch::try_new(
            schema.clone(),
            batch.columns().iter().cloned().chain(extra).collect(),
        )?;
        feed.push(match superseded {
            Some(slots) => arrow::compute::filter_record_batch(
                &rows,
                &slots.spares(&rows, load.table, load.zone).into(),
            )?,
            None => rows,
        })
    };
    let options = ReadOptions {
        table: load.table,
        zone: load.zone,
        set: &load.options.set,
        max_bad_rows: load.options.max_bad_rows,
        has_spare_core: load.inputs.len() < rayon::current_num_threads(),
    };
    let mut pushed = Ok(());
    let summary = read::read(file.input, options, &mut |rows| {
        pushed = push(rows);
        if pushed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    pushed?;
    let summary = summary?;
    feed.flush()?;
    Ok((summary, slots))
}

fn check_bad_rows(load: &Load, admission: &Admission, summaries: &[ReadSummary]) -> Result<()> {
    let named = admission.files.iter().zip(summaries);
    let mut bad_rows = named
        .flat_map(|(file, summary)| summary.bad_rows.iter().map(|row| (file.input.name(), row)));
    let most = load.options.max_bad_rows;
    let (fault, why) = match summaries.iter().all(|summary| summary.rows == 0) {
        true => (bad_rows.next(), "every row is bad".to_owned()),
        false => (bad_rows.nth(most), format!("one bad row more than the {most} allowed")),
    };
    fault.map_or(Ok(()), |(file, row)| {
        Err(LakeError::Refused(format!("{file}, line {}: {} ({why})", row.line, row.problem)))
    })
}

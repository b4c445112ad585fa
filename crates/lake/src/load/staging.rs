//! A load's rows, from their files or their source into the sorter.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
use shukei_columns::sorter::Sorter;
use shukei_formats::read::{self, Input, ReadOptions, ReadSummary, Rows};

use super::admission::{Admitted, Content};
use super::new_keys::NewKeys;
use super::rows::check_required;
use super::{DELETION, LINE_COLUMN, Load, Notes};
use crate::ledger::SOURCE_COLUMN;
use crate::slots::Slots;
use crate::{Result, Snapshot};

/// The reader runs ahead by about one of the sorter's pieces.
const BUNDLE_BYTES: usize = 2 << 20;
const BUNDLES_AHEAD: usize = 24;

/// Where a load's rows gather.
#[derive(Clone, Copy)]
pub(super) struct Staging<'a> {
    pub base: &'a Snapshot,
    pub load: &'a Load<'a>,
    pub schema: &'a SchemaRef,
    pub sorter: &'a Sorter,
    pub keys: &'a NewKeys<'a>,
}

impl Staging<'_> {
    /// Reads one file into the sorter, and says which days of which accounts it holds.
    pub fn stage(
        &self,
        file: &Admitted,
        superseded: Option<&Slots>,
    ) -> Result<(ReadSummary, Slots, Notes)> {
        let (Self { load, schema, sorter, .. }, mut slots) = (*self, Slots::default());
        let mut feed =
            sorter.feed(file.id as usize, |piece| slots.add(piece, load.table, load.zone));
        let mut push = |Rows { batch, lines }: Rows| -> Result<()> {
            let count = batch.num_rows();
            self.keys.add(&batch)?;
            load.progress.read.fetch_add(count as u64, Ordering::Relaxed);
            let extra = schema.fields()[batch.num_columns()..].iter().map(|field| {
                match field.name().as_str() {
                    SOURCE_COLUMN => Arc::new(Int32Array::from_value(file.id, count)) as ArrayRef,
                    LINE_COLUMN => Arc::new(Int64Array::from_iter_values(
                        lines.iter().map(|&line| line as i64),
                    )),
                    _ => new_null_array(field.data_type(), count),
                }
            });
            let rows = RecordBatch::try_new(
                schema.clone(),
                batch.columns().iter().cloned().chain(extra).collect(),
            )?;
            Ok(feed.push(match superseded {
                Some(slots) => arrow::compute::filter_record_batch(
                    &rows,
                    &slots.spares(&rows, load.table, load.zone).into(),
                )?,
                None => rows,
            })?)
        };
        let input = match file.content {
            Content::File(input, _) => input,
            Content::Rows(write) => {
                let mut rows = 0;
                let notes = (write.rows)(self.base, &mut |batch| {
                    check_required(load.table, &batch, file.name)?;
                    let lines = (rows + 1..).take(batch.num_rows()).collect();
                    rows += batch.num_rows() as u64;
                    push(Rows { batch, lines })
                })?;
                if let Some(batch) = write.deleted.filter(|batch| batch.num_rows() > 0) {
                    push(Rows { batch: batch.clone(), lines: vec![DELETION; batch.num_rows()] })?;
                }
                feed.flush()?;
                return Ok((ReadSummary { rows, ..Default::default() }, slots, notes));
            }
        };
        let options = ReadOptions {
            table: load.table,
            zone: load.zone,
            set: &load.options.set,
            max_bad_rows: load.options.max_bad_rows,
            has_spare_core: load.inputs.len() < rayon::current_num_threads(),
        };
        let summary = read_into(input, options, &mut push)?;
        feed.flush()?;
        Ok((summary, slots, Notes::new()))
    }
}

/// With a core to spare, the next piece is read while one is sorted.
fn read_into(
    input: &Input,
    options: ReadOptions,
    push: &mut dyn FnMut(Rows) -> Result<()>,
) -> Result<ReadSummary> {
    if !options.has_spare_core {
        let mut pushed = Ok(());
        let summary = read::read(input, options, &mut |rows| {
            pushed = push(rows);
            if pushed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        return pushed.and_then(|()| Ok(summary?));
    }
    std::thread::scope(|scope| {
        let (sender, bundles) = std::sync::mpsc::sync_channel(BUNDLES_AHEAD);
        let reader = scope.spawn(move || {
            let (mut bundle, mut bytes) = (Vec::new(), 0);
            let summary = read::read(input, options, &mut |rows| {
                bytes += rows.batch.get_array_memory_size();
                bundle.push(rows);
                if bytes < BUNDLE_BYTES {
                    return ControlFlow::Continue(());
                }
                bytes = 0;
                sender
                    .send(std::mem::take(&mut bundle))
                    .map_or(ControlFlow::Break(()), ControlFlow::Continue)
            });
            // Only a sorter that has failed takes no more, and it has its own error.
            let _ = sender.send(bundle);
            summary
        });
        bundles.into_iter().flatten().try_for_each(push)?;
        Ok(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    })
}

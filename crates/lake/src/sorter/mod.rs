//! Sorts any number of rows in bounded memory, on every core.
//!
//! Feeds sort what they are given in pieces, and keep each piece as small parts, in memory or in a
//! scratch file. The key space is then cut into partitions, each of which gathers its rows from the
//! parts and sorts them alone. The result does not depend on timing: ties keep the feeds' order.

mod narrow;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use arrow::row::{RowConverter, SortField};
use parking_lot::Mutex;
use rayon::prelude::*;
use shukei_columns::{Ordinals, sorted_order};

use crate::Result;

/// Fewer are put in order sooner than other threads wake.
const SHARED_SORT_ROWS: usize = 1 << 15;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget {
    /// Of a piece, and of a partition. Each core holds about two at a time.
    pub piece_bytes: usize,
    /// Of all the parts that stay in memory.
    pub held_bytes: u64,
    pub part_rows: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { piece_bytes: 48 << 20, held_bytes: 128 << 20, part_rows: 4096 }
    }
}

pub(crate) struct Sorter {
    schema: SchemaRef,
    key: Vec<usize>,
    /// Rows with one key must meet in one partition.
    keep_ties_together: bool,
    /// Besides the key's, the columns that a piece has in their own types.
    legible: Vec<usize>,
    converter: RowConverter,
    budget: Budget,
    parts: Mutex<Vec<Part>>,
    held: AtomicU64,
    scratch: File,
    scratch_length: AtomicU64,
}

/// A feed's rank, and a part's number within it.
type Place = (usize, usize);

struct Part {
    place: Place,
    first: Vec<u8>,
    last: Vec<u8>,
    bytes: usize,
    content: Content,
}

enum Content {
    Held(RecordBatch),
    Spilled { offset: u64, length: usize },
}

/// Where a partition starts: at this key, and among its ties at this place.
type Cut<'a> = (&'a [u8], Place);

impl Sorter {
    pub fn new(
        schema: SchemaRef,
        key: Vec<usize>,
        keep_ties_together: bool,
        scratch: &Path,
        budget: Budget,
    ) -> Result<Self> {
        let nulls_last = arrow::compute::SortOptions { descending: false, nulls_first: false };
        let fields = key.iter().map(|&column| {
            SortField::new_with_options(schema.field(column).data_type().clone(), nulls_last)
        });
        Ok(Self {
            converter: RowConverter::new(fields.collect())?,
            schema,
            key,
            keep_ties_together,
            legible: Vec::new(),
            budget,
            parts: Mutex::default(),
            held: AtomicU64::new(0),
            scratch: tempfile::tempfile_in(scratch)?,
            scratch_length: AtomicU64::new(0),
        })
    }

    pub fn keeping_types_of(self, legible: Vec<usize>) -> Self {
        Self { legible, ..self }
    }

    /// How many rows make a piece, if their texts are short.
    pub fn piece_rows(&self) -> usize {
        self.budget.piece_bytes / self.row_bytes()
    }

    fn row_bytes(&self) -> usize {
        let fields = self.schema.fields().iter();
        fields.map(|field| field.data_type().primitive_width().unwrap_or(16)).sum()
    }

    /// Rows of a feed with a lower `rank` come first among ties. `on_piece` sees each sorted piece,
    /// in which texts, integers and decimals outside the key may have other types.
    pub fn feed<F: FnMut(&RecordBatch)>(&self, rank: usize, on_piece: F) -> Feed<'_, F> {
        Feed { sorter: self, place: (rank, 0), pending: Vec::new(), bytes: 0, on_piece }
    }

    /// Calls `each` with every partition's number and sorted rows, in parallel.
    pub fn finish<T: Send>(
        self,
        each: impl Fn(usize, RecordBatch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut parts = std::mem::take(&mut *self.parts.lock());
        parts.sort_by_key(|part| part.place);
        let cuts = self.cuts(&parts);
        let partition = |number: usize| {
            let (start, end) = (cuts[number], cuts.get(number + 1).copied());
            let mut slices = Vec::new();
            for part in &parts {
                let place = self.tie_place(part);
                let (first, last): (Cut, Cut) = ((&part.first, place), (&part.last, place));
                if last >= start && end.is_none_or(|end| first < end) {
                    let rows = self.rows_of(part)?;
                    let from =
                        if first >= start { 0 } else { self.rows_before(&rows, place, start)? };
                    let to = match end.filter(|&end| last >= end) {
                        Some(end) => self.rows_before(&rows, place, end)?,
                        None => rows.num_rows(),
                    };
                    slices.push(rows.slice(from, to - from));
                }
            }
            each(number, sort(&self.schema, slices, &self.key)?)
        };
        (0..cuts.len()).into_par_iter().with_max_len(1).map(partition).collect()
    }

    fn tie_place(&self, part: &Part) -> Place {
        if self.keep_ties_together { (0, 0) } else { part.place }
    }

    fn cuts<'a>(&self, parts: &'a [Part]) -> Vec<Cut<'a>> {
        let mut starts: Vec<(Cut, usize)> =
            parts.iter().map(|part| ((&*part.first, self.tie_place(part)), part.bytes)).collect();
        starts.sort_unstable();
        let total: usize = starts.iter().map(|(_, bytes)| bytes).sum();
        // An odd partition out would be written while a core is idle.
        let target = match total.div_ceil(self.budget.piece_bytes) {
            ..=1 => total,
            partitions => total / partitions.next_multiple_of(2),
        };
        let (mut cuts, mut gathered) = (Vec::new(), 0);
        for (start, bytes) in starts {
            if cuts.last().is_none_or(|&last| gathered >= target && last != start) {
                cuts.push(start);
                gathered = 0;
            }
            gathered += bytes;
        }
        cuts
    }

    fn key_of(&self, rows: &RecordBatch, row: usize) -> Result<Vec<u8>> {
        let columns: Vec<ArrayRef> =
            self.key.iter().map(|&column| rows.column(column).slice(row, 1)).collect();
        Ok(self
            .converter
            .convert_columns(&columns)?
            .iter()
            .next()
            .map_or_default(|key| key.data().to_vec()))
    }

    fn rows_before(&self, rows: &RecordBatch, place: Place, cut: Cut) -> Result<usize> {
        let (mut low, mut high) = (0, rows.num_rows());
        while low < high {
            let middle = low.midpoint(high);
            if (&*self.key_of(rows, middle)?, place) < cut {
                low = middle + 1
            } else {
                high = middle
            }
        }
        Ok(low)
    }

    fn rows_of(&self, part: &Part) -> Result<RecordBatch> {
        match part.content {
            Content::Held(ref rows) => Ok(rows.clone()),
            Content::Spilled { offset, length } => {
                let mut bytes = vec![0; length];
                self.scratch.read_exact_at(&mut bytes, offset)?;
                let rows = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
                Ok(rows.ok_or_else(|| io::Error::other("the scratch file is cut short"))?)
            }
        }
    }

    fn spill(&self, rows: &RecordBatch, buffer: &mut Vec<u8>) -> Result<Content> {
        // A slice of texts still refers to the whole piece's bytes.
        let compact = |column: &ArrayRef| match column.as_string_view_opt() {
            Some(texts) if !texts.data_buffers().is_empty() => Arc::new(texts.gc()),
            _ => column.clone(),
        };
        let rows =
            RecordBatch::try_new(rows.schema(), rows.columns().iter().map(compact).collect())?;
        buffer.clear();
        StreamWriter::try_new(&mut *buffer, rows.schema_ref())?.write(&rows)?;
        let offset = self.scratch_length.fetch_add(buffer.len() as u64, Ordering::Relaxed);
        self.scratch.write_all_at(buffer, offset)?;
        Ok(Content::Spilled { offset, length: buffer.len() })
    }
}

pub(crate) struct Feed<'a, F> {
    sorter: &'a Sorter,
    place: Place,
    pending: Vec<RecordBatch>,
    bytes: usize,
    on_piece: F,
}

impl<F: FnMut(&RecordBatch)> Feed<'_, F> {
    pub fn push(&mut self, rows: RecordBatch) -> Result<()> {
        let texts = rows.columns().iter().filter_map(|column| column.as_string_view_opt());
        self.bytes += rows.num_rows() * self.sorter.row_bytes()
            + texts.map(|texts| texts.total_buffer_bytes_used()).sum::<usize>();
        self.pending.push(rows);
        if self.bytes >= self.sorter.budget.piece_bytes { self.flush() } else { Ok(()) }
    }

    /// Must be called after the last push.
    pub fn flush(&mut self) -> Result<()> {
        let (sorter, bytes) = (self.sorter, std::mem::take(&mut self.bytes));
        if bytes == 0 {
            return Ok(());
        }
        let piece = sort_with(
            &sorter.schema,
            std::mem::take(&mut self.pending),
            &sorter.key,
            |position, column, order| {
                let is_legible =
                    sorter.key.contains(&position) || sorter.legible.contains(&position);
                let narrowed = if is_legible { None } else { narrow::narrow(&column) };
                reordered(narrowed.unwrap_or(column), order)
            },
        )?;
        (self.on_piece)(&piece);
        let held = piece.get_array_memory_size() as u64;
        let fits =
            sorter.held.fetch_add(held, Ordering::Relaxed) + held <= sorter.budget.held_bytes;
        let mut buffer = Vec::new();
        for start in (0..piece.num_rows()).step_by(sorter.budget.part_rows) {
            let rows = piece.slice(start, sorter.budget.part_rows.min(piece.num_rows() - start));
            let part = Part {
                place: self.place,
                first: sorter.key_of(&rows, 0)?,
                last: sorter.key_of(&rows, rows.num_rows() - 1)?,
                bytes: bytes / piece.num_rows() * rows.num_rows(),
                content: if fits {
                    Content::Held(rows)
                } else {
                    sorter.spill(&rows, &mut buffer)?
                },
            };
            sorter.parts.lock().push(part);
            self.place.1 += 1;
        }
        Ok(())
    }
}

/// Columns that come narrowed are widened last, so that fewer bytes are moved.
pub(crate) fn sort(
    schema: &SchemaRef,
    batches: Vec<RecordBatch>,
    key: &[usize],
) -> Result<RecordBatch> {
    sort_with(schema, batches, key, |position, column, order| {
        Ok(narrow::widen(&reordered(column, order)?, schema.field(position).data_type())?)
    })
}

fn reordered(column: ArrayRef, order: &UInt32Array) -> Result<ArrayRef> {
    Ok(if order.values().is_sorted() { column } else { take(&column, order, None)? })
}

/// A column at a time, freeing the input as it goes. `arrange` puts a column in the order it is given.
fn sort_with(
    schema: &SchemaRef,
    batches: Vec<RecordBatch>,
    key: &[usize],
    arrange: impl Fn(usize, ArrayRef, &UInt32Array) -> Result<ArrayRef> + Sync,
) -> Result<RecordBatch> {
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    let mut columns: Vec<Vec<ArrayRef>> = (0..schema.fields().len())
        .map(|column| batches.iter().map(|batch| batch.column(column).clone()).collect())
        .collect();
    drop(batches);
    let mut ordinals = Vec::new();
    for &column in key {
        columns[column] = vec![narrow::joined(&columns[column], schema.field(column).data_type())?];
        ordinals.push(Ordinals::of(&columns[column][0], false));
    }
    let order = UInt32Array::from(sorted_order(&ordinals, rows));
    drop(ordinals);
    let sorted = |(position, pieces): (usize, Vec<ArrayRef>)| {
        let field = schema.field(position);
        let column = narrow::joined(&pieces, field.data_type())?;
        drop(pieces);
        Ok((field.name(), arrange(position, column, &order)?, true))
    };
    // A thread of the pool that waited for another would take up a second piece meanwhile.
    let sorted: Result<Vec<_>> = match rayon::current_thread_index() {
        None if rows >= SHARED_SORT_ROWS => {
            columns.into_par_iter().enumerate().map(sorted).collect()
        }
        _ => columns.into_iter().enumerate().map(sorted).collect(),
    };
    Ok(RecordBatch::try_from_iter_with_nullable(sorted?)?)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, StringViewArray};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn spilled_rows_come_back_sorted_and_stable_and_ties_stay_together_if_asked() {
        let key =
            |n: i64| format!("a rather long key {}", if n % 3 == 0 { 0 } else { n * 7919 % 23 });
        let batch = |numbers: std::ops::Range<i64>| {
            let keys: ArrayRef =
                Arc::new(StringViewArray::from_iter_values(numbers.clone().map(key)));
            RecordBatch::try_from_iter([
                ("key", keys),
                ("n", Arc::new(Int64Array::from_iter_values(numbers))),
            ])
            .unwrap()
        };
        let mut expected: Vec<i64> = (0..3000).collect();
        expected.sort_by_key(|&n| key(n));
        for together in [false, true] {
            let budget = Budget { piece_bytes: 8000, held_bytes: 20_000, part_rows: 16 };
            let sorter =
                Sorter::new(batch(0..1).schema(), vec![0], together, &std::env::temp_dir(), budget)
                    .unwrap();
            for rank in [2, 0, 1] {
                let mut feed = sorter.feed(rank as usize, |_| {});
                (0..10).for_each(|tenth| {
                    feed.push(batch(rank * 1000 + tenth * 100..rank * 1000 + tenth * 100 + 100))
                        .unwrap()
                });
                feed.flush().unwrap();
            }
            let partitions = sorter
                .finish(|_, rows| Ok(rows["n"].as_primitive::<Int64Type>().values().to_vec()))
                .unwrap();

            assert_eq!(partitions.concat(), expected);
            let splits_a_key = partitions
                .windows(2)
                .any(|pair| pair[0].last().map(|&n| key(n)) == pair[1].first().map(|&n| key(n)));
            assert_eq!(splits_a_key, !together);
        }
    }
}

//! Sorts any number of rows in bounded memory, on every core.
//!
//! Feeds sort what they are given in pieces, and keep each piece as small parts, in memory or in a
//! scratch file. The key space is then cut into partitions, each of which gathers its rows from the
//! parts and sorts them alone. The result does not depend on timing: ties keep the feeds' order.

mod in_memory;
mod key;
mod narrow;
mod partitions;
mod scratch;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::error::Result;
pub use in_memory::sort;
use in_memory::{reordered, sort_with};
use key::KeyBytes;
pub use key::SortKey;
use parking_lot::Mutex;
pub use partitions::Partitions;
use scratch::{Content, Scratch};

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// Of a piece, and of a partition. Each core holds about two at a time.
    pub piece_bytes: usize,
    /// Of all the parts that stay in memory.
    pub held_bytes: usize,
    /// A part of every piece is in memory while the partitions are gathered.
    pub part_rows: usize,
    /// From this many rows, a piece's columns are put in order on the shared pool of threads.
    pub pooled_rows: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { piece_bytes: 48 << 20, held_bytes: 128 << 20, part_rows: 4096, pooled_rows: 1 << 15 }
    }
}

pub struct Sorter {
    schema: SchemaRef,
    key: SortKey,
    key_bytes: KeyBytes,
    /// Rows with one key must meet in one partition.
    keep_ties_together: bool,
    /// The columns that a piece has in their own types.
    legible: Vec<usize>,
    budget: Budget,
    parts: Mutex<Vec<Part>>,
    held: AtomicUsize,
    scratch: Scratch,
}

/// A feed's rank, and a part's number within it.
type Place = (usize, usize);

struct Part {
    place: Place,
    first: Vec<u8>,
    last: Vec<u8>,
    /// The key of a row that stands for them all when partitions are cut.
    sample: Vec<u8>,
    bytes: usize,
    content: Content,
}

/// Pieces of shuffled rows start their parts at nearly the same keys, and cuts that were made there
/// would bunch. Multiples of the golden ratio spread the samples evenly instead.
fn sampled_row((rank, number): Place, rows: usize) -> usize {
    let turn = rank.wrapping_mul(7919).wrapping_add(number) as u32;
    ((u64::from(turn.wrapping_mul(0x9e37_79b9)) * rows as u64) >> 32) as usize
}

impl Sorter {
    pub fn new(
        schema: SchemaRef,
        key: SortKey,
        keep_ties_together: bool,
        scratch: &Path,
        budget: Budget,
    ) -> Result<Self> {
        Ok(Self {
            key_bytes: KeyBytes::new(&key, &schema)?,
            legible: key.columns().collect(),
            schema,
            key,
            keep_ties_together,
            budget,
            parts: Mutex::default(),
            held: AtomicUsize::new(0),
            scratch: Scratch::new(scratch)?,
        })
    }

    pub fn keeping_types_of(mut self, columns: Vec<usize>) -> Self {
        self.legible.extend(columns);
        self
    }

    /// Rows of a feed with a lower `rank` come first among ties. `on_piece` sees each sorted piece,
    /// in which texts, integers and decimals outside the key may have other types.
    pub fn feed<F: FnMut(&RecordBatch)>(&self, rank: usize, on_piece: F) -> Feed<'_, F> {
        Feed { sorter: self, place: (rank, 0), pending: Vec::new(), bytes: 0, on_piece }
    }

    pub fn finish(self) -> Result<Partitions> {
        Partitions::new(self)
    }
}

pub struct Feed<'a, F> {
    sorter: &'a Sorter,
    place: Place,
    pending: Vec<RecordBatch>,
    bytes: usize,
    on_piece: F,
}

impl<F: FnMut(&RecordBatch)> Feed<'_, F> {
    pub fn push(&mut self, rows: RecordBatch) -> Result<()> {
        for column in rows.columns() {
            self.bytes += column.len() * column.data_type().primitive_width().unwrap_or(16)
                + column.as_string_view_opt().map_or(0, |texts| texts.total_buffer_bytes_used());
        }
        self.pending.push(rows);
        if self.bytes >= self.sorter.budget.piece_bytes { self.flush() } else { Ok(()) }
    }

    /// Must be called after the last push.
    pub fn flush(&mut self) -> Result<()> {
        let (sorter, bytes) = (self.sorter, std::mem::take(&mut self.bytes));
        if bytes == 0 {
            return Ok(());
        }
        let Budget { held_bytes, part_rows, pooled_rows, .. } = sorter.budget;
        let piece = sort_with(
            &sorter.schema,
            std::mem::take(&mut self.pending),
            &sorter.key,
            pooled_rows,
            |position, column, order| {
                let is_legible = sorter.legible.contains(&position);
                let narrowed = if is_legible { None } else { narrow::narrow(&column) };
                reordered(narrowed.unwrap_or(column), order)
            },
        )?;
        (self.on_piece)(&piece);
        let held = piece.get_array_memory_size();
        let fits = sorter.held.fetch_add(held, Ordering::Relaxed) + held <= held_bytes;
        let key_at = |row| sorter.key_bytes.encode(&sorter.key.values(&piece, row..row + 1));
        let mut buffer = Vec::new();
        for start in (0..piece.num_rows()).step_by(part_rows) {
            let rows = piece.slice(start, part_rows.min(piece.num_rows() - start));
            let part = Part {
                place: self.place,
                first: key_at(start)?,
                last: key_at(start + rows.num_rows() - 1)?,
                sample: key_at(start + sampled_row(self.place, rows.num_rows()))?,
                bytes: bytes / piece.num_rows() * rows.num_rows(),
                content: if fits {
                    Content::Held(rows)
                } else {
                    sorter.scratch.spill(&rows, &mut buffer)?
                },
            };
            sorter.parts.lock().push(part);
            self.place.1 += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, Int64Array, StringViewArray};
    use arrow::datatypes::Int64Type;
    use arrow::error::ArrowError;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn spilled_rows_come_back_sorted_and_stable_and_ties_stay_together_if_asked() {
        const TEXTS: [Option<&str>; 4] = [Some(""), Some("a"), Some("a rather long key"), None];
        // Each with its rank, since the two zeros tie.
        const FLOATS: [(f64, i8); 4] = [(-1.5, -1), (-0.0, 0), (0.0, 0), (2.5, 1)];
        for seed in 0..24 {
            let mut rng = StdRng::seed_from_u64(seed);
            let (together, descending, width) = (seed % 2 == 0, seed % 4 < 2, seed as usize % 3);
            let drawn: Vec<[usize; 2]> =
                (0..1500).map(|_| [(); 2].map(|()| rng.random_range(0..4))).collect();
            let floats = Float64Array::from_iter_values(drawn.iter().map(|row| FLOATS[row[0]].0));
            let texts = StringViewArray::from_iter(drawn.iter().map(|row| TEXTS[row[1]]));
            let rows = RecordBatch::try_from_iter([
                ("float", Arc::new(floats) as ArrayRef),
                ("text", Arc::new(texts)),
                ("row", Arc::new(Int64Array::from_iter_values(0..1500))),
            ])
            .unwrap();
            let key_of = |row: &i64| {
                let [float, text] = drawn[*row as usize];
                [FLOATS[float].1 * if descending { -1 } else { 1 }, text as i8][..width].to_vec()
            };

            let key = SortKey([(0, descending), (1, false)][..width].to_vec());
            let budget =
                Budget { piece_bytes: 4000, held_bytes: 10_000, part_rows: 16, pooled_rows: 100 };
            let sorter =
                Sorter::new(rows.schema(), key, together, &std::env::temp_dir(), budget).unwrap();
            for rank in [2, 0, 1] {
                let mut feed = sorter.feed(rank, |_| {});
                for start in (0..500).step_by(50) {
                    feed.push(rows.slice(rank * 500 + start, 50)).unwrap();
                }
                feed.flush().unwrap();
            }
            let numbers = |_, rows: RecordBatch| {
                Ok::<_, ArrowError>(rows["row"].as_primitive::<Int64Type>().values().to_vec())
            };
            let partitions = sorter.finish().unwrap().map(numbers).unwrap();

            let mut expected: Vec<i64> = (0..1500).collect();
            expected.sort_by_key(key_of);
            assert_eq!(partitions.concat(), expected, "seed {seed}");
            let splits_a_key = (partitions.array_windows())
                .any(|[before, after]| before.last().map(key_of) == after.first().map(key_of));
            assert_eq!(splits_a_key, !together, "seed {seed}");
        }
    }

    #[test]
    fn shuffled_rows_make_partitions_of_about_a_piece() {
        const PIECE_ROWS: usize = 4000;
        let mut keys: Vec<i64> = (0..100 * PIECE_ROWS as i64).collect();
        keys.shuffle(&mut StdRng::seed_from_u64(1));
        let keys = Arc::new(Int64Array::from(keys)) as ArrayRef;
        let rows = RecordBatch::try_from_iter([("key", keys)]).unwrap();
        let budget = Budget { piece_bytes: 8 * PIECE_ROWS, part_rows: 500, ..Budget::default() };
        let (key, folder) = (SortKey::ascending(&[0]), std::env::temp_dir());
        let sorter = Sorter::new(rows.schema(), key, false, &folder, budget).unwrap();
        let mut feed = sorter.feed(0, |_| {});
        for start in (0..rows.num_rows()).step_by(PIECE_ROWS) {
            feed.push(rows.slice(start, PIECE_ROWS)).unwrap();
        }
        feed.flush().unwrap();

        let sizes = sorter.finish().unwrap().map(|_, rows| Ok::<_, ArrowError>(rows.num_rows()));

        let largest = sizes.unwrap().into_iter().max().unwrap();
        assert!(largest < 5 * PIECE_ROWS / 2, "a partition has {largest} rows");
    }
}

//! A sort's result, as stretches of the key space that threads can gather side by side.
//!
//! A part is read once, by the first partition that needs it, and the other partitions' rows wait
//! in memory. So partitions are to be taken roughly in order.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::scratch::{Content, Scratch};
use super::{Part, Place, SortKey, Sorter, sort};

type Result<T, E = ArrowError> = std::result::Result<T, E>;

/// Where a partition starts: at this key, and among its ties at this place.
type Cut<'a> = (&'a [u8], Place);

pub struct Partitions {
    schema: SchemaRef,
    key: SortKey,
    scratch: Scratch,
    /// A row for each partition's [`Cut`].
    cut_keys: Vec<ArrayRef>,
    cut_places: Vec<Place>,
    parts: Vec<SharedPart>,
    /// By partition, the parts that may have rows for it.
    sources: Vec<Vec<usize>>,
}

struct SharedPart {
    place: Place,
    partitions: Range<usize>,
    rows: Mutex<PartRows>,
}

enum PartRows {
    Whole(Content),
    /// For each of its partitions that has rows in it, until that takes them.
    Divided(Vec<Option<RecordBatch>>),
}

impl Partitions {
    pub(super) fn new(sorter: Sorter) -> Result<Self> {
        let mut parts = sorter.parts.into_inner();
        parts.sort_by_key(|part| part.place);
        if sorter.keep_ties_together {
            parts.iter_mut().for_each(|part| part.place = (0, 0));
        }
        let cuts = cuts(&parts, sorter.budget.piece_bytes);
        let cuts_up_to = |key: &[u8], place| cuts.partition_point(|&cut| cut <= (key, place));
        let spans: Vec<_> = (parts.iter())
            .map(|part| cuts_up_to(&part.first, part.place) - 1..cuts_up_to(&part.last, part.place))
            .collect();
        let mut sources = vec![Vec::new(); cuts.len()];
        for (part, span) in spans.iter().enumerate() {
            sources[span.clone()].iter_mut().for_each(|sources| sources.push(part));
        }
        let shared = |(part, partitions): (Part, _)| SharedPart {
            place: part.place,
            partitions,
            rows: Mutex::new(PartRows::Whole(part.content)),
        };
        Ok(Self {
            cut_keys: sorter.key_bytes.decode(cuts.iter().map(|&(key, _)| key))?,
            cut_places: cuts.iter().map(|&(_, place)| place).collect(),
            parts: parts.into_iter().zip(spans).map(shared).collect(),
            sources,
            schema: sorter.schema,
            key: sorter.key,
            scratch: sorter.scratch,
        })
    }

    pub fn count(&self) -> usize {
        self.sources.len()
    }

    /// A partition's sorted rows, which can be taken only once.
    pub fn take(&self, number: usize) -> Result<RecordBatch> {
        let mut slices = Vec::new();
        for part in self.sources[number].iter().map(|&part| &self.parts[part]) {
            let mut rows = part.rows.lock();
            if let PartRows::Whole(content) = &*rows {
                *rows = PartRows::Divided(self.divide(part, &self.scratch.rows_of(content)?)?);
            }
            if let PartRows::Divided(divided) = &mut *rows {
                slices.extend(divided[number - part.partitions.start].take());
            }
        }
        sort(&self.schema, slices, &self.key)
    }

    /// Calls `each` with every partition's number and rows, on the shared pool of threads.
    pub fn map<T: Send, E: From<ArrowError> + Send>(
        self,
        each: impl Fn(usize, RecordBatch) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let numbered = |number| Ok((number, each(number, self.take(number)?)?));
        let mut results: Vec<_> =
            (0..self.count()).par_bridge().map(numbered).collect::<Result<_, E>>()?;
        results.sort_by_key(|&(number, _)| number);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    fn divide(&self, part: &SharedPart, rows: &RecordBatch) -> Result<Vec<Option<RecordBatch>>> {
        let length = rows.num_rows();
        let compare = self.key.comparator(&self.key.values(rows, 0..length), &self.cut_keys)?;
        let rows_before = |cut: usize| {
            let (mut low, mut high) = (0, length);
            while low < high {
                let middle = low.midpoint(high);
                match compare(middle, cut).then(part.place.cmp(&self.cut_places[cut])).is_lt() {
                    true => low = middle + 1,
                    false => high = middle,
                }
            }
            low
        };
        let mut start = 0;
        let slice = |end: usize| {
            let start = std::mem::replace(&mut start, end);
            (start < end).then(|| rows.slice(start, end - start))
        };
        Ok(part.partitions.clone().skip(1).map(rows_before).chain([length]).map(slice).collect())
    }
}

fn cuts(parts: &[Part], partition_bytes: usize) -> Vec<Cut<'_>> {
    let mut samples: Vec<(Cut, usize)> =
        parts.iter().map(|part| ((&*part.sample, part.place), part.bytes)).collect();
    samples.sort_unstable();
    let total: usize = samples.iter().map(|(_, bytes)| bytes).sum();
    // An odd partition out would be written while a core is idle.
    let target = match total.div_ceil(partition_bytes) {
        ..=1 => total,
        partitions => total / partitions.next_multiple_of(2),
    };
    let first = parts.iter().map(|part| (&*part.first, part.place)).min();
    let (mut cuts, mut gathered) = (Vec::from_iter(first), 0);
    for (sample, bytes) in samples {
        if gathered >= target && cuts.last() != Some(&sample) {
            cuts.push(sample);
            gathered = 0;
        }
        gathered += bytes;
    }
    cuts
}

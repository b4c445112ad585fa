//! Numbers the distinct combinations of several columns of codes.

use foldhash::fast::RandomState;
use hashbrown::HashMap;

/// The number of a row that belongs to no combination. Sums go on being added to it, which is
/// cheaper than testing each row, and are never read.
pub(super) const NOWHERE: u32 = 0;

/// A table this large still stays in the processor's cache.
const MOST_TABLE_CELLS: usize = 1 << 16;
/// Clearing this many cells costs less than hashing one row.
const TABLE_CELLS_PER_ROW: usize = 16;

/// Combinations are numbered from 1 as they are first seen.
pub(super) struct Combinations {
    /// By the first column's code.
    first: Vec<u32>,
    first_count: u32,
    further: Vec<Step>,
}

/// Numbers the pairs of a row's number so far and its code in one more column.
#[derive(Default)]
struct Step {
    count: u32,
    rows_seen: usize,
    /// While the pairs that could occur are few: a line of `width` cells for each number.
    table: Vec<u32>,
    width: usize,
    sparse: Option<Sparse>,
}

/// The pairs, once a table would be mostly empty. A number often meets only one code, as an id
/// does its name, so its first is kept where it needs no hashing.
#[derive(Default)]
struct Sparse {
    /// By number: a code, and that pair's own number.
    firsts: Vec<(u32, u32)>,
    others: HashMap<u64, u32, RandomState>,
}

impl Sparse {
    /// The pair's own number, which is [`NOWHERE`] until it is given one.
    #[inline]
    fn of(&mut self, number: u32, code: u32) -> &mut u32 {
        let (first, own) = &mut self.firsts[number as usize];
        if *first == code || *own == NOWHERE {
            *first = code;
            return own;
        }
        self.others.entry(u64::from(number) << 32 | u64::from(code)).or_insert(NOWHERE)
    }
}

impl Step {
    /// For numbers up to `last_number` and `distinct` codes.
    fn make_room(&mut self, last_number: u32, distinct: usize, rows: usize) {
        self.rows_seen += rows;
        let (numbers, width) = (last_number as usize + 1, distinct.next_power_of_two());
        if let Some(sparse) = &mut self.sparse {
            return sparse.firsts.resize(numbers, (0, NOWHERE));
        }
        let cells = numbers * width;
        let fits = cells <= MOST_TABLE_CELLS.min(self.rows_seen * TABLE_CELLS_PER_ROW + 256);
        if fits && width == self.width {
            return self.table.resize(cells, NOWHERE);
        }
        let old = std::mem::replace(&mut self.table, vec![NOWHERE; if fits { cells } else { 0 }]);
        let old_width = std::mem::replace(&mut self.width, width);
        let known = old.into_iter().enumerate().filter(|&(_, own)| own != NOWHERE);
        let known = known.map(|(cell, own)| (cell / old_width, cell % old_width, own));
        if fits {
            known.for_each(|(number, code, own)| self.table[number * width + code] = own);
        } else {
            let sparse = self.sparse.insert(Sparse::default());
            sparse.firsts.resize(numbers, (0, NOWHERE));
            sparse.others.reserve(self.count as usize + rows.min(1024) / 2);
            known.for_each(|(number, code, own)| *sparse.of(number as u32, code as u32) = own);
        }
    }

    fn number(&mut self, numbers: &mut [u32], codes: &[u32]) {
        let rows = numbers.iter_mut().zip(codes);
        let Some(sparse) = &mut self.sparse else {
            // No branch hangs on whether a pair is new, since that cannot be predicted.
            for (number, &code) in rows {
                let known = &mut self.table[*number as usize * self.width + code as usize];
                let is_new = u32::from((*known == NOWHERE) & (*number != NOWHERE));
                self.count += is_new;
                *known += is_new * self.count;
                *number = *known;
            }
            return;
        };
        for (number, &code) in rows.filter(|(number, _)| **number != NOWHERE) {
            let known = sparse.of(*number, code);
            if *known == NOWHERE {
                self.count += 1;
                *known = self.count;
            }
            *number = *known;
        }
    }

    fn bytes(&self) -> usize {
        let bytes = |sparse: &Sparse| sparse.firsts.capacity() * 8 + sparse.others.capacity() * 20;
        self.table.len() * 4 + self.sparse.as_ref().map_or(0, bytes)
    }
}

impl Combinations {
    pub fn new(columns: usize) -> Self {
        let further = (1..columns).map(|_| Step::default()).collect();
        Self { first: Vec::new(), first_count: 0, further }
    }

    /// Replaces each of `numbers` that is not [`NOWHERE`] with that of its row's combination.
    /// Each column comes with how many codes it has.
    pub fn number<'a>(
        &mut self,
        numbers: &mut [u32],
        mut columns: impl Iterator<Item = (&'a [u32], usize)>,
    ) {
        let Some((codes, distinct)) = columns.next() else { return };
        self.first.resize(distinct, NOWHERE);
        for (number, &code) in numbers.iter_mut().zip(codes) {
            let known = &mut self.first[code as usize];
            if *known == NOWHERE && *number != NOWHERE {
                self.first_count += 1;
                *known = self.first_count;
            }
            *number *= *known;
        }
        let mut last_number = self.first_count;
        for (step, (codes, distinct)) in self.further.iter_mut().zip(columns) {
            step.make_room(last_number, distinct, numbers.len());
            step.number(numbers, codes);
            last_number = step.count;
        }
    }

    pub fn bytes(&self) -> usize {
        self.first.len() * 4 + self.further.iter().map(Step::bytes).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use indexmap::IndexSet;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_combination_keeps_its_number_as_its_table_widens_and_gives_way_to_hashing() {
        for seed in 0..50 {
            let mut rng = StdRng::seed_from_u64(seed);
            let (mut combinations, mut seen) = (Combinations::new(3), IndexSet::new());
            for round in 1..20 {
                let (rows, distinct) =
                    (rng.random_range(0..300), [round * 3, round, round * round]);
                let codes = distinct
                    .map(|end| Vec::from_iter((0..rows).map(|_| rng.random_range(0..end) as u32)));
                let mut numbers: Vec<u32> =
                    (0..rows).map(|_| rng.random_bool(0.9).into()).collect();
                let mut expected = numbers.clone();
                for (row, number) in expected.iter_mut().enumerate().filter(|(_, own)| **own > 0) {
                    *number += seen.insert_full(codes.each_ref().map(|codes| codes[row])).0 as u32;
                }
                combinations.number(&mut numbers, codes.iter().map(Vec::as_slice).zip(distinct));
                assert_eq!(numbers, expected);
            }
        }
    }
}

//! Numbers the distinct combinations of several columns of codes.

use foldhash::fast::RandomState;
use hashbrown::HashMap;

/// The number of a row that belongs to no combination. Sums go on being added to it, which is
/// cheaper than testing each row, and are never read.
pub(super) const NOWHERE: u32 = 0;

/// Combinations are numbered from 1 as they are first seen.
pub(super) struct Combinations {
    /// By the first column's code.
    first: Vec<u32>,
    first_count: u32,
    /// For each further column, by the number so far and the column's code.
    further: Vec<HashMap<u64, u32, RandomState>>,
}

impl Combinations {
    pub fn new(columns: usize) -> Self {
        Self {
            first: Vec::new(),
            first_count: 0,
            further: (1..columns).map(|_| HashMap::default()).collect(),
        }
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
        for (pairs, (codes, _)) in self.further.iter_mut().zip(columns) {
            if pairs.is_empty() {
                pairs.reserve(numbers.len().min(1024) / 2);
            }
            for (number, &code) in
                numbers.iter_mut().zip(codes).filter(|(number, _)| **number != NOWHERE)
            {
                let next = pairs.len() as u32 + 1;
                *number = *pairs.entry(u64::from(*number) << 32 | u64::from(code)).or_insert(next);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.first.len() * 4 + self.further.iter().map(|pairs| pairs.capacity() * 20).sum::<usize>()
    }
}

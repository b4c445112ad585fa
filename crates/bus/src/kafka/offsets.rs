//! Messages are handled in any order, but an offset vouches for all before it.

use std::collections::{BTreeSet, HashMap};

/// Since the partitions were last assigned.
#[derive(Default)]
pub(super) struct Offsets(HashMap<i32, Partition>);

#[derive(Default)]
struct Partition {
    unfinished: BTreeSet<i64>,
    next: i64,
}

impl Offsets {
    pub fn received(&mut self, partition: i32, offset: i64) {
        let partition = self.0.entry(partition).or_default();
        partition.unfinished.insert(offset);
        partition.next = offset + 1;
    }

    /// The offset that the partition may now resume from.
    pub fn handled(&mut self, partition: i32, offset: i64) -> i64 {
        let partition = self.0.entry(partition).or_default();
        partition.unfinished.remove(&offset);
        partition.unfinished.first().copied().unwrap_or(partition.next)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn an_offset_never_passes_an_unfinished_message_and_ends_after_the_last() {
        for seed in 0..100 {
            let (mut rng, mut offsets) = (StdRng::seed_from_u64(seed), Offsets::default());
            let mut unfinished: Vec<i64> = (0..40).filter(|_| rng.random()).chain([40]).collect();
            unfinished.iter().for_each(|&offset| offsets.received(0, offset));
            unfinished.shuffle(&mut rng);
            while let Some(offset) = unfinished.pop() {
                assert_eq!(
                    offsets.handled(0, offset),
                    unfinished.iter().copied().min().unwrap_or(41)
                );
            }
        }
    }
}

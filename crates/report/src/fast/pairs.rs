//! The distinct pairs of a group and a value's code.

use foldhash::fast::RandomState;
use hashbrown::HashMap;

/// A bit for each code, by group and by run of 64 codes. Codes are given out as values are first
/// seen, so those of a group lie close together and fill few words.
#[derive(Default)]
pub(super) struct Pairs(HashMap<u64, u64, RandomState>);

impl Pairs {
    #[inline]
    pub fn insert(&mut self, group: u32, code: u32) {
        *self.0.entry(u64::from(group) << 32 | u64::from(code / 64)).or_default() |=
            1 << (code % 64);
    }

    /// Each word with its group and its first code.
    fn words(&self) -> impl Iterator<Item = (u32, u32, u64)> {
        self.0.iter().map(|(&key, &bits)| ((key >> 32) as u32, key as u32 * 64, bits))
    }

    /// By group, from group 1.
    pub fn counts(&self, groups: usize) -> Vec<i64> {
        let mut counts = vec![0; groups];
        self.words().for_each(|(group, _, bits)| {
            counts[group as usize - 1] += i64::from(bits.count_ones())
        });
        counts
    }

    /// Of the codes that any of the groups has which `kept` marks.
    pub fn count_of_all(&self, kept: &[bool]) -> i64 {
        let mut all = HashMap::<u32, u64, RandomState>::default();
        for (_, first, bits) in self.words().filter(|(group, ..)| kept[*group as usize - 1]) {
            *all.entry(first).or_default() |= bits;
        }
        all.values().map(|bits| i64::from(bits.count_ones())).sum()
    }

    /// `groups` and `codes` turn those of `other`, from group 1, into its own.
    pub fn absorb(&mut self, other: &Self, groups: &[u32], codes: &[u32]) {
        for (group, first, mut bits) in other.words() {
            while bits != 0 {
                self.insert(
                    groups[group as usize - 1],
                    codes[(first + bits.trailing_zeros()) as usize],
                );
                bits &= bits - 1;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.capacity() * 20
    }
}

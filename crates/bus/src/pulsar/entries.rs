//! A producer may pack several messages into one entry, which the broker acknowledges only whole.

use std::collections::{HashMap, HashSet};

/// A partition, a ledger and an entry in it.
pub(super) type EntryId = (i32, u64, u64);

/// By entry, the members that have been handled.
#[derive(Default)]
pub(super) struct Entries(HashMap<EntryId, HashSet<i32>>);

impl Entries {
    /// Whether that was the last of the entry's `size` members.
    pub fn handled(&mut self, entry: EntryId, member: i32, size: usize) -> bool {
        let handled = self.0.entry(entry).or_default();
        handled.insert(member);
        handled.len() >= size && self.0.remove(&entry).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_done_only_with_all_of_its_members_however_often_each_comes() {
        let mut entries = Entries::default();
        let done = [2, 0, 2, 0, 1].map(|member| entries.handled((0, 1, 1), member, 3));
        assert_eq!(done, [false, false, false, false, true]);
        assert!(entries.handled((0, 1, 2), 0, 1));
    }
}

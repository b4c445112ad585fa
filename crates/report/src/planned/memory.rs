//! How much memory a query may use.
//!
//! DataFusion's own pools fail a query when operators that can spill have taken what one that
//! cannot spill then needs. Here each operator that can spill has a fixed share, so the others
//! always find room. A refusal is what makes an operator spill. One that is refused and then asks
//! again, having freed nothing, has nothing more to spill, as with a `count(distinct)`, and is let
//! past its share.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use parking_lot::Mutex;

/// A join's table cannot spill. Past this, the query fails rather than the process.
const MOST_BYTES: usize = 4 << 30;

#[derive(Debug)]
pub(super) struct Shares {
    share: AtomicUsize,
    used: AtomicUsize,
    has_met_limit: AtomicBool,
    /// The consumers whose last request was refused.
    refused: Mutex<HashSet<usize>>,
}

impl Shares {
    pub fn of(share: usize) -> Self {
        let (used, has_met_limit, refused) = Default::default();
        Self { share: share.into(), used, has_met_limit, refused }
    }

    /// Makes the shares much larger, unless the limit on the whole query is near or has been met.
    pub fn widen(&self) -> bool {
        let wider =
            |share: usize| (share < MOST_BYTES / 4).then(|| (share * 32).min(MOST_BYTES / 4));
        !self.has_met_limit.load(Ordering::Relaxed)
            && self.share.try_update(Ordering::Relaxed, Ordering::Relaxed, wider).is_ok()
    }
}

impl fmt::Display for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for Shares {
    fn name(&self) -> &str {
        "shares"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.refused.lock().remove(&reservation.consumer().id());
        self.used.fetch_add(bytes, Ordering::Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.refused.lock().remove(&reservation.consumer().id());
        self.used.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let (consumer, held) = (reservation.consumer(), reservation.size());
        let share = self.share.load(Ordering::Relaxed);
        // One that holds nothing has nothing to spill.
        if consumer.can_spill()
            && held > 0
            && held + bytes > share
            && self.refused.lock().insert(consumer.id())
        {
            return resources_err!("{} needs more than its {} MiB", consumer.name(), share >> 20);
        } else if self.reserved() + bytes > MOST_BYTES {
            self.has_met_limit.store(true, Ordering::Relaxed);
            return resources_err!("the query needs more than {} GiB", MOST_BYTES >> 30);
        }
        self.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::execution::memory_pool::MemoryConsumer;

    use super::*;

    #[test]
    fn an_operator_that_spilling_does_not_shrink_is_let_past_its_share() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Shares::of(100));
        let held = MemoryConsumer::new("grouping").with_can_spill(true).register(&pool);
        let granted =
            [90, 150, 10, 150, 140, 160, 5 << 30].map(|size| held.try_resize(size).is_ok());
        assert_eq!(granted, [true, false, true, false, true, false, false]);
    }

    #[test]
    fn shares_are_widened_only_while_that_can_help() {
        let shares = Shares::of(8 << 20);
        assert_eq!([shares.widen(), shares.widen(), shares.widen()], [true, true, false]);

        let shares = Arc::new(Shares::of(100));
        let pool: Arc<dyn MemoryPool> = shares.clone();
        assert!(MemoryConsumer::new("join").register(&pool).try_grow(5 << 30).is_err());
        assert!(!shares.widen());
    }
}

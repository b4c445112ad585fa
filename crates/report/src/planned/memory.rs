//! How much memory a query may use.
//!
//! DataFusion's own pools fail a query when operators that can spill have taken what one that
//! cannot spill then needs. Here each operator that can spill has a fixed share, so the others
//! always find room.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};

/// A join's table cannot spill. Past this, the query fails rather than the process.
const MOST_BYTES: usize = 4 << 30;

#[derive(Debug)]
pub(super) struct Shares {
    share: usize,
    used: AtomicUsize,
}

impl Shares {
    pub fn of(share: usize) -> Self {
        Self { share, used: AtomicUsize::new(0) }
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

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.used.fetch_add(bytes, Ordering::Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let (consumer, held) = (reservation.consumer(), reservation.size());
        // One that holds nothing has nothing to spill.
        if consumer.can_spill() && held > 0 && held + bytes > self.share {
            return resources_err!(
                "{} needs more than its {} MiB",
                consumer.name(),
                self.share >> 20
            );
        } else if self.reserved() + bytes > MOST_BYTES {
            return resources_err!("the query needs more than {} GiB", MOST_BYTES >> 30);
        }
        self.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

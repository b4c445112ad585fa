//! How fast each customer may call. The count is each process's own.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{Caller, Result, Service, ServiceError};

/// By tenant, when the requests so far will have been paid for at the allowed rate.
#[derive(Default)]
pub(crate) struct Rates(Mutex<HashMap<String, Timestamp>>);

impl Service {
    /// A second's worth of requests may come at once.
    pub(crate) fn count_request(&self, caller: &Caller) -> Result<()> {
        const BURST: Duration = Duration::from_secs(1);
        let Some(customer) = &caller.customer else { return Ok(()) };
        let (rate, now) = (self.settings().project().limits.requests_per_second, self.clock.now());
        let mut rates = self.rates.0.lock();
        let paid_at = rates.entry(customer.tenant.clone()).or_insert(now);
        let next = now.max(*paid_at) + BURST / rate.get();
        if next > now + BURST {
            return Err(ServiceError::TooMany {
                why: format!("this account may make {rate} requests a second"),
                retry_after: BURST,
            });
        }
        *paid_at = next;
        Ok(())
    }
}

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

/// The system's time, which tests can move forward instead of waiting.
#[derive(Clone, Default)]
pub struct Clock(Arc<watch::Sender<Duration>>);

impl Clock {
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + *self.0.borrow()
    }

    pub fn advance(&self, by: Duration) {
        self.0.send_modify(|ahead| *ahead += by);
    }

    /// Never returns if there is no `time`.
    pub async fn sleep_until(&self, time: Option<Timestamp>) {
        // Timers do not count a laptop's sleep, so long ones look at the time now and then.
        const LONGEST_NAP: Duration = Duration::from_secs(10);
        let Some(time) = time else { return std::future::pending().await };
        let mut moved = self.0.subscribe();
        while let Ok(left) = Duration::try_from(time.duration_since(self.now())) {
            let _ = tokio::time::timeout(left.min(LONGEST_NAP), moved.changed()).await;
        }
    }
}

/// A time as the job store holds it.
pub fn millis(time: Timestamp) -> i64 {
    time.as_millisecond()
}

pub fn time_of(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

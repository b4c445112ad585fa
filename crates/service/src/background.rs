//! Threads for the burst, which give way to everything that someone is waiting for.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};
use thread_priority::{ThreadPriority, set_current_thread_priority};

use crate::Service;

/// Of 99, where threads start at about half. On Linux it is a niceness of 9.
const PRIORITY: u8 = 25;

/// More than the cores, so that they stay busy while a batch waits for the disk or the job store.
pub(crate) fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from) + 2
}

static POOL: LazyLock<ThreadPool> = LazyLock::new(|| {
    let give_way = |_| {
        _ = PRIORITY
            .try_into()
            .map(|low| set_current_thread_priority(ThreadPriority::Crossplatform(low)))
    };
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads())
        .thread_name(|_| "burst".to_owned())
        .stack_size(16 << 20);
    pool.start_handler(give_way).build().expect("threads can be started")
});

impl Service {
    pub(crate) async fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Service) -> T + Send + 'static,
    ) -> T {
        let (service, (done, result)) = (self.clone(), tokio::sync::oneshot::channel());
        POOL.spawn(move || _ = done.send(catch_unwind(AssertUnwindSafe(|| work(&service)))));
        result
            .await
            .expect("the pool runs all that it is given")
            .unwrap_or_else(|panic| resume_unwind(panic))
    }
}

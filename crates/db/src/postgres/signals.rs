//! Between processes, a wake-up is a `NOTIFY` on the schema's channel: the sender's id and a topic.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sqlx::Executor;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPool, PgPoolOptions};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::PING_TIME;
use crate::Topic;
use crate::topics::Topics;

/// A listener that has heard nothing for this long makes sure that its connection is alive.
const QUIET_TIME: Duration = Duration::from_secs(30);
const RECONNECT_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Signals {
    shared: Arc<Shared>,
    /// Started by the first listener, since most processes never wait on the store.
    listening: OnceLock<AbortOnDropHandle<()>>,
}

struct Shared {
    pool: PgPool,
    options: PgConnectOptions,
    channel: String,
    sender: String,
    topics: Arc<Topics>,
    /// A bit for each topic. Announcements made while one is being sent become one.
    unsent: AtomicU8,
    sending: Mutex<()>,
    runtime: tokio::runtime::Handle,
}

impl Signals {
    pub fn new(
        pool: PgPool,
        options: PgConnectOptions,
        channel: String,
        topics: Arc<Topics>,
    ) -> Self {
        let shared = Shared {
            pool,
            options,
            channel,
            sender: format!("{:016x}", rand::random::<u64>()),
            topics,
            unsent: AtomicU8::new(0),
            sending: Mutex::new(()),
            runtime: tokio::runtime::Handle::current(),
        };
        Self { shared: Arc::new(shared), listening: OnceLock::new() }
    }

    pub fn announce(&self, topic: Topic) {
        if self.shared.unsent.fetch_or(1 << topic as u8, Ordering::SeqCst) == 0 {
            let shared = self.shared.clone();
            self.shared.runtime.spawn(async move { shared.send().await });
        }
    }

    pub async fn flush(&self) {
        self.shared.send().await;
    }

    pub fn listen(&self) {
        self.listening.get_or_init(|| {
            let shared = self.shared.clone();
            AbortOnDropHandle::new(self.shared.runtime.spawn(async move {
                loop {
                    let _ = shared.hear().await;
                    tokio::time::sleep(RECONNECT_AFTER).await;
                }
            }))
        });
    }
}

impl Shared {
    async fn send(&self) {
        let _alone = self.sending.lock().await;
        let unsent = self.unsent.swap(0, Ordering::SeqCst);
        if unsent != 0 {
            let notify = sqlx::query("SELECT pg_notify($1, $2)")
                .bind(&self.channel)
                .bind(format!("{} {unsent}", self.sender));
            let _ = timeout(super::CONNECT_TIME, notify.execute(&self.pool)).await;
        }
    }

    /// Returns when the connection is lost.
    async fn hear(&self) -> Option<()> {
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .acquire_timeout(PING_TIME)
            .connect_lazy_with(self.options.clone());
        let mut listener = PgListener::connect_with(&pool).await.ok()?;
        listener.eager_reconnect(false);
        timeout(PING_TIME, listener.listen(&self.channel)).await.ok()?.ok()?;
        self.raise(u8::MAX);
        loop {
            let Ok(heard) = timeout(QUIET_TIME, listener.try_recv()).await else {
                timeout(PING_TIME, listener.execute("")).await.ok()?.ok()?;
                continue;
            };
            let notification = heard.ok()??;
            if let Some((sender, topics)) = notification.payload().split_once(' ')
                && sender != self.sender
            {
                self.raise(topics.parse().unwrap_or(u8::MAX));
            }
        }
    }

    fn raise(&self, topics: u8) {
        let raised = Topic::ALL.into_iter().filter(|&topic| topics & 1 << topic as u8 != 0);
        raised.for_each(|topic| self.topics.raised_elsewhere(topic));
    }
}

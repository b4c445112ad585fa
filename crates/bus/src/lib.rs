//! Destinations and consumer groups on any broker.
//!
//! Each group gets every message of its destination at least once, and one member handles it. A
//! message that is not acknowledged comes again. A binder is what knows one kind of broker.

mod address;
mod binder;
mod consumer;
mod embedded;
#[cfg(feature = "kafka")]
mod kafka;
mod message;
#[cfg(feature = "pulsar")]
mod pulsar;
mod rabbitmq;

use std::sync::Arc;
use std::time::Duration;

use address::Address;
use binder::Binder;
pub use consumer::{Consumer, Delivery, Incoming};
use futures::stream::BoxStream;
pub use message::{Destination, Group, Message, Record, Start};
use shukei_db::Db;

pub type Result<T, E = BusError> = std::result::Result<T, E>;
pub type Records = BoxStream<'static, Result<Record>>;

/// How long messages can be replayed, where Shukei decides that.
pub const RETENTION: Duration = Duration::from_hours(7 * 24);
/// Below what any of the brokers takes by default.
pub const MOST_MESSAGE_BYTES: usize = 900_000;
/// A broker that takes longer to answer is taken for unreachable.
const ANSWER_TIME: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, thiserror::Error)]
pub enum BusError {
    /// The caller or the operator must change something.
    #[error("{0}")]
    Refused(String),
    /// It may work next time. A message may have been published all the same.
    #[error("the broker failed: {0}")]
    Unavailable(String),
}

impl BusError {
    fn unavailable(why: impl std::fmt::Display) -> Self {
        Self::Unavailable(why.to_string())
    }
}

impl From<shukei_db::DbError> for BusError {
    fn from(error: shukei_db::DbError) -> Self {
        Self::unavailable(error)
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| BusError::unavailable("it did not answer in time");
    tokio::time::timeout(ANSWER_TIME, call).await.map_err(late)?
}

/// Clones share connections, which are made when they are first needed.
#[derive(Clone)]
pub struct Bus {
    binder: Arc<dyn Binder>,
    /// The broker that is being left. It is consumed from, and never published to.
    previous: Option<Arc<dyn Binder>>,
    is_embedded: bool,
}

impl Bus {
    /// The address of the broker that lives in the job store.
    pub const EMBEDDED: &str = "embedded";

    pub fn new(db: &Db, address: &str, previous: Option<&str>) -> Result<Self> {
        if previous == Some(address) {
            return Err(BusError::Refused(
                "the previous broker is the same as this one".to_owned(),
            ));
        }
        Ok(Self {
            binder: binder(db, address)?,
            previous: previous.map(|address| binder(db, address)).transpose()?,
            is_embedded: address == Self::EMBEDDED,
        })
    }

    pub fn is_embedded(&self) -> bool {
        self.is_embedded
    }

    /// Returns once the broker has made every message durable.
    pub async fn publish(&self, destination: &Destination, messages: &[Message]) -> Result<()> {
        messages.iter().try_for_each(Message::check)?;
        self.binder.publish(destination, messages).await
    }

    /// From here on the group's messages wait for it, whether or not it has a member.
    pub async fn declare(&self, group: &Group) -> Result<()> {
        self.binder.declare(group).await
    }

    /// Joins a group, and joins it again whenever the broker lets go.
    pub fn subscribe(&self, group: Group) -> Consumer {
        Consumer::start(&self.binder, self.previous.as_ref(), group)
    }

    /// The messages from `start` up to now, outside any group.
    pub async fn replay(&self, destination: &Destination, start: Start) -> Result<Records> {
        self.binder.read(destination, start, false).await
    }

    /// The messages from `start` on, without end.
    pub async fn tail(&self, destination: &Destination, start: Start) -> Result<Records> {
        self.binder.read(destination, start, true).await
    }

    /// How many messages the group has yet to get, and how many of the previous broker's.
    pub async fn lag(&self, group: &Group) -> Result<(u64, Option<u64>)> {
        let previous = match &self.previous {
            Some(previous) => Some(previous.lag(group).await?),
            None => None,
        };
        Ok((self.binder.lag(group).await?, previous))
    }

    /// Applies [`RETENTION`] to the embedded broker's messages.
    pub async fn forget_old(db: &Db, now: jiff::Timestamp) -> Result<()> {
        embedded::forget_before(db, now - RETENTION).await
    }
}

fn binder(db: &Db, address: &str) -> Result<Arc<dyn Binder>> {
    if address == Bus::EMBEDDED {
        return Ok(Arc::new(embedded::Embedded::new(db.clone())));
    }
    // Two providers are linked in, so the clients cannot choose one by themselves.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let address = Address::parse(address)?;
    match address.scheme.as_str() {
        "amqp" | "amqps" => Ok(Arc::new(rabbitmq::RabbitMq::new(address)?)),
        #[cfg(feature = "kafka")]
        "kafka" | "kafka+ssl" => Ok(Arc::new(kafka::Kafka::new(address)?)),
        #[cfg(feature = "pulsar")]
        "pulsar" | "pulsar+ssl" => Ok(Arc::new(pulsar::Pulsar::new(address)?)),
        scheme => Err(BusError::Refused(match scheme.trim_end_matches("+ssl") {
            name @ ("kafka" | "pulsar") => {
                format!("this build has no {name} client; build it with `--features {name}`")
            }
            _ => address::EXPECTED.to_owned(),
        })),
    }
}

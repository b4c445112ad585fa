//! Kafka. A destination is a topic, and a group is a consumer group named after both.

mod member;
mod offsets;
mod reader;

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message as _, TopicPartitionList};
use tokio::sync::OnceCell;

use crate::address::Address;
use crate::binder::Binder;
use crate::consumer::Inlet;
use crate::{ANSWER_TIME, BusError, Destination, Group, Message, Records, Result, Start};

const PARTITIONS: i32 = 12;
const UNCONFIRMED_MESSAGES: usize = 10_000;

pub(crate) struct Kafka {
    shared: ClientConfig,
    /// The operator's own settings, which go over Shukei's.
    overrides: Vec<(String, String)>,
    /// What the names of topics and groups start with.
    prefix: String,
    partitions: i32,
    producer: OnceCell<FutureProducer>,
    known_topics: Mutex<HashSet<String>>,
}

impl From<KafkaError> for BusError {
    fn from(error: KafkaError) -> Self {
        match error {
            // Its own text would quote the value, which may be a password.
            KafkaError::ClientConfig(_, _, name, _) => {
                Self::Refused(format!("the Kafka client does not take this `{name}`"))
            }
            error => Self::unavailable(error),
        }
    }
}

/// Most of the client's calls block.
async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(call).await.map_err(BusError::unavailable)?
}

fn message_of(received: &BorrowedMessage) -> Message {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let headers = received.headers().into_iter().flat_map(|headers| headers.iter());
    Message {
        key: received.key().map(text),
        headers: headers
            .map(|header| (header.key.to_owned(), text(header.value.unwrap_or_default())))
            .collect(),
        body: received.payload().unwrap_or_default().to_vec(),
    }
}

/// Each partition with its first offset and the one after its last.
fn extents(consumer: &impl Consumer, topic: &str) -> Result<Vec<(i32, i64, i64)>> {
    let metadata = consumer.fetch_metadata(Some(topic), ANSWER_TIME)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    let extent = |partition: i32| {
        let (first, end) = consumer.fetch_watermarks(topic, partition, ANSWER_TIME)?;
        Ok((partition, first, end))
    };
    partitions.map(|partition| extent(partition.id())).collect()
}

impl Kafka {
    pub fn new(mut address: Address) -> Result<Self> {
        // Started by librdkafka, OpenSSL would free its locks at exit, under threads that still use them.
        openssl_sys::init();
        let hosts: Vec<_> =
            address.hosts(9092).iter().map(|(host, port)| format!("{host}:{port}")).collect();
        let mut shared = ClientConfig::new();
        shared.set("bootstrap.servers", hosts.join(",")).set("client.id", "shukei");
        shared.set("socket.keepalive.enable", "true").set("enable.metrics.push", "false");
        let transport = if address.scheme == "kafka+ssl" { "ssl" } else { "plaintext" };
        shared.set("security.protocol", transport);
        if let Some((user, password)) = &address.credentials {
            shared.set("security.protocol", format!("sasl_{transport}"));
            shared
                .set("sasl.mechanism", "PLAIN")
                .set("sasl.username", user)
                .set("sasl.password", password);
        }
        for (option, setting) in
            [("ca", "ssl.ca.pem"), ("cert", "ssl.certificate.pem"), ("key", "ssl.key.pem")]
        {
            if let Some(pem) = address.take_file(option)? {
                if transport != "ssl" {
                    return Err(BusError::Refused("certificates need `kafka+ssl://`".to_owned()));
                }
                shared.set(setting, pem);
            }
        }
        let partitions = address.take("partitions")?.unwrap_or(PARTITIONS);
        let overrides = address.options.extract_if(.., |name, _| name.contains('.')).collect();
        address.finish("ca, cert, key, partitions and librdkafka's own, such as sasl.mechanism")?;
        let prefix =
            if address.path.is_empty() { String::new() } else { format!("{}.", address.path) };
        let (producer, known_topics) = Default::default();
        let kafka = Self { shared, overrides, prefix, partitions, producer, known_topics };
        kafka.config(&[]).create_native_config()?;
        Ok(kafka)
    }

    fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.shared.clone();
        config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        config.extend(self.overrides.iter().cloned());
        config
    }

    fn consumer_config(&self, group: &str) -> ClientConfig {
        self.config(&[
            ("group.id", &format!("{}{group}", self.prefix)),
            ("auto.offset.reset", "earliest"),
            // Only offsets that a member has stored are committed.
            ("enable.auto.offset.store", "false"),
            ("auto.commit.interval.ms", "500"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.queue.backoff.ms", "20"),
            ("topic.metadata.refresh.interval.ms", "30000"),
        ])
    }

    async fn producer(&self) -> Result<&FutureProducer> {
        let create = async || {
            let timeout = ANSWER_TIME.as_millis().to_string();
            let settings = [
                ("enable.idempotence", "true"),
                ("message.timeout.ms", &timeout),
                ("linger.ms", "1"),
                // The Java client's, so that both put a key in the same partition.
                ("partitioner", "murmur2_random"),
            ];
            Ok(self.config(&settings).create()?)
        };
        self.producer.get_or_try_init(create).await
    }

    /// The destination's topic, which is created if the broker allows that.
    async fn topic(&self, destination: &Destination) -> Result<String> {
        let topic = format!("{}{}", self.prefix, destination.name());
        if self.known_topics.lock().contains(&topic) {
            return Ok(topic);
        }
        let producer = self.producer().await?.clone();
        // All topics are asked for, since asking for one may create it with a single partition.
        let listing = producer.clone();
        let listed = blocking(move || {
            let metadata = listing.client().fetch_metadata(None, ANSWER_TIME)?;
            Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect::<Vec<_>>())
        });
        if !listed.await?.contains(&topic) {
            let admin: AdminClient<DefaultClientContext> = self.config(&[]).create()?;
            let new = NewTopic::new(&topic, self.partitions, TopicReplication::Fixed(-1));
            let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(2)));
            let created = admin.create_topics([&new], &options).await;
            tracing::debug!(?created, "a topic was asked for");
            // If that was refused, the broker may yet create it by itself.
            let name = topic.clone();
            let exists = blocking(move || {
                drop(admin);
                let metadata = producer.client().fetch_metadata(Some(&name), ANSWER_TIME)?;
                Ok(metadata.topics().iter().any(|topic| !topic.partitions().is_empty()))
            });
            if !exists.await? {
                return Err(BusError::unavailable(format!(
                    "the topic {topic} is not there yet: {created:?}"
                )));
            }
        }
        self.known_topics.lock().insert(topic.clone());
        Ok(topic)
    }
}

#[async_trait]
impl Binder for Kafka {
    async fn publish(&self, destination: &Destination, messages: &[Message]) -> Result<()> {
        let (topic, producer) = (self.topic(destination).await?, self.producer().await?);
        for some in messages.chunks(UNCONFIRMED_MESSAGES) {
            let mut confirms = Vec::new();
            for message in some {
                let headers =
                    message.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
                        headers.insert(Header { key, value: Some(value) })
                    });
                let mut record = FutureRecord::to(&topic).payload(&message.body).headers(headers);
                record.key = message.key.as_ref();
                confirms.push(producer.send_result(record).map_err(|(error, _)| error)?);
            }
            for confirm in try_join_all(confirms).await.map_err(BusError::unavailable)? {
                confirm
                    .map_err(|(error, _)| error)
                    .inspect_err(|_| self.known_topics.lock().clear())?;
            }
        }
        Ok(())
    }

    /// A new group starts at the topic's first message.
    async fn declare(&self, group: &Group) -> Result<()> {
        self.topic(&group.destination).await.map(drop)
    }

    async fn consume(&self, group: &Group, inlet: &Inlet) -> Result<()> {
        let topic = self.topic(&group.destination).await?;
        let config = self.consumer_config(&group.full_name());
        let ended = member::consume(&config, &topic, group.prefetch.into(), inlet).await;
        ended.inspect_err(|_| self.known_topics.lock().clear())
    }

    async fn read(
        &self,
        destination: &Destination,
        start: Start,
        follows: bool,
    ) -> Result<Records> {
        let topic = self.topic(destination).await?;
        reader::read(self.consumer_config("shukei-reader"), topic, start, follows).await
    }

    async fn lag(&self, group: &Group) -> Result<u64> {
        let topic = self.topic(&group.destination).await?;
        let consumer: BaseConsumer = self.consumer_config(&group.full_name()).create()?;
        blocking(move || {
            let (extents, mut partitions) =
                (extents(&consumer, &topic)?, TopicPartitionList::new());
            extents.iter().for_each(|extent| _ = partitions.add_partition(&topic, extent.0));
            let committed = consumer.committed_offsets(partitions, ANSWER_TIME)?;
            let behind = extents.iter().map(|&(partition, first, end)| {
                let next = committed
                    .find_partition(&topic, partition)
                    .and_then(|own| own.offset().to_raw());
                (end - next.unwrap_or(first).max(first)).max(0) as u64
            });
            Ok(behind.sum())
        })
        .await
    }
}

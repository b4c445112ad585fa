//! Pulsar. A destination is a topic in the address's tenant and namespace. A group is a
//! subscription: key-shared if it is ordered, and otherwise shared.

mod entries;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use async_trait::async_trait;
use entries::Entries;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use pulsar::consumer::InitialPosition;
use pulsar::proto::MessageIdData;
use pulsar::{ConsumerOptions, ProducerOptions, SubType, TokioExecutor};
use tokio::sync::Mutex;

use crate::address::Address;
use crate::binder::Binder;
use crate::consumer::Inlet;
use crate::message::not_an_offset;
use crate::{BusError, Destination, Group, Message, Record, Records, Result, Start, in_time};

/// How often a consumer makes sure that its connection is alive.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const UNCONFIRMED_MESSAGES: usize = 1000;

type Client = pulsar::Pulsar<TokioExecutor>;
type Consumer = pulsar::Consumer<Vec<u8>, TokioExecutor>;
type Received = pulsar::consumer::Message<Vec<u8>>;

pub(crate) struct Pulsar {
    urls: Vec<String>,
    /// `tenant/namespace`.
    namespace: String,
    token: Option<String>,
    authorities: Option<String>,
    producers: Mutex<HashMap<Destination, pulsar::Producer<TokioExecutor>>>,
}

impl From<pulsar::Error> for BusError {
    fn from(error: pulsar::Error) -> Self {
        Self::unavailable(error)
    }
}

fn message_of(received: &Received) -> Message {
    let properties = received.metadata().properties.iter();
    Message {
        key: received.key(),
        headers: properties
            .map(|property| (property.key.clone(), property.value.clone()))
            .collect(),
        body: received.payload.data.clone(),
    }
}

fn place_of(id: &MessageIdData) -> (u64, u64) {
    (id.ledger_id, id.entry_id)
}

fn members_of(received: &Received) -> usize {
    received.metadata().num_messages_in_batch.unwrap_or(1) as usize
}

fn ended() -> BusError {
    BusError::unavailable("it closed the consumer")
}

async fn close(mut consumer: Consumer) {
    let _ = in_time(async { Ok(consumer.close().await?) }).await;
}

impl Pulsar {
    pub fn new(mut address: Address) -> Result<Self> {
        let port = if address.scheme == "pulsar+ssl" { 6651 } else { 6650 };
        let (token, authorities) = (address.take("token")?, address.take_file("ca")?);
        address.finish("ca and token")?;
        let namespace = if address.path.is_empty() { "public/default" } else { &address.path };
        if namespace.split('/').filter(|name| !name.is_empty()).count() != 2
            || address.credentials.is_some()
            || (authorities.is_some() && port == 6650)
        {
            let why = "expected pulsar://HOST/TENANT/NAMESPACE?token=..., or pulsar+ssl:// for TLS";
            return Err(BusError::Refused(why.to_owned()));
        }
        let urls = address
            .hosts(port)
            .into_iter()
            .map(|(host, port)| format!("{}://{host}:{port}", address.scheme));
        let namespace = namespace.trim_matches('/').to_owned();
        Ok(Self {
            urls: urls.collect(),
            namespace,
            token,
            authorities,
            producers: Mutex::default(),
        })
    }

    /// Each user has a client of its own, and drops it at the first failure.
    async fn connect(&self) -> Result<Client> {
        let mut failures = Vec::new();
        for url in &self.urls {
            // The client's own pings would cancel a consumer's, since it keeps track of only one.
            let keep_alive = Duration::from_hours(24);
            let once =
                pulsar::ConnectionRetryOptions { max_retries: 0, keep_alive, ..Default::default() };
            let mut client = Client::builder(url, TokioExecutor)
                .with_connection_retry_options(once)
                .with_outbound_channel_size(2 * UNCONFIRMED_MESSAGES);
            if let Some(token) = &self.token {
                client = client.with_auth(pulsar::Authentication {
                    name: "token".into(),
                    data: token.clone().into(),
                });
            }
            if let Some(authorities) = &self.authorities {
                client = client.with_certificate_chain(authorities.clone().into());
            }
            match in_time(async { Ok(client.build().await?) }).await {
                Ok(client) => return Ok(client),
                Err(BusError::Refused(why) | BusError::Unavailable(why)) => {
                    failures.push(format!("{url}: {why}"))
                }
            }
        }
        Err(BusError::unavailable(failures.join("; ")))
    }

    fn topic(&self, destination: &Destination) -> String {
        format!("persistent://{}/{}", self.namespace, destination.name())
    }

    async fn open(
        &self,
        destination: &Destination,
        (subscription, kind): (&str, SubType),
        options: ConsumerOptions,
        prefetch: u32,
    ) -> Result<Consumer> {
        let consumer = self.connect().await?.consumer().with_topic(self.topic(destination));
        let consumer = consumer.with_subscription(subscription).with_subscription_type(kind);
        // pulsar-lite tells consumers apart by their ids alone, even across processes.
        let consumer = consumer.with_consumer_id(rand::random::<u32>().into());
        let consumer = consumer
            .with_batch_size(prefetch)
            .with_options(options.with_receiver_queue_size(prefetch));
        in_time(async { Ok(consumer.build().await?) }).await
    }

    async fn join(&self, group: &Group, prefetch: u16) -> Result<Consumer> {
        let kind = if group.is_ordered { SubType::KeyShared } else { SubType::Shared };
        let options = ConsumerOptions::default().with_initial_position(InitialPosition::Earliest);
        self.open(&group.destination, (&group.name, kind), options, prefetch.into()).await
    }

    async fn send(&self, destination: &Destination, messages: &[Message]) -> Result<()> {
        let mut producers = self.producers.lock().await;
        let producer = match producers.entry(destination.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                // Messages are not packed, since a key-shared entry goes whole to its first key's owner.
                let options = ProducerOptions { block_queue_if_full: true, ..Default::default() };
                let producer = self.connect().await?.producer().with_topic(self.topic(destination));
                new.insert(producer.with_options(options).build().await?)
            }
        };
        let mut confirms = Vec::new();
        for message in messages {
            let message = pulsar::producer::Message {
                payload: message.body.clone(),
                properties: message.headers.clone().into_iter().collect(),
                partition_key: message.key.clone(),
                ..Default::default()
            };
            confirms.push(producer.send_non_blocking(message).await?);
        }
        drop(producers);
        Ok(futures::future::try_join_all(confirms).await.map(drop)?)
    }
}

async fn take_part(consumer: &mut Consumer, prefetch: usize, inlet: &Inlet) -> Result<()> {
    let (mut offered, mut entries) = (FuturesUnordered::new(), Entries::default());
    let mut checks = tokio::time::interval(CHECK_EVERY);
    loop {
        tokio::select! {
            biased;
            Some(handled) = offered.next() => {
                let (topic, id, size): (String, MessageIdData, usize) = handled?;
                if entries.handled((id.partition(), id.ledger_id, id.entry_id), id.batch_index(), size) {
                    let whole = MessageIdData { batch_index: None, ..id };
                    in_time(async { consumer.ack_with_id(&topic, whole).await.map_err(BusError::unavailable) }).await?;
                }
            }
            () = inlet.closed() => return Ok(()),
            _ = checks.tick() => in_time(async { Ok(consumer.check_connection().await?) }).await?,
            received = consumer.next(), if offered.len() < prefetch => {
                let received = received.ok_or_else(ended)??;
                let receipt = (received.topic.clone(), received.message_id().clone(), members_of(&received));
                offered.push(inlet.offer(message_of(&received), received.message_id().partition().max(0).into(), receipt));
            }
        }
    }
}

#[async_trait]
impl Binder for Pulsar {
    async fn publish(&self, destination: &Destination, messages: &[Message]) -> Result<()> {
        for some in messages.chunks(UNCONFIRMED_MESSAGES) {
            if let Err(error) = in_time(self.send(destination, some)).await {
                self.producers.lock().await.remove(destination);
                return Err(error);
            }
        }
        Ok(())
    }

    async fn declare(&self, group: &Group) -> Result<()> {
        close(self.join(group, 1).await?).await;
        Ok(())
    }

    async fn consume(&self, group: &Group, inlet: &Inlet) -> Result<()> {
        let mut consumer = self.join(group, group.prefetch).await?;
        inlet.joined();
        let ended = take_part(&mut consumer, group.prefetch.into(), inlet).await;
        close(consumer).await;
        ended
    }

    /// It reads the topic through and skips what is before `start`, which needs no seek.
    async fn read(
        &self,
        destination: &Destination,
        start: Start,
        follows: bool,
    ) -> Result<Records> {
        let (mut first, mut earliest, mut position) =
            ((0, 0), Timestamp::MIN, InitialPosition::Earliest);
        match start {
            Start::First => {}
            Start::Next => position = InitialPosition::Latest,
            Start::Time(time) => earliest = time,
            Start::Offset(offset) => {
                let place =
                    offset.split_once(':').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
                first = place.ok_or_else(|| not_an_offset(&offset, "12:42"))?;
            }
        }
        let name = format!("reader-{:016x}", rand::random::<u64>());
        let options = ConsumerOptions::default().durable(false).with_initial_position(position);
        let mut consumer =
            self.open(destination, (&name, SubType::Exclusive), options, 1000).await?;
        // By partition, its last entry.
        let mut lasts = HashMap::new();
        if !follows {
            let ids = match in_time(async { Ok(consumer.get_last_message_id().await?) }).await {
                // Where Pulsar gives the entry -1, pulsar-lite fails.
                Err(error) if error.to_string().contains("has no messages") => Vec::new(),
                ids => ids?,
            };
            lasts.extend(
                ids.iter()
                    .filter(|id| id.entry_id as i64 >= 0)
                    .map(|id| (id.partition(), place_of(id))),
            );
        }
        let records = futures::stream::try_unfold(
            (consumer, lasts),
            move |(mut consumer, mut lasts)| async move {
                while follows || !lasts.is_empty() {
                    let next = async { Ok(consumer.next().await.ok_or_else(ended)??) };
                    let received = if follows { next.await? } else { in_time(next).await? };
                    consumer.ack(&received).await.map_err(BusError::unavailable)?;
                    let (id, at) = (received.message_id(), received.metadata().publish_time);
                    let (place, at) = (place_of(id), Timestamp::from_millisecond(at as i64).ok());
                    let last = lasts.get(&id.partition()).copied();
                    if Some(place) >= last
                        && id.batch_index().max(0) as usize + 1 >= members_of(&received)
                    {
                        lasts.remove(&id.partition());
                    }
                    if (follows || Some(place) <= last) && place >= first && at >= Some(earliest) {
                        let record = Record {
                            offset: format!("{}:{}", place.0, place.1),
                            at,
                            message: message_of(&received),
                        };
                        return Ok(Some((record, (consumer, lasts))));
                    }
                }
                close(consumer).await;
                Ok(None)
            },
        );
        Ok(records.boxed())
    }

    /// In entries, which are messages unless another producer packs them.
    async fn lag(&self, group: &Group) -> Result<u64> {
        let mut consumer = self.join(group, 1).await?;
        let figures = in_time(async { Ok(consumer.get_stats().await?) }).await;
        close(consumer).await;
        Ok(figures?.iter().map(|figures| figures.msg_backlog()).sum())
    }
}

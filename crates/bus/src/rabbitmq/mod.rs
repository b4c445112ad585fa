//! RabbitMQ. A destination is a fan-out exchange. Each group is a quorum queue bound to it, and so
//! is a stream, which is what replays read.

mod connection;
mod properties;

use std::collections::HashSet;

use async_trait::async_trait;
use connection::{Link, Nodes};
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Confirmation, ExchangeKind};
use properties::{message_of, properties_of, record_of, table, text};
use tokio::sync::Mutex;

use crate::address::Address;
use crate::binder::Binder;
use crate::consumer::Inlet;
use crate::message::not_an_offset;
use crate::{BusError, Destination, Group, Message, RETENTION, Records, Result, Start, in_time};

/// A stream does not say where it ends, so a replay writes a message with this header and reads up to it.
const MARK: &str = "shukei-replay-end";
const UNCONFIRMED_MESSAGES: usize = 1000;

pub(crate) struct RabbitMq {
    nodes: Nodes,
    stream_replicas: Option<i64>,
    /// Apart, since the broker stops reading a connection that publishes when it is short of memory.
    publishing: Link,
    consuming: Link,
    publisher: Mutex<Option<Publisher>>,
}

struct Publisher {
    channel: Channel,
    declared: HashSet<Destination>,
}

impl From<lapin::Error> for BusError {
    fn from(error: lapin::Error) -> Self {
        Self::unavailable(error)
    }
}

fn stream_of(destination: &Destination) -> String {
    format!("{}:log", destination.name())
}

impl RabbitMq {
    pub fn new(mut address: Address) -> Result<Self> {
        let (stream_replicas, nodes) =
            (address.take("stream_replicas")?, Nodes::new(&mut address)?);
        address.finish("ca, cert, key, heartbeat and stream_replicas")?;
        let (publishing, consuming, publisher) = Default::default();
        Ok(Self { nodes, stream_replicas, publishing, consuming, publisher })
    }

    async fn declare_destination(
        &self,
        channel: &Channel,
        destination: &Destination,
    ) -> Result<()> {
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let name = destination.name().into();
        channel.exchange_declare(name, ExchangeKind::Fanout, durable, table([])).await?;
        if destination.is_replayed {
            let age = text(&format!("{}s", RETENTION.as_secs()));
            let mut arguments = table([
                ("x-queue-type", text("stream")),
                ("x-max-age", age),
                // Only whole segments expire.
                ("x-stream-max-segment-size-bytes", AMQPValue::LongLongInt(20_000_000)),
            ]);
            if let Some(replicas) = self.stream_replicas {
                arguments.insert("x-initial-cluster-size".into(), AMQPValue::LongLongInt(replicas));
            }
            declare_queue(channel, destination, &stream_of(destination), arguments).await?;
        }
        Ok(())
    }

    /// A channel of its own, and how many messages are waiting for the group.
    async fn open_group(&self, group: &Group) -> Result<(Channel, u64)> {
        let channel = self.consuming.channel(&self.nodes).await?;
        let arguments = table([
            ("x-queue-type", text("quorum")),
            // By default the broker drops a message after twenty deliveries.
            ("x-delivery-limit", AMQPValue::LongLongInt(-1)),
            ("x-single-active-consumer", AMQPValue::Boolean(group.is_ordered)),
        ]);
        let waiting = in_time(async {
            self.declare_destination(&channel, &group.destination).await?;
            declare_queue(&channel, &group.destination, &group.full_name(), arguments).await
        });
        waiting.await.map(|waiting| (channel, waiting))
    }

    async fn publisher_for(&self, destination: &Destination) -> Result<Channel> {
        let mut publisher = self.publisher.lock().await;
        let mut own = match publisher.take().filter(|own| own.channel.status().connected()) {
            Some(own) => own,
            None => {
                let channel = self.publishing.channel(&self.nodes).await?;
                in_time(async { Ok(channel.confirm_select(Default::default()).await?) }).await?;
                Publisher { channel, declared: HashSet::new() }
            }
        };
        if own.declared.insert(destination.clone()) {
            in_time(self.declare_destination(&own.channel, destination)).await?;
        }
        Ok(publisher.insert(own).channel.clone())
    }

    /// Publishes to an exchange, or with none straight to `queue`, and waits for the confirms.
    async fn send(
        &self,
        destination: &Destination,
        queue: Option<&str>,
        messages: &[Message],
    ) -> Result<()> {
        let channel = self.publisher_for(destination).await?;
        let (exchange, route) = queue.map_or((destination.name(), ""), |queue| ("", queue));
        let options = BasicPublishOptions { mandatory: destination.is_replayed, immediate: false };
        let sent = in_time(async {
            let mut confirms = Vec::new();
            for message in messages {
                let (exchange, route, properties) =
                    (exchange.into(), route.into(), properties_of(message));
                confirms.push(
                    channel
                        .basic_publish(exchange, route, options, &message.body, properties)
                        .await?,
                );
            }
            for confirm in confirms {
                if !matches!(confirm.await?, Confirmation::Ack(None)) {
                    return Err(BusError::unavailable("it did not take a message"));
                }
            }
            Ok(())
        });
        let sent = sent.await;
        if sent.is_err() {
            // The node may be cut off from its cluster, or have lost what was declared.
            *self.publisher.lock().await = None;
            self.publishing.abandon().await;
        }
        sent
    }
}

async fn declare_queue(
    channel: &Channel,
    destination: &Destination,
    name: &str,
    arguments: FieldTable,
) -> Result<u64> {
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    let queue = channel.queue_declare(name.into(), durable, arguments).await?;
    let exchange = destination.name().into();
    channel.queue_bind(name.into(), exchange, "".into(), Default::default(), table([])).await?;
    Ok(queue.message_count().into())
}

async fn start_consuming(
    channel: &Channel,
    queue: &str,
    prefetch: u16,
    arguments: FieldTable,
) -> Result<lapin::Consumer> {
    in_time(async {
        channel.basic_qos(prefetch, Default::default()).await?;
        let options = BasicConsumeOptions::default();
        Ok(channel.basic_consume(queue.into(), "".into(), options, arguments).await?)
    })
    .await
}

fn cancelled() -> BusError {
    BusError::unavailable("it cancelled the consumer")
}

#[async_trait]
impl Binder for RabbitMq {
    async fn publish(&self, destination: &Destination, messages: &[Message]) -> Result<()> {
        for some in messages.chunks(UNCONFIRMED_MESSAGES) {
            self.send(destination, None, some).await?;
        }
        Ok(())
    }

    async fn declare(&self, group: &Group) -> Result<()> {
        self.open_group(group).await.map(drop)
    }

    async fn consume(&self, group: &Group, inlet: &Inlet) -> Result<()> {
        let joining = async {
            let (channel, _) = self.open_group(group).await?;
            let deliveries =
                start_consuming(&channel, &group.full_name(), group.prefetch, table([])).await?;
            Ok((channel, deliveries))
        };
        let (channel, mut deliveries) = match joining.await {
            Ok(joined) => joined,
            Err(error) => {
                self.consuming.abandon().await;
                return Err(error);
            }
        };
        inlet.joined();
        let consuming = async {
            let mut offered = FuturesUnordered::new();
            loop {
                tokio::select! {
                    biased;
                    Some(handled) = offered.next() => {
                        let acker: lapin::Acker = handled?;
                        in_time(async { Ok(acker.ack(Default::default()).await?) }).await?;
                    }
                    () = inlet.closed() => return Ok(()),
                    delivery = deliveries.next() => {
                        let delivery = delivery.ok_or_else(cancelled)??;
                        let message = message_of(&delivery.properties, delivery.data);
                        offered.push(inlet.offer(message, 0, delivery.acker));
                    }
                }
            }
        };
        let ended = consuming.await;
        let _ = in_time(async { Ok(channel.close(200, "".into()).await?) }).await;
        ended
    }

    async fn read(
        &self,
        destination: &Destination,
        start: Start,
        follows: bool,
    ) -> Result<Records> {
        let from = match &start {
            Start::First => text("first"),
            Start::Next => text("next"),
            Start::Offset(offset) => match offset.parse() {
                Ok(number @ 0..) => AMQPValue::LongLongInt(number),
                _ => return Err(not_an_offset(offset, "42")),
            },
            // The broker seeks by whole seconds and chunks, so what comes too early is skipped below.
            Start::Time(time) => AMQPValue::Timestamp(time.as_second().max(1) as u64 - 1),
        };
        let (channel, stream) =
            (self.consuming.channel(&self.nodes).await?, stream_of(destination));
        in_time(self.declare_destination(&channel, destination)).await?;
        let deliveries =
            start_consuming(&channel, &stream, 1000, table([("x-stream-offset", from)])).await?;
        let end = format!("{:016x}", rand::random::<u64>());
        if !follows {
            let mark =
                Message { headers: [(MARK.to_owned(), end.clone())].into(), ..Default::default() };
            self.send(destination, Some(&stream), &[mark]).await?;
        }
        let earliest = if let Start::Time(time) = start { time } else { Timestamp::MIN };
        let records = deliveries
            .map_err(BusError::from)
            .chain(futures::stream::once(async move {
                drop(channel);
                Err(cancelled())
            }))
            .and_then(async |delivery| {
                delivery.acker.ack(Default::default()).await?;
                Ok(record_of(delivery))
            })
            .try_take_while(move |record| {
                std::future::ready(Ok(record.message.headers.get(MARK) != Some(&end)))
            })
            .try_filter(move |record| {
                let is_timely = record.at.is_none_or(|at| at >= earliest);
                std::future::ready(is_timely && !record.message.headers.contains_key(MARK))
            });
        Ok(records.boxed())
    }

    async fn lag(&self, group: &Group) -> Result<u64> {
        let channel = self.consuming.channel(&self.nodes).await?;
        // Asking must not create a queue, which would then fill for ever.
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        in_time(async {
            match channel.queue_declare(group.full_name().into(), passive, table([])).await {
                Err(error) if error.to_string().contains("NOT_FOUND") => Ok(0),
                queue => Ok(queue?.message_count().into()),
            }
        })
        .await
    }
}

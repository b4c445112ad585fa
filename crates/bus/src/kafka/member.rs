//! One member of a consumer group.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance, StreamConsumer};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::message_of;
use super::offsets::Offsets;
use crate::consumer::Inlet;
use crate::{ANSWER_TIME, Result};

/// A member that has been full for this long pauses its partitions and polls on. One that stopped
/// polling would hold up rebalances, and in the end be thrown out of its group.
const PAUSE_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Rebalances {
    count: AtomicU64,
    happened: Notify,
}

impl ClientContext for Rebalances {}

impl ConsumerContext for Rebalances {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.count.fetch_add(1, Ordering::SeqCst);
        self.happened.notify_one();
    }
}

pub(super) async fn consume(
    config: &ClientConfig,
    topic: &str,
    prefetch: usize,
    inlet: &Inlet,
) -> Result<()> {
    let mut config = config.clone();
    // Every partition is given up at a rebalance, so that nothing of the old assignment is left.
    config.set("partition.assignment.strategy", "roundrobin");
    let consumer: StreamConsumer<Rebalances> = config.create_with_context(Rebalances::default())?;
    consumer.subscribe(&[topic])?;
    let ended = take_part(&consumer, topic, prefetch, inlet).await;
    // Closing commits what was stored, and leaves the group.
    let _ = tokio::task::spawn_blocking(move || drop(consumer)).await;
    ended
}

async fn take_part(
    consumer: &StreamConsumer<Rebalances>,
    topic: &str,
    prefetch: usize,
    inlet: &Inlet,
) -> Result<()> {
    let (rebalances, mut messages) = (consumer.context(), consumer.stream());
    let (mut offered, mut offsets) = (FuturesUnordered::new(), Offsets::default());
    let (mut assignment, mut is_paused) = (0, false);
    loop {
        let is_full = offered.len() >= prefetch;
        let mut received = None;
        tokio::select! {
            biased;
            () = rebalances.happened.notified() => {}
            Some(handled) = offered.next() => {
                let (partition, offset) = handled?;
                let mut resume = TopicPartitionList::new();
                resume.add_partition_offset(topic, partition, Offset::Offset(offsets.handled(partition, offset)))?;
                consumer.store_offsets(&resume)?;
            }
            () = inlet.closed() => return Ok(()),
            Some(message) = messages.next(), if !is_full || is_paused => received = Some(message?),
            () = tokio::time::sleep(PAUSE_AFTER), if is_full && !is_paused => {
                consumer.pause(&consumer.assignment()?)?;
                is_paused = true;
            }
        }
        let latest = rebalances.count.load(Ordering::SeqCst);
        if std::mem::replace(&mut assignment, latest) != latest {
            // What was offered goes to its partition's next owner, whose offsets must not move for it.
            (offered, offsets, is_paused) = (FuturesUnordered::new(), Offsets::default(), true);
            inlet.joined();
        }
        if is_paused && offered.len() < prefetch {
            consumer.resume(&consumer.assignment()?)?;
            is_paused = false;
        }
        if let Some(message) = received {
            let (partition, offset) = (message.partition(), message.offset());
            if is_paused {
                consumer.seek(topic, partition, Offset::Offset(offset), ANSWER_TIME)?;
            } else {
                offsets.received(partition, offset);
                offered.push(inlet.offer(
                    message_of(&message),
                    partition.into(),
                    (partition, offset),
                ));
            }
        }
    }
}

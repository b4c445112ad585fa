//! Reads a topic outside any group.

use std::collections::HashMap;

use futures::StreamExt;
use jiff::Timestamp;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

use super::{blocking, extents, message_of};
use crate::message::not_an_offset;
use crate::{ANSWER_TIME, Record, Records, Result, Start};

/// `PARTITION:OFFSET`, for any number of partitions.
fn parse_offsets(text: &str) -> Result<HashMap<i32, i64>> {
    let one = |pair: &str| {
        let (partition, offset) = pair.split_once(':')?;
        partition.parse().ok().zip(offset.parse().ok())
    };
    text.split(',').map(one).collect::<Option<_>>().ok_or_else(|| not_an_offset(text, "0:42,1:17"))
}

/// Starts each partition that has something to read, and gives the offset at which it ends.
fn assign(
    consumer: &StreamConsumer,
    topic: &str,
    start: &Start,
    follows: bool,
) -> Result<HashMap<i32, i64>> {
    let extents = extents(consumer, topic)?;
    let firsts: HashMap<i32, i64> = match start {
        Start::First => extents.iter().map(|&(partition, first, _)| (partition, first)).collect(),
        Start::Next => extents.iter().map(|&(partition, _, end)| (partition, end)).collect(),
        Start::Offset(offsets) => parse_offsets(offsets)?,
        Start::Time(time) => {
            let mut times = TopicPartitionList::new();
            for extent in &extents {
                times.add_partition_offset(
                    topic,
                    extent.0,
                    Offset::Offset(time.as_millisecond().max(0)),
                )?;
            }
            let found = consumer.offsets_for_times(times, ANSWER_TIME)?;
            // A broker that finds nothing may have no index of times, so the partition is read through.
            let first = |partition| found.find_partition(topic, partition)?.offset().to_raw();
            extents.iter().map(|extent| (extent.0, first(extent.0).unwrap_or(0))).collect()
        }
    };
    let (mut assignment, mut ends) = (TopicPartitionList::new(), HashMap::new());
    for (partition, kept_from, end) in extents {
        let first = firsts.get(&partition).map(|&first| first.clamp(kept_from, end));
        if let Some(first) = first.filter(|&first| follows || first < end) {
            assignment.add_partition_offset(topic, partition, Offset::Offset(first))?;
            ends.insert(partition, if follows { i64::MAX } else { end });
        }
    }
    Ok(consumer.assign(&assignment).map(|()| ends)?)
}

pub(super) async fn read(
    mut config: ClientConfig,
    topic: String,
    start: Start,
    follows: bool,
) -> Result<Records> {
    config.set("enable.auto.commit", "false").set("enable.partition.eof", (!follows).to_string());
    let earliest = if let Start::Time(time) = start { time } else { Timestamp::MIN };
    let consumer: StreamConsumer = config.create()?;
    let assigned =
        blocking(move || assign(&consumer, &topic, &start, follows).map(|ends| (consumer, ends)));
    let records =
        futures::stream::try_unfold(assigned.await?, move |(consumer, mut ends)| async move {
            while !ends.is_empty() {
                let (partition, offset, record) = match consumer.recv().await {
                    // A partition may end in the marker of a transaction, which is not a message.
                    Err(KafkaError::PartitionEOF(partition)) => (partition, i64::MAX, None),
                    received => {
                        let received = received?;
                        let (partition, offset) = (received.partition(), received.offset());
                        let at = received
                            .timestamp()
                            .to_millis()
                            .and_then(|at| Timestamp::from_millisecond(at).ok());
                        let record = Record {
                            offset: format!("{partition}:{offset}"),
                            at,
                            message: message_of(&received),
                        };
                        (partition, offset, Some(record))
                    }
                };
                let Some(&end) = ends.get(&partition) else { continue };
                if offset >= end - 1 {
                    ends.remove(&partition);
                }
                if let Some(record) = record
                    .filter(|record| offset < end && record.at.is_none_or(|at| at >= earliest))
                {
                    return Ok(Some((record, (consumer, ends))));
                }
            }
            Ok(None)
        });
    Ok(records.boxed())
}

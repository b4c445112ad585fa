//! Takes a table's events off the broker. Every process with the `stream` role is in the group.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use shukei_bus::{Delivery, Destination, Group};
use shukei_model::{Table, limits};
use tokio_util::sync::CancellationToken;

use super::ingest::Parsed;
use crate::{Result, Service, ServiceError};

const PREFETCH: u16 = 1000;
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) fn group_of(table: &Table) -> Option<Result<Group>> {
    // A table's name may have letters that a broker's may not.
    let name: String = url::form_urlencoded::byte_serialize(table.name.as_bytes()).collect();
    let group = Destination::new(table.events.from.as_ref()?)
        .and_then(|from| from.group(&format!("shukei-{}", name.replace('%', "-"))));
    Some(group.map(|group| Group { prefetch: PREFETCH, ..group }).map_err(Into::into))
}

impl Service {
    /// While the log is full nothing is acknowledged, so the broker keeps the rest.
    pub(super) async fn take_events(
        self,
        table: Arc<Table>,
        group: Group,
        stop: CancellationToken,
    ) {
        let (mut consumer, mut heard, mut is_behind) =
            (self.bus.subscribe(group.clone()), HashMap::new(), false);
        'consuming: while let Some(first) = stop.run_until_cancelled(consumer.next_message()).await
        {
            let ready = std::iter::from_fn(|| consumer.next_message().now_or_never());
            let mut bytes = 0;
            let mut deliveries = vec![first];
            for delivery in ready {
                bytes += delivery.message.body.len();
                deliveries.push(delivery);
                if bytes > limits::EVENT_BYTES {
                    break;
                }
            }
            // Partitions come in any order, so a new one may be the first of several.
            let now = Instant::now();
            let new = deliveries.iter().filter(|delivery| {
                heard.insert(delivery.partition, now).is_none_or(|last| now - last > PAUSE)
            });
            if new.count() > 0 || is_behind {
                let in_hand = deliveries.len() as u64;
                is_behind = in_hand >= PREFETCH.into()
                    || !self.bus.lag(&group).await.is_ok_and(|(lag, _)| lag <= in_hand);
            }
            let own = table.clone();
            let (parsed, deliveries, unreadable) =
                crate::off_thread(move || parse(&own, deliveries)).await;
            while let Err(error) = self.accept(&table, parsed.clone(), is_behind).await {
                if !matches!(error, ServiceError::TooMany { .. }) {
                    tracing::error!(%error, "events from the broker will be tried again");
                }
                if stop.run_until_cancelled(tokio::time::sleep(PAUSE)).await.is_none() {
                    break 'consuming;
                }
            }
            deliveries.into_iter().for_each(Delivery::ack);
            for (delivery, why) in unreadable {
                let _ = delivery.dead_letter(&why).await;
            }
        }
        consumer.close().await;
    }
}

/// Messages that are not events at all, each with why.
type Unreadable = Vec<(Delivery, String)>;

/// A batch for each of the broker's partitions, and their messages.
fn parse(table: &Table, deliveries: Vec<Delivery>) -> (Arc<[Parsed]>, Vec<Delivery>, Unreadable) {
    let (mut parsed, mut taken, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    let mut by_source = BTreeMap::<_, Vec<_>>::new();
    deliveries
        .into_iter()
        .for_each(|delivery| by_source.entry(delivery.partition).or_default().push(delivery));
    for (partition, deliveries) in by_source {
        let together = |deliveries: &[Delivery]| {
            let lines = deliveries
                .iter()
                .map(|delivery| lines_of(&delivery.message.body))
                .collect::<Result<Vec<_>>>()?;
            Parsed::new(table, format!("partition {partition}"), &lines.join("\n"))
        };
        if let Ok(batch) = together(&deliveries) {
            parsed.push(batch);
            taken.extend(deliveries);
            continue;
        }
        for delivery in deliveries {
            match together(std::slice::from_ref(&delivery)) {
                Ok(batch) => {
                    parsed.push(batch);
                    taken.push(delivery);
                }
                Err(why) => unreadable.push((delivery, why.to_string())),
            }
        }
    }
    (parsed.into(), taken, unreadable)
}

/// A message is JSON Lines, or one object over several lines.
fn lines_of(body: &[u8]) -> Result<String> {
    let text = std::str::from_utf8(body)
        .map_err(|error| ServiceError::Broken(format!("it is not UTF-8: {error}")))?
        .trim();
    let is_one = text.contains('\n') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    Ok(if is_one { text.replace(['\r', '\n'], " ") } else { text.to_owned() })
}

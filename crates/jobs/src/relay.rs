//! Tells a broker of batches that are due, and keeps their timers, so that idle workers need not
//! touch the job store. The store stays the truth: a message only says that it is worth a look.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shukei_bus::{Bus, Destination, Group, Message};
use shukei_db::{Row, Topic, sql};

use crate::{Jobs, time_of};

const REMIND_AFTER: i64 = 1000;
/// Also how long a lost wake-up can go unnoticed.
const LONGEST_SLEEP: i64 = 60_000;

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    #[error(transparent)]
    Store(#[from] shukei_db::DbError),
    #[error(transparent)]
    Broker(#[from] shukei_bus::BusError),
}

/// What a message holds. A later release may add members.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ticket {
    batch: i64,
}

/// The workers of a lane. One that is full holds at most one message, which the relay repeats.
pub fn workers_of(lane: &str) -> shukei_bus::Result<Group> {
    let destination = Destination::new(&format!("shukei.jobs.{lane}"))?.transient();
    Ok(Group { is_ordered: false, prefetch: 1, ..destination.group("shukei")? })
}

/// A lane's oldest batch that is due, which has stayed so since the last look.
struct Stall {
    batch: i64,
    remind_at: i64,
    delay: i64,
}

struct Relay<'a> {
    jobs: &'a Jobs,
    bus: &'a Bus,
    stalls: HashMap<String, Stall>,
    look_at: i64,
}

impl Jobs {
    /// Any number of processes may relay at once. Each batch is then sent by one of them.
    pub async fn relay(&self, bus: &Bus) -> shukei_db::Result<!> {
        let mut work = self.db.listen(Topic::Work)?;
        let mut relay = Relay { jobs: self, bus, stalls: HashMap::new(), look_at: 0 };
        loop {
            match relay.round().await {
                Ok(next) => tokio::select! {
                    _ = work.next() => {}
                    () = self.clock.sleep_until(Some(time_of(next))) => {}
                },
                Err(error) => {
                    tracing::error!(%error, "workers cannot be told of their work");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

impl Relay<'_> {
    /// Says when the next is due.
    async fn round(&mut self) -> Result<i64, RelayError> {
        let (db, now) = (&self.jobs.db, self.jobs.now());
        if self.look_at <= now {
            self.remind(now).await?;
        }
        let owed = sql("SELECT min(wake_at) FROM batches WHERE dispatched_for <> wake_at");
        let next =
            db.read_one(owed).await?.map(|row| row.get::<Option<i64>>(0)).transpose()?.flatten();
        if next.is_some_and(|next| next <= now) {
            self.look_at = self.look_at.min(now + REMIND_AFTER);
            self.dispatch(now).await?;
            return Ok(now);
        }
        Ok(next.unwrap_or(i64::MAX).min(self.look_at))
    }

    async fn dispatch(&self, now: i64) -> Result<(), RelayError> {
        let take = sql("UPDATE batches SET dispatched_for = wake_at
             WHERE dispatched_for <> wake_at AND wake_at <= ? RETURNING lane, id");
        let taken =
            self.jobs.db.write(move |tx| async move { tx.rows(take.bind(now)).await }).await?;
        let taken = taken.iter().map(lane_and_batch).collect::<shukei_db::Result<Vec<_>>>()?;
        let published = self.publish(&taken).await;
        if published.is_err() {
            let undo = sql("UPDATE batches SET dispatched_for = 0 WHERE id IN (?*)");
            self.jobs.db.execute(undo.bind_list(taken.iter().map(|(_, batch)| *batch))).await?;
        }
        Ok(published?)
    }

    /// A message may be lost, or stuck with a worker that is full or frozen. A lane that does not
    /// move gets one more, ever less often, so a broker that is merely behind is not flooded.
    async fn remind(&mut self, now: i64) -> Result<(), RelayError> {
        let oldest = sql("SELECT lane, min(id) FROM batches WHERE wake_at <= ? GROUP BY lane");
        let (mut stalls, mut reminders) = (HashMap::new(), Vec::new());
        for row in self.jobs.db.read(oldest.bind(now)).await? {
            let (lane, batch) = lane_and_batch(&row)?;
            let stall = match self.stalls.remove(&lane).filter(|stall| stall.batch == batch) {
                Some(stall) if stall.remind_at > now => stall,
                Some(stall) => {
                    reminders.push((lane.clone(), batch));
                    Stall {
                        batch,
                        remind_at: now + stall.delay,
                        delay: LONGEST_SLEEP.min(2 * stall.delay),
                    }
                }
                None => Stall { batch, remind_at: now + REMIND_AFTER, delay: REMIND_AFTER },
            };
            stalls.insert(lane, stall);
        }
        self.look_at = now + if stalls.is_empty() { LONGEST_SLEEP } else { REMIND_AFTER };
        self.stalls = stalls;
        Ok(self.publish(&reminders).await?)
    }

    async fn publish(&self, batches: &[(String, i64)]) -> shukei_bus::Result<()> {
        let mut by_lane = BTreeMap::<&str, Vec<Message>>::new();
        for (lane, batch) in batches {
            let body = serde_json::json!(Ticket { batch: *batch }).to_string();
            // With a key, Kafka spreads the messages over its partitions.
            by_lane
                .entry(lane)
                .or_default()
                .push(Message::new(Some(rand::random::<u32>().to_string()), body));
        }
        for (lane, messages) in by_lane {
            self.bus.publish(&workers_of(lane)?.destination, &messages).await?;
        }
        Ok(())
    }
}

fn lane_and_batch(row: &Row) -> shukei_db::Result<(String, i64)> {
    Ok((row.get(0)?, row.get(1)?))
}

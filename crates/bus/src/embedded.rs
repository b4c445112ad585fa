//! The broker in the job store: a log, and each group's position in each of its partitions.
//!
//! A member leases a partition for as long as it holds messages of it, so there is nothing to
//! rebalance, and an idle member holds nothing and runs no statement.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, FuturesOrdered, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use shukei_db::{Db, Row, Sql, Topic, Value, sql};

use crate::binder::Binder;
use crate::consumer::Inlet;
use crate::message::not_an_offset;
use crate::{BusError, Destination, Group, Message, Record, Records, Result, Start};

const PARTITIONS: u32 = 16;
const LEASE_MILLIS: i64 = 15_000;
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// In case a wake-up from another process was lost.
const LONGEST_SLEEP: Duration = Duration::from_mins(10);
const PAGE: u32 = 1000;

pub(crate) struct Embedded {
    db: Db,
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// It must never change, or a key's messages would overtake each other.
fn partition_of(key: &str) -> u32 {
    u32::from(blake3::hash(key.as_bytes()).as_bytes()[0]) % PARTITIONS
}

fn messages_of(destination: &Destination) -> Sql {
    sql("SELECT id, at, key, headers, body FROM messages WHERE destination = ?")
        .bind(destination.name())
}

fn record(row: &Row) -> Result<Record> {
    let headers = row.get::<Option<String>>(3)?.map(|headers| serde_json::from_str(&headers));
    let headers = headers.transpose().map_err(BusError::unavailable)?.unwrap_or_default();
    Ok(Record {
        offset: row.get::<i64>(0)?.to_string(),
        at: Timestamp::from_millisecond(row.get(1)?).ok(),
        message: Message { key: row.get(2)?, headers, body: row.get(4)? },
    })
}

/// Continues a statement on `positions` with the group's rows.
fn of_group(statement: Sql, group: &Group) -> Sql {
    let statement = statement.then("WHERE p.destination = ? AND group_name = ?");
    statement.bind(group.destination.name()).bind(group.name.as_str())
}

/// A partition that this member holds, with some of its next messages.
struct Lease {
    partition: i64,
    number: i64,
    done_up_to: i64,
    messages: Vec<(i64, Message)>,
}

impl Embedded {
    pub fn new(db: Db) -> Self {
        Self { db }
    }

    /// A lease, or else how long until one may be had. Partitions take turns.
    async fn lease(&self, group: &Group, most: usize) -> Result<Result<Lease, Duration>> {
        let behind = of_group(sql("SELECT part, leased_until FROM positions p"), group).then(
            "AND EXISTS (SELECT 1 FROM messages m WHERE m.destination = p.destination AND m.part = p.part AND id > done_up_to)
             ORDER BY leased_until LIMIT 1",
        );
        let Some(behind) = self.db.read_one(behind).await? else { return Ok(Err(LONGEST_SLEEP)) };
        let (partition, now) = (behind.get::<i64>(0)?, now());
        if let Ok(left @ 1..) = u64::try_from(behind.get::<i64>(1)? - now) {
            return Ok(Err(Duration::from_millis(left)));
        }
        let take = sql("UPDATE positions AS p SET lease = lease + 1, leased_until = ?");
        let take = of_group(take.bind(now + LEASE_MILLIS), group)
            .then("AND part = ? AND leased_until <= ? RETURNING lease, done_up_to")
            .bind(partition)
            .bind(now);
        let Some(taken) = self.db.write(|tx| async move { tx.row(take).await }).await? else {
            return Ok(Err(Duration::ZERO));
        };
        let (number, done_up_to) = (taken.get(0)?, taken.get(1)?);
        let next =
            messages_of(&group.destination).then("AND part = ? AND id > ? ORDER BY id LIMIT ?");
        let rows = self.db.read(next.bind(partition).bind(done_up_to).bind(most as i64)).await?;
        let messages = rows.iter().map(|row| Ok((row.get(0)?, record(row)?.message)));
        Ok(Ok(Lease { partition, number, done_up_to, messages: messages.collect::<Result<_>>()? }))
    }

    /// Moves the position past the messages as they are handled, and then gives up the lease.
    async fn see_through(&self, group: &Group, mut lease: Lease, inlet: &Inlet) -> Result<()> {
        let offered =
            lease.messages.drain(..).map(|(id, message)| inlet.offer(message, lease.partition, id));
        let mut offered: FuturesOrdered<_> = offered.collect();
        let save = async |done_up_to: i64, until: i64| {
            let update = sql("UPDATE positions AS p SET done_up_to = ?, leased_until = ?");
            let update = of_group(update.bind(done_up_to).bind(until), group);
            let fenced = update.then("AND part = ? AND lease = ?").bind(lease.partition);
            match self.db.execute(fenced.bind(lease.number)).await? {
                0 => Err(BusError::unavailable("another member has taken over a partition")),
                _ => Ok(()),
            }
        };
        let mut renewals =
            tokio::time::interval_at(tokio::time::Instant::now() + RENEW_EVERY, RENEW_EVERY);
        let ended = loop {
            tokio::select! {
                biased;
                _ = renewals.tick() => save(lease.done_up_to, now() + LEASE_MILLIS).await?,
                handled = offered.next() => match handled {
                    Some(Ok(id)) => lease.done_up_to = id,
                    ended => break ended.transpose().map(drop),
                },
                () = inlet.closed() => break Ok(()),
            }
        };
        drop(offered);
        save(lease.done_up_to, now()).await?;
        self.db.announce(Topic::Messages);
        ended
    }
}

#[async_trait]
impl Binder for Embedded {
    async fn publish(&self, destination: &Destination, messages: &[Message]) -> Result<()> {
        let any = rand::random_range(0..PARTITIONS);
        let rows = messages.iter().enumerate().map(|(position, message)| -> Vec<Value> {
            // Neighbours stay together, so that a lease is worth its commits.
            let spread = (any + position as u32 / 64) % PARTITIONS;
            let headers = Some(&message.headers).filter(|headers| !headers.is_empty());
            vec![
                message.key.as_deref().map_or(spread, partition_of).into(),
                message.key.clone().into(),
                headers.map(|headers| serde_json::json!(headers).to_string()).into(),
                message.body.clone().into(),
            ]
        });
        let insert = sql("INSERT INTO messages (destination, at, part, key, headers, body)
             SELECT ?, ?, column1, column2, column3, column4 FROM (?*) AS new");
        self.db.execute(insert.bind(destination.name()).bind(now()).bind_rows(rows)).await?;
        self.db.announce(Topic::Messages);
        Ok(())
    }

    async fn declare(&self, group: &Group) -> Result<()> {
        if self.db.number(of_group(sql("SELECT count(*) FROM positions p"), group)).await? == 0 {
            let insert = sql("INSERT INTO positions (destination, group_name, part)
                 SELECT ?, ?, column1 FROM (?*) AS new WHERE true ON CONFLICT DO NOTHING");
            let insert = insert.bind(group.destination.name()).bind(group.name.as_str());
            self.db.execute(insert.bind_list(0..PARTITIONS)).await?;
        }
        Ok(())
    }

    async fn consume(&self, group: &Group, inlet: &Inlet) -> Result<()> {
        let mut news = self.db.listen(Topic::Messages)?;
        self.declare(group).await?;
        inlet.joined();
        let (mut held, mut room) = (FuturesUnordered::new(), usize::from(group.prefetch));
        let ended = loop {
            let leased = match room {
                0 => Ok(Err(LONGEST_SLEEP)),
                _ => self.lease(group, room).await,
            };
            let sleep = match leased {
                Ok(Ok(lease)) => {
                    let count = lease.messages.len();
                    room -= count;
                    held.push(async move {
                        self.see_through(group, lease, inlet).await.map(|()| count)
                    });
                    Duration::ZERO
                }
                Ok(Err(sleep)) => sleep,
                Err(error) => break Err(error),
            };
            tokio::select! {
                biased;
                () = inlet.closed() => break Ok(()),
                Some(ended) = held.next() => match ended {
                    Ok(count) => room += count,
                    Err(error) => break Err(error),
                },
                () = async {}, if sleep.is_zero() => {}
                _ = tokio::time::timeout(sleep, news.next()) => {}
            }
        };
        while held.next().await.is_some() {}
        ended
    }

    async fn read(
        &self,
        destination: &Destination,
        start: Start,
        follows: bool,
    ) -> Result<Records> {
        let news = self.db.listen(Topic::Messages)?;
        let last = self.db.number(sql("SELECT coalesce(max(id), 0) FROM messages")).await?;
        let (after, from_time) = match start {
            Start::First => (0, None),
            Start::Time(time) => (0, Some(time.as_millisecond())),
            Start::Offset(offset) => match offset.parse::<i64>() {
                Ok(id @ 0..) => (id - 1, None),
                _ => return Err(not_an_offset(&offset, "42")),
            },
            Start::Next => (last, None),
        };
        let select = messages_of(destination)
            .then_some("AND at >= ?", from_time)
            .then_some("AND id <= ?", (!follows).then_some(last))
            .then("AND id > ? ORDER BY id LIMIT ?");
        let state = (self.db.clone(), select, news, after);
        let pages = stream::try_unfold(state, move |(db, select, mut news, after)| async move {
            loop {
                let rows = db.read(select.clone().bind(after).bind(PAGE)).await?;
                match rows.last() {
                    Some(last) => {
                        let page: Vec<_> = rows.iter().map(record).collect();
                        return Ok(Some((stream::iter(page), (db, select, news, last.get(0)?))));
                    }
                    None if follows => _ = news.next().await,
                    None => return Ok::<_, BusError>(None),
                }
            }
        });
        Ok(pages.try_flatten().boxed())
    }

    async fn lag(&self, group: &Group) -> Result<u64> {
        self.declare(group).await?;
        let behind = sql("SELECT count(*) FROM positions p
             JOIN messages m ON m.destination = p.destination AND m.part = p.part AND id > done_up_to");
        Ok(self.db.number(of_group(behind, group)).await? as u64)
    }
}

/// In transactions short enough to hold nobody up.
pub(crate) async fn forget_before(db: &Db, time: Timestamp) -> Result<()> {
    let oldest = || {
        sql(
            "SELECT id FROM (SELECT id, at FROM messages ORDER BY id LIMIT 2048) AS oldest WHERE at < ?",
        )
    };
    while let Some(last) =
        db.read_one(oldest().then("ORDER BY id DESC LIMIT 1").bind(time.as_millisecond())).await?
    {
        db.execute(sql("DELETE FROM messages WHERE id <= ?").bind(last.get::<i64>(0)?)).await?;
    }
    Ok(())
}

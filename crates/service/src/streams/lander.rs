//! Drops a log's repeated events, appends the rest to its table once, and trims it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use shukei_db::{Topic, sql};
use shukei_lake::{LakeError, Push, Snapshot, Write};
use shukei_model::{LoadMode, Table, limits};
use shukei_stream::SeenKeys;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Unit, log};
use crate::{Result, Service, ServiceError};

/// The note in which a table keeps the position of the last events that it has.
const NOTE: &str = "events";
/// Each landing is a version of the table, so they are spaced out.
const LANDING_INTERVAL: Duration = Duration::from_millis(700);
const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub(super) fn landed_in(snapshot: &Snapshot) -> i64 {
    snapshot.note(NOTE).and_then(serde_json::Value::as_i64).unwrap_or(0)
}

impl Service {
    /// Runs until it fails. It can be dropped at any point.
    pub(super) async fn land_events(&self, table: &str) -> Result<()> {
        let table = self.settings().project().table(table)?.clone();
        tokio::try_join!(self.sift(&table), self.land(&table)).map(drop)
    }

    async fn sift(&self, table: &Arc<Table>) -> Result<()> {
        let (name, mut wakes) = (table.name.as_str(), self.db.listen(Topic::Events)?);
        let own = table.clone();
        let stored = self.blocking(move |service| service.lake.stored(&own)).await?;
        let mut sifted = log::marks(&self.db, name).await?.sifted;
        // A restored backup's table may have events that its job store has not heard of.
        let mut ahead = Some(stored).filter(|stored| landed_in(stored) > sifted);
        // Each stored list of keys: its position and its length.
        let (mut seen, mut lists) = (SeenKeys::default(), VecDeque::<(i64, usize)>::new());
        for row in self
            .db
            .read(
                sql("SELECT position, hashes FROM event_keys WHERE name = ? ORDER BY position")
                    .bind(name),
            )
            .await?
        {
            lists.push_back((row.get(0)?, seen.remember(&row.get::<Vec<u8>>(1)?)));
        }
        loop {
            let batches =
                log::read(&self.db, &[(name.to_owned(), (sifted, i64::MAX))].into()).await?;
            let Some((first, last)) = batches
                .first()
                .zip(batches.last())
                .map(|(first, last)| (first.position, last.position))
            else {
                let _ = timeout(LOOK_AGAIN, wakes.next()).await;
                continue;
            };
            let mut forgotten = 0;
            while let Some((position, keys)) = lists.pop_front_if(|(position, _)| {
                *position < first - table.events.horizon.as_micros() as i64
                    || seen.count() > limits::EVENT_KEYS
            }) {
                seen.forget_oldest(keys);
                forgotten = position;
            }
            let (own, known) = (table.clone(), seen.count());
            let sifting = crate::off_thread(move || -> Result<_> {
                let (mut hashes, mut rewritten) = (Vec::new(), Vec::new());
                for batch in batches.iter().filter(|_| !own.key.is_empty()) {
                    if let Some(stored) = ahead.take_if(|it| landed_in(it) < batch.position) {
                        stored.scan_latest(limits::EVENT_KEYS / 2, |rows| -> Result<()> {
                            hashes.extend(seen.sift(&own, &rows)?.1);
                            Ok(())
                        })?;
                    }
                    let rows = batch.rows(&own)?;
                    let (new, more) = seen.sift(&own, &rows)?;
                    hashes.extend(more);
                    if new.num_rows() < rows.num_rows() {
                        rewritten.push((
                            batch.position,
                            (rows.num_rows() - new.num_rows()) as i64,
                            log::encode(&new)?,
                        ));
                    }
                }
                Ok((seen, ahead, hashes, rewritten))
            });
            let (hashes, rewritten);
            (seen, ahead, hashes, rewritten) = sifting.await?;
            lists.extend(Some((last, seen.count() - known)).filter(|(_, keys)| *keys > 0));
            let own = table.clone();
            let recording = self.db.write(move |tx| async move {
                let (name, repeats) = (own.name.as_str(), rewritten.iter().map(|batch| batch.1).sum::<i64>());
                let moving = sql("UPDATE event_logs SET sifted = ?, duplicates = duplicates + ? WHERE name = ? AND sifted = ?");
                if tx.execute(moving.bind(last).bind(repeats).bind(name).bind(sifted)).await? == 0 {
                    return Ok(false);
                }
                for (position, repeats, body) in rewritten {
                    let rewriting = sql("UPDATE event_batches SET events = events - ?, body = ? WHERE name = ? AND position = ?");
                    tx.execute(rewriting.bind(repeats).bind(body).bind(name).bind(position)).await?;
                }
                if !hashes.is_empty() {
                    tx.execute(sql("INSERT INTO event_keys (name, position, hashes) VALUES (?, ?, ?)").bind(name).bind(last).bind(hashes)).await?;
                }
                tx.execute(sql("DELETE FROM event_keys WHERE name = ? AND position <= ?").bind(name).bind(forgotten)).await.map(|_| true)
            });
            if !recording.await? {
                return Err(ServiceError::Unavailable("another process has taken over".to_owned()));
            }
            sifted = last;
            self.db.announce(Topic::Sifted);
        }
    }

    async fn land(&self, table: &Arc<Table>) -> Result<()> {
        let mut wakes = self.db.listen_here(Topic::Sifted);
        // Repeats are gone, and looking for each key among the stored rows would cost more as the table grew.
        let keyless = Arc::new(Table { key: Vec::new(), newest: None, ..Table::clone(table) });
        loop {
            let (began, marks, own) =
                (Instant::now(), log::marks(&self.db, &table.name).await?, keyless.clone());
            let mut landed = marks.landed;
            if landed < marks.sifted {
                let noted =
                    landed_in(&*self.blocking(move |service| service.lake.snapshot(&own)).await?);
                let batches = log::read(
                    &self.db,
                    &[(table.name.clone(), (noted.max(landed), marks.sifted))].into(),
                )
                .await?;
                landed = batches.last().map_or(marks.sifted, |last| last.position);
                let own = keyless.clone();
                self.blocking(move |service| service.append_events(&own, &batches, noted)).await?;
                self.tidy(keyless.clone()).await?;
            }
            self.trim(table, marks, landed).await?;
            if landed == marks.sifted {
                let _ = timeout(LOOK_AGAIN, wakes.next()).await;
                sleep_until(
                    began + if landed > marks.landed { LANDING_INTERVAL } else { Duration::ZERO },
                )
                .await;
            }
        }
    }

    /// The position is committed with the rows, and only onto the version that has `noted`.
    fn append_events(&self, table: &Arc<Table>, batches: &[log::Batch], noted: i64) -> Result<()> {
        let Some(last) = batches.last() else { return Ok(()) };
        let all = batches.iter().map(|batch| batch.rows(table)).collect::<Result<Vec<_>>>()?;
        let rows = |base: &Snapshot, push: Push| {
            if landed_in(base) != noted {
                return Err(LakeError::Refused(
                    "another process has landed these events".to_owned(),
                ));
            }
            all.iter()
                .filter(|rows| rows.num_rows() > 0)
                .try_for_each(|rows| push(rows.clone()))?;
            Ok(vec![(NOTE.to_owned(), last.position.into())])
        };
        let write = Write::new(table, LoadMode::Append, "events".to_owned(), &rows);
        Ok(self.lake.write(&write).map(drop)?)
    }

    /// A stream that has yet to start holds everything.
    async fn trim(&self, table: &Table, marks: log::Marks, landed: i64) -> Result<()> {
        if marks.trimmed == landed {
            return Ok(());
        }
        let (settings, mut up_to) = (self.settings(), landed);
        let project = settings.project();
        let readers =
            project.streams.keys().filter(|stream| project.stream_reads(stream, &table.name));
        for reader in
            readers.flat_map(|stream| Unit::partitions(project, stream)).collect::<Vec<_>>()
        {
            let position = sql(
                "SELECT coalesce(max(position), 0) FROM event_readers WHERE name = ? AND reader = ?",
            );
            up_to = up_to
                .min(self.db.number(position.bind(table.name.as_str()).bind(reader.name())).await?);
        }
        let (name, up_to) = (table.name.clone(), up_to.max(marks.trimmed));
        if (up_to, landed) == (marks.trimmed, marks.landed) {
            return Ok(());
        }
        let trimming = self.db.write(move |tx| async move {
            log::remove(&tx, &name, up_to).await?;
            tx.execute(
                sql("UPDATE event_logs SET landed = ?, trimmed = ? WHERE name = ? AND landed <= ?")
                    .bind(landed)
                    .bind(up_to)
                    .bind(name)
                    .bind(landed),
            )
            .await
        });
        Ok(trimming.await.map(drop)?)
    }
}

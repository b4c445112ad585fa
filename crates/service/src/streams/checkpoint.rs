//! A partition's state, positions and undelivered panes, stored as one.
//!
//! Panes leave only once they are in a checkpoint. So after a crash the same panes are delivered
//! under the same ids, although the clock may make later ones fire differently.

use std::collections::BTreeMap;
use std::io::Write;

use serde::{Deserialize, Serialize};
use shukei_db::sql;
use shukei_stream::{Changes, Flow, JsonLines, Sink, StreamError, Watermarks, event_times};

use super::log;
use super::replay::Start;
use super::runner::Runner;
use crate::{Result, Service, ServiceError};

/// What comes before the flow's state. A change to either needs a new [`shukei_stream::Plan::fingerprint`].
#[derive(Serialize, Deserialize)]
struct Head {
    sequence: u64,
    watermarks: Watermarks,
    positions: BTreeMap<String, i64>,
    panes: Vec<u8>,
    times: Vec<i64>,
    withdrawn: Vec<bool>,
}

fn folder(runner: &Runner) -> String {
    format!("streams/{}/{}", runner.plan.name, runner.part)
}

impl Service {
    /// Takes up the partition's checkpoint, or else starts it.
    pub(super) async fn resume(&self, mut runner: Runner) -> Result<Runner> {
        let stored = sql(
            "SELECT checkpoint, generation, is_delivered FROM stream_units WHERE name = ? AND checkpoint IS NOT NULL",
        );
        let stored = self.db.read_one(stored.bind(runner.unit())).await?;
        let (name, generation, is_delivered): (Option<String>, i64, bool) = match stored {
            Some(row) => (row.get(0)?, row.get(1)?, row.get(2)?),
            None => Default::default(),
        };
        let is_current = generation == runner.generation.number;
        runner.stored_as = name;
        let start = if is_current { Start::default() } else { self.start_of(&runner).await? };
        let starting = self.blocking(move |service| -> Result<Runner> {
            service.remove_strays(&runner)?;
            service.refresh_lookups(&runner.plan, &mut runner.flow, &mut runner.lookup_versions)?;
            let Some(name) = runner.stored_as.as_ref().filter(|_| is_current) else {
                return service.begin(&mut runner, start).map(|()| runner);
            };
            let stored = service.lake.storage().get(name).map_err(|error| match error.kind() {
                std::io::ErrorKind::NotFound => ServiceError::Broken(format!(
                    "its checkpoint is gone; run `shukei stream replay {}`",
                    runner.plan.name
                )),
                _ => error.into(),
            })?;
            let (head, state): (Head, _) =
                postcard::take_from_bytes(&stored).map_err(StreamError::from)?;
            runner.flow.restore(state)?;
            (runner.sequence, runner.watermarks, runner.positions) =
                (head.sequence, head.watermarks, head.positions);
            if !is_delivered {
                runner.outbox = vec![Changes {
                    rows: log::decode(&head.panes)?,
                    times: head.times,
                    withdrawn: head.withdrawn,
                }];
            }
            Ok(runner)
        });
        runner = starting.await?;
        if !is_current {
            runner = self.checkpoint(runner).await?;
        }
        self.deliver_outbox(runner).await
    }

    /// Where the partition's last generation had got, and its sources by the events that it had yet to read.
    async fn start_of(&self, runner: &Runner) -> Result<Start> {
        let (name, mut start) = (runner.stored_as.clone(), Start::default());
        // A replay must work when the checkpoint is lost, since it is the way to recover from that.
        let stored = match self
            .blocking(move |service| name.map(|name| service.lake.storage().get(&name)).transpose())
            .await
        {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            stored => stored?,
        };
        if let Some((head, _)) =
            stored.as_ref().and_then(|stored| postcard::take_from_bytes::<Head>(stored).ok())
        {
            (start.watermarks, start.positions) = (Some(head.watermarks), head.positions);
        }
        let tables = runner.plan.tables();
        start
            .watermarks
            .take_if(|_| tables.iter().any(|table| !start.positions.contains_key(&table.name)));
        for table in tables {
            let marks = log::marks(&self.db, &table.name).await?;
            start.marks.insert(table.name.clone(), marks);
            let mut position = start.positions.get(&table.name).copied().unwrap_or(0);
            start.watermarks.take_if(|_| position < marks.trimmed);
            while let Some(watermarks) = &mut start.watermarks
                && let batches =
                    log::read(&self.db, &[(table.name.clone(), (position, marks.sifted))].into())
                        .await?
                && let Some(last) = batches.last()
            {
                position = last.position;
                for batch in &batches {
                    batch.tell(watermarks, &event_times(&table, &batch.rows(&table)?));
                }
            }
        }
        Ok(start)
    }

    /// What earlier holders wrote and did not get to record or remove.
    fn remove_strays(&self, runner: &Runner) -> Result<()> {
        let storage = self.lake.storage();
        storage.create_folder(&folder(runner))?;
        let own = format!("{}/{:012}", folder(runner), runner.lease);
        let mut strays = storage
            .list(&folder(runner))?
            .into_iter()
            .filter(|file| file.name < own && Some(&file.name) != runner.stored_as.as_ref());
        Ok(strays.try_for_each(|file| storage.delete(&file.name))?)
    }

    pub(super) async fn checkpoint(&self, mut runner: Runner) -> Result<Runner> {
        runner.sequence += 1;
        let name = format!("{}/{:012}-{}", folder(&runner), runner.lease, runner.sequence);
        let (object, (late, failed)) = (name.clone(), left_out(&runner.flow));
        let writing = self.blocking(move |service| -> Result<_> {
            service.keep_left_out(&mut runner)?;
            let panes = Changes::concat(&runner.plan.output, &runner.outbox)?;
            let head = Head {
                sequence: runner.sequence,
                watermarks: runner.watermarks.clone(),
                positions: runner.positions.clone(),
                panes: log::encode(&panes.rows)?,
                times: panes.times.clone(),
                withdrawn: panes.withdrawn.clone(),
            };
            runner.outbox = vec![panes];
            let (mut object, state) =
                (service.lake.storage().create(&object)?, runner.flow.save()?);
            object.write_all(&postcard::to_vec(&head).map_err(StreamError::from)?)?;
            object.write_all(&state)?;
            object.commit()?;
            Ok((state.len() as i64, runner.flow.cells() as i64, runner))
        });
        let (bytes, cells, mut runner) = writing.await?;
        let recording = sql("UPDATE stream_units SET checkpoint = ?, generation = ?, is_delivered = 0, state_bytes = ?, cells = ?,
            late = late + ?, failed = failed + ? WHERE name = ? AND lease = ?");
        let recording = recording
            .bind(name.as_str())
            .bind(runner.generation.number)
            .bind(bytes)
            .bind(cells)
            .bind(late)
            .bind(failed);
        let (unit, lease, positions) = (runner.unit(), runner.lease, runner.positions.clone());
        let is_held = self.db.write(move |tx| async move {
            let is_held = tx.execute(recording.bind(unit.as_str()).bind(lease)).await? == 1;
            for (table, position) in positions.into_iter().filter(|_| is_held) {
                let reading =
                    sql("INSERT INTO event_readers (name, reader, position) VALUES (?, ?, ?)
                    ON CONFLICT (name, reader) DO UPDATE SET position = excluded.position");
                tx.execute(reading.bind(table).bind(unit.as_str()).bind(position)).await?;
            }
            Ok(is_held)
        });
        if !is_held.await? {
            return Err(ServiceError::Unavailable("another process has taken over".to_owned()));
        }
        if let Some(earlier) = runner.stored_as.replace(name) {
            self.blocking(move |service| service.lake.storage().delete(&earlier)).await?;
        }
        Ok(runner)
    }

    /// Under the checkpoint's number, so that doing it again after a crash replaces the file.
    fn keep_left_out(&self, runner: &mut Runner) -> Result<()> {
        if runner.flow.left_out.is_empty() {
            return Ok(());
        }
        let name = format!(
            "rejects/{}-stream-{}-{}-{}.jsonl",
            runner.plan.name, runner.generation.number, runner.part, runner.sequence
        );
        self.lake.storage().delete(&name)?;
        let mut object = self.lake.storage().create(&name)?;
        for (problem, rows) in runner.flow.left_out.drain(..) {
            let (mut events, problem) = (JsonLines(Vec::new()), crate::to_json(&problem));
            events.write(&rows)?;
            for event in String::from_utf8_lossy(&events.0).lines() {
                writeln!(object, "{{\"problem\":{problem},\"event\":{event}}}")?;
            }
        }
        Ok(object.commit().map(drop)?)
    }
}

/// How many rows were late, and how many could not be computed.
fn left_out(flow: &Flow) -> (i64, i64) {
    let count = |late: bool| {
        flow.left_out
            .iter()
            .filter(|(why, _)| (why == Flow::LATE) == late)
            .map(|(_, rows)| rows.num_rows() as i64)
            .sum()
    };
    (count(true), count(false))
}

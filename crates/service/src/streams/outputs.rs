//! Delivers a checkpoint's panes: to tables once, and to topics and webhooks at least once.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shukei_bus::{Destination, Message};
use shukei_db::sql;
use shukei_deliver::DeliveryError;
use shukei_jobs::{Job, NewBatch, NewJob};
use shukei_lake::{LakeError, Push, REACHED_NOTE, Selection, Snapshot, Write};
use shukei_model::{LoadMode, Window};
use shukei_stream::{Changes, Flow, JsonLines, Route, Sink};

use super::runner::Runner;
use super::{Unit, all_rows};
use crate::delivery::our_fault;
use crate::{Caller, Result, Service, ServiceError, to_json};

pub(crate) const LANE: &str = "stream.webhook";
const NOTE: &str = "stream";
const PANES_AT_ONCE: usize = 4096;
const CALLS_PER_BATCH: usize = 32;

/// What a table remembers of the stream that fills it.
#[derive(Default, Serialize, Deserialize)]
struct Written {
    generation: i64,
    /// By partition, the last checkpoint whose panes it has.
    checkpoints: BTreeMap<u32, u64>,
}

#[derive(Serialize, Deserialize)]
struct Call {
    url: String,
    id: String,
    pane: Box<RawValue>,
}

impl Service {
    pub(super) async fn deliver_outbox(&self, mut runner: Runner) -> Result<Runner> {
        let plan = runner.plan.clone();
        let reached = self.reached(&runner).await?;
        for (position, route) in plan.routes.iter().enumerate() {
            let Some(all) = runner.outbox.first() else { break };
            let panes = route.select(all)?;
            if let Some(table) = route.table.clone() {
                let writing = self.blocking(move |service| {
                    service
                        .write_panes(&runner, &runner.plan.routes[position], &panes, reached)
                        .map(|wrote| (runner, wrote))
                });
                let wrote;
                (runner, wrote) = writing.await?;
                if wrote {
                    self.tidy(table).await?;
                }
                continue;
            }
            let told_up_to =
                if runner.sequence == 1 { runner.generation.told_up_to } else { i64::MIN };
            let news = Flow::told(
                &plan,
                &panes
                    .filter(&panes.times.iter().map(|&time| Some(time >= told_up_to)).collect())?,
            )?
            .rows;
            for first in (0..news.num_rows()).step_by(PANES_AT_ONCE) {
                let prefix = format!(
                    "{}.{}.{}.{}.{position}",
                    plan.name, runner.generation.number, runner.part, runner.sequence
                );
                let rows = news.slice(first, PANES_AT_ONCE.min(news.num_rows() - first));
                let ids: Vec<_> =
                    (first..first + rows.num_rows()).map(|row| format!("{prefix}.{row}")).collect();
                self.tell(route, runner.unit(), &ids, &rows).await?;
            }
        }
        let latest = match runner.outbox.first() {
            Some(panes) => Some(self.with_latest(&plan, runner.unit(), panes).await?),
            None => None,
        };
        runner.outbox.clear();
        let watermark = Some(runner.flow.watermark()).filter(|&watermark| watermark > i64::MIN);
        let delivered =
            sql("UPDATE stream_units SET is_delivered = 1, watermark = ?, error = NULL,
             latest_panes = coalesce(?, latest_panes) WHERE name = ? AND lease = ?");
        self.db
            .execute(delivered.bind(watermark).bind(latest).bind(runner.unit()).bind(runner.lease))
            .await?;
        Ok(runner)
    }

    /// Every partition has fired the windows that start before this.
    async fn reached(&self, runner: &Runner) -> Result<Option<i64>> {
        let mut watermark = Some(runner.flow.watermark()).filter(|&watermark| watermark > i64::MIN);
        for part in (0..runner.plan.partitions()).filter(|&part| part != runner.part) {
            let other = sql("SELECT min(watermark) FROM stream_units WHERE name = ?")
                .bind(Unit::Partition(runner.plan.name.clone(), part).name());
            watermark = watermark.min(self.db.read(other).await?[0].get(0)?);
        }
        Ok(match runner.plan.stream.window {
            Window::Global => watermark,
            Window::Sliding { size, every } => {
                let (size, every) = (size.as_micros() as i64, every.as_micros() as i64);
                watermark.map(|time| ((time - size).div_euclid(every) + 1) * every)
            }
            Window::Session { gap } => watermark.map(|time| time - gap.as_micros() as i64),
        })
    }

    /// Messages share `key`, which keeps a partition's panes in order.
    async fn tell(
        &self,
        route: &Route,
        key: String,
        ids: &[String],
        panes: &RecordBatch,
    ) -> Result<()> {
        // A stream may have an `id` of its own, which must stay as it is.
        let id = (panes.column_by_name("id").is_none()).then(|| {
            ("id".to_owned(), Arc::new(StringViewArray::from_iter_values(ids)) as ArrayRef)
        });
        let columns = panes
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .zip(panes.columns().iter().cloned());
        let mut lines = JsonLines(Vec::new());
        lines.write(&RecordBatch::try_from_iter(columns.chain(id))?)?;
        let lines = String::from_utf8_lossy_owned(lines.0);
        let panes = ids.iter().zip(lines.lines());
        if let Some(topic) = &route.output.topic {
            let message = |(id, pane): (&String, &str)| Message {
                headers: [("id".to_owned(), id.clone())].into(),
                ..Message::new(Some(key.clone()), pane)
            };
            let messages: Vec<_> = panes.map(message).collect();
            self.bus.publish(&Destination::new(topic)?, &messages).await?;
        } else if let Some(url) = &route.output.webhook {
            let job = |(id, pane): (&String, &str)| -> Result<NewJob> {
                let call = Call {
                    url: url.clone(),
                    id: id.clone(),
                    pane: RawValue::from_string(pane.to_owned())?,
                };
                Ok(NewJob {
                    once_key: Some(format!("pane {id}")),
                    payload: to_json(&call),
                    ..Default::default()
                })
            };
            let jobs = panes.map(job).collect::<Result<Vec<_>>>()?;
            let batches = jobs
                .chunks(CALLS_PER_BATCH)
                .map(|jobs| NewBatch {
                    lane: LANE.to_owned(),
                    tenant: url.clone(),
                    due_at: None,
                    jobs: jobs.to_vec(),
                })
                .collect();
            self.jobs.enqueue(batches).await?;
        }
        Ok(())
    }

    /// Says whether the table needed them. A rebuilt stream's first panes take the place of its old rows.
    fn write_panes(
        &self,
        runner: &Runner,
        route: &Route,
        panes: &Changes,
        reached: Option<i64>,
    ) -> Result<bool> {
        let Some(table) = &route.table else { return Ok(false) };
        let (stored, generation) = (self.lake.stored(table)?, runner.generation);
        let written = |snapshot: &Snapshot| {
            snapshot.note(NOTE).map(|note| Written::deserialize(note).unwrap_or_default())
        };
        let known = match written(&stored) {
            None if stored.rows() > 0 => {
                return Err(ServiceError::Broken(format!(
                    "`{}` holds rows that no stream wrote; give the stream a table of its own",
                    table.name
                )));
            }
            known => known.unwrap_or_default(),
        };
        let replaces = generation.replays_from.filter(|_| known.generation < generation.number);
        let has_them = (known.generation, known.checkpoints.get(&runner.part))
            >= (generation.number, Some(&runner.sequence));
        if has_them || (panes.is_empty() && replaces.is_none()) {
            return Ok(false);
        }
        let mut all = vec![panes.conformed(&stored.schema)?];
        if let Some(from) = replaces.filter(|&from| from > i64::MIN) {
            all.insert(
                0,
                route
                    .rows_before(all_rows(&*self.lake.snapshot(table)?, &Selection::ALL)?, from)?,
            );
        }
        let (rows, deleted) = Route::net(table, &Changes::concat(table, &all)?)?;
        let rows = |base: &Snapshot, push: Push| {
            let mut now = written(base).unwrap_or_default();
            let is_overtaken = (now.generation, now.checkpoints.get(&runner.part))
                >= (generation.number, Some(&runner.sequence));
            if is_overtaken || (replaces.is_some() && now.generation != known.generation) {
                return Err(LakeError::Refused(
                    "another process has written to the table meanwhile".to_owned(),
                ));
            } else if now.generation < generation.number {
                now = Written { generation: generation.number, ..Default::default() };
            }
            now.checkpoints.insert(runner.part, runner.sequence);
            push(rows.clone())?;
            Ok(vec![
                (NOTE.to_owned(), serde_json::to_value(now)?),
                (REACHED_NOTE.to_owned(), reached.into()),
            ])
        };
        let mode = match replaces {
            Some(_) => LoadMode::Replace,
            None if table.key.is_empty() => LoadMode::Append,
            None => LoadMode::Upsert,
        };
        let (what, deleted) = (
            format!("stream {}", runner.plan.name),
            (mode == LoadMode::Upsert).then_some(&deleted),
        );
        Ok(self
            .lake
            .write(&Write { deleted, ..Write::new(table, mode, what, &rows) })
            .map(|_| true)?)
    }

    pub(crate) async fn call_with_pane(&self, job: &Job) -> Result<(), DeliveryError> {
        let Call { url, id, pane } = serde_json::from_str(&job.payload).map_err(our_fault)?;
        let stream = to_json(&id.split('.').next());
        let body = format!(
            r#"{{"type":"stream.pane","timestamp":"{}","stream":{stream},"data":{pane}}}"#,
            job.sent_at
        );
        let secret = self.webhook_key(Caller::OPERATOR.owner).await.map_err(our_fault)?;
        self.settings()
            .webhooks
            .send(
                &url,
                &secret,
                &self.message_id(job.id, &job.payload).await?,
                body,
                self.clock.now(),
            )
            .await
    }
}

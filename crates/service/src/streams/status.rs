//! How streams and their tables' events are doing.

use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Serialize;
use shukei_db::sql;

use super::Unit;
use crate::{Caller, Result, Service};

/// As of its last checkpoints. A stream without `to` runs only within those that read it.
#[derive(Debug, Default, Serialize, utoipa::ToSchema)]
pub struct StreamView {
    pub name: String,
    /// Events that its slowest partition has yet to take in.
    pub lag: i64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub watermark: Option<Timestamp>,
    /// Pairs of a key and an open window.
    pub open_windows: i64,
    pub state_bytes: i64,
    /// Those that came after a window of theirs had closed.
    pub late_events: i64,
    /// Those on which its SQL failed.
    pub failed_events: i64,
    /// Why it last stopped, until it runs again.
    pub error: Option<String>,
}

impl Service {
    pub async fn list_streams(&self, caller: &Caller) -> Result<Vec<StreamView>> {
        caller.require_admin()?;
        let (settings, mut views) = (self.settings(), Vec::new());
        let project = settings.project();
        for name in project.streams.keys() {
            let (mut view, mut watermarks) =
                (StreamView { name: name.clone(), ..Default::default() }, Vec::new());
            let tables: Vec<_> = project
                .tables
                .keys()
                .filter(|table| project.stream_reads(name, table))
                .map(String::as_str)
                .collect();
            for unit in Unit::partitions(project, name).collect::<Vec<_>>() {
                let unread = sql("SELECT CAST(coalesce(sum(events), 0) AS BIGINT) FROM event_batches AS batch WHERE position >
                    coalesce((SELECT position FROM event_readers WHERE name = batch.name AND reader = ?), 0) AND name IN (?*)");
                view.lag = view
                    .lag
                    .max(self.db.number(unread.bind(unit.name()).bind_list(tables.clone())).await?);
                let stored = sql(
                    "SELECT watermark, cells, state_bytes, late, failed, error FROM stream_units WHERE name = ?",
                );
                let Some(row) = self.db.read_one(stored.bind(unit.name())).await? else { continue };
                watermarks.push(row.get::<Option<i64>>(0)?);
                for (column, sum) in (1..).zip([
                    &mut view.open_windows,
                    &mut view.state_bytes,
                    &mut view.late_events,
                    &mut view.failed_events,
                ]) {
                    *sum += row.get::<i64>(column)?;
                }
                view.error = view.error.or(row.get(5)?);
            }
            view.watermark = watermarks
                .into_iter()
                .min()
                .flatten()
                .and_then(|time| Timestamp::from_microsecond(time).ok());
            views.push(view);
        }
        Ok(views)
    }

    pub(crate) async fn register_stream_metrics(&self, registry: &mut Registry) -> Result<()> {
        type Labels = Vec<(&'static str, String)>;
        let [lag, watermark, state, backlog] =
            [(); 4].map(|()| Family::<Labels, Gauge<f64, AtomicU64>>::default());
        let [left_out, events] = [(); 2].map(|()| Family::<Labels, Counter>::default());
        for view in self.list_streams(&Caller::OPERATOR).await? {
            let stream = ("stream", view.name);
            lag.get_or_create(&vec![stream.clone()]).set(view.lag as f64);
            state.get_or_create(&vec![stream.clone()]).set(view.state_bytes as f64);
            if let Some(time) = view.watermark {
                watermark
                    .get_or_create(&vec![stream.clone()])
                    .set(time.as_microsecond() as f64 / 1e6);
            }
            for (why, count) in [("late", view.late_events), ("failed", view.failed_events)] {
                left_out
                    .get_or_create(&vec![stream.clone(), ("why", why.to_owned())])
                    .inc_by(count as u64);
            }
        }
        for row in self
            .db
            .read(sql(
                "SELECT name, bytes, accepted, rejected, duplicates, dropped FROM event_logs",
            ))
            .await?
        {
            let table = ("table", row.get::<String>(0)?);
            backlog.get_or_create(&vec![table.clone()]).set(row.get::<i64>(1)? as f64);
            for (column, outcome) in (2..).zip(["accepted", "rejected", "duplicate", "dropped"]) {
                events
                    .get_or_create(&vec![table.clone(), ("outcome", outcome.to_owned())])
                    .inc_by(row.get::<i64>(column)? as u64);
            }
        }
        registry.register("events", "Events by what became of them", events);
        registry.register(
            "event_backlog_bytes",
            "Events that a table or a stream has yet to take",
            backlog,
        );
        registry.register("stream_lag_events", "Events that a stream has yet to take in", lag);
        registry.register(
            "stream_watermark_seconds",
            "How far a stream's event time has got",
            watermark,
        );
        registry.register("stream_state_bytes", "The size of a stream's checkpointed state", state);
        registry.register("stream_left_out_events", "Events that a stream kept aside", left_out);
        Ok(())
    }
}

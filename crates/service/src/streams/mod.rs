//! Live events and streams.
//!
//! Accepted events go to their table's *log* in the job store. The table's *lander* drops repeats
//! and appends the rest to the table. Each partition of a stream reads the log for itself, and
//! stores its state, its positions and its undelivered panes as one checkpoint.

mod checkpoint;
mod ingest;
mod intake;
mod lander;
mod latest;
mod leases;
mod log;
mod offline;
mod outputs;
mod replay;
mod runner;
mod sharing;
mod status;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
pub use ingest::Receipt;
pub(crate) use intake::group_of;
pub use offline::Trial;
pub(crate) use outputs::LANE;
use shukei_lake::{LakeError, Selection};
use shukei_model::Project;
use shukei_stream::{Flow, Plan, StreamError};
pub use status::StreamView;

use crate::{Result, Service, ServiceError};

impl From<StreamError> for ServiceError {
    fn from(error: StreamError) -> Self {
        Self::Broken(error.0)
    }
}

impl From<arrow::error::ArrowError> for ServiceError {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Broken(error.to_string())
    }
}

/// What one process at a time does.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Unit {
    Lander(String),
    Partition(String, u32),
}

impl Unit {
    fn name(&self) -> String {
        match self {
            Self::Lander(table) => format!("table {table}"),
            Self::Partition(stream, part) => format!("stream {stream} {part}"),
        }
    }

    /// None if it has no output: then it runs only within the streams that read it.
    fn partitions(project: &Project, stream: &str) -> impl Iterator<Item = Self> {
        let defined = &project.streams[stream];
        let count = if defined.to.is_empty() { 0 } else { defined.partitions.map_or(1, u32::from) };
        (0..count).map(move |part| Self::Partition(stream.to_owned(), part))
    }
}

impl Service {
    fn now_micros(&self) -> i64 {
        self.clock.now().as_microsecond()
    }

    /// Gives `flow` each lookup table whose version is not the one in `known`. This blocks.
    fn refresh_lookups(
        &self,
        plan: &Plan,
        flow: &mut Flow,
        known: &mut Vec<Option<u64>>,
    ) -> Result<()> {
        for (position, table) in plan.lookup_tables().iter().enumerate() {
            let snapshot = self.lake.snapshot(table)?;
            if known.get(position) != Some(&snapshot.version) {
                snapshot.check_key()?;
                flow.look_up_in(table, all_rows(&snapshot, &Selection::ALL)?)?;
                known.resize(known.len().max(position + 1), None);
                known[position] = snapshot.version;
            }
        }
        Ok(())
    }

    fn stream_plan(&self, name: &str) -> Result<Arc<Plan>> {
        Ok(Plan::new(self.settings().project(), name)?.into())
    }

    /// What would keep a stream's panes from being sent, or a table's events from being read.
    pub(crate) fn check_streams(&self, problems: &mut Vec<String>) {
        let settings = self.settings();
        for (name, stream) in &settings.project().streams {
            if stream.window == shukei_model::Window::Global
                && !stream.passes_through()
                && !stream.to.is_empty()
                && stream.trigger.early == Default::default()
            {
                tracing::warn!(
                    stream = name,
                    "a global window never ends, so this stream delivers nothing without a `window` or an early trigger"
                );
            }
            let topics = stream.to.iter().filter_map(|output| {
                Some(shukei_bus::Destination::new(output.topic.as_ref()?).err()?.to_string())
            });
            let webhooks = stream
                .to
                .iter()
                .filter_map(|output| settings.webhooks.check(output.webhook.as_ref()?).err());
            problems.extend(topics.chain(webhooks).map(|why| format!("streams.{name}.to: {why}")));
        }
        for table in settings.project().tables.values() {
            problems.extend(
                intake::group_of(table)
                    .and_then(Result::err)
                    .map(|why| format!("tables.{}.events.from: {why}", table.name)),
            );
        }
    }
}

fn all_rows(
    snapshot: &shukei_lake::Snapshot,
    selection: &Selection,
) -> Result<RecordBatch, LakeError> {
    let mut batches = Vec::new();
    snapshot.scan_batches(selection, &snapshot.schema, |rows, _| {
        batches.push(rows);
        Ok::<_, LakeError>(())
    })?;
    Ok(concat_batches(&snapshot.schema, &batches)?)
}

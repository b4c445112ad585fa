//! The steps of pipelines. Each is one commit or one transaction, and reads all that it needs
//! afresh, so running it again is always safe.
//!
//! The calls here block. When steps run, and in which order, is the service's business.

pub mod bucket_events;
pub mod database;
mod error;
mod export;
pub mod files;
mod load;
mod query;
mod sync;
mod values;

use std::path::Path;
use std::sync::Arc;

pub use error::{Result, StepError};
use serde::{Deserialize, Serialize};
use shukei_lake::{Lake, LoadOutcome};
use shukei_model::{Action, Project, Table};
use shukei_report::{Catalog, Engine};
use tokio_util::sync::CancellationToken;
pub use values::{Parameters, Value, Values};

/// What a step works with.
pub struct Context<'a> {
    /// The project's folder, which paths are relative to.
    pub folder: &'a Path,
    pub catalog: &'a Catalog,
    pub lake: &'a Lake,
    pub engine: &'a Engine,
    pub runtime: &'a tokio::runtime::Handle,
    pub parameters: &'a Parameters,
    pub now: jiff::Timestamp,
    /// Nobody wants the step's result any more.
    pub abandon: &'a CancellationToken,
}

/// What a step did.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Done {
    /// That it read from its files, its source or its query.
    pub rows: u64,
    /// Of the table that it changed, if it changed one.
    pub version: Option<u64>,
    pub note: Option<String>,
    /// For later steps, beside `rows`.
    #[serde(skip)]
    pub values: Values,
    /// Of a load, with its bad rows.
    #[serde(skip)]
    pub load: Option<LoadOutcome>,
}

impl Context<'_> {
    pub fn run(&self, action: Action) -> Result<Done> {
        match action {
            Action::Load(step) => self.load(step),
            Action::Sync(step) => self.sync(step),
            Action::Sql(step) => self.sql(step),
            Action::Export(step) => self.export(step),
            Action::Assert(step) => self.assert(step),
            Action::Close(table) => {
                let version = self.lake.close(self.table(table)?, self.parameters.date, None)?;
                Ok(Done { version: Some(version), ..Default::default() })
            }
        }
    }

    fn project(&self) -> &Project {
        self.catalog.project()
    }

    fn table(&self, name: &str) -> Result<&Arc<Table>> {
        Ok(self.project().table(name)?)
    }

    /// Waits for a database, unless the step is abandoned.
    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime
            .block_on(self.abandon.run_until_cancelled(work))
            .unwrap_or_else(|| Err(StepError::stopped()))
    }
}

impl Done {
    fn of(outcome: LoadOutcome) -> Self {
        let rows = outcome.files.iter().map(|(_, summary)| summary.rows).sum();
        Self { rows, version: outcome.version, load: Some(outcome), ..Default::default() }
    }
}

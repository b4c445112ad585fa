//! Every use case of Shukei, given a [`Caller`]. Access, limits and the audit trail are decided
//! here, so the command line and the HTTP API only translate.

mod access;
mod accounts;
mod audit;
mod background;
mod check;
mod datasets;
mod delivery;
mod deployment;
mod download;
mod error;
mod events;
mod job_admin;
mod keys;
mod load_view;
mod messages;
mod metrics;
mod overview;
mod page;
mod pipelines;
mod rate;
mod reports;
mod roles;
mod schedules;
mod schemas;
mod sessions;
mod settings;
mod sql;
mod streams;
mod table_versions;
mod tables;
mod upkeep;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use access::Caller;
pub use audit::AuditEntry;
pub use check::Findings;
pub use datasets::{DatasetView, FieldView};
pub use delivery::DeliveryView;
pub use deployment::Adopted;
use deployment::Deployment;
pub use download::Download;
pub use error::{Result, ServiceError};
pub use job_admin::JobView;
pub use keys::{KeyRequest, KeyView, NewKey};
pub use load_view::LoadView;
pub use messages::{LagView, MessageView, Messages, Publication};
pub use overview::Overview;
pub use page::{Page, Paging};
use parking_lot::{Mutex, RwLock};
pub use pipelines::{PipelineView, RunRequest, RunView, StepView};
pub use reports::{LyReport, PreviewView, ReportView, RestatedFilter};
pub use roles::Role;
pub use schedules::{Burst, BurstProgress, BurstSummary, Imported, Occurrences, ScheduleView};
pub use sessions::{SESSION_TIME, SessionView};
use settings::Settings;
use shukei_bus::Bus;
use shukei_db::Db;
use shukei_jobs::{Clock, Jobs};
use shukei_lake::Lake;
pub use shukei_pipeline::bucket_events;
use shukei_report::Engine;
pub use shukei_report::Plan;
pub use sql::SqlRequest;
pub use streams::{Receipt, StreamView, Trial};
pub use table_versions::{RestoreRequest, TableView, VersionView};
pub use tables::LoadRequest;
use tokio_util::sync::CancellationToken;

/// A project, open. Clones share everything.
#[derive(Clone)]
pub struct Service(Arc<Parts>);

/// What a [`Service`] is made of.
pub struct Parts {
    folder: PathBuf,
    settings: RwLock<Arc<Settings>>,
    db: Db,
    bus: Bus,
    jobs: Jobs,
    clock: Clock,
    lake: Arc<Lake>,
    reports_folder: String,
    engine: Engine,
    directory: Mutex<Option<Arc<accounts::Directory>>>,
    secret: tokio::sync::OnceCell<String>,
    rates: rate::Rates,
    preview_turns: reports::PreviewTurns,
    metrics: metrics::Metrics,
    leaving: CancellationToken,
    stopping: CancellationToken,
}

impl std::ops::Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Service {
    /// The folder beside `shukei.yaml` that holds a project's state.
    pub const STATE_FOLDER: &str = ".shukei";

    pub async fn open(folder: &Path, clock: Clock) -> Result<Self> {
        let settings = Settings::read(folder)?;
        let state = folder.join(Self::STATE_FOLDER);
        if !state.exists() {
            // It holds every customer's rows, so it is for this user alone, and not for Git.
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&state)?;
            fs::write(state.join(".gitignore"), "*\n")?;
        }
        let Deployment { db, bus, storage, reports_folder, trino, route } =
            Deployment::connect(settings.project(), &state).await?;
        let lake = Arc::new(Lake::new(
            storage,
            &state.join("scratch"),
            tokio::runtime::Handle::current(),
        )?);
        Ok(Self(Arc::new(Parts {
            folder: folder.to_owned(),
            settings: RwLock::new(Arc::new(settings)),
            jobs: Jobs::new(db.clone(), clock.clone()),
            engine: Engine::new(lake.clone(), trino, route),
            db,
            bus,
            reports_folder,
            clock,
            lake,
            directory: Mutex::default(),
            secret: Default::default(),
            rates: Default::default(),
            preview_turns: Default::default(),
            metrics: Default::default(),
            leaving: CancellationToken::new(),
            stopping: CancellationToken::new(),
        })))
    }

    /// Cancel it to stop the service's roles and to end the waits of its callers.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    /// It is no longer ready, so that a load balancer turns away from it before it stops.
    pub fn prepare_to_stop(&self) {
        self.leaving.cancel();
    }

    /// Waits for what other processes should hear of, before this one exits.
    pub async fn flush(&self) {
        self.db.flush().await;
    }

    /// Whether it can take requests.
    pub async fn is_ready(&self) -> bool {
        !self.stopping.is_cancelled()
            && !self.leaving.is_cancelled()
            && self.db.read(shukei_db::sql("SELECT 1 FROM marks LIMIT 1")).await.is_ok()
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Service) -> T + Send + 'static,
    ) -> T {
        let service = self.clone();
        off_thread(move || work(&service)).await
    }
}

/// Runs work that computes or waits on storage, off the async threads.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(crash) if crash.is_panic() => std::panic::resume_unwind(crash.into_panic()),
        // The process is exiting.
        Err(_) => std::future::pending().await,
    }
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("Shukei's own types are JSON")
}

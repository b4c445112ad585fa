//! A report's first rows, built at once and not stored.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use arrow::array::ArrayRef;
use jiff::civil::Date;
use parking_lot::Mutex;
use serde::Serialize;
use shukei_formats::write::{RowSink, cell_texts, labelled_total};
use shukei_model::{Days, ReportRequest, Zone, limits};
use shukei_report::ReportError;
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use crate::{Caller, Result, Service, ServiceError};

static RUNNING: Semaphore = Semaphore::const_new(16);
const RUNNING_PER_TENANT: usize = 2;

/// Previews skip the queue, so this is what keeps one customer's from crowding out another's.
#[derive(Default)]
pub(crate) struct PreviewTurns(Mutex<HashMap<String, Arc<Semaphore>>>);

#[derive(Debug, Serialize, ToSchema)]
pub struct PreviewView {
    pub columns: Vec<PreviewColumn>,
    /// Cells are spelled as in CSV.
    pub rows: Vec<Vec<String>>,
    pub total: Option<Vec<String>>,
    /// The report has more rows.
    pub is_cut: bool,
    pub days: Option<Days>,
    pub timezone: Zone,
    #[schema(value_type = Option<String>, format = Date)]
    pub data_through: Option<Date>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PreviewColumn {
    pub name: String,
    pub is_dimension: bool,
    pub is_numeric: bool,
}

impl RowSink for PreviewView {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()> {
        cell_texts(columns).map(|rows| self.rows.extend(rows))
    }

    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()> {
        cell_texts(&labelled_total(columns, labelled)).map(|mut rows| self.total = rows.pop())
    }
}

impl Service {
    pub async fn preview(&self, caller: &Caller, request: ReportRequest) -> Result<PreviewView> {
        let most = request.limit.map_or(limits::PREVIEW_ROWS, |own| own.min(limits::PREVIEW_ROWS));
        let request = ReportRequest { limit: Some(most + 1), deliver: None, ..request };
        let plan = self.plan(caller, &request).await?;
        let tenant = caller.customer.as_ref().map(|customer| customer.tenant.clone());
        let turns = (self.preview_turns.0.lock().entry(tenant.unwrap_or_default()))
            .or_insert_with(|| Semaphore::new(RUNNING_PER_TENANT).into())
            .clone();
        let turn = (turns.acquire_owned().await, RUNNING.acquire().await);
        let summary = super::order::summary(&request, &plan.scope, None);
        self.db.execute(self.entry(caller, "report.previewed", summary).about(None)).await?;

        self.blocking(move |service| {
            let _turn = turn;
            service.build_now(&plan, |answer| {
                let columns = plan.headings.iter().map(|heading| PreviewColumn {
                    name: heading.name.clone(),
                    is_dimension: heading.is_dimension,
                    is_numeric: heading.data_type.is_numeric(),
                });
                let mut view = PreviewView {
                    columns: columns.collect(),
                    rows: Vec::new(),
                    total: None,
                    is_cut: false,
                    days: Some(plan.scope.days).filter(|days| *days != Days::ALL),
                    timezone: plan.scope.zone.clone(),
                    data_through: answer.tables.complete_through(&plan.scope),
                };
                view.is_cut = answer.write(&mut view, service.stopping())?.rows > most.into();
                view.rows.truncate(most as usize);
                Ok::<_, ReportError>(view)
            })
        })
        .await
        .map_err(ServiceError::from)
    }
}

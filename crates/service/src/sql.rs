//! Read-only SQL over the tables, for admins.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shukei_formats::write::WriteOptions;
use shukei_model::{Compression, Encoding, FileFormat, ReportRequest};
use shukei_report::{Query, QueryResult};

use crate::{Caller, Download, Result, Service, ServiceError};

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlRequest {
    #[schema(example = "SELECT count(*) FROM clicks")]
    pub query: String,
    /// Read the tables as they were known at this time.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub as_of: Option<Timestamp>,
    pub format: Option<FileFormat>,
    pub encoding: Option<Encoding>,
    pub compression: Option<Compression>,
    pub escape_formulas: Option<bool>,
}

impl SqlRequest {
    pub fn output(&self) -> Result<WriteOptions> {
        let Self { format, encoding, compression, escape_formulas, .. } = *self;
        let like =
            ReportRequest { format, encoding, compression, escape_formulas, ..Default::default() };
        Ok(like.check_output().map(|()| WriteOptions::of(&like))?)
    }
}

impl Service {
    /// Plans the query. Like the writing of its rows, this blocks.
    pub fn sql(&self, caller: &Caller, request: &SqlRequest) -> Result<QueryResult> {
        caller.require_admin()?;
        let query =
            Query { text: request.query.clone(), as_of: request.as_of, parameters: Vec::new() };
        Ok(self.engine.sql(&self.settings_for(|_, _| true).catalog, &query)?)
    }

    pub async fn sql_file(&self, caller: &Caller, request: SqlRequest) -> Result<Download> {
        caller.require_admin()?;
        let (caller, options) = (caller.clone(), request.output()?);
        let detail = serde_json::json!({"query": request.query, "as_of": request.as_of});
        self.db.execute(self.entry(&caller, "sql.run", detail).about(None)).await?;
        let running = self.blocking(move |service| {
            let result = service.sql(&caller, &request)?;
            let headings = result.headings.clone();
            service.spool_rows("result", (&headings, None, options), |sink| Ok(result.write(sink)?))
        });
        running.await.map_err(ServiceError::of_input)
    }
}

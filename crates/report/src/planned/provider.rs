//! One version of a table, as DataFusion reads it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use shukei_lake::{Selection, Snapshot};

#[derive(Debug)]
pub(super) struct SnapshotTable {
    schema: SchemaRef,
    store: ObjectStoreUrl,
    files: Vec<PartitionedFile>,
    rows: usize,
}

impl SnapshotTable {
    /// It holds the files that `selection` may need. Choosing rows is left to the query.
    pub fn new(snapshot: &Snapshot, selection: &Selection) -> Result<Self> {
        let (storage, mut files, mut rows) = (&snapshot.storage, Vec::new(), 0);
        for file in snapshot.files.iter().filter(|file| selection.may_need(file)) {
            let mut listed = PartitionedFile::new("", file.size);
            listed.object_meta.location =
                object_store::path::Path::from_url_path(storage.url(&file.object).path())?;
            files.push(listed);
            rows += file.rows as usize;
        }
        let store = ObjectStoreUrl::parse(&storage.url("")[..url::Position::BeforePath])?;
        Ok(Self { schema: snapshot.schema.clone(), store, files, rows })
    }
}

#[async_trait]
impl TableProvider for SnapshotTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema, projection)?)));
        }
        // With these, a join holds its smaller side in memory, whichever way round it is written.
        let statistics =
            Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(self.rows));
        let config = FileScanConfigBuilder::new(
            self.store.clone(),
            Arc::new(ParquetSource::new(self.schema.clone())),
        )
        .with_file_groups(
            FileGroup::new(self.files.clone()).split_files(state.config().target_partitions()),
        )
        .with_statistics(statistics)
        .with_projection_indices(projection.map(Vec::from))?
        .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

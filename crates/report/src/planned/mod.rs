//! DataFusion, for ad hoc SQL and for reports that the fast path cannot answer. It streams, and spills
//! to disk what does not fit its memory.

mod logical;
mod memory;
mod provider;
mod result;

use std::sync::Arc;

use datafusion::execution::FunctionRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext};
pub(crate) use logical::Queries;
use memory::Shares;
use provider::SnapshotTable;
pub use result::QueryResult;
use shukei_expr::CheckedIntegers;
use shukei_formats::write::RowSink;
use shukei_lake::{Lake, Selection};
use shukei_model::{Invalid, Project};
use tokio::runtime::{Handle, Runtime};

use crate::{MOST_THREADS, Pins, ReportError, Result};

/// What the sorts of a report hold between them before they spill, and likewise its groupings.
const REPORT_BYTES: usize = 16 << 20;
/// Ad hoc SQL is the operator's own, and may hold more.
const SQL_BYTES: usize = 512 << 20;

/// How many spill files are merged at once, each with a batch in memory.
const MERGE_FAN_IN: usize = 16;
pub(crate) const BATCH_ROWS: usize = 2048;

pub(crate) struct Planner {
    lake: Arc<Lake>,
}

/// Queries compute on threads of their own, where they cannot hold up the server's.
pub(crate) fn runtime() -> &'static Handle {
    static RUNTIME: std::sync::LazyLock<Runtime> = std::sync::LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread()
            .thread_name("datafusion")
            .thread_stack_size(8 << 20)
            .max_blocking_threads(MOST_THREADS)
            .enable_all()
            .build()
            .expect("threads can be started")
    });
    RUNTIME.handle()
}

/// The value of `$1`, `$2` and so on.
pub type Parameter = datafusion::common::ScalarValue;

/// Read-only SQL over the project's tables.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub text: String,
    pub parameters: Vec<Parameter>,
    pub as_of: Option<jiff::Timestamp>,
}

impl Planner {
    pub fn new(lake: Arc<Lake>) -> Self {
        Self { lake }
    }

    fn context(
        &self,
        config: SessionConfig,
        bytes: usize,
    ) -> Result<(SessionContext, Arc<Shares>)> {
        let threads = config.target_partitions().min(MOST_THREADS);
        let memory = Arc::new(Shares::of(bytes / threads));
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(memory.clone())
            .with_max_spill_merge_fan_in(MERGE_FAN_IN)
            .with_temp_file_path(self.lake.scratch());
        let config = config.with_target_partitions(threads);
        let context = SessionContext::new_with_config_rt(config, environment.build_arc()?);
        context.register_object_store(
            &self.lake.storage().url(""),
            self.lake.storage().object_store(),
        );
        Ok((context, memory))
    }

    pub fn sql(&self, project: &Project, query: &Query) -> Result<QueryResult> {
        let (pins, parameters, query) =
            (Pins { as_of: query.as_of, ..Default::default() }, &query.parameters, &query.text);
        shukei_expr::check_depth(query).map_err(ReportError::Refused)?;
        let config = SessionConfig::new()
            .with_information_schema(true)
            .set_bool("datafusion.sql_parser.parse_float_as_decimal", true);
        let state = SessionContext::new_with_config(config.clone()).state();
        let named =
            state.resolve_table_references(&state.sql_to_statement(query, &Default::default())?)?;
        let asks_about_all = named.iter().any(|name| name.schema() == Some("information_schema"));
        let mut snapshots = Vec::new();
        for table in project
            .tables
            .values()
            .filter(|table| asks_about_all || named.iter().any(|name| name.table() == table.name))
        {
            match table.is_unfilled() {
                false => snapshots.push(pins.snapshot(&self.lake, table)?),
                true if asks_about_all => {}
                true => {
                    return Err(ReportError::Unavailable(format!(
                        "`{}` has no columns until its pipeline has run",
                        table.name
                    )));
                }
            }
        }
        let (mut context, memory) = self.context(config, SQL_BYTES)?;
        context.register_function_rewrite(Arc::new(CheckedIntegers))?;
        for snapshot in snapshots {
            let name = datafusion::common::TableReference::bare(snapshot.table.name.clone());
            context.register_table(name, self.provider(&snapshot, &Selection::ALL)?)?;
        }
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        let planned =
            runtime().block_on(context.sql_with_options(query, read_only)).map_err(|error| {
                let missing = named.iter().find(|name| {
                    !project.tables.contains_key(name.table())
                        && error.to_string().contains(&format!(".{}' not found", name.table()))
                });
                missing.map_or_else(
                    || error.into(),
                    |name| {
                        ReportError::Refused(
                            Invalid::unknown("", "table", name.table(), project.tables.keys())
                                .message,
                        )
                    },
                )
            });
        QueryResult::start(planned?.with_param_values(parameters.clone())?, memory)
    }

    fn provider(
        &self,
        snapshot: &shukei_lake::Snapshot,
        selection: &Selection,
    ) -> Result<Arc<SnapshotTable>> {
        Ok(Arc::new(SnapshotTable::new(snapshot, selection)?))
    }

    fn start(&self, plan: LogicalPlan, config: SessionConfig) -> Result<QueryResult> {
        // Each exchange between threads buffers batches that the memory pool does not count.
        let config = config
            .with_batch_size(BATCH_ROWS)
            .with_round_robin_repartition(false)
            .with_sort_spill_reservation_bytes(1_000_000)
            .set_usize(
                "datafusion.execution.skip_partial_aggregation_probe_rows_threshold",
                10_000,
            );
        let (context, memory) = self.context(config, REPORT_BYTES)?;
        QueryResult::start(DataFrame::new(context.state(), plan), memory)
    }

    /// Finishes a report from its [`Queries::groupings`], or from what stands for them.
    pub fn write(
        &self,
        queries: &Queries,
        groupings: Vec<LogicalPlan>,
        sink: &mut dyn RowSink,
    ) -> Result<u64> {
        let (plan, mut groupings) = (queries.plan, groupings.into_iter());
        let groups = groupings.next().expect("a report has groups");
        // The total comes first, since it is what a mix of units most often refuses.
        let mut total = None;
        if let Some(whole) = groupings.next() {
            // The groups that pass may be too many for a hash join, which cannot spill.
            let config = SessionConfig::new()
                .set_bool("datafusion.optimizer.prefer_hash_join", plan.group_filters.is_empty());
            let mut result = self.start(queries.total(whole)?, config)?;
            while let Some(batch) = result.next_rows()? {
                total = total.or(Some(batch).filter(|batch| batch.num_rows() > 0));
            }
        }
        let config = SessionConfig::new().with_repartition_joins(false);
        let rows = self.start(queries.rows(groups)?, config)?.write(sink)?;
        if let Some(total) = total {
            plan.write_total(total.columns(), sink)?;
        }
        Ok(rows)
    }
}

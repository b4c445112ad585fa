//! A query's rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use shukei_formats::write::{Heading, RowSink};

use super::memory::Shares;
use super::runtime;
use crate::Result;

/// A query that has been planned, and runs as its rows are asked for.
pub struct QueryResult {
    pub headings: Vec<Heading>,
    stream: SendableRecordBatchStream,
    /// Until it has given rows, it can start again with more memory.
    restart: Option<(DataFrame, Arc<Shares>)>,
}

impl QueryResult {
    /// `memory` is the query's pool.
    pub(super) fn start(query: DataFrame, memory: Arc<Shares>) -> Result<Self> {
        let stream = runtime().block_on(query.clone().execute_stream())?;
        let headings = Heading::all_of(&stream.schema());
        Ok(Self { headings, stream, restart: Some((query, memory)) })
    }

    pub fn next_rows(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match (runtime().block_on(self.stream.try_next()), self.restart.take()) {
                // Spilling does not help when one group, such as a median's, outgrows a share.
                (Err(error), Some((query, memory)))
                    if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
                        && memory.widen() =>
                {
                    *self = Self::start(query, memory)?;
                }
                (rows, _) => return Ok(rows?),
            }
        }
    }

    /// Gives the number of rows.
    pub fn write(mut self, sink: &mut dyn RowSink) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = self.next_rows()? {
            rows += batch.num_rows() as u64;
            sink.rows(batch.columns())?;
        }
        Ok(rows)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::Int64Type;
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;

    #[test]
    fn groups_that_each_outgrow_a_share_are_still_computed() {
        let memory = Arc::new(Shares::of(64 << 10));
        let environment = RuntimeEnvBuilder::new().with_memory_pool(memory.clone());
        let config = SessionConfig::new().with_target_partitions(2);
        let context = SessionContext::new_with_config_rt(config, environment.build_arc().unwrap());
        let text = "SELECT count(DISTINCT value), cast(median(value) AS bigint) AS middle
            FROM generate_series(1, 300003) GROUP BY value % 3 ORDER BY middle";
        let query = runtime().block_on(context.sql(text)).unwrap();
        let unaided = runtime().block_on(query.clone().collect()).unwrap_err();
        assert!(matches!(unaided.find_root(), DataFusionError::ResourcesExhausted(_)));

        let rows = QueryResult::start(query, memory).unwrap().next_rows().unwrap().unwrap();

        let column = |at: usize| rows.column(at).as_primitive::<Int64Type>().values().to_vec();
        assert_eq!([column(0), column(1)], [[100_001; 3], [150_001, 150_002, 150_003]]);
    }
}

//! Refuses a figure that adds dollars to pounds.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;

use crate::Refusal;
use crate::function::scalar_function;

/// Gives its first argument, provided that the second, a count of units, is nowhere above one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct OneUnit {
    pub metric: String,
    pub dimension: String,
}

scalar_function!(OneUnit, "one_unit");

impl OneUnit {
    fn output(&self, arguments: &[DataType]) -> DataType {
        arguments[0].clone()
    }

    fn evaluate(&self, arguments: &[ArrayRef], _rows: usize) -> Result<ArrayRef> {
        let Self { metric, dimension } = self;
        if arguments[1].as_primitive::<Int64Type>().iter().flatten().any(|units| units > 1) {
            let why = format!(
                "`{metric}` would add up amounts in more than one `{dimension}`; add `{dimension}` to the fields \
                 (without totals), or filter on one `{dimension}`"
            );
            return Err(Refusal(why).into());
        }
        Ok(arguments[0].clone())
    }
}

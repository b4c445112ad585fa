//! Aggregates that can be merged and stored, and that can take a value back.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    new_null_array,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use arrow::row::Rows;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use serde::{Deserialize, Serialize};
use shukei_expr::{Aggregate, Kernel};

use crate::bytes::{Bytes, Codec, bytes_at};
use crate::{Result, StreamError};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Accumulator {
    /// A sum and how many values it has. A count uses only the second.
    Sum(i128, i64),
    FloatSum(f64, i64),
    Least(Option<Bytes>),
    Most(Option<Bytes>),
    /// Each distinct value, and how many times it is held.
    Bag(BTreeMap<Bytes, i64>),
}

/// An aggregate's result.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Value {
    Null,
    Exact(i128),
    Float(f64),
    Other(Bytes),
}

enum Method {
    Sum,
    FloatSum,
    Count,
    Least,
    Most,
    CountDistinct,
    /// DataFusion's accumulator is given the bag's values at each pane.
    Recompute(Arc<AggregateFunctionExpr>),
}

/// How one aggregate is computed.
pub(crate) struct Combiner {
    method: Method,
    data_type: DataType,
    arguments: Codec,
    results: Codec,
    null_result: Bytes,
}

/// An aggregate's arguments in a batch of events.
pub(crate) struct Arguments {
    /// The rows that it leaves out are null.
    skipped: Option<NullBuffer>,
    exact: ScalarBuffer<i128>,
    floats: ScalarBuffer<f64>,
    encoded: Option<Rows>,
}

impl Combiner {
    /// With `must_undo`, its input takes values back, which rules out keeping only an extreme.
    pub fn new(aggregate: &Aggregate, must_undo: bool) -> Result<Self> {
        let name = aggregate.call.function.name();
        let method = match &aggregate.kernel {
            Kernel::Sum => Method::Sum,
            Kernel::Count => Method::Count,
            Kernel::CountDistinct => Method::CountDistinct,
            Kernel::Accumulator(_) if name == "min" && !must_undo => Method::Least,
            Kernel::Accumulator(_) if name == "max" && !must_undo => Method::Most,
            Kernel::Accumulator(_)
                if name == "sum"
                    && aggregate.data_type == DataType::Float64
                    && !aggregate.call.distinct =>
            {
                Method::FloatSum
            }
            Kernel::Accumulator(function) if !["first_value", "last_value"].contains(&name) => {
                Method::Recompute(function.clone())
            }
            _ => {
                return Err(StreamError(format!(
                    "`{name}` depends on the order of rows, and a stream's events have none"
                )));
            }
        };
        let results = Codec::new([aggregate.data_type.clone()])?;
        let null_result =
            bytes_at(&results.encode(&[new_null_array(&aggregate.data_type, 1)])?, 0).into();
        Ok(Self {
            method,
            data_type: aggregate.data_type.clone(),
            arguments: Codec::new(aggregate.argument_types.clone())?,
            results,
            null_result,
        })
    }

    pub fn empty(&self) -> Accumulator {
        match self.method {
            Method::Sum | Method::Count => Accumulator::Sum(0, 0),
            Method::FloatSum => Accumulator::FloatSum(0.0, 0),
            Method::Least => Accumulator::Least(None),
            Method::Most => Accumulator::Most(None),
            Method::CountDistinct | Method::Recompute(_) => Accumulator::Bag(BTreeMap::new()),
        }
    }

    pub fn arguments(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Arguments> {
        let filtered = filter
            .map(|filter| filter.iter().map(|passes| passes == Some(true)).collect::<NullBuffer>());
        let skipped = NullBuffer::union(
            columns.first().and_then(|first| first.logical_nulls()).as_ref(),
            filtered.as_ref(),
        );
        let mut arguments = Arguments {
            skipped,
            exact: Vec::new().into(),
            floats: Vec::new().into(),
            encoded: None,
        };
        match self.method {
            Method::Count => {}
            Method::Sum if columns[0].data_type().is_integer() => {
                arguments.exact = cast(&columns[0], &DataType::Decimal128(38, 0))?
                    .as_primitive::<Decimal128Type>()
                    .values()
                    .clone();
            }
            Method::Sum => {
                arguments.exact = columns[0].as_primitive::<Decimal128Type>().values().clone()
            }
            Method::FloatSum => {
                arguments.floats = columns[0].as_primitive::<Float64Type>().values().clone()
            }
            _ => arguments.encoded = self.arguments.encode(columns)?,
        }
        Ok(arguments)
    }

    pub fn value(&self, accumulator: &Accumulator) -> Result<Value> {
        Ok(match (accumulator, &self.method) {
            (Accumulator::Sum(_, count), Method::Count) => Value::Exact((*count).into()),
            (Accumulator::Sum(_, 0) | Accumulator::FloatSum(_, 0), _) => Value::Null,
            (Accumulator::Sum(sum, _), _) => Value::Exact(*sum),
            (Accumulator::FloatSum(sum, _), _) => Value::Float(*sum),
            (Accumulator::Least(held) | Accumulator::Most(held), _) => {
                held.clone().map_or(Value::Null, Value::Other)
            }
            (Accumulator::Bag(bag), Method::Recompute(function)) => {
                let values = bag.iter().flat_map(|(value, times)| {
                    std::iter::repeat_n(&**value, (*times).max(0) as usize)
                });
                let mut accumulator = function.create_accumulator()?;
                accumulator.update_batch(&self.arguments.decode(values)?)?;
                let result = cast(&accumulator.evaluate()?.to_array()?, &self.data_type)?;
                Value::Other(bytes_at(&self.results.encode(&[result])?, 0).into())
            }
            (Accumulator::Bag(bag), _) => Value::Exact(bag.len() as i128),
        })
    }

    pub fn column<'a>(&'a self, values: impl Iterator<Item = &'a Value>) -> Result<ArrayRef> {
        let exact =
            |value: &Value| if let Value::Exact(exact) = value { Some(*exact) } else { None };
        Ok(match self.method {
            Method::Sum => Arc::new(
                values
                    .map(exact)
                    .collect::<Decimal128Array>()
                    .with_data_type(self.data_type.clone()),
            ),
            Method::Count | Method::CountDistinct => Arc::new(
                values.map(|value| exact(value).map(|count| count as i64)).collect::<Int64Array>(),
            ),
            Method::FloatSum => Arc::new(
                values
                    .map(|value| if let Value::Float(sum) = value { Some(*sum) } else { None })
                    .collect::<Float64Array>(),
            ),
            _ => self
                .results
                .decode(values.map(|value| {
                    if let Value::Other(bytes) = value { &**bytes } else { &*self.null_result }
                }))?
                .remove(0),
        })
    }
}

impl Accumulator {
    /// `times` is 1, or -1 to take the value back.
    #[inline]
    pub fn add(&mut self, arguments: &Arguments, row: usize, times: i64) {
        if arguments.skipped.as_ref().is_some_and(|skipped| skipped.is_null(row)) {
            return;
        }
        match self {
            Self::Sum(sum, count) => {
                // A value has at most 28 digits, so this cannot overflow.
                *sum += arguments
                    .exact
                    .get(row)
                    .map_or(0, |value| if times > 0 { *value } else { -value });
                *count += times;
            }
            Self::FloatSum(sum, count) => {
                (*sum, *count) = (*sum + arguments.floats[row] * times as f64, *count + times)
            }
            _ => self.hold(bytes_at(&arguments.encoded, row), times),
        }
    }

    fn hold(&mut self, value: &[u8], times: i64) {
        match self {
            Self::Least(held) if held.as_deref().is_none_or(|held| value < held) => {
                *held = Some(value.into())
            }
            Self::Most(held) if held.as_deref().is_none_or(|held| value > held) => {
                *held = Some(value.into())
            }
            Self::Bag(bag) => match bag.get_mut(value) {
                Some(held) if *held + times == 0 => drop(bag.remove(value)),
                Some(held) => *held += times,
                None => drop(bag.insert(value.into(), times)),
            },
            _ => {}
        }
    }

    pub fn merge(&mut self, other: Self) {
        match (self, other) {
            (Self::Sum(sum, count), Self::Sum(more, values)) => {
                (*sum, *count) = (*sum + more, *count + values)
            }
            (Self::FloatSum(sum, count), Self::FloatSum(more, values)) => {
                (*sum, *count) = (*sum + more, *count + values)
            }
            (this, Self::Least(Some(value)) | Self::Most(Some(value))) => this.hold(&value, 1),
            (this, Self::Bag(bag)) => {
                bag.iter().for_each(|(value, times)| this.hold(value, *times))
            }
            _ => {}
        }
    }
}

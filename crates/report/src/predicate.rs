//! A filter with its values in the type of its field.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Scalar, StringViewArray,
};
use arrow::compute::kernels::cmp;
use arrow::compute::{CastOptions, cast_with_options, is_not_null, is_null};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, lit};
use shukei_columns::Interner;
use shukei_formats::read::plain_decimal;
use shukei_model::{Filter, Invalid, Op, Zone, word};

/// As in SQL, a null passes nothing but `is_null`.
#[derive(Debug, Clone)]
pub(crate) struct Predicate {
    op: Op,
    values: ArrayRef,
}

impl Predicate {
    pub fn new(filter: &Filter, data_type: &DataType, zone: &Zone) -> Result<Self, Invalid> {
        let (op, count) = (filter.op, filter.values.len());
        let (fits, wanted) = match op {
            Op::IsNull | Op::NotNull => (count == 0, "no values"),
            Op::In | Op::NotIn => (count > 0, "at least one value"),
            _ => (count == 1, "one value"),
        };
        if !fits {
            return Err(Invalid::new("values", format!("`{}` takes {wanted}", word(&op))));
        }
        if op == Op::Contains && *data_type != DataType::Utf8View {
            return Err(Invalid::new(
                "op",
                format!("`contains` is for text, which `{}` is not", filter.field),
            ));
        }
        let texts = filter.values.iter().map(|value| value.0.as_str());
        let values = typed(texts.collect(), op, data_type, zone).map_err(|(text, expected)| {
            Invalid::new(
                "values",
                format!("`{}` is compared with {text:?}; expected {expected}", filter.field),
            )
        })?;
        let op = match op {
            Op::Eq => Op::In,
            Op::Ne => Op::NotIn,
            other => other,
        };
        Ok(Self { op, values })
    }

    /// For each value, whether it passes.
    pub fn test(&self, array: &ArrayRef) -> Result<Vec<bool>> {
        let value = || Scalar::new(&self.values);
        let passes: BooleanArray = match self.op {
            Op::IsNull => is_null(array)?,
            Op::NotNull => is_not_null(array)?,
            Op::Gt => cmp::gt(array, &value())?,
            Op::Gte => cmp::gt_eq(array, &value())?,
            Op::Lt => cmp::lt(array, &value())?,
            Op::Lte => cmp::lt_eq(array, &value())?,
            Op::Contains => {
                let part = self.values.as_string_view().value(0);
                BooleanArray::from_unary(array.as_string_view(), |text| text.contains(part))
            }
            Op::In | Op::Eq | Op::NotIn | Op::Ne => {
                let mut listed = Interner::new(array.data_type());
                listed.intern(&self.values);
                let count = listed.len() as u32;
                let passes = listed
                    .intern(array)
                    .into_iter()
                    .map(|code| (code < count) == (self.op == Op::In));
                BooleanArray::new(passes.collect(), array.nulls().cloned())
            }
        };
        Ok(passes.iter().map(|passes| passes == Some(true)).collect())
    }

    pub fn logical(&self, field: Expr) -> Result<Expr> {
        let value = |row| ScalarValue::try_from_array(&self.values, row).map(lit);
        Ok(match self.op {
            Op::IsNull => field.is_null(),
            Op::NotNull => field.is_not_null(),
            Op::Gt => field.gt(value(0)?),
            Op::Gte => field.gt_eq(value(0)?),
            Op::Lt => field.lt(value(0)?),
            Op::Lte => field.lt_eq(value(0)?),
            Op::Contains => datafusion::functions::expr_fn::strpos(field, value(0)?).gt(lit(0)),
            Op::In if self.values.is_empty() => lit(false),
            _ if self.values.is_empty() => field.is_not_null(),
            op => field.in_list(
                (0..self.values.len()).map(value).collect::<Result<_>>()?,
                op == Op::NotIn,
            ),
        })
    }
}

/// Fails with the text that is not of the type, and what was expected.
fn typed<'a>(
    texts: Vec<&'a str>,
    op: Op,
    data_type: &DataType,
    zone: &Zone,
) -> Result<ArrayRef, (&'a str, &'static str)> {
    let strictly = CastOptions { safe: false, ..Default::default() };
    let (digits, places) = match *data_type {
        DataType::Utf8View => return Ok(Arc::new(StringViewArray::from(texts))),
        DataType::Int64 => (38, 0),
        DataType::Decimal128(digits, places) => (digits, places),
        _ => {
            let (expected, read_as) = match data_type {
                DataType::Boolean => ("true or false", data_type.clone()),
                DataType::Date32 => ("a date such as 2026-09-30", data_type.clone()),
                DataType::Timestamp(unit, _) => (
                    "a time such as 2026-09-30T14:05:00",
                    DataType::Timestamp(*unit, Some(zone.name().into())),
                ),
                _ => ("a number", data_type.clone()),
            };
            let read = |texts: Vec<&str>| {
                cast_with_options(
                    &cast_with_options(&StringViewArray::from(texts), &read_as, &strictly)?,
                    data_type,
                    &strictly,
                )
            };
            return read(texts.clone()).map_err(|_| {
                (
                    texts.into_iter().find(|text| read(vec![text]).is_err()).unwrap_or_default(),
                    expected,
                )
            });
        }
    };
    let largest = if *data_type == DataType::Int64 {
        i128::from(i64::MAX)
    } else {
        10i128.pow(digits.into()) - 1
    };
    let mut units = Vec::new();
    for text in texts {
        let (floor, is_exact) = in_units(text, places)
            .filter(|(floor, _)| floor.abs() <= largest)
            .ok_or((text, "a number that the field can hold"))?;
        // No value lies between two units, so `> 1.5` is `> 1`, `>= 1.5` is `>= 2`, and nothing equals 1.5.
        match op {
            Op::Gt | Op::Lte => units.push(floor),
            Op::Gte | Op::Lt => units.push((floor + i128::from(!is_exact)).min(largest)),
            _ => units.extend(is_exact.then_some(floor)),
        }
    }
    Ok(match data_type {
        DataType::Int64 => Arc::new(
            units.into_iter().map(|unit| unit as i64).collect::<arrow::array::Int64Array>(),
        ),
        _ => Arc::new(Decimal128Array::from(units).with_data_type(data_type.clone())),
    })
}

/// The number in units of 10^-`places`, rounded down, and whether that is all of it.
fn in_units(text: &str, places: i8) -> Option<(i128, bool)> {
    let (digits, own) = plain_decimal(text.trim())?;
    let scale = 10i128.checked_pow(own.abs_diff(places.into()))?;
    if own <= places.into() {
        Some((digits.checked_mul(scale)?, true))
    } else {
        Some((digits.div_euclid(scale), digits % scale == 0))
    }
}

//! Arithmetic that neither wraps, truncates nor drifts.
//!
//! A formula over integers and decimals is computed as a fraction and rounded once, at the end.
//! Fractions of 64 bits serve nearly every row; a row that overflows them is done again in 256.

mod number;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullBufferBuilder, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type, i256,
};
use datafusion::common::Result;
use number::{Fraction, Number, Overflow};

use crate::Refusal;
use crate::function::scalar_function;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Null if the divisor is zero.
    Divide,
    Coalesce,
    NullIf,
    Greatest,
    Least,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Negate,
    Abs,
    Floor,
    Ceil,
    Round(u8),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Formula {
    /// An argument of the function, by position.
    Argument(usize),
    /// Digits, and how many of them are places.
    Constant(i128, u8),
    Null,
    Unary(Unary, Box<Formula>),
    Binary(Binary, Box<Formula>, Box<Formula>),
    /// If the argument at this position is true then the one, else the other.
    If(usize, Box<Formula>, Box<Formula>),
}

impl Formula {
    /// How many places its value can have, unless a division leaves that open.
    pub fn places(&self, arguments: &[DataType]) -> Option<u8> {
        let of_both = |a: &Formula, b: &Formula| a.places(arguments).zip(b.places(arguments));
        match self {
            Self::Argument(position) => match arguments[*position] {
                DataType::Decimal128(_, places) => Some(places as u8),
                DataType::Float64 => None,
                _ => Some(0),
            },
            Self::Constant(_, places) | Self::Unary(Unary::Round(places), _) => Some(*places),
            Self::Null | Self::Unary(Unary::Floor | Unary::Ceil, _) => Some(0),
            Self::Unary(_, value) => value.places(arguments),
            Self::Binary(Binary::Divide, ..) => None,
            Self::Binary(Binary::Multiply, a, b) => of_both(a, b).map(|(a, b)| a.saturating_add(b)),
            Self::Binary(_, a, b) | Self::If(_, a, b) => of_both(a, b).map(|(a, b)| a.max(b)),
        }
    }

    fn value<N: Number>(&self, arguments: &[Argument], row: usize) -> Result<Option<N>, Overflow> {
        match self {
            Self::Argument(position) => arguments[*position].value(row),
            Self::Constant(digits, places) => N::of_decimal(*digits, *places).map(Some),
            Self::Null => Ok(None),
            Self::Unary(operation, value) => {
                value.operand::<N>(arguments, row)?.map(|value| value.unary(*operation)).transpose()
            }
            Self::If(condition, then, otherwise) => {
                if arguments[*condition].is_true(row) { then } else { otherwise }
                    .value(arguments, row)
            }
            Self::Binary(operation, a, b) => {
                match (operation, a.operand::<N>(arguments, row)?, b.operand::<N>(arguments, row)?)
                {
                    (_, Some(a), Some(b)) => a.binary(*operation, b),
                    (Binary::Coalesce | Binary::Greatest | Binary::Least, a, b) => Ok(a.or(b)),
                    (Binary::NullIf, a, _) => Ok(a),
                    _ => Ok(None),
                }
            }
        }
    }

    /// [`Formula::value`], without a call for the leaves.
    #[inline(always)]
    fn operand<N: Number>(
        &self,
        arguments: &[Argument],
        row: usize,
    ) -> Result<Option<N>, Overflow> {
        match self {
            Self::Argument(position) => arguments[*position].value(row),
            Self::Constant(digits, places) => N::of_decimal(*digits, *places).map(Some),
            _ => self.value(arguments, row),
        }
    }
}

struct Argument<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Int(&'a [i64]),
    Decimal(&'a [i128], u8),
    Float(&'a [f64]),
    Bool(&'a BooleanArray),
}

impl<'a> Argument<'a> {
    fn of(array: &'a ArrayRef) -> Self {
        let values = match array.data_type() {
            DataType::Int64 => Values::Int(array.as_primitive::<Int64Type>().values()),
            DataType::Decimal128(_, places) => {
                Values::Decimal(array.as_primitive::<Decimal128Type>().values(), *places as u8)
            }
            DataType::Float64 => Values::Float(array.as_primitive::<Float64Type>().values()),
            _ => Values::Bool(array.as_boolean()),
        };
        Self { nulls: array.nulls(), values }
    }

    #[inline(always)]
    fn value<N: Number>(&self, row: usize) -> Result<Option<N>, Overflow> {
        match self.values {
            _ if self.nulls.is_some_and(|nulls| nulls.is_null(row)) => Ok(None),
            Values::Int(values) => N::of_decimal(values[row].into(), 0).map(Some),
            Values::Decimal(values, places) => N::of_decimal(values[row], places).map(Some),
            Values::Float(values) => Ok(N::of_float(values[row])),
            Values::Bool(_) => Ok(None),
        }
    }

    fn is_true(&self, row: usize) -> bool {
        matches!(self.values, Values::Bool(truths) if truths.is_valid(row) && truths.value(row))
    }
}

/// A formula as a function of its arguments, which are integers, decimals, floats or conditions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Exact {
    pub formula: Arc<Formula>,
    /// `Int64`, `Decimal128` or `Float64`.
    pub output: DataType,
    /// What to blame for a value that does not fit.
    pub subject: Arc<str>,
}

scalar_function!(Exact, "exact");

impl Exact {
    fn output(&self, _: &[DataType]) -> DataType {
        self.output.clone()
    }

    pub fn evaluate(&self, arrays: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let arguments: Vec<Argument> = arrays.iter().map(Argument::of).collect();
        let array = if arguments.iter().any(|argument| matches!(argument.values, Values::Float(_)))
        {
            self.column::<f64, f64>(&arguments, rows)
        } else {
            self.column::<Fraction<i64>, Fraction<i256>>(&arguments, rows)
        };
        Ok(array.map_err(|Overflow| {
            Refusal(format!("a value of {} is too large to hold exactly", self.subject))
        })?)
    }

    fn column<Quick: Number, Roomy: Number>(
        &self,
        arguments: &[Argument],
        rows: usize,
    ) -> Result<ArrayRef, Overflow> {
        let formula = &*self.formula;
        let units = |row: usize, places: u8| {
            let quick = formula
                .operand::<Quick>(arguments, row)
                .and_then(|value| value.map(|value| value.units(places)).transpose());
            quick.or_else(|_| {
                formula.value::<Roomy>(arguments, row)?.map(|value| value.units(places)).transpose()
            })
        };
        match self.output {
            DataType::Int64 => self.collect::<Int64Type>(rows, |row| {
                units(row, 0)?.map(|units| units.try_into().or(Err(Overflow))).transpose()
            }),
            DataType::Decimal128(digits, places) => {
                let bound = 10u128.pow(digits.into());
                self.collect::<Decimal128Type>(rows, |row| match units(row, places as u8)? {
                    Some(units) if units.unsigned_abs() >= bound => Err(Overflow),
                    units => Ok(units),
                })
            }
            _ => self.collect::<Float64Type>(rows, |row| {
                match formula.value::<Quick>(arguments, row) {
                    Ok(value) => Ok(value.map(Number::to_float)),
                    Err(Overflow) => {
                        Ok(formula.value::<Roomy>(arguments, row)?.map(Number::to_float))
                    }
                }
            }),
        }
    }

    #[inline]
    fn collect<T: ArrowPrimitiveType>(
        &self,
        rows: usize,
        value: impl Fn(usize) -> Result<Option<T::Native>, Overflow>,
    ) -> Result<ArrayRef, Overflow> {
        let (mut values, mut nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
        for row in 0..rows {
            let value = value(row)?;
            nulls.append(value.is_some());
            values.push(value.unwrap_or_default());
        }
        Ok(Arc::new(
            PrimitiveArray::<T>::new(values.into(), nulls.finish())
                .with_data_type(self.output.clone()),
        ))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_quotient_rounds_half_away_from_zero_at_any_size() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut draw = || {
            (0..5000).map(|_| rng.random::<i64>() >> rng.random_range(0..64)).collect::<Vec<_>>()
        };
        let (dividends, divisors) =
            ([draw(), vec![1, -1, 1]].concat(), [draw(), vec![200, 200, 0]].concat());
        let formula = Formula::Binary(
            Binary::Divide,
            Formula::Argument(0).into(),
            Formula::Argument(1).into(),
        );
        let exact = Exact {
            formula: formula.into(),
            output: DataType::Decimal128(38, 2),
            subject: "x".into(),
        };
        let arrays = [&dividends, &divisors]
            .map(|values| Arc::new(Int64Array::from(values.clone())) as ArrayRef);

        let hundredths = exact.evaluate(&arrays, dividends.len()).unwrap();

        for ((a, b), got) in
            dividends.into_iter().zip(divisors).zip(hundredths.as_primitive::<Decimal128Type>())
        {
            let (a, b) = (i128::from(a), i128::from(b));
            let expected = (b != 0)
                .then(|| (200 * a.abs() + b.abs()) / (2 * b.abs()) * a.signum() * b.signum());
            assert_eq!(got, expected, "{a} / {b}");
        }
    }
}

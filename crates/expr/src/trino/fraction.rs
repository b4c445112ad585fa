//! A formula as a fraction of whole decimals, rounded once. Trino fails a value that outgrows them.

use arrow::datatypes::DataType;

use super::{Inexact, MOST_BYTES, Sql, inexact, type_name};
use crate::exact::{Binary, Exact, Formula, Unary};

/// The numerator is null where the value is. Elsewhere the denominator is positive.
#[derive(Clone)]
struct Fraction {
    numerator: String,
    denominator: String,
}

const ONE: &str = "DECIMAL '1'";

fn whole(value: impl std::fmt::Display) -> String {
    format!("CAST({value} AS decimal(38, 0))")
}

fn ten_to(power: u8) -> String {
    format!("DECIMAL '1{}'", "0".repeat(power.into()))
}

fn times(a: &str, b: &str) -> String {
    match (a, b) {
        (ONE, other) | (other, ONE) => other.to_owned(),
        _ => format!("({a} * {b})"),
    }
}

pub(super) fn sql(exact: &Exact, arguments: &[(String, DataType)]) -> Sql {
    let value = Fraction::of(&exact.formula, arguments)?;
    let value = match exact.output {
        DataType::Decimal128(_, places @ 1..) => {
            let zeros = "0".repeat(places as usize - 1);
            format!("{} * DECIMAL '0.{zeros}1'", value.units(places as u8))
        }
        _ => value.units(0),
    };
    Ok(format!("CAST({value} AS {})", type_name(&exact.output)?))
}

impl Fraction {
    fn decimal(units: String, places: u8) -> Self {
        Self { numerator: units, denominator: ten_to(places) }
    }

    fn of(formula: &Formula, arguments: &[(String, DataType)]) -> Result<Self, Inexact> {
        let of = |part: &Formula| Self::of(part, arguments);
        let value = match formula {
            Formula::Argument(position) => match &arguments[*position] {
                (value, DataType::Decimal128(_, places)) => {
                    Self::decimal(whole(times(value, &ten_to(*places as u8))), *places as u8)
                }
                (value, _) => Self::decimal(whole(value), 0),
            },
            Formula::Constant(digits, places) => {
                Self::decimal(whole(format!("'{digits}'")), *places)
            }
            Formula::Null => Self::decimal(whole("NULL"), 0),
            Formula::Unary(operation, value) => of(value)?.unary(*operation),
            Formula::Binary(operation, a, b) => of(a)?.binary(*operation, of(b)?),
            Formula::If(condition, then, otherwise) => {
                of(then)?.unless_false(&arguments[*condition].0, of(otherwise)?)
            }
        };
        if value.numerator.len() + value.denominator.len() > MOST_BYTES {
            return inexact("so deep a formula");
        }
        Ok(value)
    }

    fn unless_false(self, condition: &str, otherwise: Self) -> Self {
        let choose =
            |a: String, b: String| if a == b { a } else { format!("IF({condition}, {a}, {b})") };
        Self {
            numerator: choose(self.numerator, otherwise.numerator),
            denominator: choose(self.denominator, otherwise.denominator),
        }
    }

    /// Only what divides evenly is divided, since versions of Trino round a quotient differently.
    fn floor(&self) -> String {
        let Self { numerator: n, denominator: d } = self;
        whole(format!("({n} - mod(mod({n}, {d}) + {d}, {d})) / {d}"))
    }

    /// In units of 10^-`places`, rounded half away from zero.
    fn units(&self, places: u8) -> String {
        let Self { numerator: n, denominator: d } = self;
        if *d == ten_to(places) {
            return n.clone();
        }
        let (half_up, double) =
            (format!("(2 * abs({}) + {d})", times(n, &ten_to(places))), format!("(2 * {d})"));
        whole(format!("sign({n}) * (({half_up} - mod({half_up}, {double})) / {double})"))
    }

    fn unary(self, operation: Unary) -> Self {
        match operation {
            Unary::Negate => Self { numerator: format!("(-{})", self.numerator), ..self },
            Unary::Abs => Self { numerator: format!("abs({})", self.numerator), ..self },
            Unary::Floor => Self::decimal(self.floor(), 0),
            Unary::Ceil => self.unary(Unary::Negate).unary(Unary::Floor).unary(Unary::Negate),
            Unary::Round(places) => Self::decimal(self.units(places), places),
        }
    }

    fn binary(self, operation: Binary, other: Self) -> Self {
        let (own_times_other, other_times_own) = (
            times(&self.numerator, &other.denominator),
            times(&other.numerator, &self.denominator),
        );
        let both = times(&whole(&self.denominator), &other.denominator);
        let (a, b, common) = match self.denominator == other.denominator {
            true => (&self.numerator, &other.numerator, &self.denominator),
            false => (&own_times_other, &other_times_own, &both),
        };
        let is_first = |comparison| format!("{} IS NULL OR {a} {comparison} {b}", other.numerator);
        let (numerator, denominator) = match operation {
            Binary::Add => (format!("({a} + {b})"), common.clone()),
            Binary::Subtract => (format!("({a} - {b})"), common.clone()),
            Binary::Multiply => (times(&self.numerator, &other.numerator), both),
            Binary::Divide => {
                let sign = format!("sign(nullif({}, 0))", other.numerator);
                (times(&own_times_other, &sign), format!("nullif(abs({other_times_own}), 0)"))
            }
            Binary::NullIf => {
                (format!("IF({a} = {b}, NULL, {})", self.numerator), self.denominator)
            }
            Binary::Coalesce | Binary::Greatest | Binary::Least => {
                let condition = match operation {
                    Binary::Greatest => is_first(">="),
                    Binary::Least => is_first("<="),
                    _ => format!("{} IS NOT NULL", self.numerator),
                };
                return self.unless_false(&condition, other);
            }
        };
        Self { numerator, denominator }
    }
}

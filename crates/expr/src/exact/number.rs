//! The kinds of number that a formula is computed in.

use arrow::datatypes::{ArrowNativeTypeOp, i256};

use super::{Binary, Unary};

#[derive(Debug)]
pub(super) struct Overflow;

pub(super) trait Number: Copy {
    fn of_decimal(digits: i128, places: u8) -> Result<Self, Overflow>;
    fn of_float(value: f64) -> Option<Self>;
    fn unary(self, operation: Unary) -> Result<Self, Overflow>;
    fn binary(self, operation: Binary, other: Self) -> Result<Option<Self>, Overflow>;
    /// In units of 10^-`places`, rounded half away from zero.
    fn units(self, places: u8) -> Result<i128, Overflow>;
    fn to_float(self) -> f64;
}

pub(super) trait Integer: ArrowNativeTypeOp + Ord {
    fn of(value: i128) -> Result<Self, Overflow>;
    fn wide(self) -> Result<i128, Overflow>;
    fn float(self) -> f64;
    fn plus(self, other: Self) -> Result<Self, Overflow>;
    fn times(self, other: Self) -> Result<Self, Overflow>;
    fn negated(self) -> Result<Self, Overflow>;

    #[inline(always)]
    fn ten_to(power: u8) -> Result<Self, Overflow> {
        const POWERS: [i128; 39] = {
            let (mut powers, mut power) = ([1; 39], 1);
            while power < powers.len() {
                powers[power] = powers[power - 1] * 10;
                power += 1;
            }
            powers
        };
        Self::of(*POWERS.get(usize::from(power)).ok_or(Overflow)?)
    }
}

macro_rules! checked_arithmetic {
    () => {
        #[inline(always)]
        fn plus(self, other: Self) -> Result<Self, Overflow> {
            self.checked_add(other).ok_or(Overflow)
        }

        #[inline(always)]
        fn times(self, other: Self) -> Result<Self, Overflow> {
            self.checked_mul(other).ok_or(Overflow)
        }

        #[inline(always)]
        fn negated(self) -> Result<Self, Overflow> {
            self.checked_neg().ok_or(Overflow)
        }
    };
}

impl Integer for i64 {
    checked_arithmetic!();

    #[inline(always)]
    fn of(value: i128) -> Result<Self, Overflow> {
        value.try_into().or(Err(Overflow))
    }

    #[inline(always)]
    fn wide(self) -> Result<i128, Overflow> {
        Ok(self.into())
    }

    fn float(self) -> f64 {
        self as f64
    }
}

impl Integer for i256 {
    checked_arithmetic!();

    fn of(value: i128) -> Result<Self, Overflow> {
        Ok(Self::from_i128(value))
    }

    fn wide(self) -> Result<i128, Overflow> {
        self.to_i128().ok_or(Overflow)
    }

    fn float(self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }
}

/// The denominator is positive.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fraction<I>(I, I);

impl<I: Integer> Fraction<I> {
    /// Both numerators over one denominator.
    #[inline(always)]
    fn aligned(self, other: Self) -> Result<(I, I, I), Overflow> {
        if self.1 == other.1 {
            return Ok((self.0, other.0, self.1));
        }
        Ok((self.0.times(other.1)?, other.0.times(self.1)?, self.1.times(other.1)?))
    }

    fn floor(self) -> I {
        let whole = self.0.div_wrapping(self.1);
        if self.0.mod_wrapping(self.1) < I::ZERO { whole.sub_wrapping(I::ONE) } else { whole }
    }

    #[inline(always)]
    fn rounded(self, places: u8) -> Result<I, Overflow> {
        let scaled = self.0.times(I::ten_to(places)?)?;
        if self.1 == I::ONE {
            return Ok(scaled);
        }
        let size = if scaled < I::ZERO { scaled.negated()? } else { scaled };
        let (whole, rest) = (size.div_wrapping(self.1), size.mod_wrapping(self.1));
        let size = if rest >= self.1.sub_wrapping(rest) { whole.plus(I::ONE)? } else { whole };
        if scaled < I::ZERO { size.negated() } else { Ok(size) }
    }
}

impl<I: Integer> Number for Fraction<I> {
    #[inline(always)]
    fn of_decimal(digits: i128, places: u8) -> Result<Self, Overflow> {
        Ok(Self(I::of(digits)?, I::ten_to(places)?))
    }

    fn of_float(_: f64) -> Option<Self> {
        unreachable!("a formula with a float is computed in floats")
    }

    fn unary(self, operation: Unary) -> Result<Self, Overflow> {
        let negated = || Ok(Self(self.0.negated()?, self.1));
        match operation {
            Unary::Abs if self.0 >= I::ZERO => Ok(self),
            Unary::Negate | Unary::Abs => negated(),
            Unary::Floor => Ok(Self(self.floor(), I::ONE)),
            Unary::Ceil => Ok(Self(negated()?.floor().negated()?, I::ONE)),
            Unary::Round(places) => Ok(Self(self.rounded(places)?, I::ten_to(places)?)),
        }
    }

    #[inline(always)]
    fn binary(self, operation: Binary, other: Self) -> Result<Option<Self>, Overflow> {
        Ok(Some(match operation {
            Binary::Coalesce => self,
            Binary::Multiply => Self(self.0.times(other.0)?, self.1.times(other.1)?),
            Binary::Divide if other.0 == I::ZERO => return Ok(None),
            Binary::Divide if other.0 < I::ZERO => {
                Self(self.0.times(other.1)?.negated()?, self.1.times(other.0)?.negated()?)
            }
            Binary::Divide => Self(self.0.times(other.1)?, self.1.times(other.0)?),
            _ => {
                let (a, b, denominator) = self.aligned(other)?;
                let numerator = match operation {
                    Binary::Add => a.plus(b)?,
                    Binary::Subtract => a.plus(b.negated()?)?,
                    Binary::Greatest => a.max(b),
                    Binary::Least => a.min(b),
                    _ if a == b => return Ok(None),
                    _ => a,
                };
                Self(numerator, denominator)
            }
        }))
    }

    #[inline(always)]
    fn units(self, places: u8) -> Result<i128, Overflow> {
        self.rounded(places)?.wide()
    }

    fn to_float(self) -> f64 {
        self.0.float() / self.1.float()
    }
}

impl Number for f64 {
    fn of_decimal(digits: i128, places: u8) -> Result<Self, Overflow> {
        Ok(digits as f64 / 10f64.powi(places.into()))
    }

    fn of_float(value: f64) -> Option<Self> {
        Some(value).filter(|value| !value.is_nan())
    }

    fn unary(self, operation: Unary) -> Result<Self, Overflow> {
        match operation {
            Unary::Negate => Ok(-self),
            Unary::Abs => Ok(self.abs()),
            Unary::Floor => Ok(self.floor()),
            Unary::Ceil => Ok(self.ceil()),
            Unary::Round(places) => Self::of_decimal(self.units(places)?, places),
        }
    }

    fn binary(self, operation: Binary, other: Self) -> Result<Option<Self>, Overflow> {
        Ok(match operation {
            Binary::Add => Some(self + other),
            Binary::Subtract => Some(self - other),
            Binary::Multiply => Some(self * other),
            Binary::Divide => (other != 0.0).then(|| self / other),
            Binary::Coalesce => Some(self),
            Binary::NullIf => (self != other).then_some(self),
            Binary::Greatest => Some(self.max(other)),
            Binary::Least => Some(self.min(other)),
        })
    }

    /// Rounds the float as it prints, so that 2.675 gives 2.68.
    fn units(self, places: u8) -> Result<i128, Overflow> {
        let (digits, own) =
            shukei_formats::read::plain_decimal(ryu::Buffer::new().format(self)).ok_or(Overflow)?;
        let power = |exponent: i32| i256::ten_to(exponent.try_into().or(Err(Overflow))?);
        match own {
            ..0 => Fraction(i256::of(digits)?.times(power(-own)?)?, i256::ONE).units(places),
            0..=38 => Fraction(i256::of(digits)?, power(own)?).units(places),
            _ => Ok(0),
        }
    }

    fn to_float(self) -> f64 {
        self
    }
}

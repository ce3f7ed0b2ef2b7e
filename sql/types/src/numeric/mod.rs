//! PostgreSQL's `numeric`: arbitrary precision, a scale per value, NaN and the infinities.

mod array;
mod bytes;
mod text;
mod transcendental;
mod units;

use std::cmp::Ordering;

pub use array::{NumericBuilder, NumericColumn};
pub(crate) use bytes::without_scale;
pub use text::literal_type;
use units::Units;
pub use units::power_of_ten;

use crate::{Error, NumericSize, Result, bail, error};

const INTEGER_DIGITS_MAX: i32 = 131_072;
const SCALE_MAX: i32 = 16_383;
/// Inexact results have at least this many significant digits.
const SIGNIFICANT_DIGITS_MIN: i32 = 16;
const INEXACT_SCALE_MAX: i32 = 1000;

/// Values compare without regard to scale, and NaN is the greatest.
#[derive(Debug, Clone)]
pub struct Numeric {
    class: Class,
    /// The value is `units / 10^scale`. Both are zero unless the class is `Finite`.
    units: Units,
    scale: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    NegativeInfinity,
    Finite,
    Infinity,
    NaN,
}

fn overflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
}

fn division_by_zero() -> Error {
    error!(DIVISION_BY_ZERO, "division by zero")
}

pub(crate) fn field_overflow(NumericSize { precision, scale }: NumericSize) -> Error {
    let digits = i32::from(precision) - i32::from(scale);
    let limit = if digits == 0 { "1".to_owned() } else { format!("10^{digits}") };
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow").with_detail(format!(
        "A field with precision {precision}, scale {scale} must round to an absolute value less than {limit}."
    ))
}

#[allow(clippy::should_implement_trait, reason = "the arithmetic borrows its operands and can fail")]
impl Numeric {
    pub const NAN: Self = Self { class: Class::NaN, units: Units::ZERO, scale: 0 };
    pub const INFINITY: Self = Self { class: Class::Infinity, units: Units::ZERO, scale: 0 };
    pub const NEGATIVE_INFINITY: Self = Self { class: Class::NegativeInfinity, units: Units::ZERO, scale: 0 };

    pub fn zero() -> Self {
        Self::finite(Units::ZERO, 0)
    }

    /// A negative scale is multiplied out.
    #[inline]
    fn finite(units: Units, scale: i32) -> Self {
        let units = if scale < 0 { units.shift(scale.unsigned_abs()) } else { units };
        Self { class: Class::Finite, units, scale: scale.max(0) }
    }

    fn infinity_of_sign(sign: i32) -> Self {
        match sign.cmp(&0) {
            Ordering::Less => Self::NEGATIVE_INFINITY,
            Ordering::Equal => Self::NAN,
            Ordering::Greater => Self::INFINITY,
        }
    }

    #[inline]
    fn within_limits(self) -> Result<Self> {
        // A digit takes over three bits, so most values need no digit count.
        match &self.units {
            Units::Large(units)
                if units.bits() > 3 * INTEGER_DIGITS_MAX as u64 && self.exponent() > INTEGER_DIGITS_MAX =>
            {
                Err(overflow())
            }
            _ if self.scale > SCALE_MAX => Ok(self.round(SCALE_MAX)),
            _ => Ok(self),
        }
    }

    #[inline]
    pub fn from_decimal(units: i128, scale: i8) -> Self {
        Self::finite(Units::Small(units), scale.into())
    }

    /// The value in units of `10^-scale`, rounded, if it is finite and 128 bits hold it.
    #[inline]
    pub fn to_decimal(&self, scale: i8) -> Option<i128> {
        if let (Class::Finite, Units::Small(units), true) = (self.class, &self.units, self.scale == i32::from(scale)) {
            return Some(*units);
        }
        match self.round(scale.into()).units {
            Units::Small(units) if self.is_finite() => Some(units),
            _ => None,
        }
    }

    pub fn scale(&self) -> i32 {
        self.scale
    }

    #[inline]
    pub fn is_finite(&self) -> bool {
        self.class == Class::Finite
    }

    pub fn is_nan(&self) -> bool {
        self.class == Class::NaN
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.is_finite() && self.units == Units::ZERO
    }

    pub fn is_integral(&self) -> bool {
        self.trunc(0) == *self
    }

    /// -1, 0 or 1; 0 for NaN.
    #[inline]
    pub fn signum(&self) -> i32 {
        match self.class {
            Class::NegativeInfinity => -1,
            Class::Infinity => 1,
            Class::Finite | Class::NaN => self.units.signum(),
        }
    }

    /// The `n` for which `10^(n-1) <= |self| < 10^n`.
    pub fn exponent(&self) -> i32 {
        self.units.with_digits(|digits| digits.len() as i32) - self.scale
    }

    /// The position and value of the first digit in base 10,000, on which PostgreSQL's result scales depend.
    fn leading_group(&self) -> (i32, u32) {
        if self.units == Units::ZERO {
            return (0, 0);
        }
        if let Units::Small(units) = self.units
            && let Ok(units) = u64::try_from(units.unsigned_abs())
        {
            let group = (units.ilog10() as i32 - self.scale).div_euclid(4);
            let places = self.scale + 4 * group;
            let power = 10u64.pow(places.unsigned_abs());
            return (group, if places < 0 { units * power } else { units / power } as u32);
        }
        self.units.with_digits(|digits| {
            let position = digits.len() as i32 - self.scale - 1;
            let padded = digits.iter().chain(b"000").take(position.rem_euclid(4) as usize + 1);
            (position.div_euclid(4), padded.fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')))
        })
    }

    /// Both values in units of the finer scale, and that scale.
    #[inline]
    fn align(&self, other: &Self) -> (Units, Units, i32) {
        let scale = self.scale.max(other.scale);
        (self.units.shift((scale - self.scale) as u32), other.units.shift((scale - other.scale) as u32), scale)
    }

    pub fn neg(&self) -> Self {
        if self.is_finite() {
            Self::finite(self.units.neg(), self.scale)
        } else {
            Self::infinity_of_sign(-self.signum())
        }
    }

    pub fn abs(&self) -> Self {
        if self.signum() < 0 { self.neg() } else { self.clone() }
    }

    pub fn add(&self, other: &Self) -> Result<Self> {
        Ok(match (self.class, other.class) {
            (Class::Finite, Class::Finite) => {
                let (left, right, scale) = self.align(other);
                Self::finite(left.add(&right), scale).within_limits()?
            }
            (Class::Finite, _) => other.clone(),
            (left, right) if left == right || right == Class::Finite => self.clone(),
            _ => Self::NAN,
        })
    }

    /// Like [`Numeric::add`], and quick for the values of one column, which mostly share a scale.
    #[inline]
    pub fn accumulate(&mut self, other: &Self) -> Result<()> {
        if let (Units::Small(total), Units::Small(units)) = (&mut self.units, &other.units)
            && (self.class, other.class, self.scale) == (Class::Finite, Class::Finite, other.scale)
            && let Some(sum) = total.checked_add(*units)
        {
            *total = sum;
            return Ok(());
        }
        self.add(other).map(|sum| *self = sum)
    }

    pub fn sub(&self, other: &Self) -> Result<Self> {
        self.add(&other.neg())
    }

    pub fn mul(&self, other: &Self) -> Result<Self> {
        if !self.is_finite() || !other.is_finite() {
            return Ok(Self::infinity_of_sign(self.signum() * other.signum()));
        }
        Self::finite(self.units.mul(&other.units), self.scale + other.scale).within_limits()
    }

    /// The quotient, at the scale that PostgreSQL chooses.
    pub fn div(&self, other: &Self) -> Result<Self> {
        self.div_to_scale(other, self.quotient_scale(other))
    }

    pub fn quotient_scale(&self, divisor: &Self) -> i32 {
        let ((weight, first), (divisor_weight, divisor_first)) = (self.leading_group(), divisor.leading_group());
        let quotient_weight = weight - divisor_weight - i32::from(first <= divisor_first);
        inexact_scale(quotient_weight * 4, self.scale.max(divisor.scale))
    }

    pub fn div_to_scale(&self, other: &Self, scale: i32) -> Result<Self> {
        self.divide(other, scale, Units::div_round)
    }

    /// The quotient without its fraction.
    pub fn div_trunc(&self, other: &Self) -> Result<Self> {
        self.divide(other, 0, Units::div_trunc)
    }

    #[inline]
    fn divide(&self, other: &Self, scale: i32, divide: fn(&Units, &Units) -> Units) -> Result<Self> {
        match (self.class, other.class) {
            (Class::NaN, _) | (_, Class::NaN) => Ok(Self::NAN),
            _ if other.is_zero() => Err(division_by_zero()),
            (Class::Finite, Class::Finite) => {
                let places = scale + other.scale - self.scale;
                let dividend = self.units.shift(places.max(0) as u32);
                let divisor = other.units.shift((-places).max(0) as u32);
                Self::finite(divide(&dividend, &divisor), scale).within_limits()
            }
            (Class::Finite, _) => Ok(Self::zero()),
            (_, Class::Finite) => Ok(Self::infinity_of_sign(self.signum() * other.signum())),
            _ => Ok(Self::NAN),
        }
    }

    pub fn rem(&self, other: &Self) -> Result<Self> {
        match (self.class, other.class) {
            (Class::NaN, _) | (_, Class::NaN) => Ok(Self::NAN),
            _ if other.is_zero() => Err(division_by_zero()),
            (Class::Finite, Class::Finite) => {
                let (left, right, scale) = self.align(other);
                Ok(Self::finite(left.rem(&right), scale))
            }
            (Class::Finite, _) => Ok(self.clone()),
            _ => Ok(Self::NAN),
        }
    }

    /// Rounds halves away from zero. A negative scale rounds to tens, hundreds and so on.
    pub fn round(&self, scale: i32) -> Self {
        self.rescale(scale, Units::div_round)
    }

    pub fn trunc(&self, scale: i32) -> Self {
        self.rescale(scale, Units::div_trunc)
    }

    #[inline]
    fn rescale(&self, scale: i32, divide: fn(&Units, &Units) -> Units) -> Self {
        let scale = scale.clamp(-INTEGER_DIGITS_MAX - 1, SCALE_MAX);
        if !self.is_finite() {
            self.clone()
        } else if scale >= self.scale {
            Self::finite(self.units.shift((scale - self.scale) as u32), scale)
        } else {
            Self::finite(divide(&self.units, &Units::power_of_ten((self.scale - scale) as u32)), scale)
        }
    }

    pub fn floor(&self, scale: i32) -> Self {
        self.rescale(scale, |units, divisor| {
            let quotient = units.div_trunc(divisor);
            if units.rem(divisor).signum() < 0 { quotient.add(&Units::Small(-1)) } else { quotient }
        })
    }

    pub fn ceil(&self, scale: i32) -> Self {
        self.neg().floor(scale).neg()
    }

    /// The same value without zeros at the end of its fraction.
    pub fn trim_scale(&self) -> Self {
        if self.is_zero() {
            return Self::zero();
        }
        let zeros = self.units.with_digits(|digits| digits.iter().rev().take_while(|digit| **digit == b'0').count());
        self.trunc((self.scale - zeros as i32).max(0))
    }

    /// Rounds to a declared size, or fails if too many digits are left.
    pub fn fit(&self, size: NumericSize) -> Result<Self> {
        let rounded = self.round(size.scale.into());
        match self.class {
            Class::NaN => Ok(rounded),
            Class::Finite
                if rounded.is_zero() || rounded.exponent() <= i32::from(size.precision) - i32::from(size.scale) =>
            {
                Ok(rounded)
            }
            _ => Err(field_overflow(size)),
        }
    }

    /// The nearest integer, for a cast to the type called `target`.
    pub fn to_integer(&self, target: &str) -> Result<i128> {
        match self.class {
            Class::Finite => {
                self.to_decimal(0).ok_or_else(|| error!(NUMERIC_VALUE_OUT_OF_RANGE, "{target} out of range"))
            }
            Class::NaN => bail!(FEATURE_NOT_SUPPORTED, "cannot convert NaN to {target}"),
            _ => bail!(FEATURE_NOT_SUPPORTED, "cannot convert infinity to {target}"),
        }
    }
}

/// The scale of an inexact result with about `integer_digits` digits before the point.
fn inexact_scale(integer_digits: i32, operand_scale: i32) -> i32 {
    (SIGNIFICANT_DIGITS_MIN - integer_digits).max(operand_scale).clamp(0, INEXACT_SCALE_MAX)
}

impl Default for Numeric {
    fn default() -> Self {
        Self::zero()
    }
}

impl From<i128> for Numeric {
    fn from(value: i128) -> Self {
        Self::from_decimal(value, 0)
    }
}

impl From<i64> for Numeric {
    fn from(value: i64) -> Self {
        i128::from(value).into()
    }
}

impl From<i32> for Numeric {
    fn from(value: i32) -> Self {
        i128::from(value).into()
    }
}

impl From<u64> for Numeric {
    fn from(value: u64) -> Self {
        i128::from(value).into()
    }
}

impl Ord for Numeric {
    fn cmp(&self, other: &Self) -> Ordering {
        self.class.cmp(&other.class).then_with(|| {
            let (left, right, _) = self.align(other);
            left.compare(&right)
        })
    }
}

impl PartialOrd for Numeric {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numeric {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Numeric {}

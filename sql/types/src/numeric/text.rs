//! Numerics as text and as floats.

use std::fmt;

use super::{Class, INTEGER_DIGITS_MAX, Numeric, SCALE_MAX, Units, overflow, power_of_ten};
use crate::codec::{invalid_text, parse_wide_integer, strip_digit_separators, trim_space};
use crate::{Result, Type};

/// The type of a number literal: the narrowest of `integer`, `bigint` and `numeric` that holds it.
pub fn literal_type(text: &str) -> Result<Type> {
    Ok(match parse_wide_integer(text) {
        Some(value) if i32::try_from(value).is_ok() => Type::Integer,
        Some(value) if i64::try_from(value).is_ok() => Type::BigInt,
        _ => Numeric::parse(text).map(|_| Type::NUMERIC)?,
    })
}

impl Numeric {
    pub fn parse(text: &str) -> Result<Self> {
        let trimmed = trim_space(text);
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let magnitude = if let Some(value) = Self::parse_unsigned(unsigned) {
            value?
        } else if unsigned.eq_ignore_ascii_case("infinity") || unsigned.eq_ignore_ascii_case("inf") {
            Self::INFINITY
        } else if trimmed.eq_ignore_ascii_case("nan") {
            Self::NAN
        } else {
            return parse_wide_integer(trimmed).map(Self::from).ok_or_else(|| invalid_text("numeric", text));
        };
        Ok(if trimmed.starts_with('-') { magnitude.neg() } else { magnitude })
    }

    /// `None` if the text is not digits with an optional point and exponent.
    fn parse_unsigned(text: &str) -> Option<Result<Self>> {
        let text = strip_digit_separators(text, 10)?;
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i64>().ok()?),
            None => (&*text, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let scale = (fraction.len() as i64).saturating_sub(exponent);
        let significant = digits.clone().skip_while(|digit| *digit == b'0').count() as i64;
        if scale > SCALE_MAX.into() || significant.saturating_sub(scale) > INTEGER_DIGITS_MAX.into() {
            return Some(Err(overflow()));
        }
        Some(Ok(Self::finite(Units::from_digits(digits.map(|digit| digit - b'0')), scale as i32)))
    }

    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self.class {
            Class::NaN => out.extend_from_slice(b"NaN"),
            Class::Infinity => out.extend_from_slice(b"Infinity"),
            Class::NegativeInfinity => out.extend_from_slice(b"-Infinity"),
            Class::Finite => self.units.with_digits(|digits| {
                if self.signum() < 0 {
                    out.push(b'-');
                }
                let scale = self.scale as usize;
                let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
                out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
                if scale > 0 {
                    out.push(b'.');
                    out.resize(out.len() + scale - fraction.len(), b'0');
                    out.extend_from_slice(fraction);
                }
            }),
        }
    }

    /// Keeps the 15 digits that every `double precision` has, as PostgreSQL's cast does.
    pub fn from_f64(value: f64) -> Self {
        Self::from_float(value, f64::DIGITS as usize)
    }

    pub fn from_f32(value: f32) -> Self {
        Self::from_float(value.into(), f32::DIGITS as usize)
    }

    fn from_float(value: f64, digits: usize) -> Self {
        // Rounding the shortest spelling is quicker, and the same unless it ends in the half that decides.
        let shortest =
            Self::parse(ryu::Buffer::new().format(value)).ok().filter(|_| value.is_normal()).filter(|number| {
                let is_half = |all: &[u8]| {
                    all.get(digits..)
                        .is_some_and(|rest| rest.starts_with(b"5") && rest[1..].iter().all(|it| *it == b'0'))
                };
                !number.units.with_digits(is_half)
            });
        let rounded = match shortest {
            Some(number) => Ok(number.round(digits as i32 - number.exponent())),
            None => Self::parse(&format!("{value:.*e}", digits - 1)),
        };
        rounded.map_or(Self::NAN, |number| number.trim_scale())
    }

    /// The nearest float, which is infinite or zero beyond the range of floats.
    pub fn to_f64(&self) -> f64 {
        // One division of two exact floats is correctly rounded.
        const EXACT_UNITS_MAX: u128 = 1 << f64::MANTISSA_DIGITS;
        const EXACT_POWER_MAX: i32 = 22;
        match (&self.units, power_of_ten(self.scale as u32)) {
            (Units::Small(units), Some(power))
                if self.is_finite() && units.unsigned_abs() <= EXACT_UNITS_MAX && self.scale <= EXACT_POWER_MAX =>
            {
                *units as i64 as f64 / power as f64
            }
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

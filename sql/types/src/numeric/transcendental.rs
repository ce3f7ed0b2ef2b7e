//! Roots, logarithms and powers, at the result scales that PostgreSQL chooses.
//!
//! They are computed in fixed point, with guard digits, and then rounded once.

use std::f64::consts::{LN_10, LOG10_E};

use num_bigint::BigInt;
use num_traits::{Signed, Zero};

use super::units::big_power_of_ten;
use super::{Class, INEXACT_SCALE_MAX, INTEGER_DIGITS_MAX, Numeric, Units, inexact_scale, overflow};
use crate::{Result, bail};

const GUARD_DIGITS: i32 = 24;
/// `exp` overflows from here on.
const EXP_ARGUMENT_MAX: f64 = 6000.0;
/// Integer powers with up to this many digits are computed exactly.
const EXACT_POWER_DIGITS_MAX: i64 = 300_000;

/// Arithmetic on integers that stand for multiples of `10^-scale`.
struct FixedPoint {
    scale: i32,
    one: BigInt,
}

impl FixedPoint {
    fn with_digits(digits: i32) -> Self {
        let scale = digits.max(0) + GUARD_DIGITS;
        Self { scale, one: big_power_of_ten(scale as u32) }
    }

    /// The units of `value * 10^places`.
    fn units(&self, value: &Numeric, places: i32) -> BigInt {
        let shift = self.scale + places - value.scale;
        let power = big_power_of_ten(shift.unsigned_abs());
        if shift >= 0 { &*value.units.big() * power } else { &*value.units.big() / power }
    }

    fn round(&self, units: BigInt, scale: i32) -> Result<Numeric> {
        Numeric::finite(units.into(), self.scale).round(scale).within_limits()
    }

    fn ln(&self, value: &Numeric) -> BigInt {
        let exponent = value.exponent() - 1;
        let mantissa = self.ln_near_one(self.units(value, -exponent));
        if exponent == 0 { mantissa } else { mantissa + self.ln_near_one(&self.one * 10) * exponent }
    }

    /// Takes roots until the series `2 * (z + z^3/3 + ...)`, with `z = (x - 1) / (x + 1)`, converges quickly.
    fn ln_near_one(&self, mut x: BigInt) -> BigInt {
        const ROOTS: u32 = 6;
        for _ in 0..ROOTS {
            x = (x * &self.one).sqrt();
        }
        let mut power = (&x - &self.one) * &self.one / (&x + &self.one);
        let square = &power * &power / &self.one;
        let (mut sum, mut divisor) = (BigInt::zero(), 1u32);
        while !power.is_zero() {
            sum += &power / divisor;
            power = power * &square / &self.one;
            divisor += 2;
        }
        sum << (ROOTS + 1)
    }

    /// Halves the argument until Taylor's series converges quickly, and squares the sum as often.
    fn exp(&self, x: &BigInt) -> BigInt {
        let halvings = (x.bits() + 8).saturating_sub(self.one.bits());
        let reduced = x.abs() >> halvings;
        let (mut sum, mut term, mut divisor) = (BigInt::zero(), self.one.clone(), 1u32);
        while !term.is_zero() {
            sum += &term;
            term = term * &reduced / &self.one / divisor;
            divisor += 1;
        }
        for _ in 0..halvings {
            sum = &sum * &sum / &self.one;
        }
        if x.is_negative() { &self.one * &self.one / sum } else { sum }
    }
}

impl Numeric {
    pub fn sqrt(&self) -> Result<Self> {
        self.sqrt_to_scale(inexact_scale(self.leading_group().0 * 2 + 1, self.scale))
    }

    pub fn sqrt_to_scale(&self, scale: i32) -> Result<Self> {
        if self.signum() < 0 {
            bail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "cannot take square root of a negative number");
        }
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let fixed = FixedPoint::with_digits(scale);
        fixed.round(fixed.units(self, fixed.scale).sqrt(), scale)
    }

    pub fn exp(&self) -> Result<Self> {
        match self.class {
            Class::Finite => {}
            Class::NegativeInfinity => return Ok(Self::zero()),
            _ => return Ok(self.clone()),
        }
        let digits = self.to_f64() * LOG10_E;
        let scale = inexact_scale(digits.clamp(-EXP_ARGUMENT_MAX, EXP_ARGUMENT_MAX) as i32, self.scale);
        Self::exponential(digits, scale, |fixed| fixed.units(self, 0), 0)
    }

    /// `e` to a power, given about how many digits the result has before its point.
    fn exponential(digits: f64, scale: i32, power: impl Fn(&FixedPoint) -> BigInt, extra_digits: i32) -> Result<Self> {
        if digits * LN_10 >= EXP_ARGUMENT_MAX {
            return Err(overflow());
        }
        if digits * LN_10 <= -EXP_ARGUMENT_MAX {
            return Ok(Self::finite(Units::ZERO, scale));
        }
        let fixed = FixedPoint::with_digits(scale + digits.max(0.0) as i32 + extra_digits);
        fixed.round(fixed.exp(&power(&fixed)), scale)
    }

    /// The base-10 logarithm of the magnitude, for values beyond the range of floats too.
    fn approximate_log10(&self) -> f64 {
        let distance = self.abs().sub(&1.into()).map_or(1.0, |distance| distance.to_f64());
        if distance.abs() < 0.1 {
            return distance.ln_1p() * LOG10_E;
        }
        self.units.with_digits(|digits| {
            let leading = &digits[..digits.len().min(f64::DIGITS as usize)];
            let value = leading.iter().fold(0.0, |sum, digit| sum * 10.0 + f64::from(digit - b'0'));
            value.log10() + f64::from((digits.len() - leading.len()) as i32 - self.scale)
        })
    }

    /// The position of the first digit of the natural logarithm.
    fn ln_weight(&self) -> Result<i32> {
        let distance = self.sub(&1.into())?;
        Ok(if distance.is_zero() {
            0
        } else if distance.abs() <= Self::from_decimal(1, 1) {
            distance.exponent() - 1
        } else {
            (self.approximate_log10() * LN_10).abs().log10() as i32
        })
    }

    fn check_logarithm(&self) -> Result<()> {
        if self.is_zero() {
            bail!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of zero");
        }
        if self.signum() < 0 {
            bail!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of a negative number");
        }
        Ok(())
    }

    pub fn ln(&self) -> Result<Self> {
        self.check_logarithm()?;
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let scale = inexact_scale(self.ln_weight()?, self.scale);
        let fixed = FixedPoint::with_digits(scale);
        fixed.round(fixed.ln(self), scale)
    }

    pub fn log(&self, base: &Self) -> Result<Self> {
        if self.is_nan() || base.is_nan() {
            return Ok(Self::NAN);
        }
        base.check_logarithm()?;
        self.check_logarithm()?;
        if !self.is_finite() || !base.is_finite() {
            return self.div(base);
        }
        let (weight, base_weight) = (self.ln_weight()?, base.ln_weight()?);
        let scale = inexact_scale(weight - base_weight, self.scale.max(base.scale));
        let fixed = FixedPoint::with_digits(scale + weight.max(0) + 2 * (-base_weight).max(0));
        Self::finite(fixed.ln(self).into(), 0).div_to_scale(&Self::finite(fixed.ln(base).into(), 0), scale)
    }

    pub fn pow(&self, exponent: &Self) -> Result<Self> {
        if self.is_zero() && exponent.signum() < 0 {
            bail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "zero raised to a negative power is undefined");
        }
        if self.signum() < 0 && !exponent.is_integral() {
            bail!(
                INVALID_ARGUMENT_FOR_POWER_FUNCTION,
                "a negative number raised to a non-integer power yields a complex result"
            );
        }
        if !self.is_finite() || !exponent.is_finite() {
            return self.unbounded_power(exponent);
        }
        let operand_scale = self.scale.max(exponent.scale);
        if self.is_zero() {
            return Ok(Self::from(i32::from(exponent.is_zero())).round(inexact_scale(0, operand_scale)));
        }
        let digits = self.approximate_log10() * exponent.to_f64();
        if digits > INTEGER_DIGITS_MAX.into() {
            return Err(overflow());
        }
        if digits + 1.0 < -f64::from(INEXACT_SCALE_MAX) {
            return Ok(Self::finite(Units::ZERO, INEXACT_SCALE_MAX));
        }
        let scale = inexact_scale(digits as i32, operand_scale);
        if let Some(exact) = self.exact_power(exponent) {
            return if exponent.signum() < 0 {
                Self::from(1).div_to_scale(&exact, scale)
            } else {
                exact.round(scale).within_limits()
            };
        }
        let logarithm = |fixed: &FixedPoint| fixed.ln(&self.abs()) * fixed.units(exponent, 0) / &fixed.one;
        let magnitude = Self::exponential(digits, scale, logarithm, exponent.exponent().clamp(0, INEXACT_SCALE_MAX))?;
        let is_negative = self.signum() < 0 && !exponent.rem(&2.into())?.is_zero();
        Ok(if is_negative { magnitude.neg() } else { magnitude })
    }

    /// With NaN or an infinity, the rules are those of floats. Little matters of the finite operand, and converting it
    /// would lose that: a base's side of 1, and whether an exponent is odd.
    fn unbounded_power(&self, exponent: &Self) -> Result<Self> {
        let stand_in =
            |value: &Self, size: f64| if value.is_finite() { f64::from(value.signum()) * size } else { value.to_f64() };
        let base = stand_in(self, 2f64.powi(self.abs().cmp(&1.into()) as i32));
        let is_odd = exponent.rem(&2.into())?.abs() == 1.into();
        Ok(Self::from_f64(base.powf(stand_in(exponent, if is_odd { 1.0 } else { 2.0 }))))
    }

    /// The power to the magnitude of an integer exponent, unless that has too many digits.
    fn exact_power(&self, exponent: &Self) -> Option<Self> {
        let times = u32::try_from(exponent.abs().to_decimal(0).filter(|_| exponent.is_integral())?).ok()?;
        let digits = self.units.with_digits(<[u8]>::len).max(self.scale as usize) as i64 * i64::from(times);
        (digits <= EXACT_POWER_DIGITS_MAX)
            .then(|| Self::finite(self.units.big().pow(times).into(), self.scale * times as i32))
    }
}

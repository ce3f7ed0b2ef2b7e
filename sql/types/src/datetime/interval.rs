//! Intervals and their arithmetic.

use arrow::datatypes::IntervalMonthDayNano;

use super::{Civil, DAY, SECOND, ZoneClock, checked_timestamp, date_of, is_finite, timestamp_out_of_range};
use crate::{Error, Result, bail, error};

/// Months, days and time are kept apart, as their lengths vary. Arrow's form limits the time to 2,562,047 hours.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

pub(super) fn out_of_range() -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "interval out of range")
}

#[allow(clippy::should_implement_trait, reason = "the arithmetic can fail")]
impl Interval {
    /// The length of a month where months must be compared with days.
    pub const MONTH_DAYS: i64 = 30;

    pub const INFINITY: Self = Self { months: i32::MAX, days: i32::MAX, micros: i64::MAX };
    pub const NEGATIVE_INFINITY: Self = Self { months: i32::MIN, days: i32::MIN, micros: i64::MIN };

    #[inline]
    pub fn is_finite(self) -> bool {
        self != Self::INFINITY && self != Self::NEGATIVE_INFINITY
    }

    /// The infinity with this sign. Zero has none.
    pub fn infinity(sign: i64) -> Result<Self> {
        match sign {
            0 => Err(out_of_range()),
            1.. => Ok(Self::INFINITY),
            _ => Ok(Self::NEGATIVE_INFINITY),
        }
    }

    pub fn new(months: i128, days: i128, micros: i128) -> Result<Self> {
        match (months.try_into(), days.try_into(), micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Self { months, days, micros }),
            _ => Err(out_of_range()),
        }
    }

    pub fn from_micros(micros: i64) -> Self {
        Self { months: 0, days: 0, micros }
    }

    #[inline]
    pub fn from_arrow(value: IntervalMonthDayNano) -> Self {
        let micros = if is_finite(value.nanoseconds) { value.nanoseconds / 1000 } else { value.nanoseconds };
        Self { months: value.months, days: value.days, micros }
    }

    #[inline]
    pub fn to_arrow(self) -> Result<IntervalMonthDayNano> {
        let nanos = self.micros.checked_mul(if self.is_finite() { 1000 } else { 1 }).ok_or_else(out_of_range)?;
        Ok(IntervalMonthDayNano::new(self.months, self.days, nanos))
    }

    fn wide(self) -> (i128, i128, i128) {
        (self.months.into(), self.days.into(), self.micros.into())
    }

    /// The length in microseconds by which intervals compare.
    pub fn span(self) -> i128 {
        let (months, days, micros) = self.wide();
        (months * i128::from(Self::MONTH_DAYS) + days) * i128::from(DAY) + micros
    }

    pub fn add(self, other: Self) -> Result<Self> {
        if !self.is_finite() || !other.is_finite() {
            return Self::infinity(
                [self, other].iter().filter(|it| !it.is_finite()).map(|it| it.micros.signum()).sum(),
            );
        }
        let (left, right) = (self.wide(), other.wide());
        Self::new(left.0 + right.0, left.1 + right.1, left.2 + right.2)
    }

    pub fn neg(self) -> Result<Self> {
        self.times(-1)
    }

    pub fn sub(self, other: Self) -> Result<Self> {
        if !self.is_finite() || !other.is_finite() {
            return if other.is_finite() { Ok(self) } else { self.add(other.neg()?) };
        }
        let (left, right) = (self.wide(), other.wide());
        Self::new(left.0 - right.0, left.1 - right.1, left.2 - right.2)
    }

    pub fn times(self, count: i64) -> Result<Self> {
        if !self.is_finite() {
            return Self::infinity(self.micros.signum() * count.signum());
        }
        let ((months, days, micros), count) = (self.wide(), i128::from(count));
        Self::new(months * count, days * count, micros * count)
    }

    pub fn mul(self, factor: f64) -> Result<Self> {
        self.scale(|part| part * factor)
    }

    pub fn div(self, divisor: f64) -> Result<Self> {
        if divisor == 0.0 {
            bail!(DIVISION_BY_ZERO, "division by zero");
        }
        self.scale(|part| part / divisor)
    }

    /// Fractions of months become days, and fractions of days become time.
    fn scale(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        const DAY_SECONDS: f64 = (DAY / SECOND) as f64;
        if !self.is_finite() || scale(1.0).is_infinite() {
            // Only the sign matters. It is lost where the result has no meaning, as in infinity times zero.
            return Self::infinity(scale(self.span().signum() as f64 * f64::INFINITY) as i64);
        }
        let tidy = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let month_days = tidy(months.fract() * Self::MONTH_DAYS as f64);
        let seconds = tidy((days.fract() + month_days.fract()) * DAY_SECONDS);
        let micros = (scale(self.micros as f64) + seconds % DAY_SECONDS * 1e6).round_ties_even();
        if micros.is_nan() {
            return Err(out_of_range());
        }
        Self::new(
            months as i128,
            (days.trunc() + month_days.trunc() + (seconds / DAY_SECONDS).trunc()) as i128,
            micros as i128,
        )
    }

    /// Turns each 24 hours into a day.
    pub fn justify_hours(self) -> Result<Self> {
        if !self.is_finite() {
            return Ok(self);
        }
        let (months, days, micros) = self.wide();
        let total = days * i128::from(DAY) + micros;
        Self::new(months, total / i128::from(DAY), total % i128::from(DAY))
    }

    /// Turns each 30 days into a month.
    pub fn justify_days(self) -> Result<Self> {
        if !self.is_finite() {
            return Ok(self);
        }
        let ((months, days, micros), month) = (self.wide(), i128::from(Self::MONTH_DAYS));
        let total = months * month + days;
        Self::new(total / month, total % month, micros)
    }

    /// Both of the above, leaving all parts with one sign.
    pub fn justify(self) -> Result<Self> {
        if !self.is_finite() {
            return Ok(self);
        }
        let (days, month) = (self.span() / i128::from(DAY), i128::from(Self::MONTH_DAYS));
        Self::new(days / month, days % month, self.span() % i128::from(DAY))
    }

    /// Adds months and then days on the zone's calendar, and then the time.
    #[inline]
    pub fn add_to(self, mut timestamp: i64, clock: &mut ZoneClock) -> Result<i64> {
        if !self.is_finite() {
            let is_opposite = !is_finite(timestamp) && timestamp != self.micros;
            return if is_opposite { Err(timestamp_out_of_range()) } else { Ok(self.micros) };
        }
        if !is_finite(timestamp) {
            return Ok(timestamp);
        }
        if self.months != 0 {
            let local = clock.to_local(timestamp);
            let start = Civil::from_days(date_of(local)).add_months(self.months).days().checked_mul(DAY);
            timestamp =
                clock.to_instant(checked_timestamp(start.and_then(|start| start.checked_add(local.rem_euclid(DAY))))?);
        }
        if self.days != 0 {
            let local =
                i64::from(self.days).checked_mul(DAY).and_then(|days| days.checked_add(clock.to_local(timestamp)));
            timestamp = clock.to_instant(checked_timestamp(local)?);
        }
        checked_timestamp(timestamp.checked_add(self.micros))
    }
}

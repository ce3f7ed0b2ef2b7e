//! Intervals and their arithmetic.

use arrow::datatypes::IntervalMonthDayNano;

use super::{Civil, DAY, SECOND, ZoneClock, checked_timestamp, date_of, is_finite};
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
        Self { months: value.months, days: value.days, micros: value.nanoseconds / 1000 }
    }

    #[inline]
    pub fn to_arrow(self) -> Result<IntervalMonthDayNano> {
        Ok(IntervalMonthDayNano::new(self.months, self.days, self.micros.checked_mul(1000).ok_or_else(out_of_range)?))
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
        let (left, right) = (self.wide(), other.wide());
        Self::new(left.0 + right.0, left.1 + right.1, left.2 + right.2)
    }

    pub fn neg(self) -> Result<Self> {
        self.times(-1)
    }

    pub fn sub(self, other: Self) -> Result<Self> {
        self.add(other.neg()?)
    }

    pub fn times(self, count: i64) -> Result<Self> {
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
        let (months, days, micros) = self.wide();
        let total = days * i128::from(DAY) + micros;
        Self::new(months, total / i128::from(DAY), total % i128::from(DAY))
    }

    /// Turns each 30 days into a month.
    pub fn justify_days(self) -> Result<Self> {
        let ((months, days, micros), month) = (self.wide(), i128::from(Self::MONTH_DAYS));
        let total = months * month + days;
        Self::new(total / month, total % month, micros)
    }

    /// Both of the above, leaving all parts with one sign.
    pub fn justify(self) -> Result<Self> {
        let (days, month) = (self.span() / i128::from(DAY), i128::from(Self::MONTH_DAYS));
        Self::new(days / month, days % month, self.span() % i128::from(DAY))
    }

    /// Adds months and then days on the zone's calendar, and then the time.
    #[inline]
    pub fn add_to(self, mut timestamp: i64, clock: &mut ZoneClock) -> Result<i64> {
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

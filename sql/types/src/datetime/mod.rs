//! Dates, times and intervals as plain integers, in the proleptic Gregorian calendar.
//!
//! A date is days since 1970 and a timestamp is microseconds since 1970. A *local* timestamp is what a wall clock shows;
//! an *instant* is the same count in UTC. Year 0 is 1 BC.

mod calendar;
mod interval;
mod interval_text;
mod parse;
mod print;
mod zone;

pub use calendar::{Civil, DAY_NAMES, MONTH_NAMES, days_in_month, iso_week, iso_week_start, weekday};
pub use interval::Interval;
pub use interval_text::parse_interval_literal;
pub use parse::{parse_date, parse_time, parse_timestamp, parse_timestamptz, parse_timetz};
pub use print::{write_date, write_offset, write_padded, write_time, write_timestamp, write_timestamptz};
pub use zone::{Zone, ZoneClock};

use crate::{Error, Result, error};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The protocol counts from 2000.
pub(crate) const WIRE_EPOCH_DAYS: i32 = 10_957;
/// Julian day 0, in 4714 BC, is the first date.
pub const JULIAN_EPOCH_DAYS: i32 = -2_440_588;
const DATE_MAX: i32 = 2_145_042_905;
pub const TIMESTAMP_MIN: i64 = JULIAN_EPOCH_DAYS as i64 * DAY;
/// A little below the end of `i64`, so that adding a zone's offset cannot overflow.
const TIMESTAMP_MAX: i64 = i64::MAX - 9 * DAY;

#[inline]
pub fn is_finite_date(days: i32) -> bool {
    days != i32::MIN && days != i32::MAX
}

#[inline]
pub fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

pub fn timestamp_out_of_range() -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "timestamp out of range")
}

/// The result of checked arithmetic, if it is a timestamp.
#[inline]
pub fn checked_timestamp(micros: Option<i64>) -> Result<i64> {
    micros.filter(|micros| (TIMESTAMP_MIN..=TIMESTAMP_MAX).contains(micros)).ok_or_else(timestamp_out_of_range)
}

#[inline]
pub fn checked_date(days: i64) -> Result<i32> {
    let date = i32::try_from(days).ok().filter(|days| (JULIAN_EPOCH_DAYS..=DATE_MAX).contains(days));
    date.ok_or_else(|| error!(DATETIME_FIELD_OVERFLOW, "date out of range"))
}

/// The start of a date.
#[inline]
pub fn midnight(days: i32) -> Result<i64> {
    match days {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => checked_timestamp(i64::from(days).checked_mul(DAY)),
    }
}

/// The date of a local timestamp.
#[inline]
pub fn date_of(timestamp: i64) -> i32 {
    match timestamp {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => timestamp.div_euclid(DAY) as i32,
    }
}

/// The microseconds in the last of so many fractional digits.
pub fn tick(digits: u8) -> i64 {
    10i64.pow(6u32.saturating_sub(digits.into()))
}

/// Rounds a time of day to so many fractional digits.
pub fn round_time(micros: i64, digits: Option<u8>) -> i64 {
    let tick = digits.map_or(1, tick);
    (micros + micros.signum() * (tick / 2)) / tick * tick
}

/// Rounds halves away from the year 2000, as PostgreSQL does.
pub fn round_timestamp(timestamp: i64, digits: Option<u8>) -> i64 {
    let epoch = i64::from(WIRE_EPOCH_DAYS) * DAY;
    if digits.is_some() && is_finite(timestamp) { round_time(timestamp - epoch, digits) + epoch } else { timestamp }
}

/// The latest multiple of `step` that is not after the timestamp.
#[inline]
pub fn floor_timestamp(timestamp: i64, step: i64) -> i64 {
    if is_finite(timestamp) { timestamp.saturating_sub(timestamp.rem_euclid(step)) } else { timestamp }
}

/// The system clock.
pub fn clock_now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

/// A time of day with its offset from UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeTz {
    pub micros: i64,
    /// Seconds east of Greenwich.
    pub offset: i32,
}

impl TimeTz {
    const OFFSET_BITS: u32 = 21;
    const OFFSET_BIAS: i64 = 1 << (Self::OFFSET_BITS - 1);

    /// The time in UTC above the offset, so that packed values sort as PostgreSQL sorts them.
    pub fn pack(self) -> i64 {
        let offset = i64::from(self.offset);
        ((self.micros - offset * SECOND) << Self::OFFSET_BITS) | (Self::OFFSET_BIAS - offset)
    }

    pub fn unpack(packed: i64) -> Self {
        let offset = Self::OFFSET_BIAS - (packed & ((1 << Self::OFFSET_BITS) - 1));
        Self { micros: (packed >> Self::OFFSET_BITS) + offset * SECOND, offset: offset as i32 }
    }
}

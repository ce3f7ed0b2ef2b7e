//! Casts among dates, times and intervals.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int64Type, IntervalMonthDayNanoType};

use super::number;
use crate::datetime::{
    DAY, Interval, SECOND, TimeTz, Zone, checked_timestamp, clock_now, date_of, floor_timestamp, is_finite, midnight,
    round_time, round_timestamp, tick, timestamp_out_of_range,
};
use crate::{DECIMAL_DIGITS_MAX, Format, Result, Type, error};

/// PostgreSQL's types round to their precision, and ClickHouse's cut.
#[inline]
pub(crate) fn fit_timestamp(micros: i64, ty: &Type) -> i64 {
    match *ty {
        Type::DateTime { precision: Some(6..), .. } => micros,
        Type::DateTime { precision, .. } => floor_timestamp(micros, tick(precision.unwrap_or(0))),
        Type::Timestamp(digits) | Type::TimestampTz(digits) => round_timestamp(micros, digits),
        _ => micros,
    }
}

pub(super) fn cast(array: &ArrayRef, from: &Type, to: &Type, format: &Format) -> Result<ArrayRef> {
    let is_instant = |ty: &Type| ty.base() == Type::TIMESTAMPTZ || ty.is_number();
    let zone = to.zone().unwrap_or(format.zone);
    let clock = RefCell::new(zone.clock());
    let source = to_micros(array, from)?;
    let micros = match (is_instant(from), is_instant(to)) {
        _ if zone == Zone::UTC || matches!(to, Type::TimeTz(_)) => source,
        (true, false) => source.unary(|instant| clock.borrow_mut().to_local(instant)),
        (false, true) => source.unary(|local| clock.borrow_mut().to_instant(local)),
        _ => source,
    };
    let is_timestamp = matches!(from.base(), Type::Timestamp(_) | Type::TimestampTz(_));
    let time_of_day =
        |micros: i64| if is_timestamp { is_finite(micros).then(|| micros.rem_euclid(DAY)) } else { Some(micros) };
    let result: Int64Array = match *to {
        Type::Date => return Ok(Arc::new(micros.unary::<_, Date32Type>(date_of))),
        Type::Interval => {
            return Ok(Arc::new(
                micros.try_unary::<_, IntervalMonthDayNanoType, _>(|time| Interval::from_micros(time).to_arrow())?,
            ));
        }
        Type::Time(digits) if matches!(from, Type::TimeTz(_)) => {
            micros.unary(|packed| round_time(TimeTz::unpack(packed).micros, digits))
        }
        Type::Time(digits) => micros.unary_opt(|micros| Some(round_time(time_of_day(micros)?, digits))),
        Type::TimeTz(digits) => micros.unary_opt(|micros| {
            let time = match from {
                Type::TimeTz(_) => TimeTz::unpack(micros),
                Type::Time(_) => TimeTz { micros, offset: zone.offset_at(format.now.unwrap_or_else(clock_now)) },
                _ => TimeTz { micros: time_of_day(zone.to_local(micros))?, offset: zone.offset_at(micros) },
            };
            Some(TimeTz { micros: round_time(time.micros, digits), ..time }.pack())
        }),
        _ if to.is_integer() => {
            let seconds: ArrayRef = Arc::new(micros.unary::<_, Int64Type>(|micros| micros.div_euclid(SECOND)));
            return number::cast(&seconds, &Type::BigInt, to);
        }
        _ if matches!(to.modifier(), -1 | 6) => micros,
        _ => micros.unary(|micros| fit_timestamp(micros, to)),
    };
    Ok(compute::cast(&result, &to.arrow())?)
}

/// Numbers are seconds since 1970. A `timetz` stays packed.
fn to_micros(array: &ArrayRef, from: &Type) -> Result<Int64Array> {
    Ok(match from {
        Type::Date => array.as_primitive::<Date32Type>().try_unary(midnight)?,
        Type::Interval => {
            array.as_primitive::<IntervalMonthDayNanoType>().try_unary(|value| match Interval::from_arrow(value) {
                interval if interval.is_finite() => Ok(interval.micros.rem_euclid(DAY)),
                _ => Err(error!(DATETIME_FIELD_OVERFLOW, "cannot convert infinite interval to time")),
            })?
        }
        Type::Real | Type::Double => {
            let seconds = compute::cast(array, &DataType::Float64)?;
            seconds.as_primitive::<arrow::datatypes::Float64Type>().try_unary(|seconds| {
                checked_timestamp(seconds.is_finite().then(|| (seconds * SECOND as f64).round() as i64))
            })?
        }
        Type::Numeric(_) => {
            let seconds = number::cast(array, from, &Type::decimal(DECIMAL_DIGITS_MAX, 6))
                .map_err(|_| timestamp_out_of_range())?;
            seconds.as_primitive::<Decimal128Type>().try_unary(|micros| checked_timestamp(micros.try_into().ok()))?
        }
        _ if from.is_integer() => {
            let seconds = number::cast(array, from, &Type::BigInt)?;
            seconds.as_primitive::<Int64Type>().try_unary(|seconds| checked_timestamp(seconds.checked_mul(SECOND)))?
        }
        _ => compute::cast(array, &DataType::Int64)?.as_primitive().clone(),
    })
}

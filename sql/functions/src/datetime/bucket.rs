//! Rounding times down: `date_trunc`, `date_bin` and the kernel of ClickHouse's `toStartOf` functions.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use drumlin_types::datetime::{
    Civil, DAY, HOUR, Interval, MINUTE, SECOND, TIMESTAMP_MIN, ZoneClock, checked_timestamp, date_of, is_finite,
};
use drumlin_types::{Result, Type, Zone, bail};

use super::extract::{Field, unsupported_unit};
use super::{constant_interval, in_connection_zone, named_clocks, zone_of, zoned, zoned_monotonic};
use crate::{Call, Function, Registry, Typed, unpack};

/// A division of local time into spans.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Bucket {
    /// Every `step` microseconds, from `origin`.
    Fixed { step: i64, origin: i64 },
    /// Every so many microseconds, afresh from each midnight.
    WithinDay(i64),
    /// Every `step` months, from the month `origin` as [`Civil::months`] counts it.
    Months { step: i64, origin: i64 },
}

impl Bucket {
    pub const WEEK: Bucket = Bucket::Fixed { step: 7 * DAY, origin: 4 * DAY };

    pub const fn every(step: i64) -> Bucket {
        Bucket::Fixed { step, origin: 0 }
    }

    pub const fn months(step: i64) -> Bucket {
        Bucket::Months { step, origin: 0 }
    }

    pub fn of_unit(unit: &str, ty: &Type) -> Result<Bucket> {
        Ok(match Field::parse(unit, ty)? {
            Field::Microsecond => Bucket::every(1),
            Field::Millisecond => Bucket::every(1000),
            Field::Second => Bucket::every(SECOND),
            Field::Minute => Bucket::every(MINUTE),
            Field::Hour => Bucket::every(HOUR),
            Field::Day => Bucket::every(DAY),
            Field::Week => Bucket::WEEK,
            Field::Month => Bucket::months(1),
            Field::Quarter => Bucket::months(3),
            Field::Year => Bucket::months(12),
            Field::Decade => Bucket::months(120),
            Field::Century => Bucket::Months { step: 1200, origin: 12 },
            Field::Millennium => Bucket::Months { step: 12_000, origin: 12 },
            _ => return Err(unsupported_unit(unit, ty)),
        })
    }

    /// The start of the span that holds a finite local time.
    #[inline]
    pub fn start(self, local: i64) -> i64 {
        match self {
            Bucket::Fixed { step, origin } => local.saturating_sub(local.saturating_sub(origin).rem_euclid(step)),
            Bucket::WithinDay(step) => local.saturating_sub(local.rem_euclid(DAY) % step),
            Bucket::Months { step, origin } => {
                let months = Civil::from_days(date_of(local)).months();
                Civil::from_months(months - (months - origin).rem_euclid(step)).days().saturating_mul(DAY)
            }
        }
    }

    /// Counts spans, so that the difference of two numbers is how many starts lie between two times.
    pub fn number(self, local: i64) -> i64 {
        match self {
            Bucket::Fixed { step, origin } => local.saturating_sub(origin).div_euclid(step),
            Bucket::WithinDay(step) => local.div_euclid(step),
            Bucket::Months { step, origin } => (Civil::from_days(date_of(local)).months() - origin).div_euclid(step),
        }
    }

    pub fn is_within_day(self) -> bool {
        matches!(self, Bucket::Fixed { step: ..DAY, .. } | Bucket::WithinDay(_))
    }

    /// A span within a day keeps the offset that the instant has, so a repeated hour is two spans.
    fn start_in_zone(self, instant: i64, clock: &mut ZoneClock) -> i64 {
        if !is_finite(instant) {
            return instant;
        }
        let start = self.start(clock.to_local(instant));
        if self.is_within_day() { start.saturating_sub(clock.offset_at(instant)) } else { clock.to_instant(start) }
    }

    fn starts(self, times: &[i64], zone: Zone) -> Vec<i64> {
        let (Bucket::Fixed { step, origin }, Some(offset)) = (self, zone.fixed_offset()) else {
            return self.starts_on_calendar(times, zone);
        };
        floor_all(times, step, origin - i64::from(offset) * SECOND)
    }

    /// Times that follow each other mostly share a day, and with it any span of whole days.
    fn starts_on_calendar(self, times: &[i64], zone: Zone) -> Vec<i64> {
        let mut clock = zone.clock();
        if self.is_within_day()
            || matches!(self, Bucket::Fixed { step, origin } if step % DAY != 0 || origin % DAY != 0)
        {
            return times.iter().map(|time| self.start_in_zone(*time, &mut clock)).collect();
        }
        let mut last = None;
        let start = |&time: &i64| {
            let day = date_of(clock.to_local(time));
            match last {
                Some((known, start)) if known == day => start,
                _ => last.insert((day, self.start_in_zone(time, &mut clock))).1,
            }
        };
        times.iter().map(start).collect()
    }

    /// Rounds down the timestamps of one argument, where all others are constant.
    fn apply(self, c: &Call, argument: usize, zone: Zone) -> Result<ArrayRef> {
        let times = c.array(argument)?;
        let starts = self.starts(times.as_primitive::<TimestampMicrosecondType>().values(), zone);
        let starts = TimestampMicrosecondArray::new(starts.into(), c.nulls());
        // The first pass has no branches, and also sees what lies under NULLs.
        if starts.values().iter().fold(false, |found, start| found | (*start < TIMESTAMP_MIN)) {
            starts.iter().flatten().try_for_each(|start| checked_start(start).map(|_| ()))?;
        }
        Ok(Arc::new(starts.with_data_type(c.result_type().arrow())))
    }

    /// The start of each time's span in the zone of its type, as a value of type `ty`.
    pub fn call(self, name: &str, time: Typed, ty: Type) -> Typed {
        let function = Function::new(name, move |c| self.apply(c, 0, zone_of(c, 0)));
        zoned_monotonic(function, &time.ty).call([time], ty)
    }

    /// Like [`Bucket::call`], for spans that are counted in UTC.
    pub fn call_without_zone(self, name: &str, time: Typed, ty: Type) -> Typed {
        Function::new(name, move |c| self.apply(c, 0, Zone::UTC)).monotonic().call([time], ty)
    }
}

/// A span can start before the first timestamp.
fn checked_start(start: i64) -> Result<i64> {
    if is_finite(start) { checked_timestamp(Some(start)) } else { Ok(start) }
}

/// Multiplies by the step's reciprocal, which is several times faster than dividing.
fn floor_all(times: &[i64], step: i64, origin: i64) -> Vec<i64> {
    // Adding this makes every timestamp positive, and the origin a multiple of the step.
    const LIFT: i64 = 1 << 60;
    let lift = LIFT as u64 + (-i128::from(origin) - i128::from(LIFT)).rem_euclid(step.into()) as u64;
    let (step, reciprocal) = (step as u64, u64::MAX / step as u64);
    let floor = |&time: &i64| {
        let lifted = (time as u64).wrapping_add(lift);
        let rest = lifted - ((u128::from(lifted) * u128::from(reciprocal)) >> 64) as u64 * step;
        if is_finite(time) { time.wrapping_sub(if rest >= step { rest - step } else { rest } as i64) } else { time }
    };
    times.iter().map(floor).collect()
}

pub(super) fn register(r: &mut Registry) {
    for ty in ["timestamp", "timestamptz"] {
        r.rewrite(&format!("date_trunc(text, {ty}) -> {ty}"), |args| {
            let [unit, time] = unpack(args)?;
            truncate(unit, in_connection_zone(time))
        });
        r.rewrite(&format!("date_bin(interval, {ty}, {ty}) -> {ty}"), bin);
    }
    r.function("date_trunc(text, timestamptz, text) -> timestamptz", |c| {
        if let (Some(unit), Some(zone)) = (c.constant::<&str>(0)?, c.constant::<&str>(2)?) {
            return Bucket::of_unit(unit, c.result_type())?.apply(c, 1, Zone::parse(zone)?);
        }
        let mut clock = named_clocks();
        c.map3(|unit: &str, instant: i64, zone: &str| -> Result<i64> {
            checked_start(Bucket::of_unit(unit, c.result_type())?.start_in_zone(instant, clock.get(zone)?))
        })
    });
    r.function("date_trunc(text, interval) -> interval", |c| c.map2(truncate_interval));
}

pub(super) fn truncate(unit: Typed, time: Typed) -> Result<Typed> {
    let ty = time.ty.clone();
    if let Some(unit) = unit.constant_text() {
        let (bucket, name) = (Bucket::of_unit(unit, &ty)?, format!("date_trunc_{}", unit.to_ascii_lowercase()));
        return Ok(bucket.call(&name, time, ty));
    }
    let function = Function::new("date_trunc", |c| {
        if let Some(unit) = c.constant::<&str>(0)? {
            return Bucket::of_unit(unit, c.result_type())?.apply(c, 1, zone_of(c, 1));
        }
        let mut clock = zone_of(c, 1).clock();
        c.map2(|unit: &str, time: i64| {
            checked_start(Bucket::of_unit(unit, c.result_type())?.start_in_zone(time, &mut clock))
        })
    });
    Ok(zoned(function, &ty).call([unit, time], ty))
}

fn truncate_interval(unit: &str, interval: Interval) -> Result<Interval> {
    Ok(match Bucket::of_unit(unit, &Type::Interval)? {
        bucket if !interval.is_finite() && bucket != Bucket::WEEK => interval,
        Bucket::Months { step, .. } => {
            Interval { months: interval.months - interval.months % step as i32, days: 0, micros: 0 }
        }
        Bucket::Fixed { step: DAY, .. } => Interval { micros: 0, ..interval },
        Bucket::Fixed { step: step @ ..DAY, .. } => Interval { micros: interval.micros / step * step, ..interval },
        _ => return Err(unsupported_unit(unit, &Type::Interval)),
    })
}

fn bins(stride: Interval, origin: i64) -> Result<Bucket> {
    if !stride.is_finite() {
        bail!(DATETIME_FIELD_OVERFLOW, "timestamps cannot be binned into infinite intervals");
    }
    if stride.months != 0 {
        bail!(FEATURE_NOT_SUPPORTED, "timestamps cannot be binned into intervals containing months or years");
    }
    match i64::try_from(stride.span()) {
        _ if !is_finite(origin) => bail!(DATETIME_FIELD_OVERFLOW, "origin out of range"),
        Ok(step @ 1..) => Ok(Bucket::Fixed { step, origin: origin.rem_euclid(step) }),
        _ => bail!(DATETIME_FIELD_OVERFLOW, "stride must be greater than zero"),
    }
}

fn bin(args: Vec<Typed>) -> Result<Typed> {
    let function = Function::new("date_bin", |c| {
        if let (Some(stride), Some(origin)) = (c.constant(0)?, c.constant(2)?) {
            return bins(stride, origin)?.apply(c, 1, Zone::UTC);
        }
        c.map3(|stride: Interval, time: i64, origin: i64| match is_finite(time) {
            true => checked_timestamp(Some(bins(stride, origin)?.start(time))),
            false => Ok(time),
        })
    });
    // The hint speaks of whichever argument varies, so it holds only if that is the time.
    let is_monotonic =
        constant_interval(&args[0]).is_some() && args[1].expr.any_column_refs() && !args[2].expr.any_column_refs();
    let ty = args[1].ty.base();
    Ok(if is_monotonic { function.monotonic() } else { function }.call(args, ty))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn whole_columns_round_as_single_values_do() {
        let mut random = StdRng::seed_from_u64(1);
        let mut times: Vec<i64> = (0..500).map(|_| random.random_range(-40_000 * DAY..40_000 * DAY)).collect();
        times.extend([i64::MIN, i64::MAX, 0, -1]);
        let buckets = [SECOND, MINUTE, 7 * MINUTE, HOUR, DAY]
            .map(Bucket::every)
            .into_iter()
            .chain([Bucket::WEEK, Bucket::months(3)]);
        for bucket in buckets {
            for zone in [Zone::UTC, Zone::fixed(20_700), Zone::fixed(-3600), Zone::parse("America/New_York").unwrap()] {
                let expected: Vec<i64> =
                    times.iter().map(|time| bucket.start_in_zone(*time, &mut zone.clock())).collect();
                assert_eq!(bucket.starts(&times, zone), expected, "{bucket:?} in {zone}");
            }
        }
    }
}

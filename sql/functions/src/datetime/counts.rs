//! ClickHouse's counts of time units: between two times, and since a fixed one.

use drumlin_types::datetime::{Civil, DAY, HOUR, date_of};
use drumlin_types::{Result, Type};

use super::bucket::Bucket;
use super::clickhouse::{constant_unit, declare, moment, on_local};
use super::{zone_of, zoned};
use crate::{Function, Registry, Typed, operator, scalar, unpack};

/// The days from the start of year 0 to 1970.
const EPOCH_DAYS: i64 = 719_528;

pub(super) fn register(r: &mut Registry) {
    r.rewrite("dateDiff date_diff timestampDiff timestamp_diff(text, any, any, zone text = null) -> int8", |args| {
        let [unit, start, end, zone] = unpack(args)?;
        let unit = constant_unit(&unit)?;
        operator("-", [span_number(unit, moment(end, &zone)?)?, span_number(unit, moment(start, &zone)?)?])
    });
    r.rewrite("timeDiff(any, any) -> int8", |args| scalar("dateDiff", [vec![Typed::text("second")], args].concat()));
    r.rewrite("age(text, any, any, zone text = null) -> int8", |args| {
        let [unit, start, end, zone] = unpack(args)?;
        let unit = constant_unit(&unit)?;
        let bucket = Bucket::of_unit(unit, &Type::TIMESTAMP)?;
        let local = |time: Typed| -> Result<Typed> {
            let time = moment(time, &zone)?;
            let function = if bucket.is_within_day() {
                Function::new("instant", |c| c.map1(|time: i64| time))
            } else {
                zoned(on_local("local", |local| local), &time.ty)
            };
            Ok(function.call([time], Type::BigInt))
        };
        let function =
            Function::new(&format!("age_{unit}"), move |c| c.map2(|start, end| whole_spans(bucket, start, end)));
        Ok(function.call([local(start)?, local(end)?], Type::BigInt))
    });
    let counts = [
        ("toRelativeYearNum", "year", 0),
        ("toRelativeQuarterNum", "quarter", 0),
        ("toRelativeMonthNum", "month", 1),
        ("toRelativeWeekNum", "week", 1),
        ("toRelativeDayNum", "day", 0),
        ("toRelativeHourNum", "hour", 0),
        ("toRelativeMinuteNum", "minute", 0),
        ("toRelativeSecondNum", "second", 0),
        ("toDaysSinceYearZero to_days", "day", EPOCH_DAYS),
    ];
    for (names, unit, first) in counts {
        declare(r, names, "int8", move |_, time| operator("+", [span_number(unit, time)?, Typed::int8(first)]));
    }
}

fn span_number(unit: &str, time: Typed) -> Result<Typed> {
    let bucket = Bucket::of_unit(unit, &Type::TIMESTAMP)?;
    // Within a day, time that has passed counts, and not what the clock shows.
    let period = match bucket {
        Bucket::Fixed { step: ..HOUR, .. } => 1,
        Bucket::Fixed { step: HOUR, .. } => HOUR,
        _ => i64::MAX,
    };
    let function = Function::new(&format!("count_{unit}"), move |c| {
        let mut clock = zone_of(c, 0).clock();
        c.map1(|time: i64| bucket.number(time.saturating_add(clock.offset_at(time) % period)))
    });
    Ok(zoned(function, &time.ty).call([time], Type::BigInt))
}

/// How many whole units lie between two times.
fn whole_spans(unit: Bucket, start: i64, end: i64) -> i64 {
    let split = |time: i64| {
        let date = Civil::from_days(date_of(time));
        (date.months(), (date.day, time.rem_euclid(DAY)))
    };
    match unit {
        Bucket::Fixed { step, .. } | Bucket::WithinDay(step) => end.saturating_sub(start) / step,
        Bucket::Months { .. } if end < start => -whole_spans(unit, end, start),
        Bucket::Months { step, .. } => {
            let ((first_month, first_rest), (last_month, last_rest)) = (split(start), split(end));
            (last_month - first_month - i64::from(last_rest < first_rest)) / step
        }
    }
}

//! The operators on dates, times and intervals, and `age`.

use drumlin_types::datetime::{
    Civil, DAY, Interval, SECOND, TimeTz, checked_date, checked_timestamp, date_of, days_in_month, is_finite,
    is_finite_date, midnight,
};
use drumlin_types::{Result, Type, bail, error};

use super::{constant_interval, named_clocks, zone_of, zone_source, zoned};
use crate::{Function, Hint, Registry, Typed, operator, scalar, unpack};

pub(super) fn register(r: &mut Registry) {
    r.function("+(date, int4) -> date", |c| c.map2(|date: i32, days: i32| add_days(date, days.into()))).monotonic();
    r.function("-(date, int4) -> date", |c| c.map2(|date: i32, days: i32| add_days(date, -i64::from(days))))
        .hint(Hint::MonotonicWithPositiveOperand);
    r.function("-(date, date) -> int4", |c| {
        c.map2(|later: i32, earlier: i32| -> Result<i32> {
            match later.checked_sub(earlier) {
                Some(days) if is_finite_date(later) && is_finite_date(earlier) => Ok(days),
                _ => bail!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite dates"),
            }
        })
    });
    r.function("+(date, time) -> timestamp", |c| c.map2(at_time));
    r.function("+(date, timetz) -> timestamptz", |c| {
        c.map2(|date: i32, packed: i64| {
            let time = TimeTz::unpack(packed);
            at_time(date, time.micros - i64::from(time.offset) * SECOND)
        })
    });
    r.function("-(time, time) -> interval", |c| {
        c.map2(|later: i64, earlier: i64| Interval::from_micros(later - earlier))
    });
    r.function("+(time, interval) -> time", |c| c.map2(add_to_time));
    r.function("+(timetz, interval) -> timetz", |c| {
        c.map2(|packed: i64, interval: Interval| {
            let time = TimeTz::unpack(packed);
            add_to_time(time.micros, interval).map(|micros| TimeTz { micros, ..time }.pack())
        })
    });
    r.rewrite("+(date, interval) -> timestamp", |args| {
        let [date, interval] = unpack(args)?;
        Ok(add_interval(date.cast_to(&Type::TIMESTAMP)?, interval))
    });
    for ty in ["timestamp", "timestamptz"] {
        r.rewrite(&format!("+ date_add({ty}, interval) -> {ty}"), |args| {
            unpack(args).map(|[moment, interval]| add_interval(moment, interval))
        });
        r.function(&format!("-({ty}, {ty}) -> interval"), |c| c.map2(difference));
    }
    for (ty, result) in [
        ("date", "timestamp"),
        ("time", "time"),
        ("timetz", "timetz"),
        ("timestamp", "timestamp"),
        ("timestamptz", "timestamptz"),
    ] {
        r.rewrite(&format!("-({ty}, interval) -> {result}"), |args| negated("+", args));
        r.rewrite(&format!("+(interval, {ty}) -> {result}"), |args| swapped("+", args));
    }
    for signature in ["+(int4, date) -> date", "+(time, date) -> timestamp", "+(timetz, date) -> timestamptz"] {
        r.rewrite(signature, |args| swapped("+", args));
    }
    r.function("date_add(timestamptz, interval, text) -> timestamptz", |c| {
        let mut clock = named_clocks();
        c.map3(|instant: i64, interval: Interval, zone: &str| interval.add_to(instant, clock.get(zone)?))
    });
    r.rewrite("date_subtract(timestamptz, interval) -> timestamptz", |args| negated("date_add", args));
    r.rewrite("date_subtract(timestamptz, interval, text) -> timestamptz", |args| negated("date_add", args));
    register_intervals(r);
    register_age(r);
}

fn register_intervals(r: &mut Registry) {
    r.function("+(interval, interval) -> interval", |c| c.map2(Interval::add));
    r.function("-(interval, interval) -> interval", |c| c.map2(Interval::sub));
    r.function("-(interval) -> interval", |c| c.map1(Interval::neg));
    r.function("*(interval, float8) -> interval", |c| c.map2(Interval::mul));
    r.rewrite("*(float8, interval) -> interval", |args| swapped("*", args));
    r.function("/(interval, float8) -> interval", |c| c.map2(Interval::div));
    r.function("justify_hours(interval) -> interval", |c| c.map1(Interval::justify_hours));
    r.function("justify_days(interval) -> interval", |c| c.map1(Interval::justify_days));
    r.function("justify_interval(interval) -> interval", |c| c.map1(Interval::justify));
}

fn register_age(r: &mut Registry) {
    r.function("age(timestamp, timestamp) -> interval", |c| c.map2(age));
    r.function("age(timestamptz, timestamptz) -> interval", |c| {
        let mut clock = c.format().zone.clock();
        c.map2(|later: i64, earlier: i64| age(clock.to_local(later), clock.to_local(earlier)))
    })
    .stable();
    for ty in ["timestamp", "timestamptz"] {
        r.rewrite(&format!("age({ty}) -> interval"), |args| {
            let [earlier] = unpack(args)?;
            scalar("age", [scalar("current_date", [])?.cast_to(&earlier.ty.base())?, earlier])
        });
    }
}

fn swapped(symbol: &str, mut args: Vec<Typed>) -> Result<Typed> {
    args.reverse();
    operator(symbol, args)
}

/// Calls a function with the opposite of the interval in the second argument.
fn negated(name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    args[1] = operator("-", [args[1].clone()])?;
    scalar(name, args)
}

fn add_days(date: i32, days: i64) -> Result<i32> {
    if is_finite_date(date) { checked_date(i64::from(date) + days) } else { Ok(date) }
}

fn at_time(date: i32, time: i64) -> Result<i64> {
    add_micros(midnight(date)?, time)
}

#[inline]
fn add_micros(timestamp: i64, micros: i64) -> Result<i64> {
    if is_finite(timestamp) { checked_timestamp(timestamp.checked_add(micros)) } else { Ok(timestamp) }
}

fn add_to_time(time: i64, interval: Interval) -> Result<i64> {
    if !interval.is_finite() {
        bail!(DATETIME_FIELD_OVERFLOW, "cannot add infinite interval to time");
    }
    Ok((time + interval.micros % DAY).rem_euclid(DAY))
}

/// The sum keeps a declared zone, on whose calendar days and months are added.
pub(super) fn add_interval(moment: Typed, interval: Typed) -> Typed {
    let constant = constant_interval(&interval);
    let ty = match &moment.ty {
        Type::DateTime { .. } if constant.is_some_and(|interval| interval.micros % SECOND == 0) => moment.ty.clone(),
        Type::DateTime { zone, .. } => Type::DateTime { precision: Some(6), zone: *zone },
        other => other.base(),
    };
    let on_calendar = Function::new("+", |c| {
        let mut clock = zone_of(c, 0).clock();
        c.map2(|timestamp: i64, interval: Interval| interval.add_to(timestamp, &mut clock))
    });
    let function = match constant {
        Some(Interval { months: 0, days: 0, micros }) => {
            Function::new("+", move |c| c.map1(|timestamp: i64| add_micros(timestamp, micros))).monotonic()
        }
        Some(Interval { months: 0, .. }) => {
            zoned(on_calendar, &moment.ty).hint(Hint::MonotonicInFixedZone(zone_source(&moment.ty)))
        }
        _ => zoned(on_calendar, &moment.ty),
    };
    function.call([moment, interval], ty)
}

/// The difference, if either time is infinite.
fn infinite_difference(later: i64, earlier: i64) -> Option<Result<Interval>> {
    (!is_finite(later) || !is_finite(earlier)).then(|| Interval::infinity(later.cmp(&earlier) as i64))
}

fn difference(later: i64, earlier: i64) -> Result<Interval> {
    if let Some(infinite) = infinite_difference(later, earlier) {
        return infinite;
    }
    let micros = later.checked_sub(earlier).ok_or_else(|| error!(DATETIME_FIELD_OVERFLOW, "interval out of range"))?;
    Ok(Interval { months: 0, days: (micros / DAY) as i32, micros: micros % DAY })
}

/// Subtracts field by field, and borrows days from the month of the earlier time.
fn age(later: i64, earlier: i64) -> Result<Interval> {
    if let Some(infinite) = infinite_difference(later, earlier) {
        return infinite;
    }
    if later < earlier {
        return age(earlier, later)?.neg();
    }
    let (end, start) = (Civil::from_days(date_of(later)), Civil::from_days(date_of(earlier)));
    let micros = later.rem_euclid(DAY) - earlier.rem_euclid(DAY);
    let days = i64::from(end.day) - i64::from(start.day) + micros.div_euclid(DAY);
    let month_days = i64::from(days_in_month(start.year, start.month));
    let months = end.months() - start.months() + days.div_euclid(month_days);
    Interval::new(months.into(), days.rem_euclid(month_days).into(), micros.rem_euclid(DAY).into())
}

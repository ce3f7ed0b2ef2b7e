//! The current time, times made from parts, and `AT TIME ZONE`.

use arrow::array::ArrayRef;
use drumlin_types::datetime::{
    Civil, DAY, HOUR, Interval, MINUTE, SECOND, TimeTz, checked_date, checked_timestamp, clock_now, date_of, is_finite,
    is_finite_date, midnight, parse_timetz,
};
use drumlin_types::{Format, Result, Type, Zone, bail, error};

use super::named_clocks;
use crate::prepared::Prepared;
use crate::row::{SERIES_POLL_ITEMS, check_list_items};
use crate::{Call, Function, Hint, Registry, Typed, ZoneSource, operator, scalar, unpack};

pub(super) fn register(r: &mut Registry) {
    register_clocks(r);
    register_makers(r);
    register_zones(r);
    r.function("isfinite(date) -> bool", |c| c.map1(is_finite_date));
    r.function("isfinite(interval) -> bool", |c| c.map1(Interval::is_finite));
    for ty in ["timestamp", "timestamptz"] {
        r.function(&format!("isfinite({ty}) -> bool"), |c| c.map1(is_finite));
    }
    r.function("generate_series(timestamp, timestamp, interval) -> setof timestamp", |c| series(c, Zone::UTC));
    r.function("generate_series(timestamptz, timestamptz, interval) -> setof timestamptz", |c| {
        series(c, c.format().zone)
    })
    .stable();
    r.function("generate_series(timestamptz, timestamptz, interval, text) -> setof timestamptz", |c| {
        let zone = c
            .constant(3)?
            .ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "the time zone of a series must be a constant"))?;
        series(c, Zone::parse(zone)?)
    });
    r.rewrite("date(any) -> date", |mut args| args.remove(0).cast_to(&Type::Date));
    r.rewrite("overlaps(any, any, any, any) -> bool", overlaps);
}

fn series(c: &Call, zone: Zone) -> Result<ArrayRef> {
    let mut clock = zone.clock();
    c.map3(|mut next: i64, stop: i64, step: Interval| -> Result<Vec<i64>> {
        if step.span() == 0 || !step.is_finite() {
            bail!(
                INVALID_PARAMETER_VALUE,
                "step size cannot {}",
                if step.is_finite() { "equal zero" } else { "be infinite" }
            );
        }
        // An estimate, so that an endless series fails before it fills the memory.
        let estimate = (i128::from(stop) - i128::from(next)) / step.span();
        let mut times = Vec::with_capacity(check_list_items(estimate.max(0).try_into().unwrap_or(usize::MAX))?);
        while if step.span() > 0 { next <= stop } else { next >= stop } {
            times.push(next);
            if times.len().is_multiple_of(SERIES_POLL_ITEMS) {
                check_list_items(times.len()).and_then(|_| c.check_cancelled())?;
            }
            next = step.add_to(next, &mut clock)?;
        }
        Ok(times)
    })
}

fn register_clocks(r: &mut Registry) {
    r.function("now transaction_timestamp current_timestamp() -> timestamptz", |c| {
        c.map_rows(|_| c.context().transaction_time)
    })
    .stable();
    r.function("statement_timestamp() -> timestamptz", |c| c.map_rows(|_| c.context().statement_time)).stable();
    r.function("clock_timestamp() -> timestamptz", |c| c.map_rows(|_| clock_now())).volatile();
    r.function("current_date() -> date", |c| {
        c.map_rows(|_| date_of(c.format().zone.to_local(c.context().transaction_time)))
    })
    .stable();
    r.rewrite("timeofday() -> text", |_| {
        scalar("to_char", [scalar("clock_timestamp", [])?, Typed::text("Dy Mon DD HH24:MI:SS.US YYYY TZ")])
    });
    let variants = [
        ("current_timestamp", "timestamptz"),
        ("localtimestamp", "timestamp"),
        ("current_time", "timetz"),
        ("localtime", "time"),
    ];
    for (name, ty) in variants {
        let now = move |args: Vec<Typed>| {
            let digits = args.first().map(|digits| {
                digits.constant_integer().ok_or_else(|| error!(SYNTAX_ERROR, "a precision must be a constant"))
            });
            scalar("now", [])?.cast_to(&Type::from_postgres(ty, digits.transpose()?.as_slice())?)
        };
        r.rewrite(&format!("{name}(int4) -> {ty}"), now);
        if ty != "timestamptz" {
            r.rewrite(&format!("{name}() -> {ty}"), now);
        }
    }
}

fn register_makers(r: &mut Registry) {
    const PARTS: &str = "year int4, month int4, mday int4, hour int4, min int4, sec float8";
    r.function("make_date(year int4, month int4, day int4) -> date", |c| c.map3(make_date));
    r.function("make_time(hour int4, min int4, sec float8) -> time", |c| c.map3(make_time));
    r.function(&format!("make_timestamp({PARTS}) -> timestamp"), make_timestamp);
    r.rewrite(&format!("make_timestamptz({PARTS}) -> timestamptz"), |args| {
        scalar("make_timestamp", args)?.cast_to(&Type::TIMESTAMPTZ)
    });
    r.rewrite(&format!("make_timestamptz({PARTS}, timezone text) -> timestamptz"), |mut args| {
        let zone = args.remove(6);
        let function = Function::new("make_timestamptz", |c| {
            let mut clocks = Prepared::by(|name| zone_or_offset(name).map(Zone::clock));
            c.map2(|local: i64, zone: &str| clocks.get(zone).map(|clock| clock.to_instant(local)))
        });
        Ok(function.call([scalar("make_timestamp", args)?, zone], Type::TIMESTAMPTZ))
    });
    r.function(
        "make_interval(years int4 = 0, months int4 = 0, weeks int4 = 0, days int4 = 0, hours int4 = 0, mins int4 = 0, secs float8 = 0) -> interval",
        |c| {
            let parts = (0..6).map(|index| c.column::<i32>(index)).collect::<Result<Vec<_>>>()?;
            let seconds = c.column::<f64>(6)?;
            c.map_rows(|row| {
                let part = |index: usize, unit: i64| i128::from(parts[index].get(row)) * i128::from(unit);
                let whole = Interval::new(part(0, 12) + part(1, 1), part(2, 7) + part(3, 1), part(4, HOUR) + part(5, MINUTE))?;
                whole.add(Interval::from_micros(SECOND).mul(seconds.get(row).clamp(f64::MIN, f64::MAX))?)
            })
        },
    );
    r.function("to_timestamp(float8) -> timestamptz", |c| {
        c.map1(|seconds: f64| match (seconds * SECOND as f64).round_ties_even() {
            infinite if seconds.is_infinite() => Ok(infinite as i64),
            micros => checked_timestamp((!micros.is_nan()).then_some(micros as i64)),
        })
    });
}

/// Here, unlike in `AT TIME ZONE`, a bare offset needs a sign and counts eastward, as it does after a time.
fn zone_or_offset(name: &str) -> Result<Zone> {
    if !name.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '+' | '-')) {
        return Zone::parse(name);
    }
    match parse_timetz(&format!("00:00 {name}"), &Format::default()) {
        Ok(time) if name.starts_with(['+', '-']) => Ok(Zone::fixed(time.offset)),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid numeric time zone: \"{name}\""),
    }
}

fn make_date(year: i32, month: i32, day: i32) -> Result<i32> {
    match Civil::new(year + i32::from(year < 0), month.into(), day.into()) {
        Some(date) if year != 0 => checked_date(date.days()),
        _ => bail!(DATETIME_FIELD_OVERFLOW, "date field value out of range: {year}-{month:02}-{day:02}"),
    }
}

fn make_time(hour: i32, minute: i32, seconds: f64) -> Result<i64> {
    let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&seconds);
    let time = is_valid.then(|| {
        i64::from(hour) * HOUR + i64::from(minute) * MINUTE + (seconds * SECOND as f64).round_ties_even() as i64
    });
    time.filter(|time| *time <= DAY).ok_or_else(|| {
        error!(DATETIME_FIELD_OVERFLOW, "time field value out of range: {hour}:{minute:02}:{seconds:02}")
    })
}

fn make_timestamp(c: &Call) -> Result<ArrayRef> {
    let parts = (0..5).map(|index| c.column::<i32>(index)).collect::<Result<Vec<_>>>()?;
    let seconds = c.column::<f64>(5)?;
    c.map_rows(|row| {
        let part = |index: usize| parts[index].get(row);
        checked_timestamp(midnight(make_date(part(0), part(1), part(2))?)?.checked_add(make_time(
            part(3),
            part(4),
            seconds.get(row),
        )?))
    })
}

fn register_zones(r: &mut Registry) {
    r.function("timezone(text, timestamptz) -> timestamp", |c| {
        let mut clock = named_clocks();
        c.map2(|zone: &str, instant: i64| clock.get(zone).map(|clock| clock.to_local(instant)))
    })
    .hint(Hint::MonotonicInLocalTime(ZoneSource::FirstArgument));
    r.function("timezone(text, timestamp) -> timestamptz", |c| {
        let mut clock = named_clocks();
        c.map2(|zone: &str, local: i64| clock.get(zone).map(|clock| clock.to_instant(local)))
    })
    .hint(Hint::MonotonicInLocalTime(ZoneSource::FirstArgument));
    r.function("timezone(text, timetz) -> timetz", |c| {
        c.map2(|zone: &str, time: i64| {
            Zone::parse(zone).map(|zone| move_time(time, zone.offset_at(c.context().transaction_time)))
        })
    })
    .stable();
    r.function("timezone(interval, timestamptz) -> timestamp", |c| {
        c.map2(|offset: Interval, instant: i64| offset_zone(offset).map(|zone| zone.to_local(instant)))
    });
    r.function("timezone(interval, timestamp) -> timestamptz", |c| {
        c.map2(|offset: Interval, local: i64| offset_zone(offset).map(|zone| zone.to_instant(local)))
    });
    r.function("timezone(interval, timetz) -> timetz", |c| {
        c.map2(|offset: Interval, time: i64| offset_zone(offset).map(|zone| move_time(time, zone.offset_at(0))))
    });
    r.rewrite("timezone(timestamptz) -> timestamp", |mut args| args.remove(0).cast_to(&Type::TIMESTAMP));
    r.rewrite("timezone(timestamp) -> timestamptz", |mut args| args.remove(0).cast_to(&Type::TIMESTAMPTZ));
    r.rewrite("timezone(timetz) -> timetz", |mut args| scalar("timezone", [scalar("timezone", [])?, args.remove(0)]));
    r.function("timezone() -> text", |c| c.map_rows(|_| c.format().zone.to_string())).stable();
}

fn offset_zone(offset: Interval) -> Result<Zone> {
    if offset.months != 0 || offset.days != 0 || offset.micros.abs() > 7 * DAY {
        bail!(INVALID_PARAMETER_VALUE, "an interval time zone must not include months or days");
    }
    Ok(Zone::fixed((offset.micros / SECOND) as i32))
}

fn move_time(packed: i64, offset: i32) -> i64 {
    let time = TimeTz::unpack(packed);
    TimeTz { micros: (time.micros + i64::from(offset - time.offset) * SECOND).rem_euclid(DAY), offset }.pack()
}

/// Periods include their start and not their end, unless the two are equal.
fn overlaps(args: Vec<Typed>) -> Result<Typed> {
    let [first_start, first_end, second_start, second_end] = unpack(args)?;
    let period = |start: Typed, end: Typed| -> Result<[Typed; 2]> {
        let end = if end.ty == Type::Interval { operator("+", [start.clone(), end])? } else { end };
        let bounds = [start, end];
        // With one bound missing, the other is the start and the end is unknown.
        let is_whole = operator("=", bounds.clone())?.expr.is_not_null();
        Ok([scalar("least", bounds.clone())?, scalar("greatest", bounds)?.only_if(is_whole)])
    };
    let ([first, first_end], [second, second_end]) =
        (period(first_start, first_end)?, period(second_start, second_end)?);
    let less = |left: &Typed, right: &Typed| operator("<", [left.clone(), right.clone()]);
    // A period that begins within the other overlaps it. Otherwise the answer is no, if its own end is known.
    let if_known = |test: Typed, own_end: &Typed| {
        Typed::new(test.expr.or(Typed::boolean(false).only_if(own_end.expr.clone().is_not_null()).expr), Type::Bool)
    };
    let are_whole = first_end.expr.clone().is_not_null().and(second_end.expr.clone().is_not_null());
    scalar(
        "multiIf",
        [
            less(&second, &first)?,
            if_known(less(&first, &second_end)?, &first_end),
            less(&first, &second)?,
            if_known(less(&second, &first_end)?, &second_end),
            Typed::boolean(true).only_if(are_whole),
        ],
    )
}

//! ClickHouse's date and time functions. Each takes an optional zone as its last argument.

use drumlin_types::datetime::{
    Civil, DAY, HOUR, Interval, MINUTE, SECOND, checked_date, checked_timestamp, date_of, is_finite, iso_week,
    iso_week_start, tick, weekday,
};
use drumlin_types::{Result, Type, Zone, bail, error};

use super::arithmetic::add_interval;
use super::bucket::{Bucket, truncate};
use super::extract::Field;
use super::{constant_interval, zone_of, zoned, zoned_monotonic};
use crate::conversion::{parse_or_null, zero_if_unread};
use crate::{Function, Output, Registry, Typed, operator, scalar, unpack};

const UNITS: [&str; 10] =
    ["Microsecond", "Millisecond", "Second", "Minute", "Hour", "Day", "Week", "Month", "Quarter", "Year"];
/// `toDate` reads numbers below this as days, and others as seconds.
const DAY_NUMBERS_END: i64 = 1 << 16;

pub(super) fn register(r: &mut Registry) {
    register_conversions(r);
    register_starts(r);
    register_parts(r);
    register_arithmetic(r);
    r.rewrite("today() -> date", |_| scalar("current_date", []));
    r.rewrite("yesterday() -> date", |_| operator("-", [scalar("current_date", [])?, Typed::int4(1)]));
    r.rewrite("now(text) -> timestamptz", |mut args| scalar("toDateTime", [scalar("now", [])?, args.remove(0)]));
    r.rewrite("now64(digits int4 = 3, zone text = null) -> timestamptz", |mut args| {
        args.insert(0, scalar("now", [])?);
        scalar("toDateTime64", args)
    });
    r.rewrite("makeDate makeDate32(int4, int4, int4) -> date", |args| scalar("make_date", args));
    r.rewrite("YYYYMMDDToDate YYYYMMDDToDate32(int8) -> date", |mut args| {
        scalar("to_date", [args.remove(0).cast_to(&Type::Text)?, Typed::text("YYYYMMDD")])
    });
    r.rewrite("makeDateTime(int4, int4, int4, int4, int4, int4, zone text = null) -> timestamptz", |mut args| {
        let zone = args.remove(6);
        scalar("toDateTime", [scalar("make_timestamp", args)?, zone])
    });
}

/// The zone that an optional argument names.
pub(super) fn named_zone(argument: &Typed) -> Result<Option<Zone>> {
    if argument.constant().is_none() {
        bail!(FEATURE_NOT_SUPPORTED, "the time zone of this function must be a constant");
    }
    argument.constant_text().map(Zone::parse_name).transpose()
}

fn constant_integer(argument: &Typed, what: &str) -> Result<i64> {
    argument.constant_integer().ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "the {what} must be a constant integer"))
}

/// A value as a `timestamp`, or as a `DateTime` in the given zone or else its own.
pub(super) fn moment(value: Typed, zone: &Typed) -> Result<Typed> {
    let zone = named_zone(zone)?;
    match value.ty {
        Type::Date | Type::Timestamp(_) if zone.is_none() => value.cast_to(&Type::TIMESTAMP),
        Type::DateTime { precision, zone: own } => Ok(value.relabel(Type::DateTime { precision, zone: zone.or(own) })),
        _ => value.cast_to(&Type::DateTime { precision: Some(6), zone }),
    }
}

/// Declares a function of a time and an optional zone.
pub(super) fn declare(
    r: &mut Registry,
    names: &'static str,
    result: &str,
    bind: impl Fn(&str, Typed) -> Result<Typed> + Send + Sync + 'static,
) {
    r.rewrite(&format!("{names}(any, zone text = null) -> {result}"), move |args| {
        let [value, zone] = unpack(args)?;
        bind(names.split(' ').next().unwrap_or(names), moment(value, &zone)?)
    });
}

/// A kernel that computes from each local time.
pub(super) fn on_local<R: Output>(name: &str, compute: impl Fn(i64) -> R + Send + Sync + 'static) -> Function {
    Function::new(name, move |c| {
        let mut clock = zone_of(c, 0).clock();
        c.map1(|time: i64| compute(clock.to_local(time)))
    })
}

/// A date that does not decrease with the time.
fn to_date(name: &str, time: Typed, compute: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Typed {
    let function = on_local(name, move |local| date_of(if is_finite(local) { compute(local) } else { local }));
    zoned_monotonic(function, &time.ty).call([time], Type::Date)
}

fn register_conversions(r: &mut Registry) {
    r.rewrite("toDate toDate32(any, zone text = null) -> date", |args| {
        let [value, zone] = unpack(args)?;
        match &value.ty {
            Type::Date | Type::Unknown => value.cast_to(&Type::Date),
            ty if ty.is_string() => value.cast_to(&Type::Date),
            ty if ty.is_number() => date_from_number(value, named_zone(&zone)?),
            _ => Ok(to_date("toDate", moment(value, &zone)?, |local| local)),
        }
    });
    r.rewrite("toDateTime(any, zone text = null) -> timestamptz", |args| {
        let [value, zone] = unpack(args)?;
        let zone = named_zone(&zone)?.or(value.ty.zone());
        value.cast_to(&Type::DateTime { precision: None, zone })
    });
    r.rewrite("toDateTime64(any, digits int4 = 3, zone text = null) -> timestamptz", |args| {
        let [value, digits, zone] = unpack(args)?;
        let ty = precise_type(&digits, named_zone(&zone)?.or(value.ty.zone()))?;
        value.cast_to(&ty)
    });
    r.rewrite("toTimeZone(any, text) -> timestamptz", |args| {
        unpack(args).and_then(|[value, zone]| moment(value, &zone))
    });
    for suffix in ["OrNull", "OrZero"] {
        let parse = move |text: Typed, ty: Type| {
            let parsed = parse_or_null(text.clone(), &ty);
            if suffix == "OrZero" { zero_if_unread(parsed, text) } else { Ok(parsed) }
        };
        r.rewrite(&format!("toDate{suffix} toDate32{suffix}(text) -> date"), move |mut args| {
            parse(args.remove(0), Type::Date)
        });
        r.rewrite(&format!("toDateTime{suffix} (text, zone text = null) -> timestamptz"), move |args| {
            let [text, zone] = unpack(args)?;
            parse(text, Type::DateTime { precision: None, zone: named_zone(&zone)? })
        });
        r.rewrite(
            &format!("toDateTime64{suffix}(text, digits int4 = 3, zone text = null) -> timestamptz"),
            move |args| {
                let [text, digits, zone] = unpack(args)?;
                parse(text, precise_type(&digits, named_zone(&zone)?)?)
            },
        );
    }
    register_unix_times(r);
}

fn register_unix_times(r: &mut Registry) {
    let since_epoch = |name: &str, time: Typed, convert: fn(i64) -> i64| {
        let instant = if time.ty.base() == Type::TIMESTAMP { time.cast_to(&Type::TIMESTAMPTZ)? } else { time };
        Ok(Function::new(name, move |c| c.map1(convert)).monotonic().call([instant], Type::BigInt))
    };
    declare(r, "toUnixTimestamp toUnixTimestamp64Second", "int8", move |name, time| {
        since_epoch(name, time, |micros| micros.div_euclid(SECOND))
    });
    declare(r, "toUnixTimestamp64Milli", "int8", move |name, time| {
        since_epoch(name, time, |micros| micros.div_euclid(1000))
    });
    declare(r, "toUnixTimestamp64Micro", "int8", move |name, time| since_epoch(name, time, |micros| micros));
    declare(r, "toUnixTimestamp64Nano", "int8", move |name, time| {
        since_epoch(name, time, |micros| micros.saturating_mul(1000))
    });
    r.rewrite("fromUnixTimestamp from_unixtime(any) -> timestamptz", |args| scalar("toDateTime", args));
    r.rewrite("fromUnixTimestamp from_unixtime(any, text, zone text = null) -> text", |args| {
        scalar("formatDateTime", args)
    });
    for (suffix, digits) in [("Second", 0), ("Milli", 3), ("Micro", 6), ("Nano", 9)] {
        let name = format!("fromUnixTimestamp64{suffix}");
        r.rewrite(&format!("{name}(int8, zone text = null) -> timestamptz"), move |args| {
            let [count, zone] = unpack(args)?;
            let convert = move |count: i64| {
                checked_timestamp(if digits > 6 {
                    Some(count.div_euclid(1000))
                } else {
                    count.checked_mul(tick(digits))
                })
            };
            let ty = Type::DateTime { precision: Some(digits), zone: named_zone(&zone)? };
            Ok(Function::new(&name, move |c| c.map1(convert)).monotonic().call([count], ty))
        });
    }
}

pub(super) fn precise_type(digits: &Typed, zone: Option<Zone>) -> Result<Type> {
    match constant_integer(digits, "precision")? {
        digits @ 0..=9 => Ok(Type::DateTime { precision: Some(digits as u8), zone }),
        _ => bail!(INVALID_PARAMETER_VALUE, "the precision must be between 0 and 9"),
    }
}

fn date_from_number(number: Typed, zone: Option<Zone>) -> Result<Typed> {
    let name = zone.map_or_else(|| "toDate".into(), |zone| format!("toDate_in_{zone}"));
    let function = Function::new(&name, move |c| {
        let mut clock = zone.unwrap_or(c.format().zone).clock();
        c.map1(|number: i64| match number {
            ..DAY_NUMBERS_END => checked_date(number),
            _ => Ok(date_of(clock.to_local(checked_timestamp(number.checked_mul(SECOND))?))),
        })
    });
    Ok(if zone.is_some() { function } else { function.stable() }.call([number.cast_to(&Type::BigInt)?], Type::Date))
}

fn start_type(bucket: Bucket, time: &Type) -> Type {
    match (time, bucket) {
        (Type::DateTime { zone, .. }, Bucket::Fixed { step, .. }) if step % SECOND != 0 => {
            Type::DateTime { precision: Some(6), zone: *zone }
        }
        (Type::DateTime { zone, .. }, _) => Type::DateTime { precision: None, zone: *zone },
        (other, _) => other.clone(),
    }
}

/// Spans of whole days give dates, except for days themselves. Those below an hour are counted in UTC.
fn start_of(name: &str, bucket: Bucket, time: Typed) -> Typed {
    let ty = start_type(bucket, &time.ty);
    match bucket {
        Bucket::Fixed { step, .. } if step % HOUR != 0 => bucket.call_without_zone(name, time, ty),
        Bucket::Fixed { origin: 0, .. } | Bucket::WithinDay(_) => bucket.call(name, time, ty),
        _ => to_date(name, time, move |local| bucket.start(local)),
    }
}

fn register_starts(r: &mut Registry) {
    let starts = [
        ("toStartOfMicrosecond", Bucket::every(1)),
        ("toStartOfMillisecond", Bucket::every(1000)),
        ("toStartOfSecond", Bucket::every(SECOND)),
        ("toStartOfMinute", Bucket::every(MINUTE)),
        ("toStartOfFiveMinutes toStartOfFiveMinute", Bucket::every(5 * MINUTE)),
        ("toStartOfTenMinutes", Bucket::every(10 * MINUTE)),
        ("toStartOfFifteenMinutes", Bucket::every(15 * MINUTE)),
        ("timeSlot", Bucket::every(30 * MINUTE)),
        ("toStartOfHour", Bucket::every(HOUR)),
        ("toStartOfDay", Bucket::every(DAY)),
        ("toMonday", Bucket::WEEK),
        ("toStartOfMonth", Bucket::months(1)),
        ("toStartOfQuarter", Bucket::months(3)),
        ("toStartOfYear", Bucket::months(12)),
    ];
    for (names, bucket) in starts {
        let result = if matches!(bucket, Bucket::Fixed { origin: 0, .. }) { "timestamptz" } else { "date" };
        declare(r, names, result, move |name, time| Ok(start_of(name, bucket, time)));
    }
    declare(r, "toStartOfISOYear", "date", |name, time| {
        Ok(to_date(name, time, |local| iso_week_start(iso_week(date_of(local)).0) * DAY))
    });
    declare(r, "toLastDayOfMonth", "date", |name, time| {
        Ok(to_date(name, time, |local| {
            (Civil::from_months(Civil::from_days(date_of(local)).months() + 1).days() - 1).saturating_mul(DAY)
        }))
    });
    for (name, days_later) in [("toStartOfWeek", 0), ("toLastDayOfWeek", 6)] {
        r.rewrite(&format!("{name}(any, mode int4 = 0, zone text = null) -> date"), move |args| {
            let [value, mode, zone] = unpack(args)?;
            // Odd modes begin the week on Monday.
            let first_day = constant_integer(&mode, "mode")? & 1;
            let week = Bucket::Fixed { step: 7 * DAY, origin: (3 + first_day) * DAY };
            Ok(to_date(&format!("{name}_{first_day}"), moment(value, &zone)?, move |local| {
                week.start(local) + days_later * DAY
            }))
        });
    }
    r.rewrite("toStartOfInterval(any, interval, timestamptz, unit text) -> timestamptz", |mut args| {
        args.pop();
        args.swap(0, 1);
        scalar("date_bin", args)
    });
    r.rewrite(
        "toStartOfInterval tumbleStart(any, interval, zone text = null, unit text = null) -> any",
        start_of_interval,
    );
    r.rewrite("dateTrunc(text, any, zone text = null) -> any", |args| {
        let [unit, value, zone] = unpack(args)?;
        let time = moment(value, &zone)?;
        match unit.constant_text() {
            Some(unit) => Ok(start_of(&format!("dateTrunc_{unit}"), Bucket::of_unit(unit, &time.ty)?, time)),
            None => truncate(unit, time),
        }
    });
}

/// `unit` is the one that the interval was written in. ClickHouse counts years from year 0, months from 1900, weeks from a
/// Monday, days from 1970, hours from each midnight, and finer units from 1970 in UTC.
fn start_of_interval(args: Vec<Typed>) -> Result<Typed> {
    let [value, length, zone, unit] = unpack(args)?;
    let length =
        constant_interval(&length).ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "the interval must be a constant"))?;
    let unit = unit.constant_text().and_then(Interval::of_unit).unwrap_or_default();
    let is_fine = (1..HOUR).contains(&unit.micros);
    let bucket = match (i64::from(length.months), i64::from(length.days), length.micros) {
        (months @ 1.., 0, 0) if unit.months >= 12 => Bucket::months(months),
        (months @ 1.., 0, 0) => Bucket::Months { step: months, origin: Civil::new_year(1900).months() },
        (0, days @ 1..DAY_NUMBERS_END, 0) => {
            Bucket::Fixed { step: days * DAY, origin: if unit.days == 7 { 4 * DAY } else { 0 } }
        }
        (0, 0, micros @ 1..) if !is_fine && micros % HOUR == 0 && DAY % micros != 0 => Bucket::WithinDay(micros),
        (0, 0, micros @ 1..) => Bucket::every(micros),
        _ => bail!(INVALID_PARAMETER_VALUE, "the interval must be a positive number of one unit"),
    };
    let name = format!("toStartOfInterval_{}_{}_{}_per_{}", length.months, length.days, length.micros, unit.span());
    let (is_date, time) = (value.ty == Type::Date, moment(value, &zone)?);
    let ty = start_type(bucket, &time.ty);
    Ok(match length.micros {
        0 if is_date => to_date(&name, time, move |local| bucket.start(local)),
        micros if is_fine || micros % HOUR != 0 => bucket.call_without_zone(&name, time, ty),
        _ => bucket.call(&name, time, ty),
    })
}

fn register_parts(r: &mut Registry) {
    let small_parts = [
        ("toQuarter quarter", Field::Quarter, 1),
        ("toMonth month", Field::Month, 1),
        ("toDayOfMonth dayofmonth day", Field::Day, 1),
        ("toISOWeek", Field::Week, 1),
        ("toHour hour", Field::Hour, 1),
        ("toMinute minute", Field::Minute, 1),
        ("toSecond second", Field::Second, SECOND),
    ];
    for (names, field, unit) in small_parts {
        declare(r, names, "int2", move |name, time| {
            Ok(zoned(on_local(name, move |local| (field.of_local(local, 0) / unit) as i16), &time.ty)
                .call([time], Type::UInt8))
        });
    }
    type Part = fn(i64) -> i32;
    let parts: [(&str, Part); 2] = [
        ("toDayOfYear dayofyear", |local| Field::DayOfYear.of_local(local, 0) as i32),
        ("toMillisecond", |local| (local.rem_euclid(SECOND) / 1000) as i32),
    ];
    for (names, part) in parts {
        declare(r, names, "int4", move |name, time| {
            Ok(zoned(on_local(name, part), &time.ty).call([time], Type::UInt16))
        });
    }
    let years: [(&str, Part); 2] = [
        ("toYear year", |local| Civil::from_days(date_of(local)).year),
        ("toISOYear", |local| iso_week(date_of(local)).0),
    ];
    for (names, year) in years {
        declare(r, names, "int4", move |name, time| {
            Ok(zoned_monotonic(on_local(name, year), &time.ty).call([time], Type::Integer))
        });
    }
    for (name, fields) in [("toYYYYMM", 2), ("toYYYYMMDD", 3), ("toYYYYMMDDhhmmss", 6)] {
        declare(r, name, "int8", move |name, time| {
            Ok(zoned_monotonic(on_local(name, move |local| packed_digits(local, fields)), &time.ty)
                .call([time], Type::BigInt))
        });
    }
    r.rewrite("toDayOfWeek dayofweek(any, mode int4 = 0, zone text = null) -> int2", |args| {
        let [value, mode, zone] = unpack(args)?;
        let (mode, time) = (constant_integer(&mode, "mode")? & 3, moment(value, &zone)?);
        // The weekday that comes first, and its number.
        let (first_day, base) = [(1, 1), (1, 0), (0, 0), (0, 1)][mode as usize];
        let function = on_local(&format!("toDayOfWeek_{mode}"), move |local| {
            (weekday(local.div_euclid(DAY) - first_day) + base) as i16
        });
        Ok(zoned(function, &time.ty).call([time], Type::UInt8))
    });
    for (names, with_year) in [("toWeek week", false), ("toYearWeek yearweek", true)] {
        r.rewrite(&format!("{names}(any, mode int4 = 0, zone text = null) -> int4"), move |args| {
            let [value, mode, zone] = unpack(args)?;
            let (mode, time) = (constant_integer(&mode, "mode")?, moment(value, &zone)?);
            if !(0..8).contains(&mode) {
                bail!(FEATURE_NOT_SUPPORTED, "week mode {mode} is not supported");
            }
            let function = on_local(&format!("toWeek_{mode}_{with_year}"), move |local| {
                let (year, week) = week_number(date_of(local), if with_year { mode | 2 } else { mode });
                week + if with_year { year * 100 } else { 0 }
            });
            Ok(zoned(function, &time.ty).call([time], Type::Integer))
        });
    }
    declare(r, "timeZoneOffset", "int4", |name, time| {
        let function = Function::new(name, |c| {
            let mut clock = zone_of(c, 0).clock();
            c.map1(|time: i64| (clock.offset_at(time) / SECOND) as i32)
        });
        Ok(zoned(function, &time.ty).call([time], Type::Integer))
    });
    declare(r, "timeZoneOf", "text", |_, time| {
        time.ty.zone().map_or_else(|| scalar("timezone", []), |zone| Ok(Typed::text(zone)))
    });
}

/// MySQL's week modes. The lowest bit begins weeks on Monday, and the next gives the days before week 1 to a neighbouring
/// year instead of week 0. The third swaps the rule for week 1: the first with four days, or the first whole one.
fn week_number(days: i32, mode: i64) -> (i32, i32) {
    let days_outside = if (mode & 1 == 1) != (mode & 4 == 4) { 3 } else { 0 };
    let first_week = |year: i32| {
        let latest = Civil::new_year(year).days() + 6 - days_outside;
        latest - weekday(latest - (mode & 1))
    };
    let (year, days) = (Civil::from_days(days).year, i64::from(days));
    let year = match mode & 2 {
        0 => year,
        _ => [year + 1, year].into_iter().find(|year| first_week(*year) <= days).unwrap_or(year - 1),
    };
    (year, (days - first_week(year)).div_euclid(7) as i32 + 1)
}

/// The year, and then two digits for each further field.
fn packed_digits(local: i64, fields: usize) -> i64 {
    let (date, time) = (Civil::from_days(date_of(local)), local.rem_euclid(DAY));
    let parts =
        [date.year.into(), date.month.into(), date.day.into(), time / HOUR, time / MINUTE % 60, time / SECOND % 60];
    parts[..fields].iter().fold(0, |packed, part| packed * 100 + part)
}

fn register_arithmetic(r: &mut Registry) {
    for unit in UNITS {
        r.rewrite(&format!("toInterval{unit}(any) -> interval"), move |mut args| so_many(unit, args.remove(0), 1));
        for (verb, sign) in [("add", 1), ("subtract", -1)] {
            r.rewrite(&format!("{verb}{unit}s(any, any) -> any"), move |args| {
                unpack(args).and_then(|[value, count]| add_units(value, unit, count, sign))
            });
        }
    }
    r.rewrite("+(DateTime, int8) -> timestamptz", |args| scalar("addSeconds", args));
    r.rewrite("+(int8, DateTime) -> timestamptz", |args| {
        unpack(args).and_then(|[seconds, time]| scalar("addSeconds", [time, seconds]))
    });
    r.rewrite("-(DateTime, int8) -> timestamptz", |args| scalar("subtractSeconds", args));
    for (names, symbol) in [
        ("addDate dateAdd timestampAdd timestamp_add", "+"),
        ("subDate dateSub date_sub timestampSub timestamp_sub", "-"),
    ] {
        r.rewrite(&format!("{names}(any, interval) -> any"), move |args| operator(symbol, args));
    }
    for (names, sign) in
        [("dateAdd date_add timestampAdd timestamp_add", 1), ("dateSub date_sub timestampSub timestamp_sub", -1)]
    {
        r.rewrite(&format!("{names}(text, any, any) -> any"), move |args| {
            let [unit, count, value] = unpack(args)?;
            add_units(value, constant_unit(&unit)?, count, sign)
        });
    }
}

pub(super) fn constant_unit(unit: &Typed) -> Result<&str> {
    let unit = unit.constant_text().ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "the unit must be a constant"))?;
    Ok(match unit.to_ascii_lowercase().as_str() {
        "ss" => "second",
        "mi" | "n" => "minute",
        "hh" => "hour",
        "dd" => "day",
        "wk" | "ww" => "week",
        "mm" | "m" => "month",
        "qq" | "q" => "quarter",
        "yy" | "yyyy" => "year",
        _ => unit,
    })
}

fn one_of(unit: &str) -> Result<Interval> {
    Interval::of_unit(unit).ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "unit \"{unit}\" not recognized"))
}

fn so_many(unit: &str, count: Typed, sign: i64) -> Result<Typed> {
    let one = one_of(unit)?.times(sign)?;
    let function = Function::new(&format!("toInterval{unit}_{sign}"), move |c| c.map1(|count: i64| one.times(count)));
    Ok(function.call([count.cast_to(&Type::BigInt)?], Type::Interval))
}

/// Whole days added to a date give a date.
fn add_units(value: Typed, unit: &str, count: Typed, sign: i64) -> Result<Typed> {
    let keeps_date = value.ty == Type::Date && one_of(unit)?.micros == 0;
    let is_whole = one_of(unit)?.micros % SECOND == 0;
    let time = moment(value, &Typed::null())?;
    let ty = if keeps_date { Type::Date } else { time.ty.clone() };
    let sum = add_interval(time, so_many(unit, count, sign)?);
    if is_whole { sum.cast_to(&ty) } else { Ok(sum) }
}

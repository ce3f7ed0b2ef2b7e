//! `extract` and `date_part`.

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use drumlin_types::datetime::{
    Civil, DAY, HOUR, Interval, JULIAN_EPOCH_DAYS, MINUTE, SECOND, TimeTz, ZoneClock, date_of, is_finite,
    is_finite_date, iso_week, midnight, weekday,
};
use drumlin_types::numeric::Numeric;
use drumlin_types::{Error, Result, Type, error};

use super::{in_connection_zone, zone_of, zoned, zoned_monotonic};
use crate::call::Column;
use crate::{Call, Function, Output, Registry, Typed, unpack};

const MICRO_DIGITS: i8 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
    Epoch,
    Zone,
    ZoneHour,
    ZoneMinute,
}

pub(super) fn unsupported_unit(unit: &str, ty: &Type) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "unit \"{}\" not supported for type {}", unit.to_ascii_lowercase(), ty.name())
}

impl Field {
    pub fn parse(unit: &str, ty: &Type) -> Result<Field> {
        let unit = unit.to_ascii_lowercase();
        let length = Interval::of_unit(&unit).map(|one| (one.months, one.days, one.micros));
        Ok(match (unit.as_str(), length.unwrap_or_default()) {
            (_, (0, 0, 1)) => Field::Microsecond,
            (_, (0, 0, 1000)) => Field::Millisecond,
            (_, (0, 0, SECOND)) => Field::Second,
            (_, (0, 0, MINUTE)) => Field::Minute,
            (_, (0, 0, HOUR)) => Field::Hour,
            (_, (0, 1, 0)) => Field::Day,
            (_, (0, 7, 0)) => Field::Week,
            (_, (1, 0, 0)) => Field::Month,
            (_, (3, 0, 0)) => Field::Quarter,
            (_, (12, 0, 0)) => Field::Year,
            (_, (120, 0, 0)) => Field::Decade,
            (_, (1200, 0, 0)) => Field::Century,
            (_, (12_000, 0, 0)) => Field::Millennium,
            ("dow", _) => Field::DayOfWeek,
            ("isodow", _) => Field::IsoDayOfWeek,
            ("doy", _) => Field::DayOfYear,
            ("isoyear", _) => Field::IsoYear,
            ("julian", _) => Field::Julian,
            ("epoch", _) => Field::Epoch,
            ("timezone", _) => Field::Zone,
            ("timezone_hour", _) => Field::ZoneHour,
            ("timezone_minute", _) => Field::ZoneMinute,
            _ => return Err(error!(INVALID_PARAMETER_VALUE, "unit \"{unit}\" not recognized for type {}", ty.name())),
        })
    }

    /// The field, if values of this type have it.
    fn of_type(unit: &str, ty: &Type) -> Result<Field> {
        use Field::*;

        let field = Field::parse(unit, ty)?;
        let is_there = match field {
            Epoch => true,
            Microsecond | Millisecond | Second | Minute | Hour => *ty != Type::Date,
            Zone | ZoneHour | ZoneMinute => matches!(ty, Type::TimestampTz(_) | Type::TimeTz(_)),
            _ if matches!(ty, Type::Time(_) | Type::TimeTz(_)) => false,
            DayOfWeek | IsoDayOfWeek | DayOfYear | IsoYear | Julian => *ty != Type::Interval,
            _ => true,
        };
        if is_there { Ok(field) } else { Err(unsupported_unit(unit, ty)) }
    }

    /// Whether the field of an infinite time is infinite too, and not NULL.
    fn is_unbounded(self) -> bool {
        use Field::*;
        matches!(self, Year | Decade | Century | Millennium | IsoYear | Julian | Epoch)
    }

    fn is_unbounded_for(self, ty: &Type) -> bool {
        self.is_unbounded() || (*ty == Type::Interval && matches!(self, Field::Hour | Field::Day))
    }

    /// The digits after the point.
    fn scale(self) -> i8 {
        match self {
            Field::Millisecond => 3,
            Field::Second | Field::Epoch => MICRO_DIGITS,
            _ => 0,
        }
    }

    /// The field of a finite local time, in units of [`Field::scale`]. The offset is in microseconds.
    #[inline]
    pub fn of_local(self, local: i64, offset: i64) -> i64 {
        match self {
            Field::Microsecond | Field::Millisecond | Field::Second => local.rem_euclid(MINUTE),
            Field::Minute => local.rem_euclid(HOUR) / MINUTE,
            Field::Hour => local.rem_euclid(DAY) / HOUR,
            Field::Epoch => local - offset,
            Field::Zone => offset / SECOND,
            Field::ZoneHour => offset / HOUR,
            Field::ZoneMinute => offset / MINUTE % 60,
            _ => self.of_day(local.div_euclid(DAY)),
        }
    }

    /// One of the fields of the calendar.
    #[inline]
    fn of_day(self, days: i64) -> i64 {
        let date = || Civil::from_days(days as i32);
        // There is no year, century or millennium zero.
        let ordinal = |year: i32, length: i64| (i64::from(year) - 1).div_euclid(length) + i64::from(year > 0);
        match self {
            Field::Day => date().day.into(),
            Field::Week => iso_week(days as i32).1,
            Field::Month => date().month.into(),
            Field::Quarter => date().month.div_ceil(3).into(),
            Field::Year => ordinal(date().year, 1),
            Field::Decade => date().year.div_euclid(10).into(),
            Field::Century => ordinal(date().year, 100),
            Field::Millennium => ordinal(date().year, 1000),
            Field::DayOfWeek => weekday(days),
            Field::IsoDayOfWeek => weekday(days - 1) + 1,
            Field::DayOfYear => date().day_of_year(),
            Field::IsoYear => ordinal(iso_week(days as i32).0, 1),
            _ => days - i64::from(JULIAN_EPOCH_DAYS),
        }
    }

    fn of_interval(self, Interval { months, days, micros }: Interval) -> i128 {
        let (months, days) = (i64::from(months), i64::from(days));
        i128::from(match self {
            Field::Microsecond | Field::Millisecond | Field::Second => micros % MINUTE,
            Field::Minute => micros / MINUTE % 60,
            Field::Hour => micros / HOUR,
            Field::Day => days,
            Field::Week => days / 7,
            Field::Month => months % 12,
            Field::Quarter => months % 12 / 3 + if months < 0 { -1 } else { 1 },
            Field::Year => months / 12,
            Field::Decade => months / 120,
            Field::Century => months / 1200,
            Field::Millennium => months / 12_000,
            _ => {
                // A year is 365.25 days.
                let quarter_days = months / 12 * 1461 + (months % 12 * Interval::MONTH_DAYS + days) * 4;
                return i128::from(quarter_days) * i128::from(DAY / 4) + i128::from(micros);
            }
        })
    }
}

/// The values that fields are taken from.
enum Source<'a> {
    Dates(Column<'a, i32>),
    Times(Column<'a, i64>),
    ZonedTimes(Column<'a, i64>),
    Timestamps(Column<'a, i64>, ZoneClock),
    Intervals(Column<'a, Interval>),
}

impl<'a> Source<'a> {
    fn new(c: &Call<'a>) -> Result<Self> {
        Ok(match c.arg_type(1) {
            Type::Date => Source::Dates(c.column(1)?),
            Type::Time(_) => Source::Times(c.column(1)?),
            Type::TimeTz(_) => Source::ZonedTimes(c.column(1)?),
            Type::Interval => Source::Intervals(c.column(1)?),
            _ => Source::Timestamps(c.column(1)?, zone_of(c, 1).clock()),
        })
    }

    #[inline]
    fn get(&mut self, field: Field, row: usize) -> Result<Option<Numeric>> {
        let (local, offset) = match self {
            Source::Intervals(values) if !values.get(row).is_finite() => {
                let infinity = if values.get(row).micros < 0 { Numeric::NEGATIVE_INFINITY } else { Numeric::INFINITY };
                return Ok(field.is_unbounded_for(&Type::Interval).then_some(infinity));
            }
            Source::Intervals(values) => {
                return Ok(Some(Numeric::from_decimal(field.of_interval(values.get(row)), field.scale())));
            }
            Source::Times(values) if field == Field::Hour => return Ok(Some((values.get(row) / HOUR).into())),
            Source::Times(values) => (values.get(row), 0),
            Source::ZonedTimes(values) if field == Field::Hour => {
                return Ok(Some((TimeTz::unpack(values.get(row)).micros / HOUR).into()));
            }
            Source::ZonedTimes(values) => {
                let time = TimeTz::unpack(values.get(row));
                (time.micros, i64::from(time.offset) * SECOND)
            }
            Source::Dates(values) => (midnight(values.get(row))?, 0),
            Source::Timestamps(values, clock) => (clock.to_local(values.get(row)), clock.offset_at(values.get(row))),
        };
        if !is_finite(local) {
            return Ok(field.is_unbounded().then_some(if local < 0 {
                Numeric::NEGATIVE_INFINITY
            } else {
                Numeric::INFINITY
            }));
        }
        let value = Numeric::from_decimal(field.of_local(local, offset).into(), field.scale());
        Ok(Some(match (field, self) {
            (Field::Epoch, Source::Dates(_)) => value.trunc(0),
            (Field::Julian, Source::Timestamps(..)) => {
                value.add(&Numeric::from(local - i64::from(date_of(local)) * DAY).div(&DAY.into())?)?
            }
            _ => value,
        }))
    }
}

fn fields<R: Output>(c: &Call, convert: impl Fn(Numeric) -> R) -> Result<ArrayRef> {
    let (units, mut source) = (c.column::<&str>(0)?, Source::new(c)?);
    let constant = c.constant::<&str>(0)?.map(|unit| Field::of_type(unit, c.arg_type(1))).transpose()?;
    c.map_rows(|row| -> Result<Option<R>> {
        let field = constant.map_or_else(|| Field::of_type(units.get(row), c.arg_type(1)), Ok)?;
        Ok(source.get(field, row)?.map(&convert))
    })
}

pub(super) fn register(r: &mut Registry) {
    for ty in ["date", "time", "timetz", "timestamp", "timestamptz", "interval"] {
        r.rewrite(&format!("extract extract_field(text, {ty}) -> numeric"), extract);
        r.rewrite(&format!("date_part(text, {ty}) -> float8"), |args| {
            let [unit, value] = unpack(args)?;
            let value =
                if value.ty == Type::Date { value.cast_to(&Type::TIMESTAMP)? } else { in_connection_zone(value) };
            if let Some((field, units)) = field_units(&unit, &value)? {
                let factor = 10f64.powi(field.scale().into());
                let function = Function::new(&format!("date_part{}", field.scale()), move |c| {
                    c.map1(
                        |units: i64| {
                            if is_finite(units) { units as f64 / factor } else { units as f64 * f64::INFINITY }
                        },
                    )
                });
                return Ok(function.monotonic().call([units], Type::Double));
            }
            let function = Function::new("date_part", |c| fields(c, |value| value.to_f64()));
            Ok(zoned(function, &value.ty).call([unit, value], Type::Double))
        });
    }
}

/// A known field that cannot be infinite is a fixed-size decimal, which groups and compares faster.
fn extract(args: Vec<Typed>) -> Result<Typed> {
    const FIELD_DIGITS_MAX: u16 = 10;
    let [unit, value] = unpack(args)?;
    let value = in_connection_zone(value);
    if let Some((field, units)) = field_units(&unit, &value)? {
        let scale = if value.ty == Type::Date { 0 } else { field.scale() };
        return Ok(match field.is_unbounded() {
            true => numeric_of(units, scale),
            false => {
                let function = Function::new("extract", |c| c.map1(|units: i64| i128::from(units)));
                function.call([units], Type::decimal(FIELD_DIGITS_MAX, scale.into()))
            }
        });
    }
    let field = unit.constant_text().map(|unit| Field::of_type(unit, &value.ty)).transpose()?;
    let (function, ty) = match field.filter(|field| !field.is_unbounded_for(&value.ty)).map(Field::scale) {
        Some(scale) => {
            let function = Function::new("extract", move |c| fields(c, |value| value.to_decimal(scale)));
            (function, Type::decimal(FIELD_DIGITS_MAX, scale.into()))
        }
        None => (Function::new("extract", |c| fields(c, |value| value)), Type::NUMERIC),
    };
    let function = if field == Some(Field::Epoch) { function } else { zoned(function, &value.ty) };
    Ok(function.call([unit, value], ty))
}

/// A known field of a date or timestamp as a `bigint`, in units of its scale. The extremes stand for the infinities.
fn field_units(unit: &Typed, value: &Typed) -> Result<Option<(Field, Typed)>> {
    let field = unit.constant_text().map(|unit| Field::of_type(unit, &value.ty)).transpose()?;
    let is_moment = matches!(value.ty, Type::Date | Type::Timestamp(_) | Type::TimestampTz(_));
    let Some(field) = field.filter(|field| is_moment && *field != Field::Julian) else { return Ok(None) };
    let function = Function::new(&format!("{field:?}"), move |c| {
        let infinite = |time: i64| field.is_unbounded().then_some(time);
        if *c.arg_type(0) == Type::Date {
            return c.map1(|days: i32| match field {
                _ if !is_finite_date(days) => infinite(if days < 0 { i64::MIN } else { i64::MAX }),
                Field::Epoch => Some(i64::from(days) * (DAY / SECOND)),
                _ => Some(field.of_day(days.into())),
            });
        }
        let mut clock = zone_of(c, 0).clock();
        c.map1(|time: i64| match field {
            _ if !is_finite(time) => infinite(time),
            Field::Epoch => Some(time),
            _ => Some(field.of_local(time.saturating_add(clock.offset_at(time)), clock.offset_at(time))),
        })
    });
    let function = match field {
        Field::Epoch => function.monotonic(),
        Field::Year => zoned_monotonic(function, &value.ty),
        _ => zoned(function, &value.ty),
    };
    Ok(Some((field, function.call([value.clone()], Type::BigInt))))
}

fn numeric_of(units: Typed, scale: i8) -> Typed {
    let function = Function::new(&format!("extract{scale}"), move |c| {
        c.map1(|units: i64| match units {
            i64::MIN => Numeric::NEGATIVE_INFINITY,
            i64::MAX => Numeric::INFINITY,
            _ => Numeric::from_decimal(units.into(), scale),
        })
    });
    function.monotonic().call([units], Type::NUMERIC)
}

/// `floor(extract(epoch FROM time) / step)`, by which dashboards bucket times, in integers.
///
/// PostgreSQL rounds the quotient first. Before the year 2286 it keeps enough digits for that never to change the floor.
pub(crate) fn floor_of_epoch(quotient: &Typed) -> Option<Typed> {
    const EXACT_MICROS: std::ops::Range<i64> = 0..10_000_000_000 * SECOND;
    let [epoch, divisor] = quotient.arguments_of("/")?;
    let [micros] = epoch.arguments_of(&format!("extract{MICRO_DIGITS}"))?;
    let seconds =
        divisor.ty.as_decimal().filter(|(precision, scale)| *precision <= 8 && *scale == 0).and(divisor.constant())?;
    let &ScalarValue::Decimal128(Some(seconds @ 1..), ..) = seconds else { return None };
    let function = Function::new(&format!("floor_by_{seconds}"), move |c| {
        let step = seconds as i64 * SECOND;
        c.map1(|micros: i64| match micros {
            _ if EXACT_MICROS.contains(&micros) => Ok(micros / step),
            _ if !is_finite(micros) => Ok(micros),
            _ => Ok(Numeric::from_decimal(micros.into(), MICRO_DIGITS)
                .div(&seconds.into())?
                .floor(0)
                .to_integer("bigint")? as i64),
        })
    });
    Some(numeric_of(function.call([micros], Type::BigInt), 0))
}

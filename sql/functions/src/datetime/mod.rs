//! Dates, times and intervals.
//!
//! A kernel takes its zone from the type of its argument: see [`zone_of`]. PostgreSQL's functions use the connection's
//! zone, and ClickHouse's the one that the column was declared with, so each relabels its argument before the call.

mod arithmetic;
mod bucket;
mod clickhouse;
mod construct;
mod counts;
mod extract;
mod from_char;
mod strftime;
mod strptime;
mod template;
mod to_char;

use std::ops::Range;
use std::rc::Rc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::ScalarValue;
use drumlin_types::datetime::{Interval, ZoneClock, floor_timestamp, is_finite, parse_interval_literal, round_time};
use drumlin_types::{Result, Type, Zone};

pub(crate) use self::extract::floor_of_epoch;
use crate::prepared::Prepared;
use crate::{Call, Function, Hint, Input, Output, Registry, Typed, ZoneSource};

pub(crate) fn register(r: &mut Registry) {
    arithmetic::register(r);
    bucket::register(r);
    clickhouse::register(r);
    construct::register(r);
    counts::register(r);
    extract::register(r);
    from_char::register(r);
    strftime::register(r);
    strptime::register(r);
    to_char::register(r);
}

/// The zone in which values of a type are read, unless that is the connection's.
fn known_zone(ty: &Type) -> Option<Zone> {
    if ty.base() == Type::TIMESTAMPTZ { ty.zone() } else { Some(Zone::UTC) }
}

fn zone_of(c: &Call, argument: usize) -> Zone {
    known_zone(c.arg_type(argument)).unwrap_or(c.format().zone)
}

/// Forgets a declared zone, which PostgreSQL's functions do not use.
fn in_connection_zone(value: Typed) -> Typed {
    let ty = value.ty.base();
    value.relabel(ty)
}

/// Makes a function stable if it needs the connection's zone for an argument of this type.
fn zoned(function: Function, ty: &Type) -> Function {
    if known_zone(ty).is_some() { function } else { function.stable() }
}

/// Like [`zoned`], for a function that does not decrease as local time passes. Where clocks are set back, it may.
fn zoned_monotonic(function: Function, ty: &Type) -> Function {
    zoned(function, ty).hint(Hint::MonotonicInLocalTime(zone_source(ty)))
}

fn zone_source(ty: &Type) -> ZoneSource {
    known_zone(ty).map_or(ZoneSource::Connection, ZoneSource::Declared)
}

/// The clocks of the zones that a column names.
fn named_clocks<'a>() -> Prepared<'a, ZoneClock> {
    Prepared::by(|name| Zone::parse(name).map(Zone::clock))
}

fn constant_interval(value: &Typed) -> Option<Interval> {
    match value.constant()? {
        ScalarValue::IntervalMonthDayNano(interval) => interval.map(Interval::from_arrow),
        _ => None,
    }
}

impl<'a> Input<'a> for Interval {
    type Values = &'a [IntervalMonthDayNano];

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        <IntervalMonthDayNano as Input>::values(array)
    }

    #[inline]
    fn get(values: Self::Values, row: usize) -> Self {
        Interval::from_arrow(values[row])
    }
}

impl Output for Interval {
    type Builder = <IntervalMonthDayNano as Output>::Builder;

    fn builder(rows: usize) -> Self::Builder {
        IntervalMonthDayNano::builder(rows)
    }

    #[inline]
    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        self.to_arrow()?.append_to(builder)
    }

    fn push_null(builder: &mut Self::Builder) {
        IntervalMonthDayNano::push_null(builder);
    }

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        IntervalMonthDayNano::finish(builder, data_type)
    }
}

/// A cast to `interval first_field [TO last_field]`, with so many digits of a second.
pub fn cast_to_interval(value: Typed, fields: [Option<&str>; 2], digits: Option<u8>) -> Result<Typed> {
    let [first, last] = fields.map(|field| field.map(str::to_owned));
    let name = format!(
        "to_interval_{}_{}_{}",
        first.as_deref().unwrap_or(""),
        last.as_deref().unwrap_or(""),
        digits.unwrap_or(6)
    );
    let round = move |interval: Interval| match interval.is_finite() {
        true => Interval { micros: round_time(interval.micros, digits), ..interval },
        false => interval,
    };
    let is_text = value.ty.is_string() || value.constant_text().is_some();
    let function = Function::new(&name, move |c| match (c.arg_type(0), last.as_deref().or(first.as_deref())) {
        (Type::Interval, None) => c.map1(round),
        (Type::Interval, Some(field)) => c.map1(|interval: Interval| interval.cut_after(field).map(round)),
        _ => c.map1(|text: &str| parse_interval_literal(text, first.as_deref(), last.as_deref()).map(round)),
    });
    Ok(function.call([value.cast_to(if is_text { &Type::Text } else { &Type::Interval })?], Type::Interval))
}

/// Writes each finite time by the template beside it. `resolution` gives the span of local time over which a template's
/// text stays the same, so that it is written once for a run of times.
fn write_times<'a>(
    c: &Call<'a>,
    zone: Zone,
    resolution: fn(&str) -> Result<i64>,
    mut write: impl FnMut(&'a str, i64, i64) -> Result<Option<String>>,
) -> Result<ArrayRef> {
    let (mut clock, mut resolutions) = (zone.clock(), Prepared::by(resolution));
    let (mut known, mut text) = (None::<(&str, i64, Range<i64>)>, None);
    c.map2(|time: i64, template: &'a str| -> Result<Option<Rc<str>>> {
        if !is_finite(time) {
            return Ok(None);
        }
        let (local, offset) = (clock.to_local(time), clock.offset_at(time));
        if !known.as_ref().is_some_and(|it| std::ptr::eq(it.0, template) && it.1 == offset && it.2.contains(&local)) {
            let step = *resolutions.get(template)?;
            let start = floor_timestamp(local, step);
            (known, text) = (
                Some((template, offset, start..start.saturating_add(step))),
                write(template, local, offset)?.map(Rc::from),
            );
        }
        Ok(text.clone())
    })
}

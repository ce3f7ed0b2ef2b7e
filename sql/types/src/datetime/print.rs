//! Dates and times as PostgreSQL prints them.

use super::{
    Civil, DAY, DAY_NAMES, HOUR, MINUTE, MONTH_NAMES, SECOND, Zone, date_of, is_finite, is_finite_date, weekday,
};
use crate::{DateOrder, DateOutput, DateStyle};

/// Appends a magnitude with leading zeros.
#[inline]
pub fn write_padded(value: u64, width: usize, out: &mut Vec<u8>) {
    if width == 2 && value < 100 {
        return out.extend_from_slice(&[b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

fn write_fields(fields: [(u64, usize); 3], separator: u8, out: &mut Vec<u8>) {
    for (value, width) in fields {
        write_padded(value, width, out);
        out.push(separator);
    }
    out.pop();
}

pub(super) fn write_infinity(is_negative: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if is_negative { b"-infinity" } else { b"infinity" });
}

fn write_era(date: Civil, out: &mut Vec<u8>) {
    if date.year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

fn write_civil(date: Civil, style: DateStyle, out: &mut Vec<u8>) {
    let (year, month, day) = ((date.year_of_era() as u64, 4), (date.month.into(), 2), (date.day.into(), 2));
    let ordered = if style.order == DateOrder::Dmy { [day, month, year] } else { [month, day, year] };
    match style.output {
        DateOutput::Iso => write_fields([year, month, day], b'-', out),
        DateOutput::Sql => write_fields(ordered, b'/', out),
        DateOutput::Postgres => write_fields(ordered, b'-', out),
        DateOutput::German => write_fields([day, month, year], b'.', out),
    }
}

pub fn write_date(days: i32, style: DateStyle, out: &mut Vec<u8>) {
    if !is_finite_date(days) {
        return write_infinity(days < 0, out);
    }
    let date = Civil::from_days(days);
    write_civil(date, style, out);
    write_era(date, out);
}

/// Appends the point and digits of a fraction of a second, unless it is zero.
pub(super) fn write_fraction(micros: u64, out: &mut Vec<u8>) {
    if micros != 0 {
        out.push(b'.');
        write_padded(micros, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// Appends the magnitude as hours, minutes and seconds.
pub fn write_time(micros: i64, out: &mut Vec<u8>) {
    let part = |micros: i64| (micros.unsigned_abs(), 2);
    write_fields([part(micros / HOUR), part(micros / MINUTE % 60), part(micros / SECOND % 60)], b':', out);
    write_fraction((micros % SECOND).unsigned_abs(), out);
}

pub fn write_offset(seconds_east: i32, always_minutes: bool, out: &mut Vec<u8>) {
    out.push(if seconds_east < 0 { b'-' } else { b'+' });
    let seconds = u64::from(seconds_east.unsigned_abs());
    write_padded(seconds / 3600, 2, out);
    if always_minutes || !seconds.is_multiple_of(3600) {
        out.push(b':');
        write_padded(seconds / 60 % 60, 2, out);
    }
    if !seconds.is_multiple_of(60) {
        out.push(b':');
        write_padded(seconds % 60, 2, out);
    }
}

/// Without a style, prints the `T` form of ISO 8601 that JSON uses.
pub fn write_timestamp(local: i64, style: Option<DateStyle>, out: &mut Vec<u8>) {
    write_moment(local, style, out, |_| {});
}

pub fn write_timestamptz(instant: i64, zone: Zone, style: Option<DateStyle>, out: &mut Vec<u8>) {
    let offset = zone.offset_at(instant);
    let local = if is_finite(instant) { instant.saturating_add(i64::from(offset) * SECOND) } else { instant };
    write_moment(local, style, out, |out| match style {
        Some(style) if style.output != DateOutput::Iso => {
            out.push(b' ');
            out.extend_from_slice(zone.abbreviation(instant).as_bytes());
        }
        _ => write_offset(offset, style.is_none(), out),
    });
}

fn write_moment(local: i64, style: Option<DateStyle>, out: &mut Vec<u8>, write_zone: impl FnOnce(&mut Vec<u8>)) {
    if !is_finite(local) {
        return write_infinity(local < 0, out);
    }
    let date = Civil::from_days(date_of(local));
    if let Some(DateStyle { output: DateOutput::Postgres, order }) = style {
        let name = &DAY_NAMES[weekday(date.days()) as usize][..3];
        let (month, day) = (&MONTH_NAMES[date.month as usize - 1][..3], date.day);
        let text = if order == DateOrder::Dmy {
            format!("{name} {day:02} {month} ")
        } else {
            format!("{name} {month} {day:02} ")
        };
        out.extend_from_slice(text.as_bytes());
        write_time(local.rem_euclid(DAY), out);
        out.push(b' ');
        write_padded(date.year_of_era() as u64, 4, out);
    } else {
        write_civil(date, style.unwrap_or_default(), out);
        out.push(if style.is_some() { b' ' } else { b'T' });
        write_time(local.rem_euclid(DAY), out);
    }
    write_zone(out);
    write_era(date, out);
}

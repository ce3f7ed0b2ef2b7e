//! ClickHouse's `formatDateTime` and the names of months and days.

use std::fmt::Write;

use drumlin_types::datetime::{Civil, DAY, DAY_NAMES, HOUR, MINUTE, MONTH_NAMES, SECOND, date_of, iso_week, weekday};
use drumlin_types::{Result, Type, bail};

use super::clickhouse::{constant_unit, moment};
use super::{write_times, zone_of, zoned};
use crate::{Function, Registry, Typed, scalar, unpack};

pub(super) fn register(r: &mut Registry) {
    r.rewrite("formatDateTime date_format(any, text, zone text = null) -> text", |args| {
        let [value, pattern, zone] = unpack(args)?;
        format_call(value, pattern, &zone)
    });
    r.rewrite("dateName(text, any, zone text = null) -> text", |args| {
        let [part, value, zone] = unpack(args)?;
        let name = match constant_unit(&part)?.to_ascii_lowercase().as_str() {
            "month" => return format_call(value, Typed::text("%M"), &zone),
            "weekday" => return format_call(value, Typed::text("%W"), &zone),
            "week" => "toISOWeek".to_owned(),
            "day" => "toDayOfMonth".to_owned(),
            part @ ("year" | "quarter" | "dayofyear" | "hour" | "minute" | "second") => format!("to{part}"),
            other => bail!(INVALID_PARAMETER_VALUE, "unit \"{other}\" not recognized"),
        };
        scalar(&name, [value, zone])?.cast_to(&Type::Text)
    });
    r.rewrite("monthName(any) -> text", |mut args| format_call(args.remove(0), Typed::text("%M"), &Typed::null()));
}

fn format_call(value: Typed, pattern: Typed, zone: &Typed) -> Result<Typed> {
    let time = moment(value, zone)?;
    let function = Function::new("formatDateTime", |c| {
        write_times(c, zone_of(c, 0), resolution, |pattern, local, offset| {
            let mut text = String::new();
            format(pattern, local, offset, &mut text).map(|()| Some(text))
        })
    });
    Ok(zoned(function, &time.ty).call([time, pattern], Type::Text))
}

fn resolution(pattern: &str) -> Result<i64> {
    let has = |specifiers: &str| pattern.split('%').skip(1).any(|rest| rest.starts_with(|it| specifiers.contains(it)));
    let steps = [("f", 1), ("sST", SECOND), ("irR", MINUTE), ("hIlHkp", HOUR)];
    Ok(steps.into_iter().find(|(specifiers, _)| has(specifiers)).map_or(DAY, |(_, step)| step))
}

fn format(pattern: &str, local: i64, offset: i64, out: &mut String) -> Result<()> {
    let (days, time) = (date_of(local), local.rem_euclid(DAY));
    let (date, hour) = (Civil::from_days(days), time / HOUR);
    let (month_name, day_of_week) = (MONTH_NAMES[date.month as usize - 1], weekday(days.into()));
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '%' {
            out.push(character);
            continue;
        }
        let specifier = characters.next().unwrap_or(' ');
        let _ = match specifier {
            'a' => out.write_str(&DAY_NAMES[day_of_week as usize][..3]),
            'b' => out.write_str(&month_name[..3]),
            'c' | 'm' => write!(out, "{:02}", date.month),
            'C' => write!(out, "{:02}", date.year / 100),
            'd' => write!(out, "{:02}", date.day),
            'e' => write!(out, "{:2}", date.day),
            'f' => write!(out, "{:06}", time % SECOND),
            'g' => write!(out, "{:02}", iso_week(days).0 % 100),
            'G' => write!(out, "{:04}", iso_week(days).0),
            'h' | 'I' | 'l' => write!(out, "{:02}", (hour + 11) % 12 + 1),
            'H' | 'k' => write!(out, "{hour:02}"),
            'i' => write!(out, "{:02}", time / MINUTE % 60),
            'j' => write!(out, "{:03}", date.day_of_year()),
            'M' => out.write_str(month_name),
            'n' => out.write_char('\n'),
            'p' => out.write_str(if hour < 12 { "AM" } else { "PM" }),
            'Q' => write!(out, "{}", date.month.div_ceil(3)),
            's' | 'S' => write!(out, "{:02}", time / SECOND % 60),
            't' => out.write_char('\t'),
            'u' => write!(out, "{}", (day_of_week + 6) % 7 + 1),
            'V' => write!(out, "{:02}", iso_week(days).1),
            'w' => write!(out, "{day_of_week}"),
            'W' => out.write_str(DAY_NAMES[day_of_week as usize]),
            'y' => write!(out, "{:02}", date.year % 100),
            'Y' => write!(out, "{:04}", date.year),
            'z' => write!(
                out,
                "{}{:02}{:02}",
                if offset < 0 { '-' } else { '+' },
                offset.abs() / HOUR,
                offset.abs() / MINUTE % 60
            ),
            '%' => out.write_char('%'),
            _ => {
                let longhand = match specifier {
                    'D' => "%m/%d/%y",
                    'F' => "%Y-%m-%d",
                    'r' => "%I:%i %p",
                    'R' => "%H:%i",
                    'T' => "%H:%i:%S",
                    _ => bail!(INVALID_PARAMETER_VALUE, "formatDateTime does not know \"%{specifier}\""),
                };
                format(longhand, local, offset, out)?;
                Ok(())
            }
        };
    }
    Ok(())
}

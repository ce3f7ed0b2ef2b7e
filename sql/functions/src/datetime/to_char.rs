//! `to_char` of timestamps and intervals.

use std::fmt::Write;

use arrow::array::ArrayRef;
use drumlin_types::datetime::{
    Civil, DAY, DAY_NAMES, HOUR, Interval, MINUTE, MONTH_NAMES, SECOND, date_of, iso_week, tick, weekday, write_offset,
};
use drumlin_types::{Result, Zone, bail};

use super::extract::Field;
use super::template::{Case, Item, Key, Pattern, ROMAN_MONTHS, templates};
use super::write_times;
use crate::math::ordinal_suffix;
use crate::{Call, Registry};

pub(super) fn register(r: &mut Registry) {
    r.function("to_char(timestamp, text) -> text", |c| timestamps(c, None));
    r.function("to_char(timestamptz, text) -> text", |c| timestamps(c, Some(c.format().zone))).stable();
    r.function("to_char(interval, text) -> text", |c| {
        let mut templates = templates();
        c.map2(|interval: Interval, text: &str| match interval.is_finite() && !text.is_empty() {
            true => render(templates.get(text)?, &Subject::Interval(interval)).map(Some),
            false => Ok(None),
        })
    });
}

fn timestamps(c: &Call, zone: Option<Zone>) -> Result<ArrayRef> {
    let mut templates = templates();
    write_times(c, zone.unwrap_or(Zone::UTC), resolution, |text, local, offset| {
        (!text.is_empty()).then(|| render(templates.get(text)?, &Subject::Moment { local, offset, zone })).transpose()
    })
}

fn resolution(template: &str) -> Result<i64> {
    let of_item = |item: &Item| match item {
        Item::Pattern(Pattern { key: Key::Fraction(_) | Key::ZoneName, .. }) => 1,
        Item::Pattern(Pattern { key: Key::Second | Key::SecondOfDay, .. }) => SECOND,
        Item::Pattern(Pattern { key: Key::Minute, .. }) => MINUTE,
        Item::Pattern(Pattern { key: Key::Hour12 | Key::Hour24 | Key::Meridiem, .. }) => HOUR,
        _ => DAY,
    };
    Ok(templates().get(template)?.iter().map(of_item).min().unwrap_or(DAY))
}

enum Subject {
    Moment { local: i64, offset: i64, zone: Option<Zone> },
    Interval(Interval),
}

fn render(template: &[Item], subject: &Subject) -> Result<String> {
    let mut out = String::with_capacity(4 * template.len());
    for item in template {
        match item {
            Item::Separator(character) | Item::Literal(character) => out.push(*character),
            Item::FixedFormat => {}
            Item::Pattern(pattern) => match subject.number(pattern.key) {
                Some((number, width)) => write_number(number, width, pattern, &mut out),
                None => subject.write_word(pattern, &mut out)?,
            },
        }
    }
    Ok(out)
}

fn write_number(number: i64, width: usize, pattern: &Pattern, out: &mut String) {
    let is_padded = !pattern.is_compact || matches!(pattern.key, Key::Fraction(_));
    let width = if is_padded { width + usize::from(number < 0 && pattern.key != Key::DayOfMonth) } else { 0 };
    let _ = match pattern.key {
        Key::YearWithComma => write!(out, "{},{:03}", number / 1000, number % 1000),
        _ => write!(out, "{number:0width$}"),
    };
    if let Some(case) = pattern.ordinal {
        write_cased(ordinal_suffix(number.unsigned_abs()), case, out);
    }
}

fn write_cased(word: &str, case: Case, out: &mut String) {
    out.extend(word.chars().map(|letter| match case {
        Case::Upper => letter.to_ascii_uppercase(),
        Case::Lower => letter.to_ascii_lowercase(),
        Case::Capitalized => letter,
    }));
}

impl Subject {
    /// The year, month, day and time.
    fn parts(&self) -> (i64, i64, i64, i64) {
        match *self {
            Subject::Moment { local, .. } => {
                let date = Civil::from_days(date_of(local));
                (date.year_of_era(), date.month.into(), date.day.into(), local.rem_euclid(DAY))
            }
            Subject::Interval(Interval { months, days, micros }) => {
                ((months / 12).into(), (months % 12).into(), days.into(), micros)
            }
        }
    }

    /// The value and width of a key that stands for a number.
    fn number(&self, key: Key) -> Option<(i64, usize)> {
        let (year, month, day, time) = self.parts();
        let last_digits =
            |year: i64, digits: usize| (if digits < 4 { year % 10i64.pow(digits as u32) } else { year }, digits);
        let field = |field: Field| match *self {
            Subject::Moment { local, .. } => Some(field.of_local(local, 0)),
            Subject::Interval(_) => None,
        };
        let day_of_year = || field(Field::DayOfYear).unwrap_or((year * 12 + month) * Interval::MONTH_DAYS + day);
        Some(match key {
            Key::Hour12 => (if time / HOUR % 12 == 0 { 12 } else { time / HOUR % 12 }, 2),
            Key::Hour24 => (time / HOUR, 2),
            Key::Minute => (time / MINUTE % 60, 2),
            Key::Second => (time / SECOND % 60, 2),
            Key::Fraction(digits) => (time % SECOND / tick(digits as u8), digits),
            Key::SecondOfDay => (time / SECOND, 0),
            Key::Year(digits) => last_digits(year, digits),
            Key::YearWithComma => (year, 0),
            Key::IsoYear(digits) => last_digits(field(Field::IsoYear)?.abs(), digits),
            Key::Century => (field(Field::Century).unwrap_or(year / 100), 2),
            Key::Quarter => ((month + 2) / 3, 0),
            Key::Month => (month, 2),
            Key::WeekOfMonth => ((day - 1) / 7 + 1, 0),
            Key::WeekOfYear => ((day_of_year() - 1) / 7 + 1, 2),
            Key::IsoWeek => (field(Field::Week)?, 2),
            Key::DayOfMonth => (day, 2),
            Key::DayOfYear => (day_of_year(), 3),
            Key::IsoDayOfYear => (self.days().map(|days| iso_week(days).1 * 7 - 7)? + field(Field::IsoDayOfWeek)?, 3),
            Key::DayOfWeek => (field(Field::DayOfWeek)? + 1, 0),
            Key::IsoDayOfWeek => (field(Field::IsoDayOfWeek)?, 0),
            Key::Julian => (field(Field::Julian)?, 0),
            _ => return None,
        })
    }

    fn days(&self) -> Option<i32> {
        if let Subject::Moment { local, .. } = self { Some(date_of(*local)) } else { None }
    }

    fn write_word(&self, pattern: &Pattern, out: &mut String) -> Result<()> {
        let (_, month, _, time) = self.parts();
        let mut padded = |word: &str, width: usize| {
            write_cased(word, pattern.case, out);
            out.extend(std::iter::repeat_n(' ', if pattern.is_compact { 0 } else { width.saturating_sub(word.len()) }));
        };
        let dotted = |words: [&'static str; 2]| words[usize::from(pattern.spelling.contains('.'))];
        let (local, offset, zone) = match (self, pattern.key) {
            (_, Key::Meridiem) => {
                padded(dotted(if time / HOUR % 24 >= 12 { ["PM", "P.M."] } else { ["AM", "A.M."] }), 0);
                return Ok(());
            }
            (Subject::Moment { local, offset, zone }, _) => (*local, *offset, *zone),
            (Subject::Interval(_), _) => {
                bail!(INVALID_DATETIME_FORMAT, "invalid format specification for an interval value")
            }
        };
        let (month, day_name) = (month as usize - 1, DAY_NAMES[weekday(date_of(local).into()) as usize]);
        match pattern.key {
            Key::Era => {
                padded(dotted(if Field::Year.of_local(local, 0) < 0 { ["BC", "B.C."] } else { ["AD", "A.D."] }), 0)
            }
            Key::MonthName => padded(MONTH_NAMES[month], 9),
            Key::ShortMonthName => padded(&MONTH_NAMES[month][..3], 0),
            Key::RomanMonth => padded(ROMAN_MONTHS[month], 4),
            Key::DayName => padded(day_name, 9),
            Key::ShortDayName => padded(&day_name[..3], 0),
            Key::ZoneName => padded(&zone.map(|zone| zone.abbreviation(local - offset)).unwrap_or_default(), 0),
            key => {
                let mut text = Vec::new();
                write_offset((offset / MINUTE * 60) as i32, key != Key::Offset, &mut text);
                let text = String::from_utf8_lossy(&text);
                let (hours, minutes) = text.split_once(':').unwrap_or_default();
                out.push_str(match key {
                    Key::ZoneHour => hours,
                    Key::ZoneMinute => minutes,
                    _ => &text,
                });
            }
        }
        Ok(())
    }
}

//! `to_date` and `to_timestamp` with a template.

use drumlin_types::datetime::{
    Civil, DAY, DAY_NAMES, HOUR, JULIAN_EPOCH_DAYS, MINUTE, MONTH_NAMES, SECOND, checked_date, checked_timestamp,
    iso_week_start, midnight, round_time, tick,
};
use drumlin_types::{Error, Result, Zone, bail, error};

use super::template::{Item, Key, Pattern, ROMAN_MONTHS, templates};
use crate::Registry;

pub(super) fn register(r: &mut Registry) {
    r.function("to_date(text, text) -> date", |c| {
        let mut templates = templates();
        c.map2(|text: &str, format: &str| Fields::read(text, templates.get(format)?)?.date(text))
    });
    r.function("to_timestamp(text, text) -> timestamptz", |c| {
        let mut templates = templates();
        c.map2(|text: &str, format: &str| read_timestamp(text, templates.get(format)?, c.format().zone))
    })
    .stable();
}

/// `zone` is that of a text that names none.
pub(super) fn read_timestamp(text: &str, template: &[Item], zone: Zone) -> Result<i64> {
    let fields = Fields::read(text, template)?;
    let local = checked_timestamp(midnight(fields.date(text)?)?.checked_add(fields.time(text)?))?;
    Ok(fields.zone().unwrap_or(zone).to_instant(local))
}

/// The values found so far, each under one key for all of its spellings.
#[derive(Default)]
struct Fields {
    values: Vec<(Key, i64)>,
    named_zone: Option<Zone>,
    is_west: bool,
}

fn out_of_range(text: &str) -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"")
}

fn invalid_value(text: &str, pattern: &Pattern) -> Error {
    let word = text.split_whitespace().next().unwrap_or_default();
    error!(INVALID_DATETIME_FORMAT, "invalid value \"{word}\" for \"{}\"", pattern.spelling)
}

fn is_separator(character: char) -> bool {
    character.is_ascii() && !character.is_ascii_alphanumeric()
}

/// The digits of a key's number, where the next number follows without a separator. Zero for words.
fn width(key: Key) -> usize {
    match key {
        _ if key.is_name() => 0,
        Key::Meridiem | Key::Era | Key::RomanMonth | Key::ZoneName | Key::ZoneHour | Key::Offset => 0,
        Key::Fraction(digits) | Key::Year(digits) | Key::IsoYear(digits) => digits,
        Key::Quarter | Key::WeekOfMonth | Key::DayOfWeek | Key::IsoDayOfWeek | Key::Julian => 1,
        Key::DayOfYear | Key::IsoDayOfYear => 3,
        Key::SecondOfDay | Key::YearWithComma => 5,
        _ => 2,
    }
}

/// Takes up to `limit` digits, and gives their value and count.
fn take_number(text: &mut &str, limit: usize, pattern: &Pattern) -> Result<(i64, usize)> {
    let length = text.bytes().take(limit).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(length);
    let value = match digits.parse::<i32>() {
        Ok(value) => value,
        Err(_) if length == 0 => return Err(invalid_value(text, pattern)),
        Err(_) => bail!(DATETIME_FIELD_OVERFLOW, "value for \"{}\" in source string is out of range", pattern.spelling),
    };
    *text = rest;
    Ok((value.into(), length))
}

/// Takes the longest of the words that begins the text, and gives its index.
fn take_word(text: &mut &str, words: &[&str], pattern: &Pattern) -> Result<i64> {
    let begins = |word: &str| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    let found = words.iter().zip(0..).filter(|(word, _)| begins(word)).max_by_key(|(word, _)| word.len());
    let (word, index) = found.ok_or_else(|| invalid_value(text, pattern))?;
    *text = &text[word.len()..];
    Ok(index)
}

impl Fields {
    fn read(mut text: &str, items: &[Item]) -> Result<Fields> {
        let mut fields = Fields::default();
        let whole = text;
        for (index, item) in items.iter().enumerate() {
            match item {
                _ if text.trim().is_empty() => break,
                Item::Literal(literal) if is_separator(*literal) => {
                    text = text.strip_prefix(is_separator).unwrap_or(text)
                }
                Item::Literal(_) => text = text.strip_prefix(|_| true).unwrap_or(text),
                Item::Pattern(pattern) => {
                    let is_run_on = matches!(items.get(index + 1), Some(Item::Pattern(next)) if width(next.key) > 0);
                    let limit = if is_run_on && !pattern.is_compact && pattern.ordinal.is_none() {
                        width(pattern.key)
                    } else {
                        usize::MAX
                    };
                    // A separator in the template may have swallowed the sign of an offset.
                    let follows_minus = whole[..whole.len() - text.len()].ends_with('-');
                    text = text.trim_start();
                    fields.read_pattern(&mut text, pattern, limit, follows_minus)?;
                    if pattern.ordinal.is_some() {
                        text = text.get(2..).unwrap_or_default();
                    }
                    if matches!(items.get(index + 1), Some(Item::Literal(next)) if *next != ' ') {
                        text = text.trim_start();
                    }
                }
            }
        }
        Ok(fields)
    }

    fn read_pattern(&mut self, text: &mut &str, pattern: &Pattern, limit: usize, follows_minus: bool) -> Result<()> {
        let (key, value) = match pattern.key {
            Key::Meridiem => (Key::Meridiem, take_word(text, &["am", "pm", "a.m.", "p.m."], pattern)? % 2),
            Key::Era => (Key::Era, take_word(text, &["ad", "bc", "a.d.", "b.c."], pattern)? % 2),
            Key::MonthName => (Key::Month, take_word(text, &MONTH_NAMES, pattern)? + 1),
            Key::ShortMonthName => (Key::Month, take_word(text, &MONTH_NAMES.map(|name| &name[..3]), pattern)? + 1),
            Key::RomanMonth => (Key::Month, take_word(text, &ROMAN_MONTHS, pattern)? + 1),
            Key::DayName => (Key::DayName, take_word(text, &DAY_NAMES, pattern)?),
            Key::ShortDayName => (Key::DayName, take_word(text, &DAY_NAMES.map(|name| &name[..3]), pattern)?),
            Key::ZoneName if text.starts_with(char::is_alphabetic) => {
                let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphabetic()).unwrap_or(text.len()));
                (self.named_zone, *text) = (Some(Zone::parse(name).map_err(|_| invalid_value(name, pattern))?), rest);
                return Ok(());
            }
            Key::ZoneName | Key::ZoneHour | Key::Offset => {
                self.is_west = text.starts_with('-') || (follows_minus && !text.starts_with('+'));
                *text = text.strip_prefix(['+', '-']).unwrap_or(text);
                let hours = take_number(text, 2, pattern)?.0;
                if let Some(rest) = text.strip_prefix(':').filter(|_| pattern.key != Key::ZoneHour) {
                    *text = rest;
                    self.values.push((Key::ZoneMinute, take_number(text, 2, pattern)?.0));
                }
                (Key::ZoneHour, hours)
            }
            Key::YearWithComma => {
                let thousands = take_number(text, usize::MAX, pattern)?.0;
                *text = text.strip_prefix(',').unwrap_or(text);
                (Key::Year(4), thousands * 1000 + take_number(text, 3, pattern)?.0)
            }
            Key::Year(4) if text.starts_with('-') && self.values.is_empty() => {
                *text = &text[1..];
                self.values.push((Key::Era, 1));
                (Key::Year(4), take_number(text, limit, pattern)?.0)
            }
            key => match (key, take_number(text, limit, pattern)?) {
                (Key::Fraction(3), (value, length)) if pattern.spelling == "MS" => {
                    (Key::Fraction(3), value * tick(length.min(3) as u8))
                }
                (Key::Fraction(digits), (value, length)) => {
                    (Key::Fraction(6), round_time(value * tick(length.min(6) as u8), Some(digits as u8)))
                }
                (Key::Year(digits), (year, length)) => (Key::Year(4), full_year(year, digits, length)),
                (Key::IsoYear(digits), (year, length)) => (Key::IsoYear(4), full_year(year, digits, length)),
                (key, (value, _)) => (key, value),
            },
        };
        if self.get(key).is_some_and(|earlier| earlier != value) {
            bail!(
                INVALID_DATETIME_FORMAT,
                "conflicting values for \"{}\" field in formatting string",
                pattern.spelling
            );
        }
        self.values.push((key, value));
        Ok(())
    }

    fn get(&self, key: Key) -> Option<i64> {
        self.values.iter().find(|(known, _)| *known == key).map(|(_, value)| *value)
    }

    fn date(&self, text: &str) -> Result<i32> {
        let has_any = |keys: &[Key]| keys.iter().any(|key| self.get(*key).is_some());
        let is_iso = has_any(&[Key::IsoYear(4), Key::IsoWeek, Key::IsoDayOfYear, Key::IsoDayOfWeek]);
        if is_iso && has_any(&[Key::Year(4), Key::Month, Key::DayOfMonth, Key::DayOfYear, Key::WeekOfYear]) {
            bail!(INVALID_DATETIME_FORMAT, "invalid combination of date conventions");
        }
        let century = self.get(Key::Century).map(|century| century * 100 - 99);
        let year = self.get(Key::Year(4)).or(self.get(Key::IsoYear(4))).or(century).unwrap_or(0);
        let year = i32::try_from(if self.get(Key::Era) == Some(1) { 1 - year } else { year })
            .map_err(|_| out_of_range(text))?;
        // A zero stands for a part that is not given.
        let part = |key: Key| self.get(key).filter(|value| *value != 0);
        let first_day_of = |key: Key| part(key).map(|week| week * 7 - 6);
        checked_date(if let Some(day) = self.get(Key::Julian) {
            day + i64::from(JULIAN_EPOCH_DAYS)
        } else if is_iso {
            let in_week = first_day_of(Key::IsoWeek).unwrap_or(1) + part(Key::IsoDayOfWeek).unwrap_or(1) - 1;
            iso_week_start(year) + part(Key::IsoDayOfYear).unwrap_or(in_week) - 1
        } else if let Some(day) = part(Key::DayOfYear).or(first_day_of(Key::WeekOfYear)) {
            let last = Civil { year, month: 12, day: 31 }.days();
            Some(Civil::new_year(year).days() + day - 1)
                .filter(|days| *days <= last)
                .ok_or_else(|| out_of_range(text))?
        } else {
            let day = part(Key::DayOfMonth).or(first_day_of(Key::WeekOfMonth)).unwrap_or(1);
            Civil::new(year, part(Key::Month).unwrap_or(1), day).ok_or_else(|| out_of_range(text))?.days()
        })
    }

    fn time(&self, text: &str) -> Result<i64> {
        let part = |key: Key| self.get(key).unwrap_or(0);
        let hour = match self.get(Key::Hour12).or(self.get(Key::Hour24)) {
            Some(hour) if self.get(Key::Hour12).or(self.get(Key::Meridiem)).is_none() => hour,
            Some(hour @ 1..=12) => hour % 12 + 12 * part(Key::Meridiem),
            Some(hour) => bail!(INVALID_DATETIME_FORMAT, "hour \"{hour}\" is invalid for the 12-hour clock"),
            None => 0,
        };
        let (minute, second, micros) =
            (part(Key::Minute), part(Key::Second), part(Key::Fraction(3)) + part(Key::Fraction(6)));
        if hour > 23 || minute > 59 || second > 59 || micros >= SECOND || part(Key::SecondOfDay) >= DAY / SECOND {
            return Err(out_of_range(text));
        }
        if part(Key::ZoneHour) > 15 || part(Key::ZoneMinute) > 59 {
            bail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\"");
        }
        Ok(self
            .get(Key::SecondOfDay)
            .map_or(hour * HOUR + minute * MINUTE + second * SECOND, |seconds| seconds * SECOND)
            + micros)
    }

    fn zone(&self) -> Option<Zone> {
        let seconds =
            self.get(Key::ZoneHour).map(|hours| (hours * 3600 + self.get(Key::ZoneMinute).unwrap_or(0) * 60) as i32);
        self.named_zone.or(seconds.map(|seconds| Zone::fixed(if self.is_west { -seconds } else { seconds })))
    }
}

/// A year of fewer than four digits is the one nearest to 2020.
fn full_year(year: i64, digits_wanted: usize, digits_found: usize) -> i64 {
    match year {
        _ if digits_wanted == 4 || digits_found >= 4 => year,
        70..100 => year + 1900,
        ..520 => year + 2000,
        _ => year + 1000,
    }
}

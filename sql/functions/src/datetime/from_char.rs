//! `to_date` and `to_timestamp` with a template.

use drumlin_types::datetime::{
    Civil, DAY, DAY_NAMES, HOUR, JULIAN_EPOCH_DAYS, MINUTE, MONTH_NAMES, SECOND, checked_date, checked_timestamp,
    iso_week_start, midnight, round_timestamp, tick,
};
use drumlin_types::{Error, Result, Zone, bail, error};

use super::template::{Item, Key, Pattern, ROMAN_MONTHS, is_separator, templates};
use crate::Registry;

pub(super) fn register(r: &mut Registry) {
    r.function("to_date(text, text) -> date", |c| {
        let mut templates = templates();
        c.map2(|text: &str, format: &str| -> Result<i32> {
            let fields = Fields::read(text, templates.get(format)?)?;
            // The time is dropped, but must be one.
            fields.time(text).and_then(|_| fields.date(text))
        })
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
    let time = fields.time(text)?;
    let local = checked_timestamp(midnight(fields.date(text)?)?.checked_add(time))?;
    Ok(round_timestamp(fields.zone().unwrap_or(zone).to_instant(local), fields.fraction_digits))
}

/// What the text has said so far.
#[derive(Default)]
struct Fields {
    /// Each value under one key for all of its spellings. As in PostgreSQL, a zero counts as not given.
    values: Vec<(Key, i64)>,
    /// Whether the date is one of ISO weeks, once a pattern has decided that.
    is_iso: Option<bool>,
    has_12_hours: bool,
    /// Whether the year was read by `Y` or `YY`, so that a century can complete it.
    has_short_year: bool,
    /// The digits that `FF1` to `FF6` round to.
    fraction_digits: Option<u8>,
    named_zone: Option<Zone>,
    /// The sign of an offset, if there is one.
    offset_sign: Option<i64>,
}

fn out_of_range(text: &str) -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"")
}

/// The digits of a pattern's number, where another digit follows without a separator. Zero if it begins otherwise.
fn width(pattern: &Pattern) -> usize {
    match pattern.key {
        key if key.is_name() => 0,
        Key::Meridiem | Key::Era | Key::RomanMonth | Key::ZoneName | Key::ZoneHour | Key::Offset => 0,
        Key::Fraction(digits) => digits,
        Key::Hour12 | Key::Hour24 | Key::ZoneMinute => 2,
        Key::IsoDayOfWeek => 1,
        Key::IsoDayOfYear => 3,
        _ => pattern.spelling.len(),
    }
}

/// Whether a key belongs to dates of ISO weeks, or to those of months. `None` if it goes with both.
fn is_iso(key: Key) -> Option<bool> {
    use Key::*;
    match key {
        IsoYear(_) | IsoWeek | IsoDayOfYear | IsoDayOfWeek => Some(true),
        Year(_) | YearWithComma | Month | MonthName | ShortMonthName | RomanMonth => Some(false),
        WeekOfMonth | WeekOfYear | DayOfMonth | DayOfYear | DayOfWeek => Some(false),
        _ => None,
    }
}

/// The text that is left, as one pattern reads it.
struct Source<'a> {
    text: &'a str,
    pattern: &'a Pattern,
    /// Whether a digit comes next in the template, so that a number must have its full width and no more.
    is_run_on: bool,
    /// Whether a separator in the template has swallowed what may be the sign of an offset.
    follows_minus: bool,
}

impl Source<'_> {
    fn invalid(&self) -> Error {
        let word = self.text.split_whitespace().next().unwrap_or_default();
        error!(INVALID_DATETIME_FORMAT, "invalid value \"{word}\" for \"{}\"", self.pattern.spelling)
    }

    fn take(&mut self, symbol: char) -> bool {
        self.text.strip_prefix(symbol).map(|rest| self.text = rest).is_some()
    }

    /// A signed number of up to `limit` characters, and how many it has.
    fn digits(&mut self, limit: usize) -> Result<(i64, usize)> {
        self.text = self.text.trim_ascii_start();
        let sign = usize::from(self.text.starts_with(['+', '-']));
        let length = sign + self.text.bytes().take(limit).skip(sign).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.text.split_at(length);
        let value = match digits.parse::<i32>() {
            Ok(value) => value,
            Err(_) if length == sign => return Err(self.invalid()),
            Err(_) => {
                let spelling = self.pattern.spelling;
                bail!(DATETIME_FIELD_OVERFLOW, "value for \"{spelling}\" in source string is out of range")
            }
        };
        self.text = rest;
        Ok((value.into(), length))
    }

    fn number(&mut self, width: usize) -> Result<(i64, usize)> {
        let (value, length) = self.digits(if self.is_run_on { width } else { usize::MAX })?;
        if self.is_run_on && length < width {
            let spelling = self.pattern.spelling;
            bail!(INVALID_DATETIME_FORMAT, "source string too short for \"{spelling}\" formatting field");
        }
        Ok((value, length))
    }

    /// Takes the longest of the words that begins the text, and gives its index.
    fn word(&mut self, words: &[&str]) -> Result<i64> {
        let begins = |word: &str| self.text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let found = words.iter().zip(0..).filter(|(word, _)| begins(word)).max_by_key(|(word, _)| word.len());
        let (word, index) = found.ok_or_else(|| self.invalid())?;
        self.text = &self.text[word.len()..];
        Ok(index)
    }
}

/// Takes the spaces that begin the text, and counts them.
fn skip_spaces(text: &mut &str) -> isize {
    let length = text.len();
    *text = text.trim_ascii_start();
    (length - text.len()) as isize
}

fn skip_character(text: &str) -> &str {
    text.strip_prefix(|_: char| true).unwrap_or(text)
}

impl Fields {
    /// Without `FX`, spaces around values are skipped, and a separator takes another or nothing. With it, each character
    /// of the template takes exactly one, whichever that is.
    fn read(whole: &str, items: &[Item]) -> Result<Fields> {
        let (mut fields, mut text, mut is_fixed) = (Fields::default(), whole, false);
        // How many more characters were skipped since the last value than the template has there.
        let mut surplus = 0;
        for (index, item) in items.iter().enumerate() {
            if text.is_empty() {
                break;
            }
            is_fixed |= matches!(item, Item::FixedFormat);
            if !is_fixed && (index == 0 || matches!(item, Item::Pattern(_))) {
                surplus += skip_spaces(&mut text);
            }
            match item {
                Item::FixedFormat => {}
                Item::Separator(_) if !is_fixed && !text.starts_with(is_separator) => surplus -= 1,
                Item::Literal(_) if !is_fixed && surplus > 0 => surplus -= 1,
                Item::Separator(_) | Item::Literal(_) => text = skip_character(text),
                Item::Pattern(pattern) => {
                    let is_digit_next = match items.get(index + 1) {
                        Some(Item::Pattern(next)) => width(next) > 0,
                        Some(Item::Literal(next)) => next.is_ascii_digit(),
                        _ => false,
                    };
                    let is_run_on = is_digit_next && !pattern.is_compact && pattern.ordinal.is_none();
                    let follows_minus = surplus > 0 && whole[..whole.len() - text.len()].ends_with('-');
                    let mut source = Source { text, pattern, is_run_on, follows_minus };
                    fields.read_pattern(&mut source)?;
                    text = source.text;
                    if pattern.ordinal.is_some() {
                        text = skip_character(skip_character(text));
                    }
                    if !is_fixed {
                        surplus = skip_spaces(&mut text);
                    }
                }
            }
        }
        Ok(fields)
    }

    fn read_pattern(&mut self, source: &mut Source) -> Result<()> {
        let pattern = source.pattern;
        if let Some(is_iso) = is_iso(pattern.key)
            && *self.is_iso.get_or_insert(is_iso) != is_iso
        {
            bail!(INVALID_DATETIME_FORMAT, "invalid combination of date conventions");
        }
        self.has_12_hours |= matches!(pattern.key, Key::Hour12 | Key::Meridiem);
        let (key, value) = match pattern.key {
            Key::Meridiem => (Key::Meridiem, source.word(&["am", "pm", "a.m.", "p.m."])? % 2),
            Key::Era => (Key::Era, source.word(&["ad", "bc", "a.d.", "b.c."])? % 2),
            Key::MonthName => (Key::Month, source.word(&MONTH_NAMES)? + 1),
            Key::ShortMonthName => (Key::Month, source.word(&MONTH_NAMES.map(|name| &name[..3]))? + 1),
            Key::RomanMonth => (Key::Month, source.word(&ROMAN_MONTHS)? + 1),
            Key::DayName => (Key::DayOfWeek, source.word(&DAY_NAMES)? + 1),
            Key::ShortDayName => (Key::DayOfWeek, source.word(&DAY_NAMES.map(|name| &name[..3]))? + 1),
            Key::ZoneName if source.text.starts_with(char::is_alphabetic) => {
                let rest = source.text.trim_start_matches(char::is_alphabetic);
                let name = &source.text[..source.text.len() - rest.len()];
                (self.named_zone, source.text) = (Some(Zone::parse(name).map_err(|_| source.invalid())?), rest);
                return Ok(());
            }
            Key::ZoneName | Key::ZoneHour | Key::Offset => {
                let is_east = source.take('+') || source.take(' ');
                self.offset_sign = Some(if !is_east && (source.take('-') || source.follows_minus) { -1 } else { 1 });
                let hours = source.number(2)?.0;
                if pattern.key != Key::ZoneHour && source.take(':') {
                    self.set(Key::ZoneMinute, source.number(2)?.0, pattern)?;
                }
                (Key::ZoneHour, hours)
            }
            Key::YearWithComma => {
                let thousands = source.digits(usize::MAX)?.0;
                if !source.take(',') {
                    return Err(source.invalid());
                }
                self.has_short_year = false;
                (Key::Year(4), thousands * 1000 + source.digits(3)?.0)
            }
            key => {
                let (value, length) = source.number(width(pattern))?;
                self.interpret(key, pattern.spelling, value, length)
            }
        };
        self.set(key, value, pattern)
    }

    /// The key under which a number of `length` digits is kept, and its value there.
    fn interpret(&mut self, key: Key, spelling: &str, value: i64, length: usize) -> (Key, i64) {
        match key {
            Key::Fraction(_) if spelling == "MS" => (key, value * tick(length.min(3) as u8)),
            Key::Fraction(digits) => {
                self.fraction_digits = spelling.starts_with("FF").then_some(digits as u8).or(self.fraction_digits);
                (Key::Fraction(6), value * tick(length.min(6) as u8))
            }
            Key::Year(digits) | Key::IsoYear(digits) => {
                self.has_short_year = digits <= 2;
                (Key::Year(4), if digits == 4 || length >= 4 { value } else { nearest_year(value) })
            }
            Key::Hour12 => (Key::Hour24, value),
            Key::IsoWeek => (Key::WeekOfYear, value),
            Key::IsoDayOfYear => (Key::DayOfYear, value),
            Key::IsoDayOfWeek => (Key::DayOfWeek, if value >= 7 { 1 } else { value + 1 }),
            // A quarter does not say which of its days is meant.
            Key::Quarter => (key, 0),
            Key::ZoneMinute => {
                self.offset_sign.get_or_insert(1);
                (key, value)
            }
            _ => (key, value),
        }
    }

    fn set(&mut self, key: Key, value: i64, pattern: &Pattern) -> Result<()> {
        match self.get(key) {
            None if value != 0 => self.values.push((key, value)),
            Some(earlier) if earlier != value => {
                let spelling = pattern.spelling;
                bail!(INVALID_DATETIME_FORMAT, "conflicting values for \"{spelling}\" field in formatting string");
            }
            _ => {}
        }
        Ok(())
    }

    fn get(&self, key: Key) -> Option<i64> {
        self.values.iter().find(|(known, _)| *known == key).map(|(_, value)| *value)
    }

    fn year(&self) -> i64 {
        // Years and centuries BC are negative here, and there is no zero among them.
        let era = if self.get(Key::Era).is_some() { -1 } else { 1 };
        let year = match (self.get(Key::Year(4)), self.get(Key::Century).map(|century| era * century)) {
            (Some(year), Some(century)) if self.has_short_year => {
                century.signum() * ((century.abs() - 1) * 100 + (year - 1).rem_euclid(100) + 1)
            }
            (Some(year), _) => era * year,
            (None, Some(century @ 1..)) => century * 100 - 99,
            (None, century) => century.unwrap_or(0) * 100,
        };
        year + i64::from(year < 0)
    }

    /// Days and months that are given outright win over those that follow from other fields.
    fn date(&self, text: &str) -> Result<i32> {
        let on_day = |days: i64| checked_date(days).map(Civil::from_days).map_err(|_| out_of_range(text));
        let (is_iso, first_day_of) = (self.is_iso == Some(true), |key: Key| self.get(key).map(|week| week * 7 - 6));
        let mut date = match self.get(Key::Julian) {
            Some(day) => on_day(day + i64::from(JULIAN_EPOCH_DAYS))?,
            None => Civil::new_year(self.year().try_into().map_err(|_| out_of_range(text))?),
        };
        let mut day_of_year = self.get(Key::DayOfYear);
        match first_day_of(Key::WeekOfYear) {
            Some(monday) if is_iso => {
                let later = self.get(Key::DayOfWeek).map_or(0, |day| if day > 1 { day - 2 } else { 6 });
                date = on_day(iso_week_start(date.year) + monday - 1 + later)?;
            }
            first => day_of_year = first.or(day_of_year),
        }
        let mut month = self.get(Key::Month).unwrap_or(date.month.into());
        let mut day = first_day_of(Key::WeekOfMonth).or(self.get(Key::DayOfMonth)).unwrap_or(date.day.into());
        if let Some(number) = day_of_year.filter(|_| month <= 1 || day <= 1) {
            if date.year == 0 && self.get(Key::Era).is_none() {
                bail!(INVALID_DATETIME_FORMAT, "cannot calculate day of year without year information");
            }
            if is_iso {
                return checked_date(iso_week_start(date.year) + number - 1);
            }
            let counted = on_day(Civil::new_year(date.year).days() + number - 1)?;
            if counted.year != date.year {
                return Err(out_of_range(text));
            }
            month = if month <= 1 { counted.month.into() } else { month };
            day = if day <= 1 { counted.day.into() } else { day };
        }
        checked_date(Civil::new(date.year, month, day).ok_or_else(|| out_of_range(text))?.days())
    }

    fn time(&self, text: &str) -> Result<i64> {
        let part = |key: Key| self.get(key).unwrap_or(0);
        let seconds = part(Key::SecondOfDay);
        let hour = match self.get(Key::Hour24).unwrap_or(seconds / 3600) {
            hour if !self.has_12_hours => hour,
            hour @ 1..=12 => hour % 12 + 12 * part(Key::Meridiem),
            hour => bail!(INVALID_DATETIME_FORMAT, "hour \"{hour}\" is invalid for the 12-hour clock"),
        };
        let minute = self.get(Key::Minute).unwrap_or(seconds / 60 % 60);
        let second = self.get(Key::Second).unwrap_or(seconds % 60);
        let micros = part(Key::Fraction(3)) + part(Key::Fraction(6));
        let are_below = |parts: &[(i64, i64)]| parts.iter().all(|(value, end)| (0..*end).contains(value));
        if !are_below(&[(hour, DAY / HOUR), (minute, 60), (second, 60), (micros, SECOND)]) {
            return Err(out_of_range(text));
        }
        if !are_below(&[(part(Key::ZoneHour), 16), (part(Key::ZoneMinute), 60)]) {
            bail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\"");
        }
        Ok(hour * HOUR + minute * MINUTE + second * SECOND + micros)
    }

    fn zone(&self) -> Option<Zone> {
        let minutes = self.get(Key::ZoneHour).unwrap_or(0) * 60 + self.get(Key::ZoneMinute).unwrap_or(0);
        self.offset_sign.map(|sign| Zone::fixed((sign * minutes * 60) as i32)).or(self.named_zone)
    }
}

/// A year of fewer than four digits is the one nearest to 2020.
fn nearest_year(year: i64) -> i64 {
    match year {
        70..100 => year + 1900,
        ..520 => year + 2000,
        _ => year + 1000,
    }
}

//! Intervals as text: PostgreSQL's own form, SQL's and ISO 8601's.

use std::io::Write;

use super::parse::{Fault, clock_fields, number, split_fraction};
use super::print::{write_fraction, write_infinity};
use super::{DAY, HOUR, Interval, MINUTE, SECOND, write_time};
use crate::{IntervalStyle, Result, bail, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Unit {
    Months(i64),
    Days(i64),
    Micros(i64),
}

const YEARS: Unit = Unit::Months(12);
const MONTHS: Unit = Unit::Months(1);
const DAYS: Unit = Unit::Days(1);
const HOURS: Unit = Unit::Micros(HOUR);
const MINUTES: Unit = Unit::Micros(MINUTE);
const SECONDS: Unit = Unit::Micros(SECOND);

impl Unit {
    fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsecond" | "microseconds" => Self::Micros(1),
            "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisecond" | "milliseconds" => Self::Micros(1000),
            "s" | "sec" | "secs" | "second" | "seconds" => SECONDS,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTES,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOURS,
            "d" | "day" | "days" => DAYS,
            "w" | "week" | "weeks" => Self::Days(7),
            "mon" | "mons" | "month" | "months" => MONTHS,
            "qtr" | "quarter" | "quarters" => Self::Months(3),
            "y" | "yr" | "yrs" | "year" | "years" => YEARS,
            "dec" | "decs" | "decade" | "decades" => Self::Months(120),
            "c" | "cent" | "century" | "centuries" => Self::Months(1200),
            "mil" | "mils" | "millennium" | "millennia" | "millenniums" => Self::Months(12_000),
            _ => return None,
        })
    }
}

/// Reads `INTERVAL 'text' [first_field [TO last_field]]`. The last field is the unit of a bare number, and finer parts are cut.
pub fn parse_interval_literal(text: &str, first_field: Option<&str>, last_field: Option<&str>) -> Result<Interval> {
    read(text, first_field, last_field, IntervalStyle::Postgres)
}

fn field_unit(field: &str) -> Result<Unit> {
    Unit::parse(&field.to_ascii_lowercase()).ok_or_else(|| error!(SYNTAX_ERROR, "\"{field}\" is not an interval field"))
}

fn read(text: &str, first_field: Option<&str>, last_field: Option<&str>, style: IntervalStyle) -> Result<Interval> {
    let last_field = last_field.or(first_field);
    let (first, last) = (first_field.map(field_unit).transpose()?, last_field.map(field_unit).transpose()?);
    let lower = text.trim().to_ascii_lowercase();
    if split_sign(&lower).1 == "infinity" {
        return Interval::infinity(if lower.starts_with('-') { -1 } else { 1 });
    }
    let mut sum = Sum::default();
    // In SQL's own style, a sign before the first field alone is that of all.
    let has_one_sign = lower.starts_with('-') && !lower.contains(" -") && !lower.contains('+');
    let (lower, sign) =
        if style == IntervalStyle::SqlStandard && has_one_sign { (&lower[1..], -1) } else { (&lower[..], 1) };
    let outcome = match lower.strip_prefix('p') {
        Some(iso) => sum.read_iso(iso),
        None => sum.read_words(lower, last.unwrap_or(SECONDS), first == Some(MINUTES) && last == Some(SECONDS)),
    };
    let interval = match outcome.map(|()| Interval::new(sign * sum.months, sign * sum.days, sign * sum.micros)) {
        Ok(Ok(interval)) => interval,
        Err(Fault::Syntax) => bail!(INVALID_DATETIME_FORMAT, "invalid input syntax for type interval: \"{text}\""),
        _ => bail!(INTERVAL_FIELD_OVERFLOW, "interval field value out of range: \"{text}\""),
    };
    last_field.map_or(Ok(interval), |field| interval.cut_after(field))
}

#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    seen: Vec<Unit>,
}

fn split_sign(text: &str) -> (i128, &str) {
    (if text.starts_with('-') { -1 } else { 1 }, text.strip_prefix(['+', '-']).unwrap_or(text).trim_start())
}

impl Sum {
    fn claim(&mut self, unit: Unit) -> Result<(), Fault> {
        if self.seen.contains(&unit) {
            return Err(Fault::Syntax);
        }
        self.seen.push(unit);
        Ok(())
    }

    /// Adds a signed decimal number of a unit. Its fraction goes to the finer parts, but that of years only to months.
    fn add(&mut self, amount: &str, unit: Unit) -> Result<(), Fault> {
        self.claim(unit)?;
        let (sign, magnitude) = split_sign(amount);
        let (whole, point) = split_fraction(magnitude);
        let whole = if whole.is_empty() && point.len() > 1 { 0 } else { sign * i128::from(number(whole)?) };
        let fraction = sign as f64 * format!("0{point}").parse::<f64>().map_err(|_| Fault::Syntax)?;
        let mut spill_days = |days: f64| {
            self.days += days as i128;
            self.micros += (days.fract() * DAY as f64).round() as i128;
        };
        match unit {
            MONTHS => {
                spill_days(fraction * Interval::MONTH_DAYS as f64);
                self.months += whole;
            }
            Unit::Days(size) => {
                spill_days(fraction * size as f64);
                self.days += whole * i128::from(size);
            }
            Unit::Months(size) => {
                self.months += whole * i128::from(size) + (fraction * size as f64).round_ties_even() as i128
            }
            Unit::Micros(size) => {
                self.micros += whole * i128::from(size) + (fraction * size as f64).round_ties_even() as i128
            }
        }
        Ok(())
    }

    fn add_clock(&mut self, text: &str, starts_with_minutes: bool) -> Result<(), Fault> {
        [HOURS, MINUTES, SECONDS].into_iter().try_for_each(|unit| self.claim(unit))?;
        let (sign, clock) = split_sign(text);
        let [hours, minutes, seconds, micros] = match clock_fields(clock)? {
            [minutes, seconds, ..]
                if starts_with_minutes && clock.matches(':').count() == 1 && !clock.contains('.') =>
            {
                [0, minutes, seconds, 0]
            }
            fields => fields,
        };
        if minutes > 59 || seconds > 60 {
            return Err(Fault::Field);
        }
        self.micros +=
            sign * (i128::from(hours) * i128::from(HOUR) + i128::from(minutes * MINUTE + seconds * SECOND + micros));
        Ok(())
    }

    /// Reads from the right, since a number takes its unit from what follows it.
    fn read_words(&mut self, text: &str, last_unit: Unit, starts_with_minutes: bool) -> Result<(), Fault> {
        let mut tokens = tokenize(text)?;
        let is_ago = tokens.pop_if(|token| *token == "ago").is_some();
        let (mut implied, mut named) = (last_unit, None);
        for token in tokens.into_iter().rev() {
            let (sign, magnitude) = split_sign(token);
            if token.starts_with(|c: char| c.is_ascii_alphabetic()) {
                if named.replace(Unit::parse(token).ok_or(Fault::Syntax)?).is_some() {
                    return Err(Fault::Syntax);
                }
            } else if token.contains(':') {
                self.add_clock(token, starts_with_minutes)?;
                implied = DAYS;
            } else if let Some((years, months)) = magnitude.split_once('-') {
                self.claim(MONTHS)?;
                let months = Some(number(months)?).filter(|months| *months < 12).ok_or(Fault::Field)?;
                self.months += sign * (i128::from(number(years)?) * 12 + i128::from(months));
            } else {
                let unit = named.take().unwrap_or(implied);
                self.add(token, unit)?;
                implied = if unit == HOURS { DAYS } else { unit };
            }
        }
        if is_ago {
            (self.months, self.days, self.micros) = (-self.months, -self.days, -self.micros);
        }
        if named.is_some() || self.seen.is_empty() { Err(Fault::Syntax) } else { Ok(()) }
    }

    /// `1y2m3dt4h5m6s`, `0001-02-03t04:05:06` or `00010203t040506`.
    fn read_iso(&mut self, text: &str) -> Result<(), Fault> {
        let (date, time) = text.split_once('t').unwrap_or((text, ""));
        self.read_iso_part(date, '-', &[('y', YEARS), ('m', MONTHS), ('d', DAYS), ('w', Unit::Days(7))])?;
        self.read_iso_part(time, ':', &[('h', HOURS), ('m', MINUTES), ('s', SECONDS)])?;
        if text.is_empty() { Err(Fault::Syntax) } else { Ok(()) }
    }

    fn read_iso_part(&mut self, text: &str, separator: char, units: &[(char, Unit)]) -> Result<(), Fault> {
        let digits = if separator == '-' { "yyyymmdd".len() } else { "hhmmss".len() };
        if text.len() == digits && text.bytes().all(|byte| byte.is_ascii_digit()) {
            let amounts = [&text[..digits - 4], &text[digits - 4..digits - 2], &text[digits - 2..]];
            return amounts.into_iter().zip(units).try_for_each(|(amount, (_, unit))| self.add(amount, *unit));
        }
        if text.ends_with(|c: char| c.is_ascii_digit()) {
            return text.splitn(3, separator).zip(units).try_for_each(|(amount, (_, unit))| self.add(amount, *unit));
        }
        text.split_inclusive(|c: char| c.is_ascii_alphabetic()).try_for_each(|piece| {
            let found = units.iter().find_map(|(letter, unit)| Some((piece.strip_suffix(*letter)?, *unit)));
            found.ok_or(Fault::Syntax).and_then(|(amount, unit)| self.add(amount, unit))
        })
    }
}

/// Splits into words and signed numbers, which may be clocks or `years-months`.
fn tokenize(mut text: &str) -> Result<Vec<&str>, Fault> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '@' || c == ',');
        let rest = match text.chars().next() {
            None => return Ok(tokens),
            Some('a'..='z') => text.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
            Some(_) => {
                split_sign(text).1.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | ':' | '-'))
            }
        };
        if rest.len() == text.len() {
            return Err(Fault::Syntax);
        }
        tokens.push(&text[..text.len() - rest.len()]);
        text = rest;
    }
}

impl Interval {
    pub fn parse(text: &str, style: IntervalStyle) -> Result<Self> {
        read(text, None, None, style)
    }

    /// Without the parts that are finer than a field, such as `hour`.
    pub fn cut_after(self, field: &str) -> Result<Self> {
        Ok(match field_unit(field)? {
            _ if !self.is_finite() => self,
            Unit::Months(step) => Self { months: self.months - self.months % step as i32, days: 0, micros: 0 },
            Unit::Days(_) => Self { micros: 0, ..self },
            Unit::Micros(step) if step > SECOND => Self { micros: self.micros / step * step, ..self },
            Unit::Micros(_) => self,
        })
    }

    /// One of the unit with this name, such as `minute` or `hrs`.
    pub fn of_unit(name: &str) -> Option<Self> {
        Some(match Unit::parse(&name.to_ascii_lowercase())? {
            Unit::Months(months) => Self { months: months as i32, days: 0, micros: 0 },
            Unit::Days(days) => Self { months: 0, days: days as i32, micros: 0 },
            Unit::Micros(micros) => Self::from_micros(micros),
        })
    }

    pub fn write_text(self, style: IntervalStyle, out: &mut Vec<u8>) {
        match style {
            _ if !self.is_finite() => write_infinity(self.micros < 0, out),
            IntervalStyle::Postgres => self.write_words(out),
            IntervalStyle::PostgresVerbose => self.write_verbose(out),
            IntervalStyle::SqlStandard => self.write_standard(out),
            IntervalStyle::Iso8601 => self.write_iso(out),
        }
    }

    fn write_words(self, out: &mut Vec<u8>) {
        let mut previous = 0;
        for (value, name) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if value != 0 {
                let plus = if previous < 0 && value > 0 { "+" } else { "" };
                let _ = write!(out, "{plus}{value} {name}{} ", if value == 1 { "" } else { "s" });
                previous = value;
            }
        }
        if self.micros == 0 && previous != 0 {
            out.pop();
            return;
        }
        if self.micros < 0 || previous < 0 {
            out.push(if self.micros < 0 { b'-' } else { b'+' });
        }
        write_time(self.micros, out);
    }

    fn write_verbose(self, out: &mut Vec<u8>) {
        let (months, micros) = (i64::from(self.months), self.micros);
        let (years, days, hours) = (months / 12, self.days.into(), micros / HOUR);
        let parts =
            [(years, "year"), (months % 12, "mon"), (days, "day"), (hours, "hour"), (micros / MINUTE % 60, "min")];
        // All parts are written with the opposite sign if the first is negative.
        let sign = [months, days, micros].into_iter().find(|part| *part != 0).unwrap_or(0).signum();
        out.extend_from_slice(if sign == 0 { b"@ 0" } else { b"@" });
        for (value, name) in parts.into_iter().filter(|(value, _)| *value != 0) {
            let _ = write!(out, " {} {name}{}", sign * value, if sign * value == 1 { "" } else { "s" });
        }
        let seconds = sign * (micros % MINUTE);
        if seconds != 0 {
            let _ = write!(out, " {}{}", if seconds < 0 { "-" } else { "" }, seconds.abs() / SECOND);
            write_fraction((seconds % SECOND).unsigned_abs(), out);
            out.extend_from_slice(if seconds.abs() == SECOND { b" sec" } else { b" secs" });
        }
        out.extend_from_slice(if sign < 0 { b" ago" } else { b"" });
    }

    fn write_standard(self, out: &mut Vec<u8>) {
        let (months, days, micros) = (i64::from(self.months), i64::from(self.days), self.micros);
        let (year_month, has_time) = (format!("{}-{}", months.abs() / 12, months.abs() % 12), days != 0 || micros != 0);
        let sign = |part: i64| if part < 0 { "-" } else { "+" };
        let minus = if months < 0 || days < 0 || micros < 0 { "-" } else { "" };
        let _ = match () {
            _ if (months != 0 && has_time) || days.signum() * micros.signum() < 0 => {
                write!(out, "{}{year_month} {days:+} {}", sign(months), sign(micros))
            }
            _ if months != 0 => write!(out, "{minus}{year_month}"),
            _ if days != 0 => write!(out, "{days} "),
            _ => write!(out, "{}", if has_time { minus } else { "0" }),
        };
        if has_time {
            let start = out.len();
            write_time(micros, out);
            if out[start] == b'0' {
                out.remove(start);
            }
        }
    }

    fn write_iso(self, out: &mut Vec<u8>) {
        fn write_parts(parts: &[(i64, char)], out: &mut Vec<u8>) {
            for (value, letter) in parts.iter().filter(|(value, _)| *value != 0) {
                let _ = write!(out, "{value}{letter}");
            }
        }
        out.push(b'P');
        let months = i64::from(self.months);
        write_parts(&[(months / 12, 'Y'), (months % 12, 'M'), (self.days.into(), 'D')], out);
        let (is_zero, seconds) = (self == Self::default(), self.micros % MINUTE);
        if self.micros != 0 || is_zero {
            out.push(b'T');
        }
        write_parts(&[(self.micros / HOUR, 'H'), (self.micros / MINUTE % 60, 'M')], out);
        if seconds != 0 || is_zero {
            let _ = write!(out, "{}{}", if seconds < 0 { "-" } else { "" }, seconds.abs() / SECOND);
            write_fraction((seconds % SECOND).unsigned_abs(), out);
            out.push(b'S');
        }
    }
}

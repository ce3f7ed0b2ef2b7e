//! Reads dates and times in the many spellings that PostgreSQL accepts.

use super::{
    Civil, DAY, DAY_NAMES, HOUR, JULIAN_EPOCH_DAYS, MINUTE, MONTH_NAMES, SECOND, TimeTz, Zone, checked_date,
    checked_timestamp, clock_now, date_of, midnight,
};
use crate::{DateOrder, Error, Format, Result, error};

const OFFSET_HOURS_MAX: i64 = 15;

pub fn parse_date(text: &str, format: &Format) -> Result<i32> {
    let moment = Moment::parse(text, format, false).and_then(|moment| moment.days.ok_or(Fault::Syntax));
    moment.map_err(|fault| fault.explain("date", text))
}

/// A zone in the text is ignored.
pub fn parse_timestamp(text: &str, format: &Format) -> Result<i64> {
    Moment::parse(text, format, false)
        .and_then(|moment| moment.local())
        .map_err(|fault| fault.explain("timestamp", text))
}

/// Text without a zone is read in the format's.
pub fn parse_timestamptz(text: &str, format: &Format) -> Result<i64> {
    let instant = |moment: Moment| Ok(moment.zone.unwrap_or(format.zone).to_instant(moment.local()?));
    Moment::parse(text, format, false)
        .and_then(instant)
        .map_err(|fault| fault.explain("timestamp with time zone", text))
}

pub fn parse_time(text: &str, format: &Format) -> Result<i64> {
    let time = Moment::parse(text, format, true).and_then(|moment| moment.time.ok_or(Fault::Syntax));
    time.map_err(|fault| fault.explain("time", text))
}

pub fn parse_timetz(text: &str, format: &Format) -> Result<TimeTz> {
    let time = |moment: Moment| {
        let zone = moment.zone.unwrap_or(format.zone);
        let instant = moment.local().map_or_else(|_| now(format), |local| zone.to_instant(local));
        Ok(TimeTz { micros: moment.time.ok_or(Fault::Syntax)?, offset: zone.offset_at(instant) })
    };
    Moment::parse(text, format, true).and_then(time).map_err(|fault| fault.explain("time with time zone", text))
}

fn now(format: &Format) -> i64 {
    format.now.unwrap_or_else(clock_now)
}

#[derive(Debug)]
pub(super) enum Fault {
    Syntax,
    Field,
    Range,
    Offset,
    Zone(Error),
}

impl Fault {
    fn explain(self, type_name: &str, text: &str) -> Error {
        match self {
            Self::Syntax => error!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {type_name}: \"{text}\""),
            Self::Field => error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\""),
            Self::Range => error!(DATETIME_FIELD_OVERFLOW, "{type_name} out of range: \"{text}\""),
            Self::Offset => {
                error!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\"")
            }
            Self::Zone(error) => error,
        }
    }
}

/// What a text says, each part being optional.
#[derive(Debug, Default, PartialEq)]
struct Moment {
    days: Option<i32>,
    time: Option<i64>,
    zone: Option<Zone>,
}

impl Moment {
    fn parse(text: &str, format: &Format, wants_time: bool) -> Result<Self, Fault> {
        Self::parse_iso(text).map_or_else(|| Self::parse_any(text, format, wants_time), Ok)
    }

    /// The usual `2024-03-09[ 10:00:00[.123][+01]]`, without allocating.
    fn parse_iso(text: &str) -> Option<Self> {
        let [_, _, _, _, b'-', _, _, b'-', _, _, rest @ ..] = text.as_bytes() else { return None };
        let field = |start, end| number(text.get(start..end)?).ok();
        let year = field(0, 4).filter(|year| *year > 0)?;
        let days = Some(Civil::new(year as i32, field(5, 7)?, field(8, 10)?)?.days() as i32);
        let [b' ' | b'T', _, _, b':', _, _, b':', _, _, rest @ ..] = rest else {
            return rest.is_empty().then_some(Self { days, time: None, zone: None });
        };
        let zone_start = 19 + rest.iter().take_while(|byte| matches!(byte, b'.' | b'0'..=b'9')).count();
        let time =
            time_of_day(field(11, 13)?, field(14, 16)?, field(17, 19)?, fraction(text.get(19..zone_start)?).ok()?);
        let zone = match text.get(zone_start..)? {
            "" => None,
            "Z" => Some(Zone::UTC),
            offset => Some(parse_offset(offset).ok()?),
        };
        Some(Self { days, time: Some(time.ok()?), zone })
    }

    fn parse_any(text: &str, format: &Format, wants_time: bool) -> Result<Self, Fault> {
        let mut parser =
            Parser { format, wants_time, moment: Self::default(), date: DateFields::default(), is_afternoon: None };
        let lower = text.to_ascii_lowercase();
        let mut rest = lower.as_str();
        loop {
            rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || matches!(c, ',' | '(' | ')' | '"'));
            if rest.is_empty() {
                return parser.finish();
            }
            rest = parser.field(rest)?;
        }
    }

    fn local(&self) -> Result<i64, Fault> {
        match midnight(self.days.ok_or(Fault::Syntax)?).map_err(|_| Fault::Range)? {
            infinite @ (i64::MIN | i64::MAX) => Ok(infinite),
            start => checked_timestamp(start.checked_add(self.time.unwrap_or(0))).map_err(|_| Fault::Range),
        }
    }
}

pub(super) fn number(digits: &str) -> Result<i64, Fault> {
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Fault::Syntax);
    }
    digits.parse().map_err(|_| Fault::Field)
}

/// The microseconds in nothing, or in a point and its digits.
pub(super) fn fraction(text: &str) -> Result<i64, Fault> {
    match text.strip_prefix('.') {
        None if !text.is_empty() => Err(Fault::Syntax),
        None | Some("") => Ok(0),
        Some(digits) if digits.len() <= 6 => Ok(number(digits)? * 10i64.pow(6 - digits.len() as u32)),
        Some(_) => Ok((text.parse::<f64>().map_err(|_| Fault::Syntax)? * 1e6).round_ties_even() as i64),
    }
}

pub(super) fn split_fraction(text: &str) -> (&str, &str) {
    text.split_at(text.find('.').unwrap_or(text.len()))
}

/// Hours, minutes, seconds and microseconds of `h:m`, `h:m:s[.f]` or `m:s.f`.
pub(super) fn clock_fields(text: &str) -> Result<[i64; 4], Fault> {
    let (whole, point) = split_fraction(text);
    let parts = whole.split(':').map(number).collect::<Result<Vec<_>, _>>()?;
    match parts[..] {
        [hours, minutes] if point.is_empty() => Ok([hours, minutes, 0, 0]),
        [minutes, seconds] => Ok([0, minutes, seconds, fraction(point)?]),
        [hours, minutes, seconds] => Ok([hours, minutes, seconds, fraction(point)?]),
        _ => Err(Fault::Syntax),
    }
}

fn time_of_day(hours: i64, minutes: i64, seconds: i64, micros: i64) -> Result<i64, Fault> {
    if hours > 24 || minutes > 59 || seconds > 60 {
        return Err(Fault::Field);
    }
    Some(hours * HOUR + minutes * MINUTE + seconds * SECOND + micros).filter(|time| *time <= DAY).ok_or(Fault::Field)
}

/// `+1`, `-08`, `+0530`, `+05:30` or `+05:30:15`.
fn parse_offset(text: &str) -> Result<Zone, Fault> {
    let digits = text.strip_prefix(['+', '-']).ok_or(Fault::Syntax)?;
    let [hours, minutes, seconds, _] = match digits.len() {
        _ if digits.contains(':') => clock_fields(digits)?,
        ..=2 => [number(digits)?, 0, 0, 0],
        _ => number(digits).map(|packed| [packed / 100, packed % 100, 0, 0])?,
    };
    if hours > OFFSET_HOURS_MAX || minutes > 59 || seconds > 59 {
        return Err(Fault::Offset);
    }
    let offset = (hours * 3600 + minutes * 60 + seconds) as i32;
    Ok(Zone::fixed(if text.starts_with('-') { -offset } else { offset }))
}

fn month_number(word: &str) -> Option<i64> {
    let matches = |name: &&str| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word);
    if word == "sept" { Some(9) } else { MONTH_NAMES.iter().position(matches).map(|index| index as i64 + 1) }
}

fn is_day_name(word: &str) -> bool {
    word.len() >= 3
        && DAY_NAMES.iter().any(|name| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word)))
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn set<T>(slot: &mut Option<T>, value: T) -> Result<(), Fault> {
    slot.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

/// The pieces of a date in the order they were written.
#[derive(Default)]
struct DateFields {
    /// Each number with its count of digits.
    numbers: Vec<(i64, usize)>,
    named_month: Option<i64>,
    is_year_first: bool,
    is_bc: bool,
}

impl DateFields {
    fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.named_month.is_none()
    }

    fn is_complete(&self) -> bool {
        self.numbers.len() + usize::from(self.named_month.is_some()) >= 3
    }

    fn push(&mut self, piece: &str) -> Result<(), Fault> {
        match month_number(piece) {
            Some(month) => set(&mut self.named_month, month),
            None => number(piece).map(|value| self.numbers.push((value, piece.len()))),
        }
    }

    fn resolve(&self, order: DateOrder) -> Result<i32, Fault> {
        let starts_with_year = self.is_year_first
            || order == DateOrder::Ymd
            || self.numbers.first().is_some_and(|(_, digits)| *digits > 2);
        let ((year, year_digits), month, day) = match (&self.numbers[..], self.named_month) {
            (&[year, (day, ..=2)], Some(month)) if starts_with_year => (year, Some(month), day),
            (&[(day, _), year], Some(month)) => (year, Some(month), day),
            (&[year, (day_of_year @ 1..=366, 3)], None) => (year, None, day_of_year),
            (&[year, (month, _), (day, _)], None) if starts_with_year => (year, Some(month), day),
            (&[(day, _), (month, _), year], None) if order == DateOrder::Dmy => (year, Some(month), day),
            (&[(month, _), (day, _), year], None) => (year, Some(month), day),
            _ => return Err(Fault::Syntax),
        };
        let year = match i32::try_from(year).map_err(|_| Fault::Field)? {
            year if year_digits <= 2 && !self.is_bc => year + if year < 70 { 2000 } else { 1900 },
            0 => return Err(Fault::Field),
            year if self.is_bc => 1 - year,
            year => year,
        };
        let days = match month {
            Some(month) => Civil::new(year, month, day).ok_or(Fault::Field)?.days(),
            None => Civil::new_year(year).days() + day - 1,
        };
        checked_date(days).map_err(|_| Fault::Range)
    }
}

struct Parser<'a> {
    format: &'a Format,
    /// Whether run-together digits are a time of day even without a date before them.
    wants_time: bool,
    moment: Moment,
    date: DateFields,
    is_afternoon: Option<bool>,
}

impl Parser<'_> {
    /// Takes one field from the start of the text, and returns what follows it.
    fn field<'t>(&mut self, text: &'t str) -> Result<&'t str, Fault> {
        match text.as_bytes() {
            [b'0'..=b'9', ..] => self.digits(text),
            [b'a'..=b'z', ..] => self.word(text),
            _ if matches!(text.trim_end(), "-infinity" | "+infinity") => {
                set(&mut self.moment.days, if text.starts_with('-') { i32::MIN } else { i32::MAX }).map(|()| "")
            }
            [sign @ (b'+' | b'-'), ..] => {
                let (digits, rest) = split_while(text[1..].trim_start(), |c| c.is_ascii_digit() || c == ':');
                set(&mut self.moment.zone, parse_offset(&format!("{}{digits}", char::from(*sign)))?).map(|()| rest)
            }
            _ => Err(Fault::Syntax),
        }
    }

    fn digits<'t>(&mut self, text: &'t str) -> Result<&'t str, Fault> {
        let (digits, rest) = split_while(text, |c| c.is_ascii_digit());
        let is_time = self.date.is_complete()
            || (self.wants_time && matches!(digits.len(), 4 | 6) && text.matches('-').count() < 2);
        match rest.chars().next() {
            Some(':') => {
                let (clock, rest) = split_while(text, |c| c.is_ascii_digit() || c == ':' || c == '.');
                let [hours, minutes, seconds, micros] = clock_fields(clock)?;
                set(&mut self.moment.time, time_of_day(hours, minutes, seconds, micros)?).map(|()| rest)
            }
            _ if is_time => {
                let (clock, rest) = split_while(text, |c| c.is_ascii_digit() || c == '.');
                let packed = match digits.len() {
                    4 => number(digits)? * 100,
                    6 => number(digits)?,
                    _ => return Err(Fault::Syntax),
                };
                let time =
                    time_of_day(packed / 10_000, packed / 100 % 100, packed % 100, fraction(&clock[digits.len()..])?)?;
                set(&mut self.moment.time, time).map(|()| rest)
            }
            Some(separator @ ('-' | '/' | '.')) => self.separated_date(text, separator),
            _ if digits.len() >= 6 && self.date.is_empty() => {
                let (year, month_and_day) = digits.split_at(digits.len() - 4);
                self.date.is_year_first = true;
                [year, &month_and_day[..2], &month_and_day[2..]]
                    .into_iter()
                    .try_for_each(|piece| self.date.push(piece))?;
                Ok(rest)
            }
            _ => self.date.push(digits).map(|()| rest),
        }
    }

    fn separated_date<'t>(&mut self, mut text: &'t str, separator: char) -> Result<&'t str, Fault> {
        loop {
            let is_number = text.starts_with(|c: char| c.is_ascii_digit());
            let (piece, rest) =
                split_while(text, |c| if is_number { c.is_ascii_digit() } else { c.is_ascii_alphabetic() });
            self.date.push(piece)?;
            match rest.strip_prefix(separator) {
                Some(next) if !self.date.is_complete() && !next.starts_with(' ') => text = next,
                Some(next) if separator == '.' => return Ok(next),
                _ => return Ok(rest),
            }
        }
    }

    fn word<'t>(&mut self, text: &'t str) -> Result<&'t str, Fault> {
        let (word, rest) = split_while(text, |c| c.is_ascii_alphabetic());
        let local_now = || self.format.zone.to_local(now(self.format));
        match word {
            "t" | "at" | "on" | "ad" => {}
            "bc" => self.date.is_bc = true,
            "am" | "pm" => set(&mut self.is_afternoon, word == "pm")?,
            "infinity" => set(&mut self.moment.days, i32::MAX)?,
            "epoch" => self.moment = Moment { days: Some(0), time: None, zone: Some(Zone::UTC) },
            "allballs" => self.moment = Moment { days: self.moment.days, time: Some(0), zone: Some(Zone::UTC) },
            "today" => set(&mut self.moment.days, date_of(local_now()))?,
            "tomorrow" => set(&mut self.moment.days, date_of(local_now()) + 1)?,
            "yesterday" => set(&mut self.moment.days, date_of(local_now()) - 1)?,
            "now" => {
                let (local, zone) = (local_now(), Zone::fixed(self.format.zone.offset_at(now(self.format))));
                self.moment =
                    Moment { days: Some(date_of(local)), time: Some(local.rem_euclid(DAY)), zone: Some(zone) };
            }
            "j" => {
                let (digits, rest) = split_while(rest, |c| c.is_ascii_digit());
                let days = checked_date(number(digits)? + i64::from(JULIAN_EPOCH_DAYS)).map_err(|_| Fault::Range)?;
                return set(&mut self.moment.days, days).map(|()| rest);
            }
            _ if month_number(word).is_some() => {
                let separator = rest.chars().next().filter(|c| matches!(c, '-' | '/')).unwrap_or('.');
                return self.separated_date(text, separator);
            }
            _ if is_day_name(word) => {}
            _ => {
                let (name, rest) = split_while(text, |c| c.is_ascii_alphanumeric() || "/_+-:".contains(c));
                let zone = Zone::parse(name)
                    .map_err(|error| if name.contains('/') { Fault::Zone(error) } else { Fault::Syntax })?;
                return set(&mut self.moment.zone, zone).map(|()| rest);
            }
        }
        Ok(rest)
    }

    fn finish(mut self) -> Result<Moment, Fault> {
        if !self.date.is_empty() {
            set(&mut self.moment.days, self.date.resolve(self.format.date_style.order)?)?;
        }
        if let (Some(is_afternoon), Some(time)) = (self.is_afternoon, &mut self.moment.time) {
            if *time >= 13 * HOUR {
                return Err(Fault::Field);
            }
            *time = *time % (12 * HOUR) + i64::from(is_afternoon) * 12 * HOUR;
        }
        Ok(self.moment)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_fast_path_agrees_with_the_general_parser() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let [year, month, day, hour, minute, second] =
                [9999, 13, 32, 25, 61, 62].map(|end| random.random_range(0..end));
            let fraction = ["", ".5", ".000001", ".1234565", "."].choose(&mut random).unwrap();
            let zone = ["", "Z", "+00", "-0830", "+05:45", "+16"].choose(&mut random).unwrap();
            let text = format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}{zone}");
            for text in [&text, &text[..10]] {
                assert_eq!(Moment::parse_iso(text), Moment::parse_any(text, &Format::default(), false).ok(), "{text}");
            }
        }
    }
}

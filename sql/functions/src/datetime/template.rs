//! The templates of `to_char`, `to_date` and `to_timestamp`.

use crate::prepared::Prepared;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    Hour12,
    Hour24,
    Minute,
    Second,
    /// A fraction of a second with so many digits.
    Fraction(usize),
    SecondOfDay,
    Meridiem,
    /// The last so many digits of the year.
    Year(usize),
    IsoYear(usize),
    YearWithComma,
    Era,
    Century,
    Quarter,
    Month,
    MonthName,
    ShortMonthName,
    RomanMonth,
    WeekOfMonth,
    WeekOfYear,
    IsoWeek,
    DayOfMonth,
    DayOfYear,
    IsoDayOfYear,
    DayOfWeek,
    IsoDayOfWeek,
    DayName,
    ShortDayName,
    Julian,
    ZoneName,
    ZoneHour,
    ZoneMinute,
    Offset,
}

/// Each spelling comes before those that it begins with.
#[rustfmt::skip]
const KEYS: [(&str, Key); 53] = [
    ("A.D.", Key::Era), ("A.M.", Key::Meridiem), ("AD", Key::Era), ("AM", Key::Meridiem), ("B.C.", Key::Era),
    ("BC", Key::Era), ("CC", Key::Century), ("DAY", Key::DayName), ("DDD", Key::DayOfYear), ("DD", Key::DayOfMonth),
    ("DY", Key::ShortDayName), ("D", Key::DayOfWeek), ("HH24", Key::Hour24), ("HH12", Key::Hour12), ("HH", Key::Hour12),
    ("IDDD", Key::IsoDayOfYear), ("ID", Key::IsoDayOfWeek), ("IW", Key::IsoWeek), ("IYYY", Key::IsoYear(4)),
    ("IYY", Key::IsoYear(3)), ("IY", Key::IsoYear(2)), ("I", Key::IsoYear(1)), ("J", Key::Julian), ("MI", Key::Minute),
    ("MM", Key::Month), ("MONTH", Key::MonthName), ("MON", Key::ShortMonthName), ("MS", Key::Fraction(3)),
    ("OF", Key::Offset), ("P.M.", Key::Meridiem), ("PM", Key::Meridiem), ("Q", Key::Quarter), ("RM", Key::RomanMonth),
    ("SSSSS", Key::SecondOfDay), ("SSSS", Key::SecondOfDay), ("SS", Key::Second), ("TZH", Key::ZoneHour),
    ("TZM", Key::ZoneMinute), ("TZ", Key::ZoneName), ("US", Key::Fraction(6)), ("WW", Key::WeekOfYear),
    ("W", Key::WeekOfMonth), ("Y,YYY", Key::YearWithComma), ("YYYY", Key::Year(4)), ("YYY", Key::Year(3)),
    ("YY", Key::Year(2)), ("Y", Key::Year(1)), ("FF1", Key::Fraction(1)), ("FF2", Key::Fraction(2)),
    ("FF3", Key::Fraction(3)), ("FF4", Key::Fraction(4)), ("FF5", Key::Fraction(5)), ("FF6", Key::Fraction(6)),
];

pub(super) const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Case {
    Upper,
    Lower,
    Capitalized,
}

#[derive(Debug)]
pub(super) struct Pattern {
    pub key: Key,
    pub spelling: &'static str,
    pub case: Case,
    /// `FM`: no padding.
    pub is_compact: bool,
    /// `TH`: an ordinal suffix in this case.
    pub ordinal: Option<Case>,
}

#[derive(Debug)]
pub(super) enum Item {
    Pattern(Pattern),
    /// A space or a punctuation mark, outside quotes.
    Separator(char),
    Literal(char),
    /// `FX`: from here on, spaces in the input are not skipped.
    FixedFormat,
}

pub(super) fn is_separator(character: char) -> bool {
    character.is_ascii_punctuation() || character.is_ascii_whitespace()
}

impl Key {
    pub fn is_name(self) -> bool {
        matches!(self, Key::MonthName | Key::ShortMonthName | Key::DayName | Key::ShortDayName)
    }
}

pub(super) fn templates<'a>() -> Prepared<'a, Vec<Item>> {
    Prepared::by(|text| Ok(parse(text)))
}

fn case_of(written: &str) -> Option<Case> {
    match written.bytes().filter(u8::is_ascii_lowercase).count() {
        0 => Some(Case::Upper),
        _ if !written.bytes().any(|byte| byte.is_ascii_uppercase()) => Some(Case::Lower),
        lower if lower + 1 == written.len() && written.starts_with(char::is_uppercase) => Some(Case::Capitalized),
        _ => None,
    }
}

/// Takes a word in upper or lower case from the start of the text, or a capitalized one if it is a name.
fn take(text: &mut &str, word: &str, is_name: bool) -> Option<Case> {
    let (written, rest) =
        text.split_at_checked(word.len()).filter(|(written, _)| written.eq_ignore_ascii_case(word))?;
    let case = case_of(written).filter(|case| is_name || *case != Case::Capitalized)?;
    *text = rest;
    Some(case)
}

fn parse(mut text: &str) -> Vec<Item> {
    let mut items = Vec::new();
    while !text.is_empty() {
        let is_compact = take(&mut text, "FM", false).is_some();
        let is_translated = !is_compact && take(&mut text, "TM", false).is_some();
        let found =
            KEYS.iter().find_map(|(spelling, key)| Some((*spelling, *key, take(&mut text, spelling, key.is_name())?)));
        if let Some((spelling, key, case)) = found {
            items.push(Item::Pattern(Pattern {
                key,
                spelling,
                case,
                is_compact: is_compact || (is_translated && key.is_name()),
                ordinal: take(&mut text, "TH", false),
            }));
        } else if take(&mut text, "FX", false).is_some() {
            items.push(Item::FixedFormat);
        } else {
            let mut characters = text.chars();
            match characters.next() {
                Some('"') => {
                    while let Some(quoted) = characters.next().filter(|quoted| *quoted != '"') {
                        items.push(Item::Literal(if quoted == '\\' {
                            characters.next().unwrap_or(quoted)
                        } else {
                            quoted
                        }));
                    }
                }
                Some('\\') if characters.as_str().starts_with('"') => {
                    items.extend(characters.next().map(Item::Separator))
                }
                Some(separator) if is_separator(separator) => items.push(Item::Separator(separator)),
                other => items.extend(other.map(Item::Literal)),
            }
            text = characters.as_str();
        }
    }
    items
}

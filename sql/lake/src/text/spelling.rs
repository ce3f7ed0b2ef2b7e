//! The ways in which people and spreadsheets write dates and numbers, and their translation to the standard ones.

use std::borrow::Cow;

use chrono::{Datelike, NaiveDate};

const YEAR_FIRST: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const WITH_MONTH_NAME: [&str; 5] = ["%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"];
/// As in PostgreSQL, a two-digit year below this one is in the 2000s.
const FIRST_SHORT_YEAR_OF_1900S: i32 = 70;
/// What stands for NULL in a column that is not text.
const NULL_WORDS: [&str; 5] = ["", "null", "na", "n/a", "#n/a"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A date, and the time of day that follows it.
pub(super) struct Date<'a> {
    pub date: NaiveDate,
    pub time: &'a str,
    pub has_short_year: bool,
}

pub(super) fn is_null_word(text: &str) -> bool {
    NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Without an `order`, reads only the spellings that need none.
pub(super) fn read_date(text: &str, order: Option<DateOrder>) -> Option<Date<'_>> {
    let starts_with_year = text.as_bytes().first_chunk::<4>().is_some_and(|year| year.iter().all(u8::is_ascii_digit));
    let ordered: &[&str] = match order {
        Some(DateOrder::DayFirst) => &DAY_FIRST,
        Some(DateOrder::MonthFirst) => &MONTH_FIRST,
        None => &[],
    };
    let patterns = if starts_with_year { [&YEAR_FIRST[..], &[]] } else { [ordered, &WITH_MONTH_NAME] };
    patterns.into_iter().flatten().find_map(|pattern| {
        let (date, rest) = NaiveDate::parse_and_remainder(text, pattern).ok()?;
        let time = if rest.is_empty() { rest } else { rest.strip_prefix([' ', 'T', ','])?.trim_start() };
        let year_digits = text[..text.len() - rest.len()].bytes().rev().take_while(u8::is_ascii_digit).count();
        let date = match year_digits {
            _ if starts_with_year => date,
            2 => date.with_year(date.year() + if date.year() < FIRST_SHORT_YEAR_OF_1900S { 2000 } else { 1900 })?,
            4 => date,
            _ => return None,
        };
        Some(Date { date, time, has_short_year: !starts_with_year && year_digits == 2 })
    })
}

/// The standard spelling of a number whose fraction follows `decimal`, and whose digits may be in groups of three.
pub(super) fn read_number(text: &str, decimal: char) -> Option<Cow<'_, str>> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some(unsigned) = text.strip_prefix('−').filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
        return read_number(unsigned, decimal).map(|number| format!("-{number}").into());
    }
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, "0"));
    if !is_digits(fraction) || !is_digits(exponent.strip_prefix(['-', '+']).unwrap_or(exponent)) {
        return None;
    }
    let Some(separator) = whole.chars().find(|character| !character.is_ascii_digit()) else {
        let is_number = !mantissa.is_empty();
        return is_number.then(|| if decimal == '.' { text.into() } else { text.replace(decimal, ".").into() });
    };
    let mut groups = whole.split(separator);
    let is_grouped = matches!(separator, ',' | '.' | ' ' | '\'' | '\u{a0}' | '\u{202f}')
        && groups.next().is_some_and(|first| is_digits(first) && first.len() <= 3 && !first.starts_with('0'))
        && groups.all(|group| is_digits(group) && group.len() == 3);
    is_grouped.then(|| text.replace(separator, "").replace(decimal, ".").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_in_every_spelling() {
        let day = NaiveDate::from_ymd_opt(2024, 3, 9);
        for text in ["2024-03-09", "2024/3/9", "9 Mar 2024", "09-MAR-24", "March 9, 2024", "9.3.2024", "09/03/24 10:00"]
        {
            assert_eq!(read_date(text, Some(DateOrder::DayFirst)).map(|read| read.date), day, "{text}");
        }
        for text in ["09/03/2024", "1.2.3", "2024-03-09x", "31/02/2024"] {
            assert!(read_date(text, None).is_none(), "{text}");
        }
    }

    #[test]
    fn numbers_in_every_spelling() {
        for (text, decimal) in
            [("-1234.5", '.'), ("-1,234.5", '.'), ("-1.234,5", ','), ("-1 234,5", ','), ("-1234,5", ',')]
        {
            assert_eq!(read_number(text, decimal).as_deref(), Some("-1234.5"), "{text}");
        }
        for text in ["1,5", "12,34.5", "1.2.3", "", "-", ".", "e5", "0,123"] {
            assert_eq!(read_number(text, '.'), None, "{text}");
        }
    }
}

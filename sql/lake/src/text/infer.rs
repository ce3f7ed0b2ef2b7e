//! Finds each column's type and spelling from the first rows. Where they can be read in two ways, it asks.

use std::borrow::Cow;

use drumlin_types::datetime::parse_timestamptz;
use drumlin_types::json::{Json, JsonKind};
use drumlin_types::{DECIMAL_DIGITS_MAX, Format, Type};
use itertools::Itertools;

use super::blocks::Fault;
use super::spelling::{DateOrder, is_null_word, read_date, read_number};
use super::{Field, TextOptions};

/// JSON arrays that nest deeper are read as jsonb.
const ARRAY_DEPTH_MAX: usize = 4;
const AS_TEXT_HINT: &str = "or give the column the type String in a structure";
const TOTAL_WORDS: [&str; 4] = ["total", "totals", "grand total", "sum"];

/// How one column is read.
#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub ty: Type,
    pub date_order: Option<DateOrder>,
    pub decimal: char,
}

/// The first values of one column.
pub(super) struct Sample<'a> {
    /// The column's position in the file.
    field: usize,
    declared: Option<Type>,
    /// The declared type is only that of a load's target, to which the values could also be cast.
    is_cast_later: bool,
    /// Each with its line, trimmed and not NULL.
    texts: Vec<(usize, Cow<'a, str>)>,
    json: Vec<Json<'a>>,
}

impl<'a> Sample<'a> {
    pub fn new(field: usize, declared: Option<Type>, is_cast_later: bool) -> Self {
        Self { field, declared, is_cast_later, texts: Vec::new(), json: Vec::new() }
    }

    pub fn push(&mut self, line: usize, field: &Field<'a>) {
        let text = match field {
            Field::Text(Cow::Borrowed(text)) => Some(Cow::Borrowed(text.trim())),
            Field::Text(text) => Some(text.trim().to_owned().into()),
            Field::Json(json) if json.kind() != JsonKind::Null => {
                self.json.push(*json);
                json.as_string()
            }
            _ => None,
        };
        self.texts.extend(text.filter(|text| !is_null_word(text)).map(|text| (line, text)));
    }

    fn all(&self, test: impl Fn(&str) -> bool) -> bool {
        !self.texts.is_empty() && self.texts.iter().all(|(_, text)| test(text))
    }

    fn may_be(&self, is_kind: impl Fn(&Type) -> bool) -> bool {
        self.declared.as_ref().is_none_or(is_kind)
    }

    fn is_numbers(&self, decimal: char) -> bool {
        // Leading zeros mark a code, such as a postcode, and a plus sign with spaces a telephone number.
        let is_code = |text: &str| {
            matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) || text.starts_with('+') && text.contains(' ')
        };
        let is_number =
            |text: &str| read_number(text, decimal).is_some() && (self.declared.is_some() || !is_code(text));
        self.json.is_empty()
            && self.may_be(Type::is_number)
            && self.all(|text| is_number(text) || is_float_word(text))
            && !self.all(is_float_word)
    }

    fn is_dates(&self, order: Option<DateOrder>) -> bool {
        self.may_be(is_temporal) && self.all(|text| date_type(text, order).is_some())
    }

    fn ambiguous(&self, is_ambiguous: impl Fn(&str) -> bool, cause: &str, option: &str) -> Result<(), Fault> {
        let Some((line, text)) = self.texts.iter().find(|(_, text)| is_ambiguous(text)) else { return Ok(()) };
        let fault = Fault::malformed(*line, Some(self.field), format!("\"{text}\" {cause}"));
        Err(fault.with_hint(format!("Add {option}, {AS_TEXT_HINT}.")))
    }

    fn number_type(&self, decimal: Option<char>) -> Result<Option<Type>, Fault> {
        if decimal.is_none() && self.is_numbers(',') {
            let cause = "may have a decimal comma, or a comma between thousands or items";
            self.ambiguous(|text| text.contains(','), cause, "decimal_separator => ',' or '.'")?;
        }
        let decimal = decimal.unwrap_or('.');
        let numbers = self.texts.iter().map(|(_, text)| read_number(text, decimal).unwrap_or(Cow::Borrowed(text)));
        Ok(self.is_numbers(decimal).then(|| number_type(numbers)))
    }

    fn date_type(&self, order: Option<DateOrder>, is_order_given: bool) -> Result<Option<Type>, Fault> {
        let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
        if !is_order_given && !self.is_dates(None) && orders.iter().any(|order| self.is_dates(Some(*order))) {
            // A short year could as well come first, so the other values prove nothing about it.
            let is_ambiguous = |text: &str| {
                let [day_first, month_first] = orders.map(|order| read_date(text, Some(order)));
                read_date(text, None).is_none()
                    && (order.is_none() || day_first.or(month_first).is_some_and(|date| date.has_short_year))
            };
            self.ambiguous(
                is_ambiguous,
                "is a date whose day, month and year can be read in several orders",
                "date_order => 'DMY' or 'MDY'",
            )?;
        }
        let types = self.texts.iter().filter_map(|(_, text)| date_type(text, order));
        Ok(types.max().filter(|_| self.is_dates(order)))
    }

    fn reading(
        &self,
        decimal: Option<char>,
        date_order: Option<DateOrder>,
        options: &TextOptions,
    ) -> Result<Reading, Fault> {
        let date_order = options
            .date_order
            .or(only_one([DateOrder::DayFirst, DateOrder::MonthFirst], |order| self.is_dates(Some(order))))
            .or(date_order);
        let found = if self.json.iter().any(|json| json.kind() != JsonKind::String) {
            json_type(&self.json, 0)
        } else if let Some(ty) = self.number_type(decimal)? {
            ty
        } else if let Some(ty) = self.date_type(date_order, options.date_order.is_some())? {
            ty
        } else if self.json.is_empty() && self.all(is_bool) {
            Type::Bool
        } else {
            Type::Text
        };
        // A cast takes `1.0` for an integer and a timestamp for a date, which their own readers refuse.
        let needs_cast = |ty: &Type| ty.is_integer() && found.is_number() || *ty == Type::Date && is_temporal(&found);
        let declared = self.declared.clone().filter(|ty| !(self.is_cast_later && needs_cast(ty)));
        Ok(Reading { ty: declared.unwrap_or(found), date_order, decimal: decimal.unwrap_or('.') })
    }
}

/// A second header, a row of units or a total would quietly turn columns of numbers and dates into text.
pub(super) fn refuse_stray_rows(samples: &[Sample], first_line: usize, last_line: usize) -> Result<(), Fault> {
    let values_on = |line| samples.iter().flat_map(|sample| &sample.texts).filter(move |(known, _)| *known == line);
    let starts_with_words = !values_on(first_line).any(|(_, text)| looks_like_a_value(text));
    for sample in samples.iter().filter(|sample| sample.declared.is_none() && sample.texts.len() > 2) {
        let mut words = sample.texts.iter().filter(|(_, text)| !looks_like_a_value(text) && !is_float_word(text));
        let (Some((line, text)), None) = (words.next(), words.next()) else { continue };
        let is_total = || TOTAL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text.trim_end_matches(':')));
        if *line == first_line && starts_with_words || *line == last_line && is_total() {
            let cause = format!("\"{text}\" is unlike the other values here, as in a second header or a total");
            return Err(Fault::malformed(*line, Some(sample.field), cause)
                .with_hint(format!("Remove the row, {AS_TEXT_HINT}.")));
        }
    }
    Ok(())
}

/// A column that settles the file's decimal separator or date order settles it for the columns that leave it open.
pub(super) fn infer(samples: &[Sample], delimiter: Option<u8>, options: &TextOptions) -> Result<Vec<Reading>, Fault> {
    let proves_decimal =
        |decimal| samples.iter().any(|sample| only_one(['.', ','], |other| sample.is_numbers(other)) == Some(decimal));
    // Where commas part the fields, "1,5" is more likely a list than a number.
    let decimal = only_one(['.', ','], proves_decimal).filter(|decimal| Some(*decimal as u8) != delimiter);
    let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
    let proves_order =
        |order| samples.iter().any(|sample| only_one(orders, |other| sample.is_dates(Some(other))) == Some(order));
    let (decimal, date_order) = (options.decimal_separator.or(decimal), only_one(orders, proves_order));
    samples.iter().map(|sample| sample.reading(decimal, date_order, options)).collect()
}

fn only_one<T: Copy>(choices: [T; 2], fits: impl Fn(T) -> bool) -> Option<T> {
    choices.into_iter().filter(|choice| fits(*choice)).exactly_one().ok()
}

/// Whether a field looks like a value, and so not like a column's name.
pub(super) fn looks_like_a_value(text: &str) -> bool {
    let text = text.trim();
    is_bool(text)
        || ['.', ','].iter().any(|decimal| read_number(text, *decimal).is_some())
        || [DateOrder::DayFirst, DateOrder::MonthFirst].iter().any(|order| date_type(text, Some(*order)).is_some())
}

pub(super) fn is_temporal(ty: &Type) -> bool {
    matches!(ty, Type::Date | Type::Timestamp(_) | Type::TimestampTz(_) | Type::DateTime { .. })
}

fn is_bool(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}

fn is_float_word(text: &str) -> bool {
    ["nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(text.trim_start_matches(['-', '+'])))
}

/// In `Type`'s order, each of the three holds the values of those before it.
fn date_type(text: &str, order: Option<DateOrder>) -> Option<Type> {
    let time = read_date(text, order)?.time;
    if time.is_empty() {
        return Some(Type::Date);
    }
    let is_time = time.contains(':') && parse_timestamptz(&format!("2000-01-01 {time}"), &Format::default()).is_ok();
    let clock = time.trim_end_matches(['A', 'a', 'P', 'p', 'M', 'm']);
    let has_zone = !clock.bytes().all(|byte| byte.is_ascii_digit() || b":. ".contains(&byte));
    is_time.then_some(if has_zone { Type::TIMESTAMPTZ } else { Type::TIMESTAMP })
}

fn number_type<'a>(numbers: impl Iterator<Item = Cow<'a, str>>) -> Type {
    let (mut has_fraction, mut fits_double, mut digits_max) = (false, true, 0);
    for number in numbers {
        let digits = number.trim_start_matches(['-', '+']);
        fits_double &= survives_as_double(digits);
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            has_fraction = true;
        } else if number.parse::<i64>().is_err() {
            digits_max = digits_max.max(digits.len());
        }
    }
    match (has_fraction, digits_max) {
        (true, _) if fits_double => Type::Double,
        (false, 0) => Type::BigInt,
        (false, digits) if digits <= DECIMAL_DIGITS_MAX.into() => Type::decimal(DECIMAL_DIGITS_MAX, 0),
        _ => Type::NUMERIC,
    }
}

/// Whether the nearest double prints as these digits again. An exponent marks a number that was a double.
fn survives_as_double(digits: &str) -> bool {
    let decimals = digits.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
    let printed = |value: f64| digits.starts_with(&format!("{value:.decimals$}"));
    digits.len() <= f64::DIGITS as usize
        || digits.contains(['e', 'E'])
        || decimals <= DECIMAL_DIGITS_MAX.into() && digits.parse().is_ok_and(printed)
}

fn json_type(values: &[Json], depth: usize) -> Type {
    let values = values.iter().filter(|json| json.kind() != JsonKind::Null);
    match values.clone().map(|json| json.kind()).all_equal_value() {
        Ok(JsonKind::Bool) => Type::Bool,
        Ok(JsonKind::Number) => number_type(values.map(|json| json.text().into())),
        Ok(JsonKind::Array) if depth < ARRAY_DEPTH_MAX => {
            match json_type(&values.flat_map(|json| json.elements()).collect_vec(), depth + 1) {
                Type::Jsonb => Type::Jsonb,
                element => Type::list(element),
            }
        }
        _ if values.clone().any(|json| json.is_container()) => Type::Jsonb,
        _ => Type::Text,
    }
}

/// The type of the values that a Hive-style folder's names give a column.
pub(crate) fn folder_type<'a>(values: impl Iterator<Item = &'a str> + Clone) -> Type {
    let all = |test: fn(&str) -> bool| values.clone().next().is_some() && values.clone().all(test);
    if all(|text| text.parse::<i64>().is_ok() && (text.len() <= 2 || !text.starts_with('0'))) {
        Type::BigInt
    } else if all(|text| text.contains('-') && date_type(text, None) == Some(Type::Date)) {
        Type::Date
    } else {
        Type::Text
    }
}

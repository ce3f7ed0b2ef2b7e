//! The text forms of the simple types.

use std::borrow::Cow;
use std::io::Write;
use std::str::FromStr;

use num_traits::Float;

use crate::{Error, Format, NAME_BYTES_MAX, RegKind, Result, Type, bail, error};

pub(crate) fn invalid_text(type_name: &str, text: &str) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {type_name}: \"{text}\"")
}

/// ClickHouse's integers go by their own names, as their ranges differ from those of their wire types.
fn integer_name(ty: &Type) -> String {
    if ty.base() == *ty { ty.name() } else { ty.clickhouse_name() }
}

pub(crate) fn integer_out_of_range(ty: &Type) -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", integer_name(ty))
}

pub(super) fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

pub(crate) fn trim_space(text: &str) -> &str {
    text.trim_matches(|c| u8::try_from(c).is_ok_and(is_space))
}

pub fn parse_bool(text: &str) -> Result<bool> {
    const WORDS: [(&str, usize, bool); 8] = [
        ("true", 1, true),
        ("false", 1, false),
        ("1", 1, true),
        ("0", 1, false),
        ("yes", 1, true),
        ("no", 1, false),
        ("on", 2, true),
        ("off", 2, false),
    ];
    let start = trim_space(text);
    let begins = |word: &str| word.get(..start.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(start));
    let found = WORDS.iter().find(|(word, shortest, _)| start.len() >= *shortest && begins(word));
    found.map(|(_, _, value)| *value).ok_or_else(|| invalid_text("boolean", text))
}

/// Removes the underscores between digits. `None` if one stands elsewhere.
pub(crate) fn strip_digit_separators(text: &str, radix: u32) -> Option<Cow<'_, str>> {
    if !text.contains('_') {
        return Some(text.into());
    }
    let is_digit = |c: char| c.is_digit(radix);
    let between_digits = |(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    text.match_indices('_').all(between_digits).then(|| text.replace('_', "").into())
}

/// An integer in any of PostgreSQL's bases. `None` if the text is not one or 128 bits cannot hold it.
pub(crate) fn parse_wide_integer(text: &str) -> Option<i128> {
    if let Ok(value) = text.parse::<i64>() {
        return Some(value.into());
    }
    let text = trim_space(text);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        _ => (10, unsigned),
    };
    let digits = digits.strip_prefix('_').filter(|_| radix != 10).unwrap_or(digits);
    let digits = strip_digit_separators(digits, radix).filter(|digits| !digits.starts_with(['+', '-']))?;
    i128::from_str_radix(&digits, radix)
        .ok()
        .map(|magnitude| if text.starts_with('-') { -magnitude } else { magnitude })
}

pub(super) fn parse_integer(text: &str, (min, max): (i128, i128), ty: &Type) -> Result<i128> {
    let is_decimal = || {
        let digits = trim_space(text).strip_prefix(['+', '-']).unwrap_or(trim_space(text));
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    match parse_wide_integer(text) {
        Some(value) if (min..=max).contains(&value) => Ok(value),
        None if !is_decimal() => Err(invalid_text(&integer_name(ty), text)),
        _ => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type {}", integer_name(ty)),
    }
}

/// Negative numbers wrap around, as in PostgreSQL. A `reg*` type also reads names.
pub(super) fn parse_oid(text: &str, ty: &Type, format: &Format) -> Result<u32> {
    match (ty, &format.names) {
        (Type::Reg(_), _) if text == "-" => Ok(0),
        (Type::Reg(kind), names) if text.parse::<u32>().is_err() => match (kind, names) {
            (RegKind::Type, None) => Ok(Type::parse(text)?.oid()),
            (RegKind::Type, Some(names)) => Type::parse(text).map(|ty| ty.oid()).or_else(|_| names.oid(*kind, text)),
            (_, Some(names)) => names.oid(*kind, text),
            (_, None) => bail!(FEATURE_NOT_SUPPORTED, "names cannot be cast to {ty} here"),
        },
        _ => Ok(parse_integer(text, (i32::MIN.into(), u32::MAX.into()), ty)? as u32),
    }
}

pub(super) fn parse_float<T: Float + FromStr>(text: &str, type_name: &str) -> Result<T> {
    let trimmed = trim_space(text);
    let value: T = trimmed.parse().map_err(|_| invalid_text(type_name, text))?;
    let has_digits =
        || trimmed.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).any(|byte| matches!(byte, b'1'..=b'9'));
    if (value.is_infinite() || value.is_zero()) && has_digits() {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{text}\" is out of range for type {type_name}");
    }
    Ok(value)
}

/// Appends a float as PostgreSQL prints it under the given `extra_float_digits`.
pub fn write_float<T: Float + ryu::Float>(value: T, extra_digits: i32, out: &mut Vec<u8>) {
    if value.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    if value.is_sign_negative() {
        out.push(b'-');
    }
    if value.is_infinite() || value.is_zero() {
        return out.extend_from_slice(if value.is_zero() { b"0" } else { b"Infinity" });
    }
    let sure_digits = if size_of::<T>() == size_of::<f32>() { f32::DIGITS } else { f64::DIGITS } as i32;
    if extra_digits > 0 {
        lay_out_float(ryu::Buffer::new().format_finite(value.abs()), sure_digits, out);
    } else {
        let digits = (sure_digits + extra_digits).max(1);
        lay_out_float(&format!("{:.*e}", digits as usize - 1, value.abs().to_f64().unwrap_or_default()), digits, out);
    }
}

/// Rewrites a positive number as C's `%g` would: with an exponent only below 1e-4 and from `10^plain_digits` on.
fn lay_out_float(number: &str, plain_digits: i32, out: &mut Vec<u8>) {
    let (mantissa, exponent) =
        number.split_once('e').map_or((number, 0), |(mantissa, exponent)| (mantissa, exponent.parse().unwrap_or(0)));
    let digits = mantissa.bytes().filter(u8::is_ascii_digit);
    let leading_zeros = digits.clone().take_while(|digit| *digit == b'0').count();
    let exponent = exponent + mantissa.find('.').unwrap_or(mantissa.len()) as i32 - leading_zeros as i32 - 1;
    let is_plain = (-4..plain_digits).contains(&exponent);
    let start = out.len();
    if is_plain && exponent < 0 {
        out.resize(start + exponent.unsigned_abs() as usize, b'0');
    }
    out.extend(digits.skip(leading_zeros));
    while out.pop_if(|digit| *digit == b'0').is_some() {}
    let point = start + 1 + if is_plain { exponent.max(0) as usize } else { 0 };
    if point < out.len() {
        out.insert(point, b'.');
    } else {
        out.resize(point, b'0');
    }
    if !is_plain {
        let _ = write!(out, "e{exponent:+03}");
    }
}

/// Fits text to the length of a string type. Only an explicit cast may cut more than spaces.
pub(crate) fn fit_string<'a>(text: &'a str, ty: &Type, explicit: bool) -> Result<Cow<'a, str>> {
    let too_long = |name: String| error!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {name}");
    Ok(match *ty {
        Type::Varchar(Some(length)) if text.len() <= length as usize => text.into(),
        Type::Varchar(Some(length)) | Type::Bpchar(Some(length)) => match text.char_indices().nth(length as usize) {
            Some((end, _)) if explicit || text[end..].bytes().all(|byte| byte == b' ') => text[..end].into(),
            Some(_) => return Err(too_long(ty.to_string())),
            None if matches!(ty, Type::Varchar(_)) => text.into(),
            None => (text.to_owned() + &" ".repeat(length as usize - text.chars().count())).into(),
        },
        Type::FixedString(length) if text.len() > length as usize => return Err(too_long(ty.clickhouse_name())),
        Type::Name => text[..text.floor_char_boundary(NAME_BYTES_MAX)].into(),
        Type::Char => char_text(char_byte(text.as_bytes())).into(),
        Type::Void => "".into(),
        _ => text.into(),
    })
}

/// A `"char"` is one byte: the first of its text, or the one that `\ooo` names.
pub(crate) fn char_byte(text: &[u8]) -> u8 {
    match *text {
        [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7'] => {
            (high & 7) << 6 | (middle & 7) << 3 | low & 7
        }
        _ => text.first().copied().unwrap_or(0),
    }
}

pub(crate) fn char_text(byte: u8) -> String {
    match byte {
        0 => String::new(),
        1..=127 => char::from(byte).into(),
        _ => format!("\\{byte:o}"),
    }
}

pub(super) fn parse_bytea(text: &str, out: &mut Vec<u8>) -> Result<()> {
    if let Some(digits) = text.strip_prefix("\\x") {
        for run in digits.split_ascii_whitespace() {
            let start = out.len();
            out.resize(start + run.len() / 2, 0);
            hex::decode_to_slice(run, &mut out[start..])
                .map_err(|cause| error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: {cause}"))?;
        }
        return Ok(());
    }
    let mut rest = text.as_bytes();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Ok(()),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), rest)
            }
            [b'\\', ..] => bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea"),
            [byte, rest @ ..] => (*byte, rest),
        };
        out.push(byte);
    }
}

pub(super) fn write_bytea(bytes: &[u8], escape: bool, out: &mut Vec<u8>) {
    if !escape {
        out.extend_from_slice(b"\\x");
        return out.extend(
            bytes.iter().flat_map(|byte| [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)])),
        );
    }
    for byte in bytes {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b' '..=b'~' => out.push(*byte),
            _ => out.extend_from_slice(&[b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]),
        }
    }
}

/// Hyphens may follow any group of four digits, and braces may surround the whole.
pub(super) fn parse_uuid(text: &str) -> Result<[u8; 16]> {
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let is_grouped = || bare.split('-').all(|group| !group.is_empty() && group.len().is_multiple_of(4));
    let uuid = uuid::Uuid::try_parse(bare)
        .ok()
        .filter(|_| bare.len() <= uuid::fmt::Hyphenated::LENGTH)
        .or_else(|| uuid::Uuid::try_parse(&bare.replace('-', "")).ok().filter(|_| is_grouped()));
    uuid.map(uuid::Uuid::into_bytes).ok_or_else(|| invalid_text("uuid", text))
}

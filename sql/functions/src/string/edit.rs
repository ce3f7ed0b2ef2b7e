//! Measuring, cutting and changing text.

use std::ops::Range;

use arrow::array::ArrayRef;
use drumlin_types::{Result, Type, bail, error};
use memchr::memmem;

use super::{byte_offset, char_position, char_slice};
use crate::arithmetic::out_of_range;
use crate::call::check_value_bytes;
use crate::prepared::Prepared;
use crate::{Call, Hint, Registry};

pub(super) fn register(r: &mut Registry) {
    r.function("length char_length character_length lengthUTF8(text) -> int4", |c| {
        c.map1(|text: &str| text.chars().count() as i32)
    })
    .hint(Hint::CharLength);
    for ty in ["text", "bpchar"] {
        r.function(&format!("octet_length({ty}) -> int4"), |c| c.map1(|text: &str| text.len() as i32))
            .hint(Hint::ByteLength);
    }
    r.function("bit_length(text) -> int4", |c| c.map1(|text: &str| (text.len() as i32).saturating_mul(8)));
    r.function("ascii(text) -> int4", |c| c.map1(|text: &str| text.chars().next().map_or(0, |first| first as i32)));
    r.function("chr(int4) -> text", |c| c.write1(push_code_point));

    r.function("lower casefold lcase lowerUTF8(text) -> text", |c| recase(c, str::make_ascii_lowercase, lower));
    r.function("upper ucase upperUTF8(text) -> text", |c| recase(c, str::make_ascii_uppercase, upper));
    r.function("initcap initcapUTF8(text) -> text", |c| {
        c.write1(|text: &str, out| {
            let mut is_in_word = false;
            for letter in text.chars() {
                out.push(if is_in_word { lower(letter) } else { upper(letter) });
                is_in_word = letter.is_alphabetic() || letter.is_ascii_digit();
            }
            Ok(())
        })
    });

    r.function("substr substring(text, int4) -> text", |c| {
        c.map2(|text: &str, start: i32| Ok(char_slice(text, substring_range(start, None)?)))
    });
    r.function("substr substring(text, int4, int4) -> text", |c| {
        c.map3(|text: &str, start: i32, count: i32| Ok(char_slice(text, substring_range(start, Some(count))?)))
    });
    r.function("left leftUTF8(text, int4) -> text", |c| {
        c.map2(|text: &str, count: i32| &text[..cut(text, count.into(), count < 0)])
    });
    r.function("right rightUTF8(text, int4) -> text", |c| {
        c.map2(|text: &str, count: i32| &text[cut(text, count.into(), count >= 0)..])
    });
    r.function("overlay(text, text, int4) -> text", overlay);
    r.function("overlay(text, text, int4, int4) -> text", overlay);
    r.function("btrim trim trimBoth(text, text = ' ') -> text", |c| trim(c, true, true));
    r.function("ltrim trimLeft(text, text = ' ') -> text", |c| trim(c, true, false));
    r.function("rtrim trimRight(text, text = ' ') -> text", |c| trim(c, false, true));
    r.function("lpad leftPad leftPadUTF8(text, int4, text = ' ') -> text", |c| pad(c, true));
    r.function("rpad rightPad rightPadUTF8(text, int4, text = ' ') -> text", |c| pad(c, false));

    r.function("strpos position positionUTF8(text, text) -> int4", |c| {
        let finder = c.constant::<&str>(1)?.map(memmem::Finder::new);
        c.map2(|text: &str, needle: &str| {
            let found = finder.as_ref().map_or_else(|| text.find(needle), |finder| finder.find(text.as_bytes()));
            found.map_or(0, |offset| char_position(text, offset))
        })
    });
    r.function("replace replaceAll(text, text, text) -> text", |c| replace(c, usize::MAX));
    r.function("replaceOne(text, text, text) -> text", |c| replace(c, 1));
    r.function("translate translateUTF8(text, text, text) -> text", |c| {
        let (mut sources, mut targets) = (alphabets(), Prepared::by(|to| Ok(to.chars().collect::<Vec<_>>())));
        c.write3(|text: &str, from: &str, to: &str, out| {
            let (from, to) = (sources.get(from)?, targets.get(to)?);
            out.extend(
                text.chars().filter_map(|letter| from.get(&letter).map_or(Some(letter), |at| to.get(*at).copied())),
            );
            Ok(())
        })
    });
    r.function("repeat(text, int4) -> text", |c| {
        c.write2(|text: &str, count: i32, out| c.push_repeated(text, count.max(0) as usize, out))
    });
    r.function("reverse reverseUTF8(text) -> text", |c| {
        c.write1(|text: &str, out| {
            out.extend(text.chars().rev());
            Ok(())
        })
    });
    r.function("split_part(text, text, int4) -> text", |c| {
        let mut finders = finders();
        c.map3(|text: &str, delimiter: &str, field: i32| split_part(text, finders.get(delimiter)?, field))
    });
    r.function("string_to_array(text, text, text = null) -> text[]", split).called_on_null();
    r.function("string_to_table(text, text, text = null) -> setof text", split).called_on_null();
}

/// Unicode's simple case mappings, which give one character for one.
pub(super) fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

fn upper(letter: char) -> char {
    let mut mapped = letter.to_uppercase();
    if mapped.len() == 1 { mapped.next().unwrap_or(letter) } else { letter }
}

fn recase(c: &Call, ascii: fn(&mut str), any: fn(char) -> char) -> Result<ArrayRef> {
    c.write1(|text: &str, out| {
        if text.is_ascii() {
            out.push_str(text);
            ascii(out);
        } else {
            out.extend(text.chars().map(any));
        }
        Ok(())
    })
}

fn push_code_point(code: i32, out: &mut String) -> Result<()> {
    match u32::try_from(code).map(char::from_u32) {
        Err(_) => bail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
        Ok(Some('\0')) => bail!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
        Ok(None) => bail!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {code}"),
        Ok(Some(letter)) => out.push(letter),
    }
    Ok(())
}

/// The positions from 0 that a substring covers. Those before the first count towards its length.
pub(super) fn substring_range(start: i32, count: Option<i32>) -> Result<Range<usize>> {
    let start = i64::from(start) - 1;
    match count {
        Some(..0) => Err(error!(SUBSTRING_ERROR, "negative substring length not allowed")),
        Some(count) => Ok(start.max(0) as usize..(start + i64::from(count)).max(0) as usize),
        None => Ok(start.max(0) as usize..usize::MAX),
    }
}

/// The offset that lies `count` characters, whatever its sign, from the start or from the end.
fn cut(text: &str, count: i64, from_end: bool) -> usize {
    let count = count.unsigned_abs() as usize;
    if from_end {
        text.char_indices().rev().take(count).last().map_or(text.len(), |(offset, _)| offset)
    } else {
        byte_offset(text, count)
    }
}

/// The positions that an overlay keeps before and after its patch.
pub(super) fn overlay_ranges(start: i32, count: i32) -> Result<(Range<usize>, Range<usize>)> {
    let before = substring_range(1, Some(start.saturating_sub(1)))?;
    let end = start.checked_add(count).ok_or_else(|| out_of_range(&Type::Integer))?;
    Ok((before, substring_range(end, None)?))
}

fn overlay(c: &Call) -> Result<ArrayRef> {
    let (texts, patches, starts) = (c.column::<&str>(0)?, c.column::<&str>(1)?, c.column::<i32>(2)?);
    let counts = c.optional_column::<i32>(3)?;
    c.write_rows(|row, out| {
        let (text, patch, start) = (texts.get(row), patches.get(row), starts.get(row));
        let count = counts.as_ref().map_or_else(|| patch.chars().count() as i32, |counts| counts.get(row));
        let (before, after) = overlay_ranges(start, count)?;
        out.extend([char_slice(text, before), patch, char_slice(text, after)]);
        Ok(())
    })
}

fn pad(c: &Call, on_left: bool) -> Result<ArrayRef> {
    c.write3(|text: &str, width: i32, fill: &str, out| {
        let width = width.max(0) as usize;
        check_value_bytes(width * size_of::<char>())?;
        let text = char_slice(text, 0..width);
        out.push_str(if on_left { "" } else { text });
        let missing = width - text.chars().count();
        if let Some(times) = missing.checked_div(fill.chars().count()) {
            c.push_repeated(fill, times, out)?;
            out.push_str(char_slice(fill, 0..missing % fill.chars().count()));
        }
        out.push_str(if on_left { text } else { "" });
        Ok(())
    })
}

fn replace(c: &Call, limit: usize) -> Result<ArrayRef> {
    let mut finders = finders();
    c.write3(|text: &str, from: &str, to: &str, out| {
        let mut copied = 0;
        for offset in finders.get(from)?.find_iter(text.as_bytes()).take(if from.is_empty() { 0 } else { limit }) {
            c.check_growth(out.len())?;
            out.extend([&text[copied..offset], to]);
            copied = offset + from.len();
        }
        out.push_str(&text[copied..]);
        Ok(())
    })
}

/// For sets of characters, where each first stands.
fn alphabets<'a>() -> Prepared<'a, foldhash::HashMap<char, usize>> {
    Prepared::by(|set| Ok(set.chars().rev().zip((0..set.chars().count()).rev()).collect()))
}

fn trim(c: &Call, on_left: bool, on_right: bool) -> Result<ArrayRef> {
    let mut sets = alphabets();
    c.map2(|text: &str, set: &str| -> Result<&str> {
        let set = sets.get(set)?;
        let text = text.trim_start_matches(|letter| on_left && set.contains_key(&letter));
        Ok(text.trim_end_matches(|letter| on_right && set.contains_key(&letter)))
    })
}

/// Searchers for needles, each made once.
fn finders<'a>() -> Prepared<'a, memmem::Finder<'static>> {
    Prepared::by(|needle| Ok(memmem::Finder::new(needle).into_owned()))
}

fn split_part<'a>(text: &'a str, delimiter: &memmem::Finder, field: i32) -> Result<&'a str> {
    let length = delimiter.needle().len();
    // Delimiters that can overlap are found from the left.
    let ends = || delimiter.find_iter(text.as_bytes()).take_while(|_| length > 0).chain([text.len()]);
    let index = match field {
        0 => bail!(INVALID_PARAMETER_VALUE, "field position must not be zero"),
        1.. => Some(field as usize - 1),
        _ => ends().count().checked_sub(field.unsigned_abs() as usize),
    };
    let mut parts = ends().scan(0, |start, end| Some(std::mem::replace(start, end + length)..end));
    Ok(index.and_then(|index| parts.nth(index)).map_or("", |part| &text[part]))
}

pub(super) fn characters(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|_| true)
}

fn split(c: &Call) -> Result<ArrayRef> {
    c.map3(|text: &str, delimiter: Option<&str>, null_text: Option<&str>| {
        let item = |part| Some(part).filter(|part| Some(*part) != null_text);
        match delimiter {
            _ if text.is_empty() => Vec::new(),
            None => characters(text).map(item).collect(),
            Some("") => vec![item(text)],
            Some(delimiter) => text.split(delimiter).map(item).collect(),
        }
    })
}

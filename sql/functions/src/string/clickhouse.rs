//! ClickHouse's string functions that PostgreSQL has no twin of.

use drumlin_types::{Result, bail};
use memchr::memmem;

use super::edit::{characters, lower};
use super::{byte_offset, char_position, char_slice};
use crate::array::signed_window;
use crate::{Registry, Typed, operator, scalar};

pub(super) fn register(r: &mut Registry) {
    r.rewrite("empty(text) -> bool", |mut args| operator("=", [args.remove(0), Typed::text("")]));
    r.rewrite("notEmpty(any) -> bool", |args| Ok(scalar("empty", args)?.negated()));
    r.rewrite("space(int4) -> text", |mut args| scalar("repeat", [Typed::text(" "), args.remove(0)]));
    r.function("isValidUTF8(text) -> bool", |c| c.map1(|_: &str| true));
    r.rewrite("toValidUTF8(text) -> text", |mut args| Ok(args.remove(0)));
    r.function("substringUTF8 mid(text, int8, int8 = 9223372036854775807) -> text", |c| {
        c.map3(|text: &str, offset: i64, length: i64| {
            char_slice(text, signed_window(text.chars().count(), offset, length))
        })
    });
    r.function("substringIndex substring_index(text, text, int4) -> text", |c| {
        c.map3(|text: &str, delimiter: &str, count: i32| {
            let index = count.unsigned_abs().saturating_sub(1) as usize;
            match count {
                0 => "",
                1.. => text.match_indices(delimiter).nth(index).map_or(text, |(at, _)| &text[..at]),
                _ => text.rmatch_indices(delimiter).nth(index).map_or(text, |(at, _)| &text[at + delimiter.len()..]),
            }
        })
    });

    r.function("position positionUTF8(text, text, int4) -> int4", |c| {
        c.map3(|text: &str, needle: &str, start: i32| {
            let from = byte_offset(text, start.max(1) as usize - 1);
            text[from..].find(needle).map_or(0, |at| char_position(text, from + at))
        })
    });
    r.rewrite("locate(text, text) -> int4", |args| scalar("strpos", args.into_iter().rev().collect::<Vec<_>>()));
    r.function("positionCaseInsensitive(text, text) -> int4", |c| {
        c.map2(|text: &str, needle: &str| {
            text.to_ascii_lowercase().find(&needle.to_ascii_lowercase()).map_or(0, |at| at as i32 + 1)
        })
    });
    r.function("positionCaseInsensitiveUTF8(text, text) -> int4", |c| {
        c.map2(|text: &str, needle: &str| {
            let [text, needle]: [String; 2] = [text, needle].map(|text| text.chars().map(lower).collect());
            text.find(&needle).map_or(0, |at| char_position(&text, at))
        })
    });
    r.function("countSubstrings(text, text) -> int8", |c| {
        c.map2(
            |text: &[u8], needle: &[u8]| {
                if needle.is_empty() { 0 } else { memmem::find_iter(text, needle).count() as i64 }
            },
        )
    });

    r.function("splitByString(text, text, int8 = 0) -> text[]", |c| c.map3(split));
    r.function("splitByChar(text, text, int8 = 0) -> text[]", |c| {
        c.map3(|separator: &str, text: &str, limit: i64| -> Result<Vec<&str>> {
            if separator.len() != 1 {
                bail!(INVALID_PARAMETER_VALUE, "the separator of splitByChar must be one byte");
            }
            Ok(split(separator, text, limit))
        })
    });
    r.function("splitByWhitespace(text) -> text[]", |c| {
        c.map1(|text: &str| text.split_ascii_whitespace().collect::<Vec<_>>())
    });
    r.function("alphaTokens splitByAlpha(text) -> text[]", |c| {
        c.map1(|text: &str| {
            text.split(|it: char| !it.is_ascii_alphabetic()).filter(|it| !it.is_empty()).collect::<Vec<_>>()
        })
    });

    r.function("formatReadableTimeDelta(float8) -> text", |c| c.map1(readable_duration));
    let readable: [(&str, f64, &[&str]); 3] = [
        ("formatReadableSize", 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB", " ZiB", " YiB"]),
        ("formatReadableDecimalSize", 1000.0, &[" B", " KB", " MB", " GB", " TB", " PB", " EB", " ZB", " YB"]),
        ("formatReadableQuantity", 1000.0, &["", " thousand", " million", " billion", " trillion", " quadrillion"]),
    ];
    for (name, base, units) in readable {
        r.function(&format!("{name}(float8) -> text"), move |c| {
            c.map1(|mut value: f64| {
                let mut unit = 0;
                while value.abs() >= base && unit + 1 < units.len() {
                    (value, unit) = (value / base, unit + 1);
                }
                format!("{value:.2}{}", units[unit])
            })
        });
    }
}

/// The first `limit` parts, or all unless it is positive.
fn split<'a>(separator: &str, text: &'a str, limit: i64) -> Vec<&'a str> {
    let limit = usize::try_from(limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    if separator.is_empty() {
        characters(text).take(limit).collect()
    } else {
        text.split(separator).take(limit).collect()
    }
}

/// Whole seconds in words, with years of 365 days and months of 30.5.
fn readable_duration(seconds: f64) -> String {
    if !seconds.is_finite() {
        return seconds.to_string().to_lowercase();
    }
    let units =
        [("year", 31_536_000), ("month", 2_635_200), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)];
    let (mut left, mut parts) = (seconds.abs() as u64, Vec::new());
    for (unit, length) in units {
        let count = left / length;
        left %= length;
        if count > 0 {
            parts.push(format!("{count} {unit}{}", if count == 1 { "" } else { "s" }));
        }
    }
    let (sign, last) = (if seconds < 0.0 { "-" } else { "" }, parts.pop().unwrap_or_else(|| "0 seconds".into()));
    if parts.is_empty() { format!("{sign}{last}") } else { format!("{sign}{} and {last}", parts.join(", ")) }
}

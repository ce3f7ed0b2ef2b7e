//! ClickHouse's string functions that PostgreSQL has no twin of.

use drumlin_types::{Result, bail};
use memchr::memmem;

use super::edit::{characters, lower};
use super::{byte_offset, char_position, char_slice};
use crate::array::signed_window;
use crate::{Call, Registry, Typed, operator, scalar};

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

    r.function("countSubstringsCaseInsensitive(text, text) -> int8", |c| {
        c.map2(|text: &str, needle: &str| match needle {
            "" => 0,
            _ => text.to_ascii_lowercase().matches(&needle.to_ascii_lowercase()).count() as i64,
        })
    });
    let positions = |text: &str, needles: Vec<&str>| -> Vec<i32> {
        needles.into_iter().map(|needle| text.find(needle).map_or(0, |at| char_position(text, at))).collect()
    };
    r.function("multiSearchAllPositions(text, text[]) -> int4[]", move |c| c.map2(positions));
    r.function("multiSearchFirstPosition(text, text[]) -> int4", move |c| {
        c.map2(|text, needles| positions(text, needles).into_iter().filter(|at| *at > 0).min().unwrap_or(0))
    });
    r.function("multiSearchFirstIndex(text, text[]) -> int4", |c| {
        c.map2(|text: &str, needles: Vec<&str>| {
            needles.iter().position(|it| text.contains(it)).map_or(0, |at| at as i32 + 1)
        })
    });
    r.function("hasSubsequence hasSubsequenceUTF8(text, text) -> bool", |c| {
        c.map2(|text: &str, wanted: &str| {
            let mut rest = text.chars();
            wanted.chars().all(|letter| rest.any(|it| it == letter))
        })
    });
    r.function("editDistance editDistanceUTF8 levenshteinDistance levenshtein(text, text) -> int4", |c| {
        c.map2(|from: &str, to: &str| edit_distance(c, from, to))
    });
    r.function("appendTrailingCharIfAbsent(text, text) -> text", |c| {
        c.map2(|text: &str, last: &str| {
            [text, if text.is_empty() || text.ends_with(last) { "" } else { last }].concat()
        })
    });
    r.function("firstLine(text) -> text", |c| c.map1(|text: &str| text.split(['\r', '\n']).next().unwrap_or(text)));
    r.function("regexpQuoteMeta(text) -> text", |c| {
        c.map1(|text: &str| -> String {
            text.chars()
                .flat_map(|it| r"\|()^$.[]?*+{:-".contains(it).then_some('\\').into_iter().chain([it]))
                .collect()
        })
    });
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

/// The fewest characters that must be inserted, deleted or replaced.
fn edit_distance(c: &Call, from: &str, to: &str) -> Result<i32> {
    let mut costs: Vec<i32> = (0..=to.chars().count() as i32).collect();
    for (deleted, letter) in (1..).zip(from.chars()) {
        c.check_cancelled()?;
        let mut diagonal = std::mem::replace(&mut costs[0], deleted);
        for (at, other) in (1..).zip(to.chars()) {
            let cost = (diagonal + i32::from(letter != other)).min(costs[at].min(costs[at - 1]) + 1);
            diagonal = std::mem::replace(&mut costs[at], cost);
        }
    }
    Ok(costs[costs.len() - 1])
}

//! Regular expressions: PostgreSQL's, `SIMILAR TO`, and ClickHouse's.

mod backtrack;
mod pattern;
mod syntax;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use drumlin_text::TextQuery;
use drumlin_types::{Result, Type, bail, error};

pub(crate) use self::pattern::from_re2;
use self::pattern::{Captures, Compiled, Pattern, whole};
use self::syntax::{Flags, Syntax};
use crate::call::Column;
use crate::string::{byte_offset, char_position, declare_predicate, text_error, text_of};
use crate::{Call, Output, Registry, scalar};

pub(crate) fn register(r: &mut Registry) {
    for ty in ["text", "bpchar"] {
        r.function(&format!("~({ty}, text) -> bool"), |c| is_match(c, Fixed("")))
            .text_query(|args| query(&args[0], ""));
        r.function(&format!("~*({ty}, text) -> bool"), |c| is_match(c, Fixed("i")))
            .text_query(|args| query(&args[0], "i"));
    }
    r.function("regexp_like(string text, pattern text, flags text = '') -> bool", |c| is_match(c, At(2)))
        .text_query(|args| query(&args[0], text_of(&args[1])));
    r.function("similar_to_escape(text, text = '\\') -> text", |c| c.write2(from_similar));
    r.function("substring(text, text) -> text", |c| {
        map(c, Fixed(""), |_, text, pattern| Ok(pattern.find_at(text, 0)?.and_then(|found| first_group(text, &found))))
    });
    r.rewrite("substring(text, text, text) -> text", |mut args| {
        let pattern = scalar("similar_to_escape", args.split_off(1))?;
        scalar("substring", [args.remove(0), pattern])
    });

    r.function("regexp_match(string text, pattern text, flags text = '') -> text[]", |c| {
        map(c, At(2), |_, text, pattern| {
            Ok(pattern.without_global("regexp_match")?.find_at(text, 0)?.map(|it| groups(text, &it)))
        })
    });
    r.function("regexp_matches(string text, pattern text, flags text = '') -> setof text[]", |c| {
        map(c, At(2), |_, text, pattern| {
            let matches = pattern.find_all(text, 0).take(if pattern.is_global { usize::MAX } else { 1 });
            matches.map(|found| Ok(groups(text, &found?))).collect::<Result<Vec<_>>>()
        })
    });
    r.function("regexp_split_to_array(string text, pattern text, flags text = '') -> text[]", split);
    r.function("regexp_split_to_table(string text, pattern text, flags text = '') -> setof text", split);
    r.function("regexp_count(string text, pattern text, start int4 = 1, flags text = '') -> int4", |c| {
        let starts = c.column::<i32>(2)?;
        map(c, At(3), |row, text, pattern| {
            let matches = matches_from(pattern.without_global("regexp_count")?, text, starts.get(row))?;
            matches.map(|found| found.map(|_| 1)).sum::<Result<i32>>()
        })
    });
    r.function(
        "regexp_substr(string text, pattern text, start int4 = 1, N int4 = 1, flags text = '', subexpr int4 = 0) -> text",
        |c| {
            let nth = NthMatch::new(c, 5)?;
            map(c, At(4), |row, text, pattern| Ok(nth.find(row, text, pattern)?.map(|range| &text[range])))
        },
    );
    r.function(
        "regexp_instr(string text, pattern text, start int4 = 1, N int4 = 1, endoption int4 = 0, flags text = '', subexpr int4 = 0) -> int4",
        |c| {
            let (nth, ends) = (NthMatch::new(c, 6)?, c.column::<i32>(4)?);
            map(c, At(5), |row, text, pattern| {
                let is_end = in_range("endoption", ends.get(row), 0..=1)? == 1;
                Ok(nth.find(row, text, pattern)?.map_or(0, |it| char_position(text, if is_end { it.end } else { it.start })))
            })
        },
    );
    r.function("regexp_replace(string text, pattern text, replacement text, flags text = '') -> text", |c| {
        replace(c, At(3), None, None)
    });
    r.function("regexp_replace(string text, pattern text, replacement text, start int4) -> text", |c| {
        replace(c, Fixed(""), Some(c.column(3)?), None)
    });
    r.function(
        "regexp_replace(string text, pattern text, replacement text, start int4, N int4, flags text = '') -> text",
        |c| replace(c, At(5), Some(c.column(3)?), Some(c.column(4)?)),
    );
    register_clickhouse(r);
}

fn register_clickhouse(r: &mut Registry) {
    declare_predicate(r, "match(text, text)", |args| {
        TextQuery::regex(&from_re2(text_of(&args[0]))).map(Some).map_err(text_error)
    });
    r.function("regexpExtract regexp_extract(text, text, int4 = 1) -> text", |c| {
        let numbers = c.column::<i32>(2)?;
        map(c, Re2, |row, text, pattern| {
            let group = in_range("index", numbers.get(row), 0..=pattern.group_count as i32)?;
            Ok(pattern.find_at(text, 0)?.and_then(|found| found[group].clone()).map_or("", |range| &text[range]))
        })
    });
    r.function("extract(text, text) -> text", |c| {
        map(c, Re2, |_, text, pattern| {
            Ok(pattern.find_at(text, 0)?.and_then(|it| first_group(text, &it)).unwrap_or_default())
        })
    });
    r.function("extractAll(text, text) -> text[]", |c| {
        map(c, Re2, |_, text, pattern| {
            pattern
                .find_all(text, 0)
                .filter(|found| !found.as_ref().is_ok_and(|found| whole(found).is_empty()))
                .map(|it| Ok(first_group(text, &it?).unwrap_or_default()))
                .collect::<Result<Vec<_>>>()
        })
    });
    r.function("extractGroups(text, text) -> text[]", |c| {
        map(c, Re2, |_, text, pattern| {
            let found = pattern.find_at(text, 0)?.map(|found| groups(text, &found)).unwrap_or_default();
            Ok(found.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>())
        })
    });
    r.function("extractAllGroupsVertical extractAllGroups(text, text) -> Array(Array(String))", |c| {
        map(c, Re2, |_, text, pattern| {
            let filled =
                |found: Captures| groups(text, &found).into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>();
            pattern.find_all(text, 0).map(|found| found.map(filled)).collect::<Result<Vec<_>>>()
        })
    });
    r.function("countMatches(text, text) -> int8", |c| {
        map(c, Re2, |_, text, pattern| {
            pattern.find_all(text, 0).map(|it| Ok(i64::from(!whole(&it?).is_empty()))).sum::<Result<i64>>()
        })
    });
    for (name, limit) in [("replaceRegexpOne", 1), ("replaceRegexpAll", usize::MAX)] {
        r.function(&format!("{name}(text, text, text) -> text"), move |c| {
            let replacements = c.column::<&str>(2)?;
            map(c, Re2, |row, text, pattern| {
                substitute(c, text, pattern.find_all(text, 0).take(limit), replacements.get(row), '0')
            })
        });
    }
    r.rewrite("splitByRegexp(text, text) -> text[]", |args| {
        let function = crate::Function::new("splitByRegexp", |c| map(c, Re2, |_, text, pattern| pieces(text, pattern)));
        Ok(function.call(args.into_iter().rev().collect::<Vec<_>>(), Type::array(Type::Text)))
    });
}

/// The dialect of a pattern and, for PostgreSQL's, where its flags come from.
#[derive(Clone, Copy)]
enum Dialect {
    Fixed(&'static str),
    At(usize),
    Re2,
}

use Dialect::{At, Fixed, Re2};

/// Computes each row from the first argument and the compiled second one.
fn map<'a, R: Output>(
    c: &Call<'a>,
    dialect: Dialect,
    mut compute: impl FnMut(usize, &'a str, &Pattern) -> Result<R>,
) -> Result<ArrayRef> {
    let (texts, mut patterns) = (c.column::<&str>(0)?, Patterns::new(c, dialect)?);
    c.map_rows(|row| compute(row, texts.get(row), patterns.get(row)?))
}

/// The patterns of a batch, compiled only when one differs from the row before.
struct Patterns<'c, 'a> {
    call: &'c Call<'a>,
    dialect: Dialect,
    sources: Column<'a, &'a str>,
    flags: Option<Column<'a, &'a str>>,
    last: Option<((&'a str, &'a str), Pattern)>,
}

impl<'c, 'a> Patterns<'c, 'a> {
    fn new(call: &'c Call<'a>, dialect: Dialect) -> Result<Self> {
        let flags = if let At(index) = dialect { Some(call.column(index)?) } else { None };
        Ok(Patterns { call, dialect, sources: call.column(1)?, flags, last: None })
    }

    fn source(&self, row: usize) -> (&'a str, &'a str) {
        let fixed = if let Fixed(flags) = self.dialect { flags } else { "" };
        (self.sources.get(row), self.flags.as_ref().map_or(fixed, |flags| flags.get(row)))
    }

    fn get(&mut self, row: usize) -> Result<&Pattern> {
        let (source, flags) = self.source(row);
        let compile = || {
            self.call.check_cancelled()?;
            if let Re2 = self.dialect { Compiled::re2(source) } else { Compiled::postgres(source, flags) }
        };
        let is_same = |known: &str, text: &str| std::ptr::eq(known, text) || known == text;
        let last = match self.last.take().filter(|(known, _)| is_same(known.0, source) && is_same(known.1, flags)) {
            Some(last) => last,
            None => (
                (source, flags),
                Pattern::new(
                    self.call.cached(&format!("{flags}\0{source}"), compile)?,
                    self.call.context().hooks.clone(),
                ),
            ),
        };
        Ok(&self.last.insert(last).1)
    }
}

/// Tells whether a text matches a pattern.
pub(crate) type Matcher = dyn Fn(&str) -> Result<bool>;

/// Compiles one of PostgreSQL's patterns, for another family of functions.
pub(crate) fn matcher(c: &Call, pattern: &str, flags: &str) -> Result<Box<Matcher>> {
    let pattern = Pattern::new(Compiled::postgres(pattern, flags)?.into(), c.context().hooks.clone());
    Ok(Box::new(move |text| pattern.is_match(text)))
}

/// `None` if the pattern needs backtracking.
fn query(pattern: &ScalarValue, flags: &str) -> Result<Option<TextQuery>> {
    let flags = Flags::parse(flags)?;
    let syntax = Syntax::parse(text_of(pattern), flags)?;
    Ok(syntax.to_regex().filter(|_| !flags.is_global).and_then(|pattern| TextQuery::regex(&pattern).ok()))
}

fn is_match(c: &Call, dialect: Dialect) -> Result<ArrayRef> {
    map(c, dialect, |_, text, pattern| pattern.without_global("regexp_like")?.is_match(text))
}

/// The first group, or the whole match if there is none.
fn first_group<'a>(text: &'a str, found: &Captures) -> Option<&'a str> {
    Some(&text[found.get(1).unwrap_or(&found[0]).clone()?])
}

/// All groups, or the whole match if there is none.
fn groups<'a>(text: &'a str, found: &Captures) -> Vec<Option<&'a str>> {
    found[usize::from(found.len() > 1)..].iter().map(|range| Some(&text[range.clone()?])).collect()
}

fn in_range(parameter: &str, value: i32, range: std::ops::RangeInclusive<i32>) -> Result<usize> {
    if !range.contains(&value) {
        bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{parameter}\": {value}");
    }
    Ok(value as usize)
}

fn matches_from<'a>(
    pattern: &'a Pattern,
    text: &'a str,
    start: i32,
) -> Result<impl Iterator<Item = Result<Captures>> + 'a> {
    let skipped = in_range("start", start, 1..=i32::MAX)? - 1;
    let is_beyond = skipped > 0 && skipped > text.chars().count();
    Ok(pattern.find_all(text, byte_offset(text, skipped)).take(if is_beyond { 0 } else { usize::MAX }))
}

/// The arguments `start`, `N` and `subexpr`.
struct NthMatch<'a>([Column<'a, i32>; 3]);

impl<'a> NthMatch<'a> {
    fn new(c: &Call<'a>, group_index: usize) -> Result<Self> {
        Ok(NthMatch([c.column(2)?, c.column(3)?, c.column(group_index)?]))
    }

    fn find(&self, row: usize, text: &str, pattern: &Pattern) -> Result<Option<std::ops::Range<usize>>> {
        let [start, number, group] = self.0.each_ref().map(|column| column.get(row));
        let (number, group) = (in_range("n", number, 1..=i32::MAX)?, in_range("subexpr", group, 0..=i32::MAX)?);
        let found = matches_from(pattern.without_global("regexp_substr")?, text, start)?.nth(number - 1).transpose()?;
        // Without groups, the whole match counts as the first.
        Ok(found.and_then(|found| found.get(if found.len() == 1 && group == 1 { 0 } else { group })?.clone()))
    }
}

fn replace<'a>(
    c: &Call<'a>,
    dialect: Dialect,
    starts: Option<Column<'a, i32>>,
    numbers: Option<Column<'a, i32>>,
) -> Result<ArrayRef> {
    let replacements = c.column::<&str>(2)?;
    map(c, dialect, |row, text, pattern| {
        let number = numbers.as_ref().map_or(i32::from(!pattern.is_global), |numbers| numbers.get(row));
        let (skipped, count) =
            in_range("n", number, 0..=i32::MAX)?.checked_sub(1).map_or((0, usize::MAX), |before| (before, 1));
        let matches = matches_from(pattern, text, starts.as_ref().map_or(1, |starts| starts.get(row)))?;
        substitute(c, text, matches.skip(skipped).take(count), replacements.get(row), '&')
    })
}

/// Replaces each match. In `replacement`, a backslash before a digit stands for that group, and before `all` for the match.
fn substitute(
    c: &Call,
    text: &str,
    matches: impl Iterator<Item = Result<Captures>>,
    replacement: &str,
    all: char,
) -> Result<String> {
    let (mut out, mut copied) = (String::with_capacity(text.len()), 0);
    for found in matches {
        let found = found?;
        out.push_str(&text[std::mem::replace(&mut copied, whole(&found).end)..whole(&found).start]);
        let mut letters = replacement.chars();
        while let Some(letter) = letters.next() {
            let group = |number: usize| found.get(number).cloned().flatten().map_or("", |range| &text[range]);
            match (letter == '\\').then(|| letters.next()).flatten() {
                Some(digit @ '1'..='9') => out.push_str(group(digit as usize - '0' as usize)),
                Some(other) if other == all => out.push_str(group(0)),
                Some('\\') | None => out.push(letter),
                Some(other) => out.extend([letter, other]),
            }
        }
        c.check_growth(out.len())?;
    }
    Ok(out + &text[copied..])
}

fn split(c: &Call) -> Result<ArrayRef> {
    map(c, At(2), |_, text, pattern| pieces(text, pattern.without_global("regexp_split_to_array")?))
}

/// The text between matches. An empty match does not count at either end, or right after another match.
fn pieces<'a>(text: &'a str, pattern: &Pattern) -> Result<Vec<&'a str>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for found in pattern.find_all(text, 0) {
        let found = whole(&found?);
        if found.start < text.len() && found.end > start {
            pieces.push(&text[start..found.start]);
            start = found.end;
        }
    }
    pieces.push(&text[start..]);
    Ok(pieces)
}

pub(crate) fn escape_character(escape: &str) -> Result<Option<char>> {
    let invalid = |_| {
        error!(INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .with_hint("Escape string must be empty or one character.")
    };
    (!escape.is_empty()).then(|| escape.parse().map_err(invalid)).transpose()
}

/// Translates a pattern of `SIMILAR TO`. Escaped double quotes mark the part that `substring` returns.
fn from_similar(pattern: &str, escape: &str, out: &mut String) -> Result<()> {
    let (escape, mut letters) = (escape_character(escape)?, pattern.chars());
    let (mut separators, mut bracket_depth) = (["){1,1}?(", "){1,1}(?:"].into_iter(), 0);
    out.push_str("^(?:");
    while let Some(letter) = letters.next() {
        match letter {
            _ if Some(letter) == escape => match letters.next() {
                Some('"') if bracket_depth == 0 => out.push_str(separators.next().ok_or_else(|| {
                    error!(
                        INVALID_ESCAPE_SEQUENCE,
                        "SQL regular expression may not contain more than two escape-double-quote separators"
                    )
                })?),
                escaped => out.extend(escaped.into_iter().flat_map(|escaped| ['\\', escaped])),
            },
            '\\' => out.push_str(r"\\"),
            '[' | ']' => {
                let is_first = bracket_depth == 1 && (out.ends_with('[') || out.ends_with("[^"));
                bracket_depth =
                    if letter == '[' { bracket_depth + 1 } else { (bracket_depth - i32::from(!is_first)).max(0) };
                out.push(letter);
            }
            _ if bracket_depth > 0 => out.push(letter),
            '%' => out.push_str(".*"),
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', letter]),
            _ => out.push(letter),
        }
    }
    out.push_str(")$");
    Ok(())
}

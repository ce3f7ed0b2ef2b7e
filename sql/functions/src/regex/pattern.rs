//! A compiled regular expression of either dialect.

use std::ops::Range;

use drumlin_types::{Result, bail};
use regex::Regex;

use super::backtrack::Program;
use super::syntax::{Flags, Syntax, invalid};

/// The bytes that the whole match and each group cover.
pub(super) type Captures = smallvec::SmallVec<[Option<Range<usize>>; 4]>;

pub(super) struct Pattern {
    /// Finds where a match starts.
    automaton: Option<Regex>,
    /// Finds where it ends, unless the automaton is right about that.
    program: Option<Program>,
    pub group_count: usize,
    pub is_global: bool,
}

impl Pattern {
    pub fn postgres(pattern: &str, flags: &str) -> Result<Pattern> {
        let syntax = Syntax::parse(pattern, Flags::parse(flags)?)?;
        let automaton = syntax.to_regex().and_then(|pattern| Regex::new(&pattern).ok());
        let program = (automaton.is_none() || !syntax.root.is_chain()).then(|| Program::new(&syntax)).transpose()?;
        Ok(Pattern { automaton, program, group_count: syntax.group_count, is_global: syntax.flags.is_global })
    }

    pub fn re2(pattern: &str) -> Result<Pattern> {
        let describe = |error: regex::Error| invalid(error.to_string().lines().last().unwrap_or_default());
        let automaton = Regex::new(&from_re2(pattern)).map_err(describe)?;
        Ok(Pattern {
            group_count: automaton.captures_len() - 1,
            automaton: Some(automaton),
            program: None,
            is_global: false,
        })
    }

    pub fn backtracks(&self) -> bool {
        self.program.is_some()
    }

    pub fn without_global(&self, function: &str) -> Result<&Pattern> {
        if self.is_global {
            bail!(INVALID_PARAMETER_VALUE, "{function}() does not support the \"global\" option");
        }
        Ok(self)
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.automaton.as_ref().map_or_else(|| Ok(self.find_at(text, 0)?.is_some()), |it| Ok(it.is_match(text)))
    }

    pub fn find_at(&self, text: &str, from: usize) -> Result<Option<Captures>> {
        match (&self.automaton, &self.program) {
            (Some(automaton), Some(program)) => {
                program.find(text, automaton.find_at(text, from).map(|it| it.start()).into_iter())
            }
            (None, Some(program)) => program.find(text, from..=text.len()),
            (Some(automaton), None) if self.group_count == 0 => {
                Ok(automaton.find_at(text, from).map(|found| smallvec::smallvec![Some(found.range())]))
            }
            (Some(automaton), None) => {
                Ok(automaton.captures_at(text, from).map(|groups| groups.iter().map(|it| Some(it?.range())).collect()))
            }
            (None, None) => Ok(None),
        }
    }

    /// The matches that do not overlap. After an empty one, the search moves on by a character.
    pub fn find_all<'a>(&'a self, text: &'a str, from: usize) -> impl Iterator<Item = Result<Captures>> + 'a {
        let mut next = Some(from);
        std::iter::from_fn(move || {
            let found = self.find_at(text, next.take()?).transpose()?;
            next = found.as_ref().ok().map(whole).and_then(|whole| match whole.is_empty() {
                true => text[whole.end..].chars().next().map(|letter| whole.end + letter.len_utf8()),
                false => Some(whole.end),
            });
            Some(found)
        })
    }
}

pub(super) fn whole(captures: &Captures) -> Range<usize> {
    captures[0].clone().unwrap_or_default()
}

/// Respells one of ClickHouse's patterns, where `.` matches a newline and the classes of escapes are ASCII.
pub(crate) fn from_re2(pattern: &str) -> String {
    let (mut out, mut rest, mut is_in_bracket) = (String::from("(?s)"), pattern, false);
    while let Some(letter) = rest.chars().next() {
        let after = &rest[letter.len_utf8()..];
        let escaped = after.chars().next().filter(|_| letter == '\\');
        let mut read = letter.len_utf8() + escaped.map_or(0, char::len_utf8);
        match (letter, escaped) {
            (_, Some(class @ ('d' | 'D' | 's' | 'S' | 'w' | 'W'))) => {
                let set = if "dD".contains(class) {
                    "0-9"
                } else if "sS".contains(class) {
                    r"\t\n\f\r "
                } else {
                    "0-9A-Za-z_"
                };
                out += &format!("[{}{set}]", if class.is_uppercase() { "^" } else { "" });
            }
            (_, Some('b' | 'B')) => out += &format!("(?-u:{})", &rest[..read]),
            (_, Some('<' | '>')) => out += &rest[1..read],
            (_, Some('Q')) => {
                let quoted = rest[read..].split(r"\E").next().unwrap_or_default();
                out += &regex::escape(quoted);
                read = rest.len().min(read + quoted.len() + 2);
            }
            ('[', _) if is_in_bracket && after.starts_with(':') => {
                read = rest.find(":]").map_or(1, |end| end + 2);
                out += &rest[..read];
            }
            // These are plain characters in RE2, and operators on sets in the `regex` crate.
            ('[' | '&' | '~', _) if is_in_bracket => out.extend(['\\', letter]),
            ('[', _) => {
                read += usize::from(after.starts_with('^'));
                read += usize::from(rest[read..].starts_with(']'));
                out += &rest[..read];
                is_in_bracket = true;
            }
            ('{', _)
                if !is_in_bracket && !after.starts_with(|it: char| it.is_ascii_digit()) && !ends_with_escape(&out) =>
            {
                out += r"\{";
            }
            _ => {
                is_in_bracket &= letter != ']';
                out += &rest[..read];
            }
        }
        rest = &rest[read..];
    }
    out
}

fn ends_with_escape(pattern: &str) -> bool {
    [r"\p", r"\P", r"\x"].iter().any(|escape| pattern.ends_with(escape))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn random_pattern(rng: &mut StdRng, depth: u32) -> String {
        let piece = |rng: &mut StdRng| {
            let atom = match rng.random_range(0..if depth == 0 { 5 } else { 7 }) {
                5 => format!("({})", random_pattern(rng, depth - 1)),
                6 => format!("(?:{}|{})", random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)),
                plain => ["a", "é", ".", "[ab]", "[^a]"][plain].to_owned(),
            };
            atom + ["", "", "*", "+", "?", "{1,2}", r"\y"].choose(rng).unwrap()
        };
        (0..rng.random_range(1..4)).map(|_| piece(rng)).collect()
    }

    /// The plain model tries every span, the leftmost and then the longest first.
    #[test]
    fn matches_are_leftmost_and_longest() {
        for seed in 0..150 {
            let mut rng = StdRng::seed_from_u64(seed);
            let source = random_pattern(&mut rng, 2);
            let (pattern, syntax) =
                (Pattern::postgres(&source, "").unwrap(), Syntax::parse(&source, Flags::default()).unwrap());
            let text: Vec<char> = (0..6).map(|_| *['a', 'a', 'b', 'é', ' '].choose(&mut rng).unwrap()).collect();
            let (joined, offset) = (String::from_iter(&text), |chars: usize| String::from_iter(&text[..chars]).len());
            let mut spans = (0..=text.len()).flat_map(|start| (start..=text.len()).rev().map(move |end| (start, end)));
            let expected = spans.find(|&(start, end)| {
                let (before, after) = (String::from_iter(&text[..start]), String::from_iter(&text[end..]));
                Regex::new(&format!("^{before}(?:{}){after}$", syntax.to_regex().unwrap())).unwrap().is_match(&joined)
            });
            let expected = expected.map(|(start, end)| offset(start)..offset(end));
            let backtracked = Program::new(&syntax).unwrap().find(&joined, 0..=joined.len()).unwrap();
            assert_eq!(
                pattern.find_at(&joined, 0).unwrap().as_ref().map(whole),
                expected,
                "seed {seed}: {source} in {joined}"
            );
            assert_eq!(backtracked.as_ref().map(whole), expected, "seed {seed}: {source} in {joined}");
        }
    }
}

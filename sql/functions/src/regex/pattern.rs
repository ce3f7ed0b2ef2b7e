//! A compiled regular expression of either dialect.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use drumlin_types::{Result, bail};
use parking_lot::Mutex;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input, MatchKind};

use super::backtrack::Program;
use super::syntax::{Flags, Syntax, invalid};
use crate::SessionHooks;
use crate::call::CANCEL_POLL_BYTES;

/// The bytes that the whole match and each group cover.
pub(super) type Captures = smallvec::SmallVec<[Option<Range<usize>>; 4]>;

pub(super) struct Compiled {
    /// Finds where a match starts, and the first end that backtracking would reach.
    automaton: Option<Regex>,
    /// Finds the farthest end, if a match that reaches it needs no backtracking.
    longest: Option<Regex>,
    /// Finds the end and the groups, unless the automaton is always right about them.
    program: Option<Program>,
    pub group_count: usize,
    pub is_global: bool,
    idle: Mutex<Vec<Scratch>>,
}

/// What the automata have built so far, and room for the ends of groups.
#[derive(Default)]
struct Scratch {
    caches: Vec<Cache>,
    slots: Vec<Option<NonMaxUsize>>,
}

impl Compiled {
    pub fn postgres(pattern: &str, flags: &str) -> Result<Compiled> {
        let syntax = Syntax::parse(pattern, Flags::parse(flags)?)?;
        let (spelling, root) = (syntax.to_regex(), &syntax.root);
        let automaton = spelling.as_ref().and_then(|spelling| Regex::new(spelling).ok());
        let is_exact = automaton.is_some() && root.is_chain(root.is_greedy() != Some(false));
        let longest = spelling
            .filter(|_| automaton.is_some() && !is_exact && root.prefers_as_perl(syntax.group_count > 0))
            .and_then(|spelling| {
                Regex::builder().configure(Regex::config().match_kind(MatchKind::All)).build(&spelling).ok()
            });
        let program = (!is_exact).then(|| Program::new(&syntax)).transpose()?;
        let (group_count, is_global) = (syntax.group_count, syntax.flags.is_global);
        Ok(Compiled { automaton, longest, program, group_count, is_global, idle: Mutex::default() })
    }

    pub fn re2(pattern: &str) -> Result<Compiled> {
        let automaton = Regex::new(&from_re2(pattern)).map_err(|error| {
            let cause = error.syntax_error().map_or_else(|| "too large".to_owned(), ToString::to_string);
            invalid(cause.lines().last().unwrap_or_default())
        })?;
        let (group_count, automaton) = (automaton.captures_len() - 1, Some(automaton));
        Ok(Compiled { automaton, longest: None, program: None, group_count, is_global: false, idle: Mutex::default() })
    }
}

/// A compiled pattern in the hands of one thread.
pub(super) struct Pattern {
    compiled: Arc<Compiled>,
    scratch: RefCell<Scratch>,
    session: Arc<dyn SessionHooks>,
}

impl std::ops::Deref for Pattern {
    type Target = Compiled;

    fn deref(&self) -> &Compiled {
        &self.compiled
    }
}

impl Drop for Pattern {
    fn drop(&mut self) {
        self.idle.lock().push(self.scratch.take());
    }
}

impl Pattern {
    pub fn new(compiled: Arc<Compiled>, session: Arc<dyn SessionHooks>) -> Pattern {
        let scratch = compiled.idle.lock().pop().unwrap_or_else(|| Scratch {
            caches: compiled.automaton.iter().chain(&compiled.longest).map(Regex::create_cache).collect(),
            slots: vec![None; 2 * compiled.group_count + 2],
        });
        Pattern { compiled, scratch: scratch.into(), session }
    }

    pub fn without_global(&self, function: &str) -> Result<&Pattern> {
        if self.is_global {
            bail!(INVALID_PARAMETER_VALUE, "{function}() does not support the \"global\" option");
        }
        Ok(self)
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        let Some(automaton) = &self.automaton else { return Ok(self.find_at(text, 0)?.is_some()) };
        Ok(automaton
            .search_half_with(&mut self.scratch.borrow_mut().caches[0], &Input::new(text).earliest(true))
            .is_some())
    }

    pub fn find_at(&self, text: &str, from: usize) -> Result<Option<Captures>> {
        let Some(automaton) = &self.automaton else {
            return self
                .program
                .as_ref()
                .map_or(Ok(None), |program| program.find(text, from..=text.len(), &*self.session));
        };
        if text.len() > CANCEL_POLL_BYTES {
            self.session.check_cancelled()?;
        }
        let Scratch { caches, slots } = &mut *self.scratch.borrow_mut();
        slots.fill(None);
        if automaton.search_slots_with(&mut caches[0], &Input::new(text).range(from..), slots).is_none() {
            return Ok(None);
        }
        let found: Captures = slots.chunks(2).map(|ends| Some(ends[0]?.get()..ends[1]?.get())).collect();
        let (Some(program), Range { start, end }) = (&self.program, whole(&found)) else { return Ok(Some(found)) };
        let farthest = self.longest.as_ref().and_then(|longest| {
            let rest = Input::new(text).range(start..).anchored(Anchored::Yes);
            if end == text.len() {
                Some(end)
            } else {
                longest.search_half_with(&mut caches[1], &rest).map(|it| it.offset())
            }
        });
        if farthest == Some(end) { Ok(Some(found)) } else { program.find(text, std::iter::once(start), &*self.session) }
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
                read = rest[..rest.floor_char_boundary("[:^xdigit:]".len())].find(":]").map_or(1, |end| end + 2);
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
    use crate::udf::NO_SESSION;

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
            let (pattern, syntax) = (
                Pattern::new(Compiled::postgres(&source, "").unwrap().into(), NO_SESSION.hooks.clone()),
                Syntax::parse(&source, Flags::default()).unwrap(),
            );
            let text: Vec<char> = (0..6).map(|_| *['a', 'a', 'b', 'é', ' '].choose(&mut rng).unwrap()).collect();
            let (joined, offset) = (String::from_iter(&text), |chars: usize| String::from_iter(&text[..chars]).len());
            let mut spans = (0..=text.len()).flat_map(|start| (start..=text.len()).rev().map(move |end| (start, end)));
            let expected = spans.find(|&(start, end)| {
                let (before, after) = (String::from_iter(&text[..start]), String::from_iter(&text[end..]));
                Regex::new(&format!("^{before}(?:{}){after}$", syntax.to_regex().unwrap())).unwrap().is_match(&joined)
            });
            let expected = expected.map(|(start, end)| offset(start)..offset(end));
            let backtracked =
                Program::new(&syntax).unwrap().find(&joined, 0..=joined.len(), &*NO_SESSION.hooks).unwrap();
            assert_eq!(
                pattern.find_at(&joined, 0).unwrap().as_ref().map(whole),
                expected,
                "seed {seed}: {source} in {joined}"
            );
            assert_eq!(
                pattern.find_at(&joined, 0).unwrap(),
                backtracked,
                "seed {seed}: groups of {source} in {joined}"
            );
            assert_eq!(backtracked.as_ref().map(whole), expected, "seed {seed}: {source} in {joined}");
        }
    }
}

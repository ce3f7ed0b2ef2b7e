//! The grammar of SQL/JSON paths.

use std::ops::RangeInclusive;

use recursive::recursive;

use super::validate::{lone_surrogate, null_character};
use super::{Json, write_string};
use crate::numeric::Numeric;
use crate::{Error, Result, bail, error};

/// Bounds the depth of the tree, which is dropped recursively, and that of parentheses.
const TERMS_MAX: usize = 500;
const METHODS: [&str; 13] = [
    "keyvalue", "integer", "bigint", "decimal", "type", "size", "double", "ceiling", "floor", "abs", "number",
    "string", "boolean",
];
const TIME_METHODS: [&str; 6] = ["datetime", "date", "time", "time_tz", "timestamp", "timestamp_tz"];
/// Binary operators, from the loosest binding to the tightest.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<>", "<=", ">=", "<", ">", "starts with"], &["+", "-"], &["*", "/", "%"]];
/// The level of `OPERATORS` that makes predicates of values. Those before it join predicates, and those after it values.
const COMPARISONS: usize = 2;
/// The flags of `like_regex`, in the order in which they print.
const FLAGS: &str = "ismxq";

#[derive(Debug)]
pub struct JsonPath {
    /// In lax mode, arrays are unwrapped where needed and missing parts are no error.
    pub is_strict: bool,
    pub expr: PathExpr,
}

#[derive(Debug)]
pub enum PathExpr {
    /// `$`
    Root,
    /// `@`
    Current,
    /// The last index of the array being subscripted.
    Last,
    Variable(String),
    /// A scalar, as `jsonb` text.
    Literal(String),
    Step(Box<PathExpr>, PathStep),
    /// `!`, `-`, `+`, `exists` or `is unknown`.
    Unary(&'static str, Box<PathExpr>),
    Binary(&'static str, Box<PathExpr>, Box<PathExpr>),
    LikeRegex {
        text: Box<PathExpr>,
        pattern: String,
        flags: String,
    },
}

#[derive(Debug)]
pub enum PathStep {
    Member(String),
    AnyMember,
    /// The values at these depths. `last` is the greatest number.
    Descendants(RangeInclusive<u32>),
    AnyElement,
    /// Indexes, each with an optional end of a range.
    Elements(Vec<(PathExpr, Option<PathExpr>)>),
    Filter(Box<PathExpr>),
    Method(&'static str),
}

impl JsonPath {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { text, rest: text, terms: 0, depth: 0, is_in_filter: false, is_in_subscript: false };
        let is_strict = !parser.take("lax") && parser.take("strict");
        let expr = parser.binary(0)?;
        parser.skip_space();
        if parser.rest.is_empty() { Ok(Self { is_strict, expr }) } else { Err(parser.invalid()) }
    }
}

impl PathExpr {
    /// Whether this is true, false or unknown, rather than a sequence of items.
    pub fn is_predicate(&self) -> bool {
        match self {
            Self::Unary(operator, _) => !matches!(*operator, "+" | "-"),
            Self::Binary(..) => self.binding() <= COMPARISONS,
            Self::LikeRegex { .. } => true,
            _ => false,
        }
    }

    /// How tightly the outermost operator binds.
    pub(super) fn binding(&self) -> usize {
        match self {
            Self::Binary(operator, ..) => OPERATORS.iter().position(|level| level.contains(operator)).unwrap_or(0),
            Self::Unary("+" | "-", _) => OPERATORS.len(),
            _ => OPERATORS.len() + 1,
        }
    }

    pub(super) fn as_number(&self) -> Option<Numeric> {
        if let Self::Literal(text) = self { Json::trusted(text).as_number() } else { None }
    }
}

/// Whether a character may stand in a keyword, a number or a name without quotes.
fn is_word_character(c: char) -> bool {
    !c.is_ascii_whitespace() && !r#"?%$.[]{}()|&!=<>@#,*:-+/\""#.contains(c)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    terms: usize,
    /// The parentheses that are open.
    depth: usize,
    is_in_filter: bool,
    is_in_subscript: bool,
}

impl<'a> Parser<'a> {
    fn invalid(&self) -> Error {
        error!(SYNTAX_ERROR, "syntax error in jsonpath \"{}\"", self.text)
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_ascii_start();
        while let Some((_, rest)) = self.rest.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
            self.rest = rest.trim_ascii_start();
        }
    }

    /// Takes a symbol, or whole keywords in any case.
    fn take(&mut self, tokens: &str) -> bool {
        self.skip_space();
        let start = self.rest;
        for token in tokens.split(' ') {
            self.skip_space();
            match self.rest.split_at_checked(token.len()) {
                Some((written, rest))
                    if written.eq_ignore_ascii_case(token)
                        && !(token.starts_with(is_word_character) && rest.starts_with(is_word_character)) =>
                {
                    self.rest = rest;
                }
                _ => {
                    self.rest = start;
                    return false;
                }
            }
        }
        true
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.invalid()) }
    }

    /// Takes one of these characters, if it follows at once.
    fn take_adjacent(&mut self, wanted: &[char]) -> bool {
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn span(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let (span, rest) = self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        span
    }

    fn count_term(&mut self) -> Result<()> {
        self.terms += 1;
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        if self.terms.max(self.depth) > TERMS_MAX {
            bail!(STATEMENT_TOO_COMPLEX, "a jsonpath may have at most {TERMS_MAX} terms");
        }
        Ok(())
    }

    /// Passes an operand, if it is a predicate exactly where one is wanted.
    fn operand(&self, expr: PathExpr, wants_predicate: bool) -> Result<Box<PathExpr>> {
        if expr.is_predicate() == wants_predicate { Ok(expr.into()) } else { Err(self.invalid()) }
    }

    /// A run of characters and escapes. It is gathered in UTF-16, since two escapes may be the halves of one character.
    fn characters(&mut self, belongs: fn(char) -> bool) -> Result<String> {
        let mut units: Vec<u16> = self.span(belongs).encode_utf16().collect();
        while self.take_adjacent(&['\\']) {
            let code = self.escape().ok_or_else(|| self.invalid())?;
            match (u16::try_from(code), char::from_u32(code)) {
                (Ok(0), _) => return Err(null_character()),
                (Ok(unit), _) => units.push(unit),
                (_, Some(letter)) => units.extend_from_slice(letter.encode_utf16(&mut [0; 2])),
                _ => return Err(self.invalid()),
            }
            units.extend(self.span(belongs).encode_utf16());
        }
        String::from_utf16(&units).map_err(|_| lone_surrogate())
    }

    /// The code that follows a backslash.
    fn escape(&mut self) -> Option<u32> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        let (digits, rest) = match (letter, self.rest.strip_prefix('{')) {
            ('x', _) => self.rest.split_at_checked(2)?,
            ('u', Some(braced)) => braced.split_once('}')?,
            ('u', None) => self.rest.split_at_checked(4)?,
            _ => return Some("bfnrtv".find(letter).map_or(letter.into(), |at| [8, 12, 10, 13, 9, 11][at])),
        };
        self.rest = rest;
        u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
    }

    fn string(&mut self) -> Result<String> {
        self.expect("\"")?;
        let content = self.characters(|c| c != '"' && c != '\\')?;
        self.expect("\"").map(|()| content)
    }

    /// A bare or quoted name, if one follows at once.
    fn name(&mut self) -> Result<Option<String>> {
        if self.rest.starts_with('"') {
            return self.string().map(Some);
        }
        Ok(Some(self.characters(is_word_character)?).filter(|name| !name.is_empty()))
    }

    fn number(&mut self) -> Result<Numeric> {
        let start = self.rest;
        let mut last = self.span(is_word_character);
        if last.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_') && self.take_adjacent(&['.']) {
            last = self.span(is_word_character);
        }
        if last.ends_with(['e', 'E']) && !last.contains(['x', 'X']) && self.take_adjacent(&['+', '-']) {
            self.span(is_word_character);
        }
        let written = &start[..start.len() - self.rest.len()];
        let has_leading_zero = matches!(written.as_bytes(), [b'0', b'0'..=b'9' | b'_', ..]);
        Numeric::parse(written).ok().filter(|it| it.is_finite() && !has_leading_zero).ok_or_else(|| self.invalid())
    }

    #[recursive]
    fn binary(&mut self, level: usize) -> Result<PathExpr> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        if level == COMPARISONS && self.take("like_regex") {
            return self.like_regex(left);
        }
        while let Some(&operator) = operators.iter().find(|operator| self.take(operator)) {
            let (right, joins_predicates) = (self.binary(level + 1)?, level < COMPARISONS);
            let is_prefix = matches!(&right, PathExpr::Literal(text) if text.starts_with('"'));
            if operator == "starts with" && !is_prefix && !matches!(right, PathExpr::Variable(_)) {
                return Err(self.invalid());
            }
            let operator = if operator == "<>" { "!=" } else { operator };
            left = PathExpr::Binary(
                operator,
                self.operand(left, joins_predicates)?,
                self.operand(right, joins_predicates)?,
            );
        }
        Ok(left)
    }

    fn like_regex(&mut self, text: PathExpr) -> Result<PathExpr> {
        self.count_term()?;
        let pattern = self.string()?;
        let given = if self.take("flag") { self.string()? } else { String::new() };
        if !given.chars().all(|flag| FLAGS.contains(flag)) {
            return Err(self.invalid());
        }
        if given.contains('x') && !given.contains('q') {
            bail!(FEATURE_NOT_SUPPORTED, "the flag \"x\" of like_regex is not supported");
        }
        let flags = FLAGS.chars().filter(|flag| given.contains(*flag)).collect();
        Ok(PathExpr::LikeRegex { text: self.operand(text, false)?, pattern, flags })
    }

    #[recursive]
    fn unary(&mut self) -> Result<PathExpr> {
        let Some(operator) = ["!", "-", "+", "exists"].into_iter().find(|operator| self.take(operator)) else {
            return self.stepped();
        };
        self.count_term()?;
        let operand = match operator {
            "!" if self.take("exists") => {
                self.count_term()?;
                let path = self.parenthesized()?;
                PathExpr::Unary("exists", self.operand(path, false)?)
            }
            "!" | "exists" => self.parenthesized()?,
            _ => self.unary()?,
        };
        Ok(match (operator, operand.as_number()) {
            ("+", Some(_)) => operand,
            ("-", Some(number)) => PathExpr::Literal(number.neg().to_string()),
            _ => PathExpr::Unary(operator, self.operand(operand, operator == "!")?),
        })
    }

    /// A primary and the steps from it.
    fn stepped(&mut self) -> Result<PathExpr> {
        let mut expr = self.primary()?;
        while let Some(step) = self.step()? {
            self.count_term()?;
            expr = PathExpr::Step(expr.into(), step);
        }
        if self.take("is unknown") {
            self.count_term()?;
            expr = PathExpr::Unary("is unknown", self.operand(expr, true)?);
        }
        Ok(expr)
    }

    /// Parentheses are not terms, so that a path which fits the limit still does with those that printing adds.
    fn parenthesized(&mut self) -> Result<PathExpr> {
        self.expect("(")?;
        self.depth += 1;
        self.check_size()?;
        let inner = self.binary(0)?;
        self.depth -= 1;
        self.expect(")").map(|()| inner)
    }

    fn primary(&mut self) -> Result<PathExpr> {
        self.skip_space();
        if self.rest.starts_with('(') {
            return self.parenthesized();
        }
        self.count_term()?;
        Ok(if self.take("$") {
            self.name()?.map_or(PathExpr::Root, PathExpr::Variable)
        } else if self.is_in_filter && self.take("@") {
            PathExpr::Current
        } else if self.is_in_subscript && self.take("last") {
            PathExpr::Last
        } else if let Some(word) =
            ["true", "false", "null"].into_iter().find(|word| self.rest.starts_with(word) && self.take(word))
        {
            PathExpr::Literal(word.into())
        } else if self.rest.starts_with('"') {
            let mut literal = String::new();
            write_string(&self.string()?, &mut literal);
            PathExpr::Literal(literal)
        } else {
            PathExpr::Literal(self.number()?.to_string())
        })
    }

    fn step(&mut self) -> Result<Option<PathStep>> {
        Ok(Some(if self.take(". **") {
            PathStep::Descendants(self.levels()?)
        } else if self.take(". *") {
            PathStep::AnyMember
        } else if self.take(".") {
            self.member_or_method()?
        } else if self.take("?") {
            let outer = std::mem::replace(&mut self.is_in_filter, true);
            let condition = self.parenthesized()?;
            self.is_in_filter = outer;
            PathStep::Filter(self.operand(condition, true)?)
        } else if self.take("[") {
            let step = if self.take("*") { PathStep::AnyElement } else { self.indexes()? };
            self.expect("]").map(|()| step)?
        } else {
            return Ok(None);
        }))
    }

    fn member_or_method(&mut self) -> Result<PathStep> {
        self.skip_space();
        let (is_quoted, is_number) = (self.rest.starts_with('"'), self.rest.starts_with(|c: char| c.is_ascii_digit()));
        let name = self.name()?.filter(|_| !is_number).ok_or_else(|| self.invalid())?;
        if is_quoted || !self.take("(") {
            return Ok(PathStep::Member(name));
        }
        let name = name.to_ascii_lowercase();
        match METHODS.into_iter().find(|method| *method == name) {
            Some(method) if self.take(")") => Ok(PathStep::Method(method)),
            Some("decimal") => bail!(FEATURE_NOT_SUPPORTED, "jsonpath method .decimal() takes no precision or scale"),
            None if TIME_METHODS.contains(&name.as_str()) => {
                bail!(FEATURE_NOT_SUPPORTED, "jsonpath method .{name}() is not supported")
            }
            _ => Err(self.invalid()),
        }
    }

    fn levels(&mut self) -> Result<RangeInclusive<u32>> {
        if !self.take("{") {
            return Ok(0..=u32::MAX);
        }
        let first = self.level()?;
        let last = if self.take("to") { self.level()? } else { first };
        self.expect("}").map(|()| first..=last)
    }

    fn level(&mut self) -> Result<u32> {
        if self.take("last") { Ok(u32::MAX) } else { self.span(is_word_character).parse().map_err(|_| self.invalid()) }
    }

    fn indexes(&mut self) -> Result<PathStep> {
        let (mut ranges, outer) = (Vec::new(), std::mem::replace(&mut self.is_in_subscript, true));
        while ranges.is_empty() || self.take(",") {
            ranges.push((self.index()?, if self.take("to") { Some(self.index()?) } else { None }));
        }
        self.is_in_subscript = outer;
        Ok(PathStep::Elements(ranges))
    }

    fn index(&mut self) -> Result<PathExpr> {
        let index = self.binary(0)?;
        Ok(*self.operand(index, false)?)
    }
}

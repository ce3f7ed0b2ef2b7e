//! The grammar of SQL/JSON paths.

use std::ops::RangeInclusive;

use recursive::recursive;

use super::{Json, string_length, write_string};
use crate::numeric::Numeric;
use crate::{Error, Result, bail, error};

/// Bounds the depth of the tree, which is dropped recursively.
const TERMS_MAX: usize = 500;
const METHODS: [&str; 13] = [
    "keyvalue", "integer", "bigint", "decimal", "type", "size", "double", "ceiling", "floor", "abs", "number",
    "string", "boolean",
];
/// Binary operators, from the loosest binding to the tightest.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<>", "<=", ">=", "<", ">", "starts with"], &["+", "-"], &["*", "/", "%"]];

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
        let mut parser = Parser { text, rest: text, terms: 0 };
        let is_strict = !parser.take("lax") && parser.take("strict");
        let expr = parser.binary(0)?;
        if parser.rest.trim().is_empty() { Ok(Self { is_strict, expr }) } else { Err(parser.invalid()) }
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    terms: usize,
}

impl<'a> Parser<'a> {
    fn invalid(&self) -> Error {
        error!(SYNTAX_ERROR, "syntax error in jsonpath \"{}\"", self.text)
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.invalid()) }
    }

    fn count_term(&mut self) -> Result<()> {
        self.terms += 1;
        if self.terms > TERMS_MAX {
            bail!(STATEMENT_TOO_COMPLEX, "a jsonpath may have at most {TERMS_MAX} terms");
        }
        Ok(())
    }

    fn string(&mut self) -> Result<String> {
        let start = self.rest.trim_start();
        let (quoted, rest) = start.split_at_checked(string_length(start.as_bytes())).ok_or_else(|| self.invalid())?;
        self.rest = rest;
        Ok(Json::trusted(quoted).as_string().ok_or_else(|| self.invalid())?.into_owned())
    }

    /// A bare or quoted name, if one follows at once.
    fn name(&mut self) -> Result<Option<String>> {
        if self.rest.starts_with('"') {
            return self.string().map(Some);
        }
        let name = self.span(|c| c.is_alphanumeric() || c == '_');
        Ok((!name.is_empty()).then(|| name.to_owned()))
    }

    fn span(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let (span, rest) = self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        span
    }

    #[recursive]
    fn binary(&mut self, level: usize) -> Result<PathExpr> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        if operators.contains(&"==") && self.take("like_regex") {
            let pattern = self.string()?;
            let flags = if self.take("flag") { self.string()? } else { String::new() };
            return Ok(PathExpr::LikeRegex { text: left.into(), pattern, flags });
        }
        while let Some(operator) = operators.iter().find(|operator| self.take(operator)) {
            left = PathExpr::Binary(operator, left.into(), self.binary(level + 1)?.into());
        }
        Ok(left)
    }

    #[recursive]
    fn unary(&mut self) -> Result<PathExpr> {
        self.count_term()?;
        if let Some(operator) = ["!", "-", "+", "exists"].into_iter().find(|operator| self.take(operator)) {
            return Ok(PathExpr::Unary(operator, self.unary()?.into()));
        }
        let mut expr = self.primary()?;
        while let Some(step) = self.step()? {
            self.count_term()?;
            expr = PathExpr::Step(expr.into(), step);
        }
        Ok(if self.take("is unknown") { PathExpr::Unary("is unknown", expr.into()) } else { expr })
    }

    fn parenthesized(&mut self) -> Result<PathExpr> {
        self.expect("(")?;
        let inner = self.binary(0)?;
        self.expect(")").map(|()| inner)
    }

    fn primary(&mut self) -> Result<PathExpr> {
        self.rest = self.rest.trim_start();
        Ok(if self.take("$") {
            self.name()?.map_or(PathExpr::Root, PathExpr::Variable)
        } else if self.take("@") {
            PathExpr::Current
        } else if self.take("last") {
            PathExpr::Last
        } else if let Some(word) = ["true", "false", "null"].into_iter().find(|word| self.take(word)) {
            PathExpr::Literal(word.into())
        } else if self.rest.starts_with('"') {
            let mut literal = String::new();
            write_string(&self.string()?, &mut literal);
            PathExpr::Literal(literal)
        } else if self.rest.starts_with('(') {
            self.parenthesized()?
        } else {
            let number = Numeric::parse(self.span(|c| c.is_ascii_digit() || matches!(c, '.' | 'e' | 'E')));
            PathExpr::Literal(number.map_err(|_| self.invalid())?.to_string())
        })
    }

    fn step(&mut self) -> Result<Option<PathStep>> {
        Ok(Some(if self.take(".**") {
            PathStep::Descendants(self.levels()?)
        } else if self.take(".*") {
            PathStep::AnyMember
        } else if self.take(".") {
            let name = self.name()?.ok_or_else(|| self.invalid())?;
            match METHODS.into_iter().find(|method| *method == name) {
                _ if !self.take("(") => PathStep::Member(name),
                Some(method) if self.take(")") => PathStep::Method(method),
                _ => bail!(FEATURE_NOT_SUPPORTED, "jsonpath method .{name}() is not supported"),
            }
        } else if self.take("?") {
            PathStep::Filter(self.parenthesized()?.into())
        } else if self.take("[") {
            let step = if self.take("*") { PathStep::AnyElement } else { self.indexes()? };
            self.expect("]").map(|()| step)?
        } else {
            return Ok(None);
        }))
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
        self.rest = self.rest.trim_start();
        if self.take("last") {
            Ok(u32::MAX)
        } else {
            self.span(|c| c.is_ascii_digit()).parse().map_err(|_| self.invalid())
        }
    }

    fn indexes(&mut self) -> Result<PathStep> {
        let mut ranges = Vec::new();
        while ranges.is_empty() || self.take(",") {
            ranges.push((self.binary(0)?, if self.take("to") { Some(self.binary(0)?) } else { None }));
        }
        Ok(PathStep::Elements(ranges))
    }
}

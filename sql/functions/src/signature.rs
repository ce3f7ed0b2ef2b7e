//! The notation in which overloads are declared.
//!
//! `"substr substring(string text, start int4, count int4 = 1) -> text"` gives two names to a function whose parameters
//! have names, one of them with a default. An operator's name is its symbol. The last parameter may be `variadic`, and
//! the result may be `setof type` or `setof (column type, ...)`. A type is one word, in PostgreSQL's spelling or, with
//! a capital, in ClickHouse's.

use drumlin_types::{Result, Type, error};

/// The types that a parameter takes, or that a result has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pattern {
    Exact(Type),
    /// `any`: every argument keeps its own type.
    Any,
    /// `anyelement` or `anycompatible`: the common type of all such arguments and of the items of all `AnyArray` ones.
    AnyElement,
    AnyArray,
    /// `anynonarray`: an `AnyElement` that is not an array.
    AnyNonArray,
    AnyMap,
    AnyTuple,
}

impl Pattern {
    fn parse(word: &str) -> Result<Pattern> {
        Ok(match word {
            "any" => Pattern::Any,
            "anyelement" | "anycompatible" => Pattern::AnyElement,
            "anyarray" | "anycompatiblearray" => Pattern::AnyArray,
            "anynonarray" => Pattern::AnyNonArray,
            "anymap" => Pattern::AnyMap,
            "anytuple" => Pattern::AnyTuple,
            _ => Pattern::Exact(Type::from_clickhouse(word)?.map_or_else(|| Type::parse(word), |found| Ok(found.ty))?),
        })
    }

    /// The OID of the type or pseudo-type, for `pg_proc`.
    pub fn oid(&self) -> u32 {
        match self {
            Pattern::Exact(ty) => ty.oid(),
            Pattern::Any | Pattern::AnyMap => 2276,
            Pattern::AnyElement => 2283,
            Pattern::AnyArray => 2277,
            Pattern::AnyNonArray => 2776,
            Pattern::AnyTuple => 2249,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Parameter {
    pub name: Option<String>,
    pub pattern: Pattern,
    /// The text of the default value.
    pub default: Option<String>,
}

impl Parameter {
    fn parse(text: &str) -> Result<Parameter> {
        let (declaration, default) = text.split_once(" = ").map_or((text, None), |(left, right)| (left, Some(right)));
        let (name, ty) = declaration.split_once(' ').map_or((None, declaration), |(name, ty)| (Some(name), ty));
        Ok(Parameter {
            name: name.map(str::to_owned),
            pattern: Pattern::parse(ty)?,
            default: default.map(|value| value.trim_matches('\'').to_owned()),
        })
    }
}

#[derive(Debug, Clone)]
pub struct Signature {
    pub names: Vec<String>,
    pub parameters: Vec<Parameter>,
    /// Whether the last parameter takes one or more arguments.
    pub is_variadic: bool,
    /// For a set of several columns, a record of them.
    pub result: Pattern,
    pub returns_set: bool,
    /// The names of a set's columns, where they are declared.
    pub columns: Vec<String>,
}

impl Signature {
    pub(crate) fn parse(text: &str) -> Result<Signature> {
        let malformed = || error!(INTERNAL_ERROR, "malformed signature: {text}");
        let (head, result) = text.rsplit_once(") -> ").ok_or_else(malformed)?;
        let (names, parameters) = head.split_once('(').ok_or_else(malformed)?;
        let (returns_set, result) = result.strip_prefix("setof ").map_or((false, result), |rest| (true, rest));
        let mut fields = Vec::new();
        for column in parse_list(result.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(""))? {
            let (Some(name), Pattern::Exact(ty)) = (column.name, column.pattern) else { return Err(malformed()) };
            fields.push((name, ty));
        }
        Ok(Signature {
            names: names.split_whitespace().map(str::to_owned).collect(),
            is_variadic: parameters.contains("variadic "),
            parameters: parse_list(&parameters.replace("variadic ", ""))?,
            returns_set,
            columns: fields.iter().map(|(name, _)| name.clone()).collect(),
            result: match &fields[..] {
                [] => Pattern::parse(result)?,
                [(_, ty)] => Pattern::Exact(ty.clone()),
                _ => Pattern::Exact(Type::record(fields)),
            },
        })
    }

    /// Whether the function is ClickHouse's, by the capitals in its name.
    pub(crate) fn is_clickhouse(&self) -> bool {
        self.names.first().is_some_and(|name| name.contains(char::is_uppercase))
    }
}

fn parse_list(text: &str) -> Result<Vec<Parameter>> {
    text.split_terminator(", ").map(Parameter::parse).collect()
}

pub(crate) fn is_operator(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

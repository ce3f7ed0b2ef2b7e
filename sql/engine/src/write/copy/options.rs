//! COPY's options, checked as PostgreSQL checks them.

use drumlin_syntax::CopyOption;
use drumlin_types::{Result, bail, parse_bool};

use super::charset::Charset;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Header {
    Absent,
    Present,
    /// Its names must be the columns'.
    Matched,
}

/// The columns that an option such as FORCE_QUOTE names.
#[derive(Default)]
pub(super) struct ColumnChoice {
    option: &'static str,
    is_all: bool,
    names: Vec<String>,
}

pub(super) struct Options {
    pub syntax: Syntax,
    pub charset: Option<Charset>,
    pub delimiter: u8,
    pub quote: u8,
    pub escape: u8,
    pub null: String,
    /// The text that stands for a column's default.
    pub default: Option<String>,
    pub header: Header,
    pub force_quote: ColumnChoice,
    pub force_not_null: ColumnChoice,
    pub force_null: ColumnChoice,
    /// With `ON_ERROR ignore`, how many rows with unreadable values may be left out.
    pub skipped_rows_max: Option<u64>,
    pub log_verbosity: LogVerbosity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LogVerbosity {
    Silent,
    Default,
    Verbose,
}

impl ColumnChoice {
    /// For each of the copied columns, whether it is chosen.
    pub fn among(&self, columns: &[&str]) -> Result<Vec<bool>> {
        if let Some(name) = self.names.iter().find(|name| !columns.contains(&name.as_str())) {
            bail!(INVALID_COLUMN_REFERENCE, "{} column \"{name}\" not referenced by COPY", self.option);
        }
        Ok(columns.iter().map(|column| self.is_all || self.names.iter().any(|name| name == column)).collect())
    }
}

/// Each option's name, the formats that take it, and the direction that does if only one does (true for FROM).
const KNOWN: &[(&str, &[Syntax], Option<bool>)] = {
    use Syntax::{Binary, Csv, Text};
    &[
        ("format", &[Text, Csv, Binary], None),
        ("encoding", &[Text, Csv, Binary], None),
        ("freeze", &[Text, Csv, Binary], Some(true)),
        ("log_verbosity", &[Text, Csv, Binary], None),
        ("on_error", &[Text, Csv, Binary], Some(true)),
        ("reject_limit", &[Text, Csv], Some(true)),
        ("delimiter", &[Text, Csv], None),
        ("null", &[Text, Csv], None),
        ("default", &[Text, Csv], Some(true)),
        ("header", &[Text, Csv], None),
        ("quote", &[Csv], None),
        ("escape", &[Csv], None),
        ("force_quote", &[Csv], Some(false)),
        ("force_not_null", &[Csv], Some(true)),
        ("force_null", &[Csv], Some(true)),
    ]
};

struct Given<'a>(&'a [(String, CopyOption)]);

impl Given<'_> {
    fn get(&self, name: &str) -> Option<&CopyOption> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, value)| value)
    }

    fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name) {
            None => Ok(None),
            Some(CopyOption::Value(value)) => Ok(Some(value)),
            Some(_) => bail!(SYNTAX_ERROR, "{name} requires a parameter"),
        }
    }

    /// One of `choices`, of which the first is the default.
    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.text(name)?.unwrap_or(choices[0].0);
        match choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(word)) {
            Some((_, value)) => Ok(*value),
            None => bail!(INVALID_PARAMETER_VALUE, "COPY {} \"{word}\" not recognized", name.to_uppercase()),
        }
    }

    fn byte(&self, name: &str, default: u8) -> Result<u8> {
        match self.text(name)?.map(str::as_bytes) {
            None => Ok(default),
            Some(&[byte]) => Ok(byte),
            Some(_) => bail!(FEATURE_NOT_SUPPORTED, "COPY {name} must be a single one-byte character"),
        }
    }

    fn columns(&self, option: &'static str) -> Result<ColumnChoice> {
        match self.get(&option.to_lowercase()) {
            None => Ok(ColumnChoice::default()),
            Some(CopyOption::AllColumns) => Ok(ColumnChoice { option, is_all: true, names: vec![] }),
            Some(CopyOption::Columns(names)) => Ok(ColumnChoice { option, is_all: false, names: names.clone() }),
            Some(_) => bail!(INVALID_PARAMETER_VALUE, "argument to option \"{option}\" must be a list of column names"),
        }
    }

    fn header(&self, loads: bool) -> Result<Header> {
        let word = match self.get("header") {
            None => return Ok(Header::Absent),
            Some(CopyOption::Present) => return Ok(Header::Present),
            Some(_) => self.text("header")?.unwrap_or_default(),
        };
        match (word.eq_ignore_ascii_case("match"), parse_bool(word).ok()) {
            (true, _) if loads => Ok(Header::Matched),
            (true, _) => bail!(FEATURE_NOT_SUPPORTED, "cannot use \"match\" with HEADER in COPY TO"),
            (false, Some(true)) => Ok(Header::Present),
            (false, Some(false)) => Ok(Header::Absent),
            (false, None) => bail!(SYNTAX_ERROR, "header requires a Boolean value or \"match\""),
        }
    }

    fn skipped_rows_max(&self, syntax: Syntax) -> Result<Option<u64>> {
        let ignores_errors = self.choice("on_error", &[("stop", false), ("ignore", true)])?;
        if ignores_errors && syntax == Syntax::Binary {
            bail!(SYNTAX_ERROR, "only ON_ERROR STOP is allowed in BINARY mode");
        }
        match self.text("reject_limit")?.map(|limit| (limit, limit.parse::<u64>())) {
            None => Ok(ignores_errors.then_some(u64::MAX)),
            Some((_, Ok(limit @ 1..))) if ignores_errors => Ok(Some(limit)),
            Some((_, Ok(1..))) => {
                bail!(INVALID_PARAMETER_VALUE, "COPY REJECT_LIMIT requires ON_ERROR to be set to IGNORE")
            }
            Some((limit, _)) => bail!(INVALID_PARAMETER_VALUE, "REJECT_LIMIT ({limit}) must be greater than zero"),
        }
    }

    fn require_applicable(&self, syntax: Syntax, loads: bool) -> Result<()> {
        for (position, (name, _)) in self.0.iter().enumerate() {
            let Some((_, syntaxes, direction)) = KNOWN.iter().find(|(known, ..)| known == name) else {
                bail!(SYNTAX_ERROR, "option \"{name}\" not recognized");
            };
            let option = name.to_uppercase();
            if self.0[..position].iter().any(|(earlier, _)| earlier == name) {
                bail!(SYNTAX_ERROR, "conflicting or redundant options");
            }
            if !syntaxes.contains(&syntax) && (name != "header" || self.header(loads)? != Header::Absent) {
                match (*syntaxes, name.as_str()) {
                    ([Syntax::Csv], _) => bail!(FEATURE_NOT_SUPPORTED, "COPY {option} requires CSV mode"),
                    (_, "header") => bail!(FEATURE_NOT_SUPPORTED, "cannot specify {option} in BINARY mode"),
                    _ => bail!(SYNTAX_ERROR, "cannot specify {option} in BINARY mode"),
                }
            }
            if *direction == Some(!loads) {
                let other = if loads { "FROM" } else { "TO" };
                bail!(INVALID_PARAMETER_VALUE, "COPY {option} cannot be used with COPY {other}");
            }
        }
        Ok(())
    }
}

impl Options {
    pub fn new(given: &[(String, CopyOption)], loads: bool) -> Result<Self> {
        let given = Given(given);
        let syntax =
            given.choice("format", &[("text", Syntax::Text), ("csv", Syntax::Csv), ("binary", Syntax::Binary)])?;
        given.require_applicable(syntax, loads)?;
        let is_csv = syntax == Syntax::Csv;
        let quote = given.byte("quote", b'"')?;
        let verbosities =
            [("default", LogVerbosity::Default), ("silent", LogVerbosity::Silent), ("verbose", LogVerbosity::Verbose)];
        let options = Self {
            syntax,
            charset: given.text("encoding")?.map_or(Ok(None), Charset::named)?.filter(|_| syntax != Syntax::Binary),
            delimiter: given.byte("delimiter", if is_csv { b',' } else { b'\t' })?,
            quote,
            escape: given.byte("escape", quote)?,
            null: given.text("null")?.unwrap_or(if is_csv { "" } else { "\\N" }).to_owned(),
            default: given.text("default")?.map(str::to_owned),
            header: given.header(loads)?,
            force_quote: given.columns("FORCE_QUOTE")?,
            force_not_null: given.columns("FORCE_NOT_NULL")?,
            force_null: given.columns("FORCE_NULL")?,
            skipped_rows_max: given.skipped_rows_max(syntax)?,
            log_verbosity: given.choice("log_verbosity", &verbosities)?,
        };
        options.require_unambiguous().map(|()| options)
    }

    fn require_unambiguous(&self) -> Result<()> {
        let is_csv = self.syntax == Syntax::Csv;
        if matches!(self.delimiter, b'\r' | b'\n') {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be newline or carriage return");
        }
        if !is_csv && matches!(self.delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be \"{}\"", self.delimiter as char);
        }
        if is_csv && self.delimiter == self.quote {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter and quote must be different");
        }
        for (option, marker) in [("NULL", Some(&self.null)), ("DEFAULT", self.default.as_ref())] {
            let is_special =
                |byte| matches!(byte, b'\r' | b'\n') || byte == self.delimiter || (is_csv && byte == self.quote);
            if marker.is_some_and(|marker| marker.bytes().any(is_special)) {
                bail!(INVALID_PARAMETER_VALUE, "COPY {option} must not hold the delimiter, the quote or a line break");
            }
        }
        if self.default.as_ref() == Some(&self.null) {
            bail!(FEATURE_NOT_SUPPORTED, "NULL specification and DEFAULT specification cannot be the same");
        }
        Ok(())
    }
}

//! The settings of a connection that decide how values are read and written as text.

use std::fmt::{self, Debug};
use std::sync::Arc;

use crate::{RegKind, Result, Zone, bail};

#[derive(Debug, Clone)]
pub struct Format {
    /// `TimeZone`.
    pub zone: Zone,
    /// `DateStyle`.
    pub date_style: DateStyle,
    /// `IntervalStyle`.
    pub interval_style: IntervalStyle,
    /// `extra_float_digits`: above zero, floats print the shortest text that reads back exactly.
    pub extra_float_digits: i32,
    /// `bytea_output = escape`.
    pub escape_bytea: bool,
    /// The time that `'now'` and `'today'` mean, in microseconds since 1970; without it, the clock's.
    pub now: Option<i64>,
    /// Without it, only `regtype` has names.
    pub names: Option<Arc<dyn ObjectNames>>,
}

impl Default for Format {
    fn default() -> Self {
        Self {
            zone: Zone::UTC,
            date_style: DateStyle::default(),
            interval_style: IntervalStyle::default(),
            extra_float_digits: 1,
            escape_bytea: false,
            now: None,
            names: None,
        }
    }
}

/// The catalog's side of the `reg*` types.
pub trait ObjectNames: Debug + Send + Sync {
    /// The OID of the object with this possibly qualified and quoted name, or the error for a missing one.
    fn oid(&self, kind: RegKind, name: &str) -> Result<u32>;

    fn name(&self, kind: RegKind, oid: u32) -> Option<String>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DateStyle {
    pub output: DateOutput,
    pub order: DateOrder,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DateOutput {
    #[default]
    Iso,
    Sql,
    Postgres,
    German,
}

/// How to read a date such as `01/02/03`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DateOrder {
    #[default]
    Mdy,
    Dmy,
    Ymd,
}

impl DateStyle {
    /// Applies a value of the `DateStyle` setting, which may name the output, the order or both.
    pub fn apply(mut self, setting: &str) -> Result<Self> {
        for word in setting.split(',') {
            match word.trim().to_ascii_lowercase().as_str() {
                "iso" => self.output = DateOutput::Iso,
                "sql" => self.output = DateOutput::Sql,
                "postgres" => self.output = DateOutput::Postgres,
                "german" => self = Self { output: DateOutput::German, order: DateOrder::Dmy },
                "mdy" | "us" | "noneuro" | "noneuropean" => self.order = DateOrder::Mdy,
                "dmy" | "euro" | "european" => self.order = DateOrder::Dmy,
                "ymd" => self.order = DateOrder::Ymd,
                "default" => self = Self::default(),
                _ => bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"DateStyle\": \"{setting}\""),
            }
        }
        Ok(self)
    }
}

impl fmt::Display for DateStyle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let output = ["ISO", "SQL", "Postgres", "German"][self.output as usize];
        write!(f, "{output}, {}", ["MDY", "DMY", "YMD"][self.order as usize])
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IntervalStyle {
    #[default]
    Postgres,
    Iso8601,
    PostgresVerbose,
    SqlStandard,
}

impl IntervalStyle {
    pub fn parse(setting: &str) -> Result<Self> {
        match setting.to_ascii_lowercase().as_str() {
            "postgres" => Ok(Self::Postgres),
            "iso_8601" => Ok(Self::Iso8601),
            "postgres_verbose" => Ok(Self::PostgresVerbose),
            "sql_standard" => Ok(Self::SqlStandard),
            _ => bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"IntervalStyle\": \"{setting}\""),
        }
    }
}

impl fmt::Display for IntervalStyle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["postgres", "iso_8601", "postgres_verbose", "sql_standard"][*self as usize])
    }
}

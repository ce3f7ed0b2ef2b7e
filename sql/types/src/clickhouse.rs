//! ClickHouse's spellings of types.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{EnumType, Error, Result, Type, Zone, bail, error};

const NESTING_MAX: usize = 32;
const DECIMAL_PRECISION_MAX: i64 = 76;
const FIXED_STRING_BYTES_MAX: i64 = 0xff_ffff;

/// Types without parameters. A type prints under its first name here.
pub const PLAIN: [(&str, Type); 19] = [
    ("Bool", Type::Bool),
    ("Int8", Type::TinyInt),
    ("Int16", Type::SmallInt),
    ("Int32", Type::Integer),
    ("Int64", Type::BigInt),
    ("UInt8", Type::UInt8),
    ("UInt16", Type::UInt16),
    ("UInt32", Type::UInt32),
    ("UInt64", Type::UInt64),
    ("Float32", Type::Real),
    ("Float64", Type::Double),
    ("String", Type::Text),
    ("Date32", Type::Date),
    ("Date", Type::Date),
    ("UUID", Type::Uuid),
    ("IPv4", Type::Ipv4),
    ("IPv6", Type::Ipv6),
    ("JSON", Type::Jsonb),
    ("Nothing", Type::Unknown),
];

/// ClickHouse's integers that Arrow has no room for are numerics with as many digits.
pub const WIDE_INTEGERS: [(&str, u16); 4] = [("Int128", 39), ("UInt128", 39), ("Int256", 77), ("UInt256", 78)];
/// Decimals whose names fix their precision.
pub const SIZED_DECIMALS: [(&str, i64); 4] =
    [("Decimal32", 9), ("Decimal64", 18), ("Decimal128", 38), ("Decimal256", 76)];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClickHouseType {
    pub ty: Type,
    /// Whether the type is wrapped in `Nullable`.
    pub nullable: bool,
}

impl Type {
    /// Reads a whole spelling in its exact case. `None` if it does not begin with the name of one of ClickHouse's types.
    pub fn from_clickhouse(text: &str) -> Result<Option<ClickHouseType>> {
        let mut parser = Parser { text, rest: text, depth: 0 };
        let parsed = parser.any_type()?;
        match parser.rest.trim() {
            "" => Ok(parsed),
            rest if parsed.is_none() || rest.starts_with('[') => Ok(None),
            _ => Err(parser.invalid()),
        }
    }

    /// ClickHouse's name of this type, or of the nearest one that it has.
    pub fn clickhouse_name(&self) -> String {
        let list = |items: Vec<String>| items.join(", ");
        match self {
            Type::Numeric(Some(size)) => format!("Decimal({}, {})", size.precision, size.scale),
            Type::Numeric(None) => "Decimal".into(),
            Type::FixedString(length) => format!("FixedString({length})"),
            Type::DateTime { precision: None, zone: None } => "DateTime".into(),
            Type::DateTime { precision: None, zone: Some(zone) } => format!("DateTime('{zone}')"),
            Type::DateTime { precision: Some(digits), zone: None } => format!("DateTime64({digits})"),
            Type::DateTime { precision: Some(digits), zone: Some(zone) } => format!("DateTime64({digits}, '{zone}')"),
            Type::Timestamp(digits) => format!("DateTime64({})", digits.unwrap_or(6)),
            Type::TimestampTz(digits) => format!("DateTime64({}, 'UTC')", digits.unwrap_or(6)),
            Type::Time(digits) => format!("Time64({})", digits.unwrap_or(6)),
            Type::Enum(labels) => {
                let items =
                    labels.labels.iter().map(|(label, number)| format!("'{}' = {number}", label.replace('\'', "''")));
                format!("Enum{}({})", if labels.is_wide { 16 } else { 8 }, list(items.collect()))
            }
            Type::Array(element) | Type::Nested(element) => format!("Array({})", element.clickhouse_name()),
            Type::Map(key, value) => format!("Map({}, {})", key.clickhouse_name(), value.clickhouse_name()),
            Type::Record(fields) => {
                let is_anonymous = *self == Type::row(fields.iter().map(|field| field.ty.clone()));
                let items = fields.iter().map(|field| match field.ty.clickhouse_name() {
                    ty if is_anonymous => ty,
                    ty if field.name.chars().all(is_word_character) => format!("{} {ty}", field.name),
                    ty => format!("`{}` {ty}", field.name.replace('`', "``")),
                });
                format!("Tuple({})", list(items.collect()))
            }
            Type::Oid | Type::Xid | Type::Reg(_) => "UInt32".into(),
            Type::Json => "JSON".into(),
            other => PLAIN.iter().find(|(_, ty)| ty == other).map_or("String", |(name, _)| name).into(),
        }
    }
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn invalid(&self) -> Error {
        error!(INVALID_PARAMETER_VALUE, "invalid type \"{}\"", self.text)
    }

    fn take(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        if self.take(symbol) { Ok(()) } else { Err(self.invalid()) }
    }

    fn word(&mut self) -> &'a str {
        let start = self.rest.trim_start();
        self.rest = start.trim_start_matches(is_word_character);
        &start[..start.len() - self.rest.len()]
    }

    fn integer(&mut self, min: i64, max: i64) -> Result<i64> {
        let sign = if self.take('-') { -1 } else { 1 };
        let value = self.word().parse::<i64>().ok().map(|magnitude| sign * magnitude);
        value.filter(|value| (min..=max).contains(value)).ok_or_else(|| self.invalid())
    }

    /// The text up to the closing quote, in which a doubled quote stands for one.
    fn until_quote(&mut self, quote: char) -> Result<String> {
        let mut content = String::new();
        loop {
            let (piece, rest) = self.rest.split_once(quote).ok_or_else(|| self.invalid())?;
            content.push_str(piece);
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if self.rest.len() == rest.len() {
                return Ok(content);
            }
            content.push(quote);
        }
    }

    fn string(&mut self) -> Result<String> {
        self.expect('\'')?;
        self.until_quote('\'')
    }

    fn zone(&mut self) -> Result<Option<Zone>> {
        Zone::parse_name(&self.string()?).map(Some)
    }

    fn inner_type(&mut self) -> Result<ClickHouseType> {
        let name = self.rest.trim_start().split(|c| !is_word_character(c)).next().unwrap_or_default();
        self.any_type()?.ok_or_else(|| error!(UNDEFINED_OBJECT, "type \"{name}\" does not exist"))
    }

    fn any_type(&mut self) -> Result<Option<ClickHouseType>> {
        let name = self.word();
        if !self.take('(') {
            return Ok(Self::without_parameters(name).map(|ty| ClickHouseType { ty, nullable: false }));
        }
        self.depth += 1;
        if self.depth > NESTING_MAX {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a type may nest at most {NESTING_MAX} levels deep");
        }
        let parsed = match name {
            "Nullable" => Some(ClickHouseType { nullable: true, ..self.inner_type()? }),
            "LowCardinality" => Some(self.inner_type()?),
            _ => self.with_parameters(name)?.map(|ty| ClickHouseType { ty, nullable: false }),
        };
        if parsed.is_some() {
            self.expect(')')?;
        }
        self.depth -= 1;
        Ok(parsed)
    }

    fn without_parameters(name: &str) -> Option<Type> {
        match name {
            "DateTime" => Some(Type::DateTime { precision: None, zone: None }),
            "DateTime64" => Some(Type::DateTime { precision: Some(3), zone: None }),
            "Decimal" => Some(Type::decimal(10, 0)),
            _ => (PLAIN.iter().find(|(known, _)| *known == name).map(|(_, ty)| ty.clone())).or_else(|| {
                WIDE_INTEGERS.iter().find(|(known, _)| *known == name).map(|(_, digits)| Type::decimal(*digits, 0))
            }),
        }
    }

    fn with_parameters(&mut self, name: &str) -> Result<Option<Type>> {
        if let Some((_, precision)) = SIZED_DECIMALS.iter().find(|(known, _)| *known == name) {
            return Ok(Some(Type::decimal(*precision as u16, self.integer(0, *precision)? as i16)));
        }
        Ok(Some(match name {
            "Decimal" => {
                let precision = self.integer(1, DECIMAL_PRECISION_MAX)?;
                Type::decimal(precision as u16, if self.take(',') { self.integer(0, precision)? as i16 } else { 0 })
            }
            "FixedString" => Type::FixedString(self.integer(1, FIXED_STRING_BYTES_MAX)? as u32),
            "DateTime" => Type::DateTime { precision: None, zone: self.zone()? },
            "DateTime64" => {
                let precision = Some(self.integer(0, 9)? as u8);
                Type::DateTime { precision, zone: if self.take(',') { self.zone()? } else { None } }
            }
            "Time64" => Type::Time(Some(self.integer(0, 9)?.min(6) as u8)),
            "Enum" | "Enum8" | "Enum16" => self.labels(name)?,
            "Array" => Type::list(self.inner_type()?.ty),
            "Map" => {
                let key = self.inner_type()?.ty;
                self.expect(',')?;
                Type::map(key, self.inner_type()?.ty)
            }
            "Tuple" => self.fields()?,
            "JSON" | "Nested" | "Variant" | "Dynamic" | "AggregateFunction" | "SimpleAggregateFunction" => {
                bail!(FEATURE_NOT_SUPPORTED, "type {} is not supported", self.text)
            }
            _ => return Ok(None),
        }))
    }

    fn labels(&mut self, name: &str) -> Result<Type> {
        let limit = if name == "Enum8" { i64::from(i8::MAX) } else { i16::MAX.into() };
        let mut labels: Vec<(String, i16)> = Vec::new();
        let (mut known_labels, mut known_numbers) = (HashSet::new(), HashSet::new());
        while labels.is_empty() || self.take(',') {
            let label = self.string()?;
            let next = labels.last().map_or(1, |(_, number)| i64::from(*number) + 1);
            let number = if self.take('=') { self.integer(-limit - 1, limit)? } else { next };
            if number > limit || !known_labels.insert(label.clone()) || !known_numbers.insert(number) {
                return Err(self.invalid().with_detail("An enum's labels and numbers must be distinct and in range."));
            }
            labels.push((label, number as i16));
        }
        labels.sort_by_key(|(_, number)| *number);
        let is_wide = name == "Enum16" || labels.iter().any(|(_, number)| i8::try_from(*number).is_err());
        Ok(Type::Enum(Arc::new(EnumType { is_wide, labels })))
    }

    fn fields(&mut self) -> Result<Type> {
        let mut fields = Vec::new();
        while fields.is_empty() || self.take(',') {
            let start = self.rest;
            let mut name = match ['`', '"'].into_iter().find(|quote| self.take(*quote)) {
                Some(quote) => self.until_quote(quote)?,
                None => self.word().to_owned(),
            };
            if !self.rest.trim_start().starts_with(is_word_character) {
                (name, self.rest) = (format!("f{}", fields.len() + 1), start);
            }
            fields.push((name, self.inner_type()?.ty));
        }
        Ok(Type::record(fields))
    }
}

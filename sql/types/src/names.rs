//! PostgreSQL's spellings of types.

use std::fmt;

use crate::logical::ARRAY_DIMENSIONS_MAX;
use crate::{Error, Result, TYPES, Type, bail, error};

/// Longer names are cut, as in PostgreSQL.
pub const NAME_BYTES_MAX: usize = 63;

const STRING_LENGTH_MAX: i64 = 10_485_760;
const NUMERIC_PRECISION_MAX: i64 = 1000;

/// Spellings that are neither a type's catalog name nor the one that `format_type` gives.
const ALIASES: [(&str, &str); 6] = [
    ("int", "int4"),
    ("float", "float8"),
    ("decimal", "numeric"),
    ("dec", "numeric"),
    ("char", "bpchar"),
    ("char varying", "varchar"),
];

/// PostgreSQL's types that we lack.
const UNSUPPORTED: &str = "bit,bit varying,varbit,money,xml,macaddr,macaddr8,tsvector,tsquery,pg_lsn,point,line,lseg,box,path,\
    polygon,circle,int4multirange,int8multirange,nummultirange,tsmultirange,tstzmultirange,datemultirange";

fn no_such_type(name: &str) -> Error {
    if UNSUPPORTED.split(',').any(|known| known == name) {
        error!(FEATURE_NOT_SUPPORTED, "type {name} is not supported")
    } else {
        error!(UNDEFINED_OBJECT, "type \"{name}\" does not exist")
    }
}

impl Type {
    /// Looks up a name in lower case. The one-byte type is `"char"`, with its quotes.
    pub fn from_postgres(name: &str, modifiers: &[i64]) -> Result<Type> {
        let canonical = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, canonical)| canonical);
        let Some(ty) = TYPES
            .iter()
            .find(|info| info.name == canonical || info.sql_name == canonical)
            .and_then(|info| info.ty.clone())
        else {
            let element = TYPES.iter().find(|info| name.strip_prefix('_') == Some(info.name) && info.array_oid != 0);
            let element = element.and_then(|info| info.ty.clone());
            return element.map(Type::array).ok_or_else(|| no_such_type(name));
        };
        let digits = |digits: i64| Some(digits.min(6) as u8);
        Ok(match (ty, modifiers) {
            (Type::Bpchar(_), []) if name != "bpchar" => Type::Bpchar(Some(1)),
            (ty, []) | (ty @ Type::Interval, [6..=i64::MAX]) => ty,
            (Type::Double, [1..=24]) if name == "float" => Type::Real,
            (Type::Double, [25..=53]) if name == "float" => Type::Double,
            (Type::Varchar(_), &[length @ 1..=STRING_LENGTH_MAX]) => Type::Varchar(Some(length as u32)),
            (Type::Bpchar(_), &[length @ 1..=STRING_LENGTH_MAX]) => Type::Bpchar(Some(length as u32)),
            (Type::Numeric(_), &[precision @ 1..=NUMERIC_PRECISION_MAX]) => Type::decimal(precision as u16, 0),
            (Type::Numeric(_), &[precision @ 1..=NUMERIC_PRECISION_MAX, scale])
                if scale.unsigned_abs() <= NUMERIC_PRECISION_MAX as u64 =>
            {
                Type::decimal(precision as u16, scale as i16)
            }
            (Type::Time(_), &[precision @ 0..=i64::MAX]) => Type::Time(digits(precision)),
            (Type::TimeTz(_), &[precision @ 0..=i64::MAX]) => Type::TimeTz(digits(precision)),
            (Type::Timestamp(_), &[precision @ 0..=i64::MAX]) => Type::Timestamp(digits(precision)),
            (Type::TimestampTz(_), &[precision @ 0..=i64::MAX]) => Type::TimestampTz(digits(precision)),
            (Type::Interval, _) => bail!(FEATURE_NOT_SUPPORTED, "a precision is not supported for type interval"),
            (ty, _) if name == "float" || ty.clone().with_modifier(5) != ty => {
                bail!(INVALID_PARAMETER_VALUE, "invalid type modifier for type {name}")
            }
            _ => bail!(SYNTAX_ERROR, "type modifier is not allowed for type \"{name}\""),
        })
    }

    /// Reads a whole spelling, such as `pg_catalog.varchar(10)[]` or `TIMESTAMP(3) WITH TIME ZONE`.
    pub fn parse(text: &str) -> Result<Type> {
        let invalid = || error!(SYNTAX_ERROR, "invalid type name \"{text}\"");
        let lower = text.trim().to_ascii_lowercase();
        let qualified = ["pg_catalog.", "\"pg_catalog\"."].iter().find_map(|schema| lower.strip_prefix(schema));
        let spelling = qualified.unwrap_or(&lower);
        let (spelling, brackets) = spelling.split_at(spelling.find('[').unwrap_or(spelling.len()));
        let (spelling, dimensions) = match spelling.trim_end().strip_suffix(" array") {
            Some(element) => (element, 1),
            None => (spelling, brackets.matches('[').count().min(ARRAY_DIMENSIONS_MAX)),
        };
        let (before, modifiers, after) = match spelling.split_once('(') {
            Some((before, rest)) => {
                let (modifiers, after) = rest.split_once(')').ok_or_else(invalid)?;
                let modifiers = modifiers.split(',').map(|modifier| modifier.trim().parse().map_err(|_| invalid()));
                (before, modifiers.collect::<Result<Vec<_>>>()?, after)
            }
            None => (spelling, Vec::new(), ""),
        };
        let name = before.split_whitespace().chain(after.split_whitespace()).collect::<Vec<_>>().join(" ");
        let element = match name.trim_matches('"') {
            "char" if name != "char" || qualified.is_some() => Type::Char,
            name => Type::from_postgres(name, &modifiers)?,
        };
        Ok((0..dimensions).fold(element, |ty, _| Type::array(ty)))
    }

    /// The name without modifiers, as in PostgreSQL's messages.
    pub fn name(&self) -> String {
        match self {
            Type::Array(_) => format!("{}[]", self.info().sql_name),
            Type::Nested(_) | Type::Map(..) => self.clickhouse_name(),
            _ => self.info().sql_name.into(),
        }
    }

    /// The catalog name of the type, or of its elements, which names the result of a cast.
    pub fn short_name(&self) -> &'static str {
        self.info().name
    }
}

/// What `format_type` gives for the wire type.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.info().sql_name;
        match self.wire_type() {
            Type::Array(element) => write!(f, "{}[]", element.innermost()),
            Type::Bpchar(None) => f.write_str("bpchar"),
            Type::Varchar(Some(length)) | Type::Bpchar(Some(length)) => write!(f, "{name}({length})"),
            Type::Numeric(Some(size)) => write!(f, "{name}({},{})", size.precision, size.scale),
            Type::Time(Some(digits))
            | Type::TimeTz(Some(digits))
            | Type::Timestamp(Some(digits))
            | Type::TimestampTz(Some(digits)) => f.write_str(&name.replacen(' ', &format!("({digits}) "), 1)),
            _ => f.write_str(name),
        }
    }
}

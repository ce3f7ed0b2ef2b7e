//! Iceberg's types, their SQL types, and its two ways of writing a single value.

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use drumlin_syntax::backquote;
use drumlin_types::{Error, Format, Result, Type, Zone, bail, error, import, parse_value};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::metadata::or_default;
use crate::Column;

pub(super) const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Field {
    pub id: i32,
    pub name: String,
    #[serde(default)]
    pub required: bool,
    #[serde(rename = "type")]
    pub ty: FieldType,
    /// The value in rows that were written before the field was added.
    pub initial_default: Option<Value>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, rename_all_fields = "kebab-case")]
pub(super) enum FieldType {
    Primitive(Primitive),
    Struct { fields: Vec<Field> },
    List { element: Box<FieldType>, element_required: bool },
    Map { key: Box<FieldType>, value: Box<FieldType>, value_required: bool },
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "String")]
pub(super) enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: i8,
    },
    Date,
    Time,
    /// Nanoseconds are rounded down to microseconds.
    Timestamp {
        has_zone: bool,
        is_nanoseconds: bool,
    },
    String,
    Uuid,
    Fixed(u32),
    Binary,
    /// Always NULL.
    Unknown,
    Unsupported(String),
}

/// The field id of a column in files that were imported without ids.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct NameMapping {
    pub field_id: Option<i32>,
    #[serde(default, deserialize_with = "or_default")]
    pub names: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub fields: Vec<NameMapping>,
}

impl From<String> for Primitive {
    fn from(name: String) -> Self {
        let decimal = || {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale): (u8, i8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            Type::decimal(precision.into(), scale.into()).as_decimal().map(|_| Self::Decimal { precision, scale })
        };
        let fixed = || name.strip_prefix("fixed[")?.strip_suffix(']')?.trim().parse().ok().map(Self::Fixed);
        match name.as_str() {
            "boolean" => Self::Boolean,
            "int" => Self::Int,
            "long" => Self::Long,
            "float" => Self::Float,
            "double" => Self::Double,
            "date" => Self::Date,
            "time" => Self::Time,
            "timestamp" | "timestamptz" | "timestamp_ns" | "timestamptz_ns" => {
                Self::Timestamp { has_zone: name.contains("tz"), is_nanoseconds: name.ends_with("_ns") }
            }
            "string" => Self::String,
            "uuid" => Self::Uuid,
            "binary" => Self::Binary,
            "unknown" => Self::Unknown,
            _ => decimal().or_else(fixed).unwrap_or_else(|| Self::Unsupported(name.clone())),
        }
    }
}

impl Primitive {
    pub fn sql(&self) -> Result<Type> {
        Ok(match self {
            Self::Boolean => Type::Bool,
            Self::Int => Type::Integer,
            Self::Long => Type::BigInt,
            Self::Float => Type::Real,
            Self::Double => Type::Double,
            Self::Decimal { precision, scale } => Type::decimal((*precision).into(), (*scale).into()),
            Self::Date => Type::Date,
            Self::Time => Type::TIME,
            Self::Timestamp { has_zone: false, .. } => Type::TIMESTAMP,
            Self::Timestamp { has_zone: true, .. } => Type::DateTime { precision: Some(6), zone: Some(Zone::UTC) },
            Self::String | Self::Unknown => Type::Text,
            Self::Uuid => Type::Uuid,
            Self::Fixed(_) | Self::Binary => Type::Bytea,
            Self::Unsupported(name) => bail!(FEATURE_NOT_SUPPORTED, "the Iceberg type {name} is not supported"),
        })
    }

    fn clickhouse_name(&self) -> String {
        let name = match self {
            Self::Decimal { precision, scale } => return format!("Decimal({precision}, {scale})"),
            Self::Fixed(bytes) => return format!("FixedString({bytes})"),
            Self::Boolean => "Bool",
            Self::Int => "Int32",
            Self::Long => "Int64",
            Self::Float => "Float32",
            Self::Double => "Float64",
            Self::Date => "Date32",
            Self::Time => "Time64(6)",
            Self::Timestamp { has_zone: false, .. } => "DateTime64(6)",
            Self::Timestamp { has_zone: true, .. } => "DateTime64(6, 'UTC')",
            Self::String | Self::Binary | Self::Unknown => "String",
            Self::Uuid => "UUID",
            Self::Unsupported(name) => name,
        };
        name.to_owned()
    }

    /// Reads the binary form of bounds and partition values. One from before a promotion keeps its old width.
    pub fn decode(&self, bytes: &[u8]) -> Option<ScalarValue> {
        Some(match self {
            Self::Boolean => (*bytes.first()? != 0).into(),
            Self::Int => i32::try_from(integer(bytes)?).ok()?.into(),
            Self::Long => integer(bytes)?.into(),
            Self::Float => (float(bytes)? as f32).into(),
            Self::Double => float(bytes)?.into(),
            Self::Decimal { precision, scale } => ScalarValue::Decimal128(Some(unscaled(bytes)?), *precision, *scale),
            Self::Date => ScalarValue::Date32(Some(integer(bytes)?.try_into().ok()?)),
            Self::Time => ScalarValue::Time64Microsecond(Some(integer(bytes)?)),
            Self::Timestamp { is_nanoseconds, .. } => self.instant(match integer(bytes)? {
                days if bytes.len() == 4 => days.checked_mul(MICROSECONDS_PER_DAY)?,
                nanoseconds if *is_nanoseconds => nanoseconds.div_euclid(1000),
                microseconds => microseconds,
            })?,
            Self::String => ScalarValue::Utf8View(Some(String::from_utf8(bytes.to_vec()).ok()?)),
            Self::Uuid if bytes.len() == 16 => ScalarValue::FixedSizeBinary(16, Some(bytes.to_vec())),
            Self::Fixed(_) | Self::Binary => ScalarValue::BinaryView(Some(bytes.to_vec())),
            Self::Uuid | Self::Unknown | Self::Unsupported(_) => return None,
        })
    }

    /// The date or timestamp that holds a microsecond.
    pub fn instant(&self, microseconds: i64) -> Option<ScalarValue> {
        match self.sql().ok()?.arrow() {
            DataType::Timestamp(_, zone) => Some(ScalarValue::TimestampMicrosecond(Some(microseconds), zone)),
            DataType::Date32 => Some(ScalarValue::Date32(Some(microseconds.div_euclid(MICROSECONDS_PER_DAY) as i32))),
            _ => None,
        }
    }

    /// Reads the JSON form of defaults.
    pub fn parse(&self, value: &Value) -> Result<ArrayRef> {
        let ty = self.sql()?;
        match (self, value) {
            (_, Value::Null) => Ok(new_null_array(&ty.arrow(), 1)),
            (Self::Fixed(_) | Self::Binary, Value::String(hex)) => {
                parse_value(&format!("\\x{hex}"), &ty, &Format::default())
            }
            (_, Value::String(text)) => parse_value(text, &ty, &Format::default()),
            (_, other) => parse_value(&other.to_string(), &ty, &Format::default()),
        }
    }

    /// A partition value as a one-row array.
    pub fn array(&self, bytes: Option<&[u8]>) -> Result<ArrayRef> {
        let Some(bytes) = bytes else { return self.parse(&Value::Null) };
        let value =
            self.decode(bytes).ok_or_else(|| error!(DATA_CORRUPTED, "a partition value does not fit its type"))?;
        import(&value.to_array()?, &self.sql()?)
    }
}

pub(super) fn integer(bytes: &[u8]) -> Option<i64> {
    let narrow = || Some(i32::from_le_bytes(bytes.try_into().ok()?).into());
    bytes.try_into().ok().map(i64::from_le_bytes).or_else(narrow)
}

fn float(bytes: &[u8]) -> Option<f64> {
    let narrow = || Some(f32::from_le_bytes(bytes.try_into().ok()?).into());
    bytes.try_into().ok().map(f64::from_le_bytes).or_else(narrow)
}

/// A big-endian two's complement integer of up to 16 bytes.
pub(super) fn unscaled(bytes: &[u8]) -> Option<i128> {
    let (first, rest) = bytes.split_first().filter(|_| bytes.len() <= 16)?;
    Some(rest.iter().fold(i128::from(*first as i8), |number, byte| number << 8 | i128::from(*byte)))
}

// serde_json limits how deep types nest, so these recursions are bounded.
impl FieldType {
    pub fn sql(&self) -> Result<Type> {
        Ok(match self {
            Self::Primitive(primitive) => primitive.sql()?,
            Self::List { element, .. } => Type::list(element.sql()?),
            Self::Map { key, value, .. } => Type::map(key.sql()?, value.sql()?),
            Self::Struct { fields } => {
                let fields = fields.iter().map(|field| Ok((field.name.clone(), field.ty.sql()?)));
                Type::record(fields.collect::<Result<Vec<_>>>()?)
            }
        })
    }

    /// As ClickHouse shows the type of a lake's column.
    pub fn clickhouse_name(&self, is_required: bool) -> String {
        match self {
            Self::Primitive(primitive) if is_required => primitive.clickhouse_name(),
            Self::Primitive(primitive) => format!("Nullable({})", primitive.clickhouse_name()),
            Self::List { element, element_required } => {
                format!("Array({})", element.clickhouse_name(*element_required))
            }
            Self::Map { key, value, value_required } => {
                format!("Map({}, {})", key.clickhouse_name(true), value.clickhouse_name(*value_required))
            }
            Self::Struct { fields } => {
                let describe = |field: &Field| {
                    let is_word = field.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                    let name = if is_word { field.name.clone() } else { backquote(&field.name) };
                    format!("{name} {}", field.ty.clickhouse_name(field.required))
                };
                format!("Tuple({})", fields.iter().map(describe).join(", "))
            }
        }
    }
}

impl Field {
    pub fn column(&self) -> Result<Column> {
        let in_column = |error: Error| error!(FEATURE_NOT_SUPPORTED, "column \"{}\": {error}", self.name);
        Ok(Column { name: self.name.clone(), ty: self.ty.sql().map_err(in_column)?, is_nullable: !self.required })
    }

    pub fn primitive(&self) -> Option<&Primitive> {
        match &self.ty {
            FieldType::Primitive(primitive) => Some(primitive),
            _ => None,
        }
    }
}

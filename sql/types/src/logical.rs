//! The logical type of a value, and the Arrow form that carries it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::Zone;
use crate::range::RangeKind;

/// The most digits that a `Decimal128` holds. Wider numerics have arbitrary precision.
pub const DECIMAL_DIGITS_MAX: u16 = 38;

/// The most dimensions of an array, as in PostgreSQL.
pub const ARRAY_DIMENSIONS_MAX: usize = 6;

/// A SQL type with its modifiers. Nullability is not part of it.
///
/// ClickHouse's types that behave exactly like one of PostgreSQL's have no variant of their own: `String` and
/// `LowCardinality(String)` are `Text`, `Int32` is `Integer`, `Date32` is `Date`, `JSON` is `Jsonb`.
/// Types are stored by variant number, so new variants go at the end.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Type {
    /// An untyped string literal, parameter or NULL. Carried as text.
    Unknown,
    Bool,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    /// `Decimal128` up to 38 digits, otherwise the bytes of a [`crate::numeric::Numeric`].
    Numeric(Option<NumericSize>),
    Text,
    Varchar(Option<u32>),
    /// `character(n)`, stored with its padding.
    Bpchar(Option<u32>),
    Name,
    /// The one-byte `"char"` of the system catalogs. Carried as text.
    Char,
    Bytea,
    /// Days since 1970. The extremes of `i32` are the infinities.
    Date,
    /// The modifier of the time types is the number of fractional digits.
    Time(Option<u8>),
    /// An `Int64` that sorts as PostgreSQL does: see [`crate::datetime::TimeTz`].
    TimeTz(Option<u8>),
    /// Microseconds since 1970. The extremes of `i64` are the infinities.
    Timestamp(Option<u8>),
    TimestampTz(Option<u8>),
    Interval,
    Uuid,
    /// The text as it was given.
    Json,
    /// Normalized text: exactly what PostgreSQL prints.
    Jsonb,
    Inet,
    Cidr,
    /// Carried as `Int64`, like `Xid` and `Reg`.
    Oid,
    Xid,
    /// An OID that reads and prints as a name, through [`crate::ObjectNames`].
    Reg(RegKind),
    /// A list of `SmallInt`, with subscripts from 0.
    Int2Vector,
    /// A list of `Oid`, with subscripts from 0.
    OidVector,
    /// Carried as an empty string.
    Void,
    /// An array with subscripts from 1. An array of arrays is PostgreSQL's rectangular array of more dimensions.
    Array(Arc<Type>),
    /// A row value, a ClickHouse `Tuple` or an Iceberg struct. Its Arrow fields are named by position.
    Record(Arc<[RecordField]>),
    /// ClickHouse's `Int8`, carried as `Int16`.
    TinyInt,
    /// Carried as `Int16`.
    UInt8,
    /// Carried as `Int32`.
    UInt16,
    /// Carried as `Int64`.
    UInt32,
    UInt64,
    /// Text of at most so many bytes.
    FixedString(u32),
    /// `DateTime` (no precision) or `DateTime64`: a `timestamptz` whose zone governs text input and ClickHouse's functions.
    DateTime {
        precision: Option<u8>,
        zone: Option<Zone>,
    },
    /// Carried as its number, an `Int16`.
    Enum(Arc<EnumType>),
    /// Carried as `Inet` is, like `Ipv6`.
    Ipv4,
    Ipv6,
    /// ClickHouse's and Iceberg's ragged array of arrays. It holds the type of the inner arrays, which one subscript gives.
    Nested(Arc<Type>),
    /// Keys and values, carried as a list of two-field records in their given order.
    Map(Arc<Type>, Arc<Type>),
    /// A SQL/JSON path, carried as its canonical text.
    JsonPath,
    /// The bytes of a [`crate::range::Range`].
    Range(RangeKind),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NumericSize {
    pub precision: u16,
    pub scale: i16,
}

/// What a `reg*` type names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RegKind {
    Class,
    Type,
    Proc,
    Procedure,
    Oper,
    Operator,
    Namespace,
    Role,
    Collation,
    Config,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RecordField {
    pub name: String,
    pub ty: Type,
}

/// The labels of an `Enum8` or `Enum16`, in the order of their numbers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EnumType {
    pub is_wide: bool,
    pub labels: Vec<(String, i16)>,
}

impl EnumType {
    pub fn number(&self, label: &str) -> Option<i16> {
        self.labels.iter().find(|(known, _)| known == label).map(|(_, number)| *number)
    }

    pub fn label(&self, number: i16) -> Option<&str> {
        let index = self.labels.binary_search_by_key(&number, |(_, number)| *number).ok()?;
        Some(&self.labels[index].0)
    }
}

impl Type {
    pub const NUMERIC: Type = Type::Numeric(None);
    pub const VARCHAR: Type = Type::Varchar(None);
    pub const BPCHAR: Type = Type::Bpchar(None);
    pub const TIME: Type = Type::Time(None);
    pub const TIMETZ: Type = Type::TimeTz(None);
    pub const TIMESTAMP: Type = Type::Timestamp(None);
    pub const TIMESTAMPTZ: Type = Type::TimestampTz(None);

    pub const fn decimal(precision: u16, scale: i16) -> Type {
        Type::Numeric(Some(NumericSize { precision, scale }))
    }

    pub fn array(element: Type) -> Type {
        Type::Array(Arc::new(element))
    }

    /// ClickHouse's `Array(element)`, which is ragged if the elements are arrays.
    pub fn list(element: Type) -> Type {
        match element {
            Type::Array(_) | Type::Nested(_) => Type::Nested(Arc::new(element)),
            _ => Type::array(element),
        }
    }

    pub fn map(key: Type, value: Type) -> Type {
        Type::Map(Arc::new(key), Arc::new(value))
    }

    pub fn record(fields: impl IntoIterator<Item = (String, Type)>) -> Type {
        Type::Record(fields.into_iter().map(|(name, ty)| RecordField { name, ty }).collect())
    }

    /// A record with PostgreSQL's names for anonymous fields: `f1`, `f2` and so on.
    pub fn row(types: impl IntoIterator<Item = Type>) -> Type {
        Type::record(types.into_iter().enumerate().map(|(index, ty)| (format!("f{}", index + 1), ty)))
    }

    /// The type of the items of a type that Arrow carries as a list. A map's items are records of key and value.
    pub fn element(&self) -> Option<Type> {
        match self {
            Type::Array(element) | Type::Nested(element) => Some(Type::clone(element)),
            Type::Int2Vector => Some(Type::SmallInt),
            Type::OidVector => Some(Type::Oid),
            Type::Map(key, value) => {
                Some(Type::record([("key".into(), Type::clone(key)), ("value".into(), Type::clone(value))]))
            }
            _ => None,
        }
    }

    /// The type under all of an array's dimensions; any other type is its own.
    pub fn innermost(&self) -> &Type {
        match self {
            Type::Array(element) | Type::Nested(element) => element.innermost(),
            other => other,
        }
    }

    /// The dimensions of a rectangular array, or zero for any other type.
    pub fn dimensions(&self) -> usize {
        match self {
            Type::Array(element) => 1 + element.dimensions(),
            _ => 0,
        }
    }

    /// The same array type with another number of dimensions, which in PostgreSQL belongs to the value and not the type.
    pub fn with_dimensions(&self, dimensions: usize) -> Type {
        match self {
            Type::Array(_) if dimensions > 0 => (0..dimensions).fold(self.innermost().clone(), |ty, _| Type::array(ty)),
            _ => self.clone(),
        }
    }

    /// This type, with as many dimensions as the array literal has.
    pub fn for_literal(&self, text: &str) -> Type {
        let opening = text.chars().filter(|c| !c.is_whitespace()).take_while(|c| *c == '{').count();
        self.with_dimensions(opening.min(ARRAY_DIMENSIONS_MAX))
    }

    /// The PostgreSQL type, without modifiers, that this one acts as in operators and functions.
    ///
    /// The Arrow form is the same, except for `UInt64`, enums and numerics carried as `Decimal128`.
    pub fn base(&self) -> Type {
        match self {
            Type::TinyInt | Type::UInt8 => Type::SmallInt,
            Type::UInt16 => Type::Integer,
            Type::UInt32 => Type::BigInt,
            Type::UInt64 | Type::Numeric(_) => Type::NUMERIC,
            Type::FixedString(_) | Type::Enum(_) => Type::Text,
            Type::Varchar(_) => Type::VARCHAR,
            Type::Bpchar(_) => Type::BPCHAR,
            Type::Time(_) => Type::TIME,
            Type::TimeTz(_) => Type::TIMETZ,
            Type::Timestamp(_) => Type::TIMESTAMP,
            Type::TimestampTz(_) | Type::DateTime { .. } => Type::TIMESTAMPTZ,
            Type::Ipv4 | Type::Ipv6 => Type::Inet,
            Type::Array(element) => Type::array(element.base()),
            other => other.clone(),
        }
    }

    /// The least and greatest value of an integer type.
    pub fn integer_range(&self) -> Option<(i128, i128)> {
        Some(match self {
            Type::TinyInt => (i8::MIN.into(), i8::MAX.into()),
            Type::SmallInt => (i16::MIN.into(), i16::MAX.into()),
            Type::Integer => (i32::MIN.into(), i32::MAX.into()),
            Type::BigInt => (i64::MIN.into(), i64::MAX.into()),
            Type::UInt8 => (0, u8::MAX.into()),
            Type::UInt16 => (0, u16::MAX.into()),
            Type::UInt32 => (0, u32::MAX.into()),
            Type::UInt64 => (0, u64::MAX.into()),
            _ => return None,
        })
    }

    pub fn is_integer(&self) -> bool {
        self.integer_range().is_some()
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Type::Real | Type::Double)
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Type::Numeric(_))
    }

    /// Whether this is one of the character string types.
    pub fn is_string(&self) -> bool {
        matches!(self, Type::Text | Type::Varchar(_) | Type::Bpchar(_) | Type::Name | Type::FixedString(_))
    }

    /// Precision and scale, if this is a numeric that is carried as `Decimal128`.
    pub fn as_decimal(&self) -> Option<(u8, i8)> {
        match *self {
            Type::Numeric(Some(NumericSize { precision, scale }))
                if precision <= DECIMAL_DIGITS_MAX && (0..=precision as i16).contains(&scale) =>
            {
                Some((precision as u8, scale as i8))
            }
            _ => None,
        }
    }

    /// The zone that a `DateTime` was declared with.
    pub fn zone(&self) -> Option<Zone> {
        match self {
            Type::DateTime { zone, .. } => *zone,
            _ => None,
        }
    }

    /// The one Arrow type that carries values of this type in plans and parts.
    pub fn arrow(&self) -> DataType {
        match self {
            Type::Bool => DataType::Boolean,
            Type::SmallInt | Type::TinyInt | Type::UInt8 | Type::Enum(_) => DataType::Int16,
            Type::Integer | Type::UInt16 => DataType::Int32,
            Type::BigInt | Type::UInt32 | Type::Oid | Type::Xid | Type::Reg(_) | Type::TimeTz(_) => DataType::Int64,
            Type::UInt64 => DataType::UInt64,
            Type::Real => DataType::Float32,
            Type::Double => DataType::Float64,
            Type::Numeric(_) => self
                .as_decimal()
                .map_or(DataType::BinaryView, |(precision, scale)| DataType::Decimal128(precision, scale)),
            Type::Unknown
            | Type::Text
            | Type::Varchar(_)
            | Type::Bpchar(_)
            | Type::Name
            | Type::Char
            | Type::FixedString(_)
            | Type::Json
            | Type::Jsonb
            | Type::JsonPath
            | Type::Void => DataType::Utf8View,
            Type::Bytea | Type::Inet | Type::Cidr | Type::Ipv4 | Type::Ipv6 | Type::Range(_) => DataType::BinaryView,
            Type::Date => DataType::Date32,
            Type::Time(_) => DataType::Time64(TimeUnit::Microsecond),
            Type::Timestamp(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Type::TimestampTz(_) | Type::DateTime { .. } => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            Type::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Type::Uuid => DataType::FixedSizeBinary(16),
            Type::Record(fields) => DataType::Struct(record_fields(fields.iter().map(|field| field.ty.arrow()))),
            Type::Array(element) | Type::Nested(element) => DataType::List(item_field(element.arrow())),
            Type::Int2Vector => DataType::List(item_field(DataType::Int16)),
            Type::OidVector => DataType::List(item_field(DataType::Int64)),
            Type::Map(key, value) => {
                DataType::List(item_field(DataType::Struct(record_fields([key.arrow(), value.arrow()]))))
            }
        }
    }
}

/// The Arrow field of a list's items.
pub fn item_field(item: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(item, true))
}

/// The Arrow fields of a record. Naming them by position lets records that differ only in names meet.
pub fn record_fields(types: impl IntoIterator<Item = DataType>) -> Fields {
    types.into_iter().enumerate().map(|(index, ty)| Field::new(format!("c{index}"), ty, true)).collect()
}

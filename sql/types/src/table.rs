//! The table of PostgreSQL's types, and how each [`Type`] appears on the wire.

use crate::range::RangeKind;
use crate::{RegKind, Type};

/// The groups within which PostgreSQL looks for a common or preferred type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Category {
    Array,
    Boolean,
    Composite,
    DateTime,
    Network,
    Numeric,
    Pseudo,
    String,
    Timespan,
    User,
    Unknown,
    Internal,
    Range,
}

impl Category {
    /// The letter in `pg_type.typcategory`.
    pub fn code(self) -> char {
        char::from(b"ABCDINPSTUXZR"[self as usize])
    }
}

/// A row of `pg_type`.
#[derive(Debug)]
pub struct TypeInfo {
    /// `None` for `record`, which is a type only together with its fields.
    pub ty: Option<Type>,
    pub oid: u32,
    /// Zero if there are no arrays of this type.
    pub array_oid: u32,
    pub name: &'static str,
    /// The name that `format_type` gives.
    pub sql_name: &'static str,
    /// Bytes in PostgreSQL's own storage, or negative if that varies.
    pub length: i16,
    pub category: Category,
    pub is_preferred: bool,
}

const fn row(ty: Type, oids: [u32; 2], name: &'static str, length: i16, category: Category) -> TypeInfo {
    let [oid, array_oid] = oids;
    TypeInfo { ty: Some(ty), oid, array_oid, name, sql_name: name, length, category, is_preferred: false }
}

const fn reg(kind: RegKind, oids: [u32; 2], name: &'static str) -> TypeInfo {
    row(Type::Reg(kind), oids, name, 4, Category::Numeric)
}

impl TypeInfo {
    const fn spelled(mut self, sql_name: &'static str) -> Self {
        self.sql_name = sql_name;
        self
    }

    const fn preferred(mut self) -> Self {
        self.is_preferred = true;
        self
    }
}

#[rustfmt::skip]
pub static TYPES: [TypeInfo; 48] = [
    TypeInfo {
        ty: None, oid: 2249, array_oid: 2287, name: "record", sql_name: "record", length: -1,
        category: Category::Pseudo, is_preferred: false,
    },
    row(Type::Text, [25, 1009], "text", -1, Category::String).preferred(),
    row(Type::BigInt, [20, 1016], "int8", 8, Category::Numeric).spelled("bigint"),
    row(Type::Integer, [23, 1007], "int4", 4, Category::Numeric).spelled("integer"),
    row(Type::SmallInt, [21, 1005], "int2", 2, Category::Numeric).spelled("smallint"),
    row(Type::Bool, [16, 1000], "bool", 1, Category::Boolean).spelled("boolean").preferred(),
    row(Type::Unknown, [705, 0], "unknown", -2, Category::Unknown),
    row(Type::Real, [700, 1021], "float4", 4, Category::Numeric).spelled("real"),
    row(Type::Double, [701, 1022], "float8", 8, Category::Numeric).spelled("double precision").preferred(),
    row(Type::NUMERIC, [1700, 1231], "numeric", -1, Category::Numeric),
    row(Type::Date, [1082, 1182], "date", 4, Category::DateTime),
    row(Type::TIME, [1083, 1183], "time", 8, Category::DateTime).spelled("time without time zone"),
    row(Type::TIMETZ, [1266, 1270], "timetz", 12, Category::DateTime).spelled("time with time zone"),
    row(Type::TIMESTAMP, [1114, 1115], "timestamp", 8, Category::DateTime).spelled("timestamp without time zone"),
    row(Type::TIMESTAMPTZ, [1184, 1185], "timestamptz", 8, Category::DateTime).spelled("timestamp with time zone").preferred(),
    row(Type::Interval, [1186, 1187], "interval", 16, Category::Timespan).preferred(),
    row(Type::VARCHAR, [1043, 1015], "varchar", -1, Category::String).spelled("character varying"),
    row(Type::BPCHAR, [1042, 1014], "bpchar", -1, Category::String).spelled("character"),
    row(Type::Name, [19, 1003], "name", 64, Category::String),
    row(Type::Char, [18, 1002], "char", 1, Category::Internal).spelled("\"char\""),
    row(Type::Bytea, [17, 1001], "bytea", -1, Category::User),
    row(Type::Uuid, [2950, 2951], "uuid", 16, Category::User),
    row(Type::Json, [114, 199], "json", -1, Category::User),
    row(Type::Jsonb, [3802, 3807], "jsonb", -1, Category::User),
    row(Type::Inet, [869, 1041], "inet", -1, Category::Network).preferred(),
    row(Type::Cidr, [650, 651], "cidr", -1, Category::Network),
    row(Type::Oid, [26, 1028], "oid", 4, Category::Numeric).preferred(),
    row(Type::Xid, [28, 1011], "xid", 4, Category::User),
    row(Type::Int2Vector, [22, 1006], "int2vector", -1, Category::Array),
    row(Type::OidVector, [30, 1013], "oidvector", -1, Category::Array),
    row(Type::Void, [2278, 0], "void", 4, Category::Pseudo),
    reg(RegKind::Class, [2205, 2210], "regclass"),
    reg(RegKind::Type, [2206, 2211], "regtype"),
    reg(RegKind::Proc, [24, 1008], "regproc"),
    reg(RegKind::Procedure, [2202, 2207], "regprocedure"),
    reg(RegKind::Oper, [2203, 2208], "regoper"),
    reg(RegKind::Operator, [2204, 2209], "regoperator"),
    reg(RegKind::Namespace, [4089, 4090], "regnamespace"),
    reg(RegKind::Role, [4096, 4097], "regrole"),
    reg(RegKind::Collation, [4191, 4192], "regcollation"),
    reg(RegKind::Config, [3734, 3735], "regconfig"),
    row(Type::JsonPath, [4072, 4073], "jsonpath", -1, Category::User),
    row(Type::Range(RangeKind::Integer), [3904, 3905], "int4range", -1, Category::Range),
    row(Type::Range(RangeKind::BigInt), [3926, 3927], "int8range", -1, Category::Range),
    row(Type::Range(RangeKind::Numeric), [3906, 3907], "numrange", -1, Category::Range),
    row(Type::Range(RangeKind::Date), [3912, 3913], "daterange", -1, Category::Range),
    row(Type::Range(RangeKind::Timestamp), [3908, 3909], "tsrange", -1, Category::Range),
    row(Type::Range(RangeKind::TimestampTz), [3910, 3911], "tstzrange", -1, Category::Range),
];

/// PostgreSQL adds this to lengths in type modifiers.
const LENGTH_HEADER: i32 = 4;
const SCALE_BITS: u32 = 11;
const UINT64_DIGITS: u16 = 20;

impl Type {
    /// The PostgreSQL type, with its modifiers, that clients see.
    pub fn wire_type(&self) -> Type {
        match self {
            Type::TinyInt | Type::UInt8 | Type::UInt16 | Type::UInt32 => self.base(),
            Type::FixedString(_) | Type::Enum(_) | Type::Ipv4 | Type::Ipv6 => self.base(),
            Type::UInt64 => Type::decimal(UINT64_DIGITS, 0),
            Type::DateTime { precision, .. } => Type::TimestampTz(Some(precision.unwrap_or(0).min(6))),
            Type::Nested(_) => Type::Text,
            Type::Map(..) => Type::Json,
            Type::Array(element) => Type::array(element.wire_type()),
            other => other.clone(),
        }
    }

    /// The row of the wire type; for an array, that of its elements.
    pub fn info(&self) -> &'static TypeInfo {
        let base = match self {
            Type::Array(element) => return element.info(),
            Type::Record(_) => return &TYPES[0],
            other => other.wire_type().base(),
        };
        TYPES.iter().find(|info| info.ty.as_ref() == Some(&base)).unwrap_or(&TYPES[0])
    }

    pub fn oid(&self) -> u32 {
        match self {
            Type::Array(element) if self.info().array_oid == 0 => element.oid(),
            Type::Array(_) => self.info().array_oid,
            _ => self.info().oid,
        }
    }

    pub fn from_oid(oid: u32) -> Option<Type> {
        let info = TYPES.iter().find(|info| oid != 0 && (info.oid == oid || info.array_oid == oid))?;
        info.ty.clone().map(|ty| if info.oid == oid { ty } else { Type::array(ty) })
    }

    /// `pg_type.typlen`.
    pub fn length(&self) -> i16 {
        if matches!(self, Type::Array(_)) { -1 } else { self.info().length }
    }

    pub fn category(&self) -> Category {
        match self {
            Type::Array(_) | Type::Nested(_) => Category::Array,
            Type::Record(_) => Category::Composite,
            _ => self.info().category,
        }
    }

    pub fn is_preferred(&self) -> bool {
        !matches!(self, Type::Array(_) | Type::Nested(_)) && self.info().is_preferred
    }

    /// PostgreSQL's `typmod`: -1 if there is none.
    pub fn modifier(&self) -> i32 {
        match *self.wire_type().innermost() {
            Type::Varchar(Some(length)) | Type::Bpchar(Some(length)) => length as i32 + LENGTH_HEADER,
            Type::Numeric(Some(size)) => {
                ((i32::from(size.precision) << 16) | (i32::from(size.scale) & ((1 << SCALE_BITS) - 1))) + LENGTH_HEADER
            }
            Type::Time(Some(digits))
            | Type::TimeTz(Some(digits))
            | Type::Timestamp(Some(digits))
            | Type::TimestampTz(Some(digits)) => digits.into(),
            _ => -1,
        }
    }

    /// The inverse of [`Type::modifier`].
    pub fn with_modifier(self, modifier: i32) -> Type {
        let digits = u8::try_from(modifier).ok();
        let length = u32::try_from(modifier.saturating_sub(LENGTH_HEADER)).ok();
        match self {
            Type::Varchar(_) => Type::Varchar(length),
            Type::Bpchar(_) => Type::Bpchar(length),
            Type::Numeric(_) => length.map_or(Type::NUMERIC, |packed| {
                Type::decimal((packed >> 16) as u16, (packed << (16 - SCALE_BITS)) as i16 >> (16 - SCALE_BITS))
            }),
            Type::Time(_) => Type::Time(digits),
            Type::TimeTz(_) => Type::TimeTz(digits),
            Type::Timestamp(_) => Type::Timestamp(digits),
            Type::TimestampTz(_) => Type::TimestampTz(digits),
            Type::Array(element) => Type::array(Type::clone(&element).with_modifier(modifier)),
            other => other,
        }
    }
}

//! Type names, and the rule that tells PostgreSQL's from ClickHouse's.

use drumlin_syntax::quote_literal;
use drumlin_types::{Result, SqlState, Type, bail};
use sqlparser::ast::{ArrayElemTypeDef, DataType, EnumMember};

/// Whose type names win where the two dialects spell one alike (`Int8`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// In a table with `ENGINE`.
    ClickHouse,
}

/// A type as it was declared.
#[derive(Clone, Debug)]
pub struct BoundType {
    pub ty: Type,
    /// False in ClickHouse's dialect, for a type in its spelling outside `Nullable(...)`.
    pub nullable: bool,
    /// Spelled `serial`, `bigserial` or `smallserial`.
    pub serial: bool,
    pub low_cardinality: bool,
}

impl BoundType {
    fn postgres(ty: Type) -> Self {
        Self { ty, nullable: true, serial: false, low_cardinality: false }
    }

    fn clickhouse(ty: Type, dialect: Dialect) -> Self {
        Self { nullable: dialect == Dialect::Postgres, ..Self::postgres(ty) }
    }
}

/// The type that a name stands for. Inside ClickHouse's wrappers, such as `Nullable(Int8)`, names are ClickHouse's.
#[recursive::recursive]
pub fn bind_type(data_type: &DataType, dialect: Dialect) -> Result<BoundType> {
    let inner = |data_type| bind_type(data_type, Dialect::ClickHouse);
    let wrapper = |ty| BoundType::clickhouse(ty, dialect);
    Ok(match data_type {
        DataType::Nullable(wrapped) => BoundType { nullable: true, ..inner(wrapped)? },
        DataType::LowCardinality(wrapped) => {
            let bound = inner(wrapped)?;
            BoundType { low_cardinality: true, nullable: bound.nullable || dialect == Dialect::Postgres, ..bound }
        }
        DataType::Array(ArrayElemTypeDef::Parenthesis(element)) => wrapper(Type::list(inner(element)?.ty)),
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            BoundType::postgres(Type::array(bind_type(element, dialect)?.ty))
        }
        DataType::Map(key, value, _) => wrapper(Type::map(inner(key)?.ty, inner(value)?.ty)),
        DataType::Tuple(fields) => {
            let fields = fields.iter().zip(1..).map(|(field, number)| {
                let name = field.field_name.as_ref().map_or_else(|| format!("f{number}"), crate::ident_name);
                Ok((name, inner(&field.field_type)?.ty))
            });
            wrapper(Type::record(fields.collect::<Result<Vec<_>>>()?))
        }
        DataType::Enum(members, bits) => wrapper(clickhouse_type(&enum_spelling(members, *bits))?),
        DataType::Interval { fields: Some(fields), precision } => {
            // Only fields that end in whole microseconds cut nothing off.
            if !fields.to_string().ends_with("SECOND") || precision.is_some_and(|digits| digits < 6) {
                bail!(FEATURE_NOT_SUPPORTED, "type {data_type} is not supported");
            }
            BoundType::postgres(Type::Interval)
        }
        DataType::Custom(..) => named_type(&data_type.to_string(), dialect)?,
        _ => BoundType::postgres(Type::parse(&data_type.to_string())?),
    })
}

/// A name that the parser left as it was spelled.
fn named_type(spelling: &str, dialect: Dialect) -> Result<BoundType> {
    let serial = |ty| Ok(BoundType { serial: true, ..BoundType::postgres(ty) });
    match spelling.to_ascii_lowercase().as_str() {
        "smallserial" | "serial2" => return serial(Type::SmallInt),
        "serial" | "serial4" => return serial(Type::Integer),
        "bigserial" | "serial8" => return serial(Type::BigInt),
        _ => {}
    }
    if dialect == Dialect::ClickHouse
        && let Some(found) = Type::from_clickhouse(spelling)?
    {
        return Ok(BoundType::clickhouse(found.ty, dialect));
    }
    match Type::parse(spelling) {
        Ok(ty) => Ok(BoundType::postgres(ty)),
        Err(error) if error.state == SqlState::FEATURE_NOT_SUPPORTED => Err(error),
        Err(error) => Ok(BoundType::postgres(Type::from_clickhouse(spelling)?.ok_or(error)?.ty)),
    }
}

fn clickhouse_type(spelling: &str) -> Result<Type> {
    match Type::from_clickhouse(spelling)? {
        Some(found) => Ok(found.ty),
        None => bail!(UNDEFINED_OBJECT, "type \"{spelling}\" does not exist"),
    }
}

fn enum_spelling(members: &[EnumMember], bits: Option<u8>) -> String {
    let members = members.iter().map(|member| match member {
        EnumMember::Name(label) => quote_literal(label),
        EnumMember::NamedValue(label, number) => format!("{} = {number}", quote_literal(label)),
    });
    let bits = bits.map(|bits| bits.to_string()).unwrap_or_default();
    format!("Enum{bits}({})", members.collect::<Vec<_>>().join(", "))
}

//! When one type may become another.

use crate::{NumericSize, RecordField, Result, Type, bail};

/// Where a cast is applied. A cast that is allowed in one context is allowed in those after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CastContext {
    /// Wherever an expression needs it.
    Implicit,
    /// When storing into a column.
    Assignment,
    /// Only when the query asks for it.
    Explicit,
}

/// Integer types from the narrowest to the widest.
const INTEGERS: [Type; 8] =
    [Type::TinyInt, Type::UInt8, Type::SmallInt, Type::UInt16, Type::Integer, Type::UInt32, Type::BigInt, Type::UInt64];

pub(crate) fn holds_all_of(wide: &Type, narrow: &Type) -> bool {
    wide.integer_range()
        .zip(narrow.integer_range())
        .is_some_and(|(wide, narrow)| wide.0 <= narrow.0 && narrow.1 <= wide.1)
}

/// The first context in which the cast is allowed, or `None` if there is no such cast.
pub fn cast_context(from: &Type, to: &Type) -> Option<CastContext> {
    use CastContext::{Assignment, Explicit, Implicit};
    use Type::*;

    let when = |is_implicit: bool| Some(if is_implicit { Implicit } else { Assignment });
    match (from, to) {
        _ if from == to => Some(Implicit),
        (Unknown, _) => Some(Implicit),
        (_, Unknown) => None,
        _ if from.is_integer() && to.is_integer() => when(holds_all_of(to, from)),
        _ if from.is_number() && to.is_number() => when(number_rank(from) <= number_rank(to)),
        (_, Name) if from.is_string() => Some(Implicit),
        (Name, _) if to.is_string() => when(*to == Text),
        (_, FixedString(_)) => Some(Assignment),
        (Enum(_) | Char, Text) => Some(Implicit),
        _ if to.is_string() => when(from.is_string()),
        (Text | Varchar(_), Reg(crate::RegKind::Class)) => Some(Implicit),
        // ClickHouse converts what is inserted into its own types.
        (_, Char | Enum(_) | DateTime { .. } | Ipv4 | Ipv6) if from.is_string() => Some(Assignment),
        _ if from.is_string() => Some(Explicit),
        (Enum(_), Enum(_)) => Some(Assignment),
        (_, Enum(_) | Ipv4) if from.is_integer() => Some(Assignment),
        (_, DateTime { .. }) if from.is_number() => Some(Assignment),
        (Enum(_) | DateTime { .. } | Ipv4, _) if to.is_integer() => Some(Explicit),
        (Bool, UInt8) => Some(Assignment),
        (Bool, Integer | TinyInt | UInt16 | UInt32 | UInt64)
        | (Integer | TinyInt | UInt8 | UInt16 | UInt32 | UInt64, Bool) => Some(Explicit),
        (Char, Integer) | (Integer, Char) => Some(Explicit),
        (SmallInt | Integer | BigInt, Bytea) | (Bytea, SmallInt | Integer | BigInt) => Some(Explicit),
        (_, Oid | Reg(_)) if from.is_integer() => Some(Implicit),
        (Oid, Reg(_)) | (Reg(_), Oid) => Some(Implicit),
        (Oid | Reg(_), Integer | BigInt) | (Reg(_), Reg(_)) => Some(Assignment),
        (Date | Timestamp(_), Timestamp(_)) => Some(Implicit),
        (Date | Timestamp(_) | TimestampTz(_) | DateTime { .. }, TimestampTz(_) | DateTime { .. }) => Some(Implicit),
        (Timestamp(_) | TimestampTz(_) | DateTime { .. }, Date | Time(_) | Timestamp(_)) => Some(Assignment),
        (TimestampTz(_) | DateTime { .. }, TimeTz(_)) | (TimeTz(_) | Interval, Time(_)) => Some(Assignment),
        (Time(_), Time(_) | TimeTz(_) | Interval) | (TimeTz(_), TimeTz(_)) => Some(Implicit),
        (Json, Jsonb) | (Jsonb, Json) | (Map(..), Json | Jsonb) => Some(Assignment),
        (Jsonb, _) if to.is_number() || *to == Bool => Some(Explicit),
        (Cidr | Ipv4 | Ipv6, Inet) => Some(Implicit),
        (Inet | Cidr | Ipv4 | Ipv6, Cidr | Ipv4 | Ipv6) => Some(Assignment),
        (Record(from), Record(to)) if from.len() == to.len() => fields_context(from, to),
        (Map(..), Map(..)) | (Int2Vector | OidVector | Array(_) | Nested(_), Array(_) | Nested(_)) => {
            let elements = cast_context(&from.element()?, &to.element()?)?;
            // An array of text must not pass for an array of arrays, nor a ragged array for a rectangular one.
            let same_depth = list_depth(from) == list_depth(to) || *from.innermost() == Unknown;
            (same_depth && !matches!((from, to), (Nested(_), Array(_)))).then_some(elements)
        }
        _ => None,
    }
}

fn list_depth(ty: &Type) -> usize {
    ty.element().map_or(0, |element| if matches!(ty, Type::Map(..)) { 0 } else { 1 + list_depth(&element) })
}

fn fields_context(from: &[RecordField], to: &[RecordField]) -> Option<CastContext> {
    from.iter()
        .zip(to)
        .try_fold(CastContext::Implicit, |context, (from, to)| Some(context.max(cast_context(&from.ty, &to.ty)?)))
}

/// Numbers convert implicitly toward a higher rank.
fn number_rank(ty: &Type) -> u8 {
    match ty {
        Type::Double => 3,
        Type::Real => 2,
        Type::Numeric(_) => 1,
        _ => 0,
    }
}

/// The type that the branches of a construct such as `UNION` or `CASE` are all cast to.
pub fn common_type(construct: &str, types: &[Type]) -> Result<Type> {
    let mut common = Type::Unknown;
    for ty in types {
        common = match merge(&common, ty) {
            Some(merged) => merged,
            None if common.category() == ty.category() => {
                bail!(CANNOT_COERCE, "{construct} could not convert type {} to {}", ty.name(), common.name())
            }
            None => bail!(DATATYPE_MISMATCH, "{construct} types {} and {} cannot be matched", common.name(), ty.name()),
        };
    }
    Ok(match common {
        Type::Unknown => Type::Text,
        // A literal keeps its own length, scale or precision.
        _ if types.contains(&Type::Unknown)
            && common.modifier() >= 0
            && !matches!(common, Type::UInt64 | Type::DateTime { .. }) =>
        {
            common.base()
        }
        _ => common,
    })
}

fn merge(first: &Type, second: &Type) -> Option<Type> {
    let is_implicit = |from, to| cast_context(from, to) == Some(CastContext::Implicit);
    match (first, second) {
        _ if first == second => Some(first.clone()),
        (Type::Unknown, known) | (known, Type::Unknown) => Some(known.clone()),
        _ if first.is_integer() && second.is_integer() => {
            let holds_both = |ty: &Type| holds_all_of(ty, first) && holds_all_of(ty, second);
            Some(INTEGERS.into_iter().find(holds_both).unwrap_or(Type::NUMERIC))
        }
        (Type::Numeric(Some(first)), Type::Numeric(Some(second))) if first.scale == second.scale => {
            Some(Type::Numeric(Some(NumericSize {
                precision: first.precision.max(second.precision),
                scale: first.scale,
            })))
        }
        (Type::DateTime { precision, zone }, Type::DateTime { precision: other_precision, zone: other_zone }) => {
            Some(Type::DateTime { precision: *precision.max(other_precision), zone: zone.or(*other_zone) })
        }
        (Type::Array(first), Type::Array(second)) => merge(first, second).map(Type::array),
        (Type::Array(first) | Type::Nested(first), Type::Array(second) | Type::Nested(second)) => {
            merge(first, second).map(Type::list)
        }
        (Type::Map(key, value), Type::Map(other_key, other_value)) => {
            Some(Type::map(merge(key, other_key)?, merge(value, other_value)?))
        }
        (Type::Record(first), Type::Record(second)) if first.len() == second.len() => {
            let fields = first
                .iter()
                .zip(second.iter())
                .map(|(first, second)| Some((first.name.clone(), merge(&first.ty, &second.ty)?)));
            fields.collect::<Option<Vec<_>>>().map(Type::record)
        }
        _ if first.category() != second.category() => None,
        _ => {
            let (first, second) = (first.base(), second.base());
            let takes_second = !first.is_preferred() && is_implicit(&first, &second) && !is_implicit(&second, &first);
            if takes_second { Some(second.clone()) } else { is_implicit(&second, &first).then(|| first.clone()) }
        }
    }
}

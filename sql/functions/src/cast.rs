//! Expressions that convert a value: casts, canonical keys and common types.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::Expr;
use drumlin_types::{
    CastContext, Result, Type, bail, canonical_key, cast_context, cast_is_free, cast_is_stable, common_type,
};

use crate::udf::NO_SESSION;
use crate::{Function, Hint, Typed, ZoneSource};

/// Converts a value, if `context` allows it. A placeholder without a type takes `to` as its type.
pub fn cast(value: Typed, to: &Type, context: CastContext) -> Result<Typed> {
    if value.ty == *to {
        return Ok(value);
    }
    let mut to = match (&value.ty, to) {
        // The type of an array does not say how many dimensions its values have.
        (Type::Array(_), Type::Array(_)) if context == CastContext::Explicit => {
            to.clone().with_dimensions(value.ty.dimensions())
        }
        _ => to.clone(),
    };
    if value.ty == Type::Unknown {
        if let Expr::Placeholder(placeholder) = value.expr {
            // The client knows only PostgreSQL's types, and no modifiers.
            return cast(Typed::placeholder(placeholder.id, to.base()), &to, context.max(CastContext::Assignment));
        }
        match value.constant_text() {
            Some(text) => to = to.for_literal(text),
            None if value.constant().is_some() => return Ok(Typed::null_of(to)),
            None => {}
        }
    } else if cast_context(&value.ty, &to).is_none_or(|needed| needed > context) {
        bail!(CANNOT_COERCE, "cannot cast type {} to {}", value.ty.name(), to.name());
    }
    if cast_is_free(&value.ty, &to) {
        return Ok(value.relabel(to));
    }
    let (is_explicit, is_stable) = (context == CastContext::Explicit, cast_is_stable(&value.ty, &to));
    if let (Type::Unknown, Some(text), false) = (&value.ty, value.constant(), is_stable) {
        // A malformed literal is an error even where it would never be evaluated.
        let array = drumlin_types::cast(&text.to_array()?, &value.ty, &to, is_explicit, &NO_SESSION.format)?;
        return Typed::from_array(&array, to);
    }
    let name = format!("{}_{}", if is_explicit && to.innermost().is_string() { "cut_to" } else { "to" }, label(&to));
    let mut function = Function::new(&name, move |c| {
        drumlin_types::cast(&c.array(0)?, c.arg_type(0), c.result_type(), is_explicit, c.format())
    });
    if is_stable {
        function = function.stable();
    }
    if keeps_order(&value.ty, &to) {
        function = function.monotonic();
    } else if let (Type::TimestampTz(_), Type::Date | Type::Timestamp(_)) | (Type::Timestamp(_), Type::TimestampTz(_)) =
        (value.ty.base(), to.base())
    {
        function =
            function.hint(Hint::MonotonicInLocalTime(to.zone().map_or(ZoneSource::Connection, ZoneSource::Declared)));
    }
    Ok(function.call([value], to))
}

fn label(ty: &Type) -> String {
    if Type::from_oid(ty.oid()).is_some_and(|wire| wire.base() == ty.base() && wire.with_modifier(ty.modifier()) == *ty)
    {
        ty.to_string().replace(' ', "_")
    } else {
        ty.clickhouse_name()
    }
}

/// Whether a cast cannot reorder values, in the order of their Arrow forms.
fn keeps_order(from: &Type, to: &Type) -> bool {
    let is_exact = |ty: &Type| ty.is_integer() || ty.as_decimal().is_some();
    match (from.base(), to.base()) {
        (Type::Date | Type::Timestamp(_), Type::Date | Type::Timestamp(_)) | (Type::Date, Type::TimestampTz(_)) => true,
        (Type::TimestampTz(_), Type::TimestampTz(_)) | (Type::Real, Type::Double) => true,
        _ => is_exact(from) && to.is_number(),
    }
}

/// The expression by which values group, join and sort: equal values have equal keys, and keys sort as values do.
pub fn key(value: Typed) -> Result<Expr> {
    Ok(typed_key(value)?.expr)
}

pub(crate) fn typed_key(value: Typed) -> Result<Typed> {
    if !value.ty.is_comparable() {
        bail!(UNDEFINED_FUNCTION, "could not identify an equality operator for type {}", value.ty.name());
    }
    if !value.ty.needs_key() {
        return Ok(value);
    }
    let ty = value.ty.key_type();
    Ok(Function::new("key", |c| canonical_key(&c.array(0)?, c.arg_type(0))).hint(Hint::CanonicalKey).call([value], ty))
}

pub(crate) const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

/// Encodes rows of these columns as bytes that compare as the rows do.
pub(crate) fn row_converter(columns: &[ArrayRef]) -> Result<RowConverter> {
    let fields = columns.iter().map(|column| SortField::new_with_options(column.data_type().clone(), NULLS_LAST));
    Ok(RowConverter::new(fields.collect())?)
}

/// One key for several values, NULL if any of them is. It is never nested, because DataFusion compares NULL items first.
pub(crate) fn joint_key(values: Vec<Typed>) -> Result<Typed> {
    let mut keys = values.into_iter().map(typed_key).collect::<Result<Vec<_>>>()?;
    if keys.len() == 1 && !keys[0].ty.arrow().is_nested() {
        return Ok(keys.remove(0));
    }
    let function = Function::new("joint_key", |c| {
        let columns = c.arrays()?;
        let rows = row_converter(&columns)?.convert_columns(&columns)?;
        let (views, buffers, _) = BinaryViewArray::from_iter_values(rows.iter()).into_parts();
        Ok(Arc::new(BinaryViewArray::try_new(views, buffers, c.nulls())?))
    });
    Ok(function.call(keys, Type::Bytea))
}

/// Casts values to their common type, as the branches of `CASE` are. `construct` names the syntax in an error.
pub fn unify(construct: &str, values: Vec<Typed>) -> Result<(Vec<Expr>, Type)> {
    let (values, ty) = unify_typed(construct, values)?;
    Ok((values.into_iter().map(|value| value.expr).collect(), ty))
}

pub(crate) fn unify_typed(construct: &str, values: Vec<Typed>) -> Result<(Vec<Typed>, Type)> {
    // Constants that fit anyway have no say, or they would widen the result to an unbounded numeric.
    let has_unsigned = values.iter().any(|value| value.ty == Type::UInt64);
    let fits_anyway = |value: &&Typed| match value.ty {
        Type::Unknown => value.constant().is_some_and(|constant| constant.is_null()),
        Type::UInt64 => false,
        _ => has_unsigned && value.constant_integer().is_some_and(|integer| integer >= 0),
    };
    let types: Vec<Type> = values.iter().filter(|value| !fits_anyway(value)).map(|value| value.ty.clone()).collect();
    let ty = common_type(construct, &types)?;
    let values = values.into_iter().map(|value| cast(value, &ty, CastContext::Assignment)).collect::<Result<_>>()?;
    Ok((values, ty))
}

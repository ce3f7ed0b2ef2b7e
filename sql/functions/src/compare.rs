//! Comparisons. They become DataFusion's own operators over two keys of one Arrow type, which joins and pruning know.

use datafusion::logical_expr::{Expr, Operator, binary_expr};
use drumlin_types::{CastContext, Result, Type, cast_context, common_type};

use crate::cast::{joint_key, typed_key};
use crate::resolve::undefined;
use crate::{Registry, Typed, cast, unpack};

const COMPARISONS: [(&str, Operator); 6] = [
    ("= equals", Operator::Eq),
    ("<> != notEquals", Operator::NotEq),
    ("< less", Operator::Lt),
    ("<= lessOrEquals", Operator::LtEq),
    ("> greater", Operator::Gt),
    (">= greaterOrEquals", Operator::GtEq),
];

pub(crate) fn register(r: &mut Registry) {
    // Text sorts by its bytes anyway.
    for symbol in ["<", "<=", ">", ">="] {
        r.rewrite(&format!("~{symbol}~(text, text) -> bool"), move |args| crate::operator(symbol, args));
    }
    for (names, operator) in COMPARISONS {
        let symbol = names.split(' ').next().unwrap_or(names);
        r.rewrite(&format!("{names}(any, any) -> bool"), move |args| {
            let [left, right] = unpack(args)?;
            compare(symbol, operator, left, right)
        });
    }
}

fn compare(symbol: &str, operator: Operator, left: Typed, right: Typed) -> Result<Typed> {
    let (left, right) = comparable_keys(symbol, left, right)?;
    Ok(Typed::new(binary_expr(left.expr, operator, right.expr), Type::Bool))
}

pub fn is_distinct_from(left: Typed, right: Typed, negated: bool) -> Result<Typed> {
    compare("=", if negated { Operator::IsNotDistinctFrom } else { Operator::IsDistinctFrom }, left, right)
}

/// `value [NOT] IN (list)`.
pub fn in_list(value: Typed, list: Vec<Typed>, negated: bool) -> Result<Typed> {
    // Items are compared one by one, and those that compare with the same form of the value share a list.
    let mut lists: Vec<(Expr, Vec<Expr>)> = Vec::new();
    for item in list {
        let (form, item) = comparable_keys("=", value.clone(), item)?;
        match lists.iter_mut().find(|(known, _)| *known == form.expr) {
            Some((_, items)) => items.push(item.expr),
            None => lists.push((form.expr, vec![item.expr])),
        }
    }
    let tests = lists.into_iter().map(|(form, items)| form.in_list(items, negated));
    let test = tests.reduce(if negated { Expr::and } else { Expr::or });
    Ok(test.map_or_else(|| Typed::boolean(negated), |test| Typed::new(test, Type::Bool)))
}

/// Two keys of one Arrow type that compare as the values do.
pub(crate) fn comparable_keys(symbol: &str, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
    let (left, right) = comparable(symbol, left, right)?;
    Ok((joint_key(vec![left])?, joint_key(vec![right])?))
}

/// Converts two operands to one type. Where a constant fits the other side's type exactly, only the constant changes.
pub(crate) fn comparable(symbol: &str, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
    let (left, right) = match (&left.ty, &right.ty) {
        (Type::Unknown, Type::Unknown) => (left.or_text()?, right.or_text()?),
        (Type::Unknown, _) => (type_like(left, &right.ty)?, right),
        (_, Type::Unknown) => {
            let right = type_like(right, &left.ty)?;
            (left, right)
        }
        _ => (left, right),
    };
    let ty = comparison_type(&left.ty, &right.ty).filter(Type::is_comparable);
    let ty = ty.ok_or_else(|| undefined(symbol, &[left.ty.clone(), right.ty.clone()]))?;
    if let Some(right) = fit_constant(&right, &left.ty) {
        return Ok((left, right));
    }
    if let Some(left) = fit_constant(&left, &right.ty) {
        return Ok((left, right));
    }
    Ok((left.cast_to(&ty)?, right.cast_to(&ty)?))
}

/// Gives an untyped operand the type of the other, without the modifiers that would round or cut it.
fn type_like(operand: Typed, other: &Type) -> Result<Typed> {
    let is_label =
        matches!((other, operand.constant_text()), (Type::Enum(labels), Some(text)) if labels.number(text).is_some());
    let is_null = operand.constant().is_some_and(|value| value.is_null());
    let ty = match other {
        _ if is_label || is_null => other.clone(),
        // PostgreSQL has no operators for `varchar`, so a parameter beside one is described as `text`.
        Type::Varchar(_) => Type::Text,
        _ => other.base(),
    };
    cast(operand, &ty, CastContext::Implicit)
}

/// The type in which two values are compared.
fn comparison_type(left: &Type, right: &Type) -> Option<Type> {
    if left == right {
        return Some(left.clone());
    }
    if left.is_number() && right.is_number() {
        return Some(number_comparison_type(left, right));
    }
    match (left, right) {
        (Type::Enum(_), number) | (number, Type::Enum(_)) if number.is_integer() => return Some(Type::BigInt),
        (Type::DateTime { .. }, seconds) | (seconds, Type::DateTime { .. }) if seconds.is_number() => {
            return Some(Type::DateTime { precision: Some(6), zone: None });
        }
        (Type::Bpchar(_), Type::Bpchar(_) | Type::Varchar(_)) | (Type::Varchar(_), Type::Bpchar(_)) => {
            return Some(Type::BPCHAR);
        }
        (Type::Record(left), Type::Record(right)) if left.len() == right.len() => {
            let fields = left.iter().zip(right.iter()).map(|(left, right)| comparison_type(&left.ty, &right.ty));
            return Some(Type::row(fields.collect::<Option<Vec<_>>>()?));
        }
        (Type::Reg(_), Type::Reg(_)) => return Some(Type::Oid),
        (Type::Char, text) | (text, Type::Char) if text.is_string() => return Some(Type::Text),
        _ if left.is_string() && right.is_string() => return Some(Type::Text),
        _ => {}
    }
    let converts = |from: &Type, to: &Type| (cast_context(from, to) == Some(CastContext::Implicit)).then(|| to.clone());
    let (left, right) = (left.base(), right.base());
    common_type("", &[left.clone(), right.clone()]).ok().or_else(|| converts(&left, &right)).or(converts(&right, &left))
}

fn number_comparison_type(left: &Type, right: &Type) -> Type {
    if left.is_float() || right.is_float() {
        return Type::Double;
    }
    if let (Some(left), Some(right)) = (left.integer_range(), right.integer_range()) {
        let holds_both = |ty: &Type| {
            ty.integer_range().is_some_and(|(low, high)| low <= left.0.min(right.0) && high >= left.1.max(right.1))
        };
        if let Some(ty) = [Type::SmallInt, Type::Integer, Type::BigInt, Type::UInt64].into_iter().find(holds_both) {
            return ty;
        }
    }
    // The digits before and after the point.
    let digits = |ty: &Type| match ty.integer_range() {
        Some((_, high)) => Some((high.ilog10() as u16 + 1, 0)),
        None => ty.as_decimal().map(|(precision, scale)| (u16::from(precision) - scale as u16, scale as u16)),
    };
    let widest = digits(left).zip(digits(right)).map(|(left, right)| (left.0.max(right.0), left.1.max(right.1)));
    let decimal = widest.map(|(whole, scale)| Type::decimal(whole + scale, scale as i16));
    decimal.filter(|ty| ty.as_decimal().is_some()).unwrap_or(Type::NUMERIC)
}

/// A constant as the equal value of type `to`, if there is one and all comparisons with it then give the same answers.
fn fit_constant(constant: &Typed, to: &Type) -> Option<Typed> {
    constant.constant()?;
    let from = &constant.ty;
    let is_exact = |ty: &Type| ty.is_integer() || matches!(ty, Type::Numeric(_));
    let is_safe = match to {
        Type::Real => from.is_number(),
        Type::SmallInt | Type::Integer => is_exact(from) || from.is_float(),
        Type::Date => matches!(from, Type::Timestamp(_)),
        Type::Enum(_) => from.base() == Type::Text,
        _ => is_exact(to) && is_exact(from),
    };
    if !is_safe || from == to {
        return None;
    }
    let fitted = constant.clone().cast_to(to).ok()?;
    let common = comparison_type(from, to)?;
    let key = |value: &Typed| typed_key(value.clone().cast_to(&common).ok()?).ok()?.constant().cloned();
    (key(&fitted)? == key(constant)?).then_some(fitted)
}

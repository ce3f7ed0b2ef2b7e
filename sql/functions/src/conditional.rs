//! Functions that choose among their arguments, and tests for NULL.

use arrow::array::Array;
use datafusion::logical_expr::{Case, Expr};
use drumlin_types::{Result, Type, bail};

use crate::array::{Pick, ordering, pick};
use crate::cast::{typed_key, unify_typed};
use crate::{Function, Registry, Typed, operator, scalar, unify, unpack};

pub(crate) fn register(r: &mut Registry) {
    r.rewrite("coalesce(variadic any) -> any", coalesce);
    r.rewrite("ifNull(any, any) -> any", coalesce);
    r.rewrite("nullif(any, any) -> any", nullif);
    r.rewrite("greatest(variadic any) -> any", |args| extreme("GREATEST", args, std::cmp::Ordering::Greater));
    r.rewrite("least(variadic any) -> any", |args| extreme("LEAST", args, std::cmp::Ordering::Less));
    r.rewrite("if(any, any, any) -> any", multi_if);
    r.rewrite("multiIf(any, any, variadic any) -> any", multi_if);
    r.rewrite("transform(any, anyarray, any, any) -> any", |args| {
        let [value, from, to, otherwise] = unpack(args)?;
        let position = scalar("array_position", [from, value])?;
        let is_found = Typed::new(position.expr.clone().is_not_null(), Type::Bool);
        multi_if(vec![is_found, scalar("arrayElement", [to, position])?, otherwise])
    });

    r.rewrite("isNull(any) -> bool", |mut args| Ok(Typed::new(args.remove(0).or_text()?.expr.is_null(), Type::Bool)));
    r.rewrite("isNotNull(any) -> bool", |args| Ok(scalar("isNull", args)?.negated()));
    r.rewrite("toNullable toLowCardinality materialize identity(any) -> any", |mut args| args.remove(0).or_text());
    r.rewrite("assumeNotNull(any) -> any", |mut args| or_zero(args.remove(0).or_text()?));
    for (name, is_null) in [("num_nulls", true), ("num_nonnulls", false)] {
        r.function(&format!("{name}(variadic any) -> int4"), move |c| {
            c.map_rows(|row| c.args.iter().filter(|arg| arg.array.is_null(arg.index(row)) == is_null).count() as i32)
        })
        .called_on_null();
    }
}

pub(crate) fn coalesce(args: Vec<Typed>) -> Result<Typed> {
    let (mut args, ty) = unify_typed("COALESCE", args)?;
    // Later arguments must not be evaluated where an earlier one decides, unless they cannot fail. CASE does that, but
    // evaluates the earlier ones twice.
    if args[1..].iter().all(|arg| is_plain(&arg.expr)) || args.iter().any(|arg| arg.expr.is_volatile()) {
        let first_value = Function::new("coalesce", |c| {
            pick(c, &c.args.iter().map(|arg| &arg.array).collect::<Vec<_>>(), |row| {
                let mut picks = c.args.iter().enumerate().map(|(source, arg)| (source, arg.index(row)));
                Ok(picks.find(|&(source, index)| c.args[source].array.is_valid(index)))
            })
        });
        return Ok(first_value.called_on_null().call(args, ty));
    }
    let last = args.pop().map(|last| Box::new(last.expr));
    let branches = args.into_iter().map(|arg| (Box::new(arg.expr.clone().is_not_null()), Box::new(arg.expr)));
    Ok(Typed::new(Expr::Case(Case::new(None, branches.collect(), last)), ty))
}

/// Whether an expression costs nothing and cannot fail.
pub(crate) fn is_plain(expr: &Expr) -> bool {
    matches!(expr, Expr::Column(_) | Expr::Literal(..) | Expr::Placeholder(_) | Expr::OuterReferenceColumn(..))
}

/// The value, or ClickHouse's default for its type in place of NULL.
pub(crate) fn or_zero(value: Typed) -> Result<Typed> {
    let zero = Typed::zero_of(value.ty.clone())?;
    coalesce(vec![value, zero])
}

fn nullif(args: Vec<Typed>) -> Result<Typed> {
    let [mut value, other] = unpack(args)?;
    if value.ty == Type::Unknown {
        value = value.cast_to(&other.ty.base())?.or_text()?;
    }
    // The value goes in beside its comparison rather than under CASE, where it would be evaluated a second time.
    let keys = crate::compare::comparable_keys("=", value.clone(), other.clone())?;
    let ty = match value.ty.is_number() && other.ty.is_number() && !(value.ty.is_integer() && other.ty.is_integer()) {
        true if value.ty.is_integer() || (other.ty.is_float() && !value.ty.is_float()) => {
            if other.ty.is_float() {
                Type::Double
            } else {
                Type::NUMERIC
            }
        }
        _ => value.ty.clone(),
    };
    if keys.0.expr == value.expr && ty == value.ty {
        let kernel = Function::new("nullif", |c| {
            let (value, other) = (c.array(0)?, &c.args[1]);
            Ok(arrow::compute::nullif(&value, &arrow::compute::kernels::cmp::eq(&value, other)?)?)
        });
        return Ok(kernel.called_on_null().call([value, keys.1], ty));
    }
    let is_equal = operator("=", [value.clone(), other])?;
    Ok(value.cast_to(&ty)?.only_if(is_equal.expr.is_not_true()))
}

fn extreme(construct: &str, args: Vec<Typed>, wanted: std::cmp::Ordering) -> Result<Typed> {
    let (args, ty) = unify_typed(construct, args)?;
    typed_key(Typed::null_of(ty.clone()))?;
    let function = Function::new(&construct.to_lowercase(), move |c| {
        let sources: Vec<_> = c.args.iter().map(|arg| &arg.array).collect();
        let values = arrow::compute::concat(&sources.iter().map(|array| array.as_ref()).collect::<Vec<_>>())?;
        let order = ordering(&values, &values, c.result_type())?;
        pick(c, &[&values], |row| {
            let (mut start, mut best): (usize, Option<Pick>) = (0, None);
            for arg in c.args {
                let index = start + arg.index(row);
                if values.is_valid(index) && best.is_none_or(|(_, best)| order(index, best) == wanted) {
                    best = Some((0, index));
                }
                start += arg.array.len();
            }
            Ok(best)
        })
    });
    Ok(function.called_on_null().call(args, ty))
}

fn multi_if(args: Vec<Typed>) -> Result<Typed> {
    if args.len().is_multiple_of(2) {
        bail!(UNDEFINED_FUNCTION, "multiIf takes pairs of a condition and a result, and then a last result");
    }
    let (mut conditions, mut results, last) = (Vec::new(), Vec::new(), args.len() - 1);
    for (index, arg) in args.into_iter().enumerate() {
        if index.is_multiple_of(2) && index < last {
            conditions.push(Box::new(arg.into_condition()?));
        } else {
            results.push(arg);
        }
    }
    let (mut results, ty) = unify("CASE", results)?;
    let otherwise = results.pop().map(Box::new);
    let branches = conditions.into_iter().zip(results.into_iter().map(Box::new)).collect();
    Ok(Typed::new(Expr::Case(Case::new(None, branches, otherwise)), ty))
}

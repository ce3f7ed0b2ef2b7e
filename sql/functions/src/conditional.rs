//! Functions that choose among their arguments, and tests for NULL.

use std::cmp::Ordering;

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use datafusion::logical_expr::{Case, Expr};
use drumlin_types::{Result, Type, bail, canonical_key};

use crate::array::ordering;
use crate::call::Argument;
use crate::cast::{typed_key, unify_typed};
use crate::choose::choose;
use crate::{Call, Function, Registry, Typed, operator, scalar, unify, unpack};

pub(crate) fn register(r: &mut Registry) {
    r.rewrite("coalesce(variadic any) -> any", coalesce);
    r.rewrite("ifNull(any, any) -> any", coalesce);
    r.rewrite("nullif(any, any) -> any", nullif);
    r.rewrite("greatest(variadic any) -> any", |args| extreme("GREATEST", args, Ordering::Greater));
    r.rewrite("least(variadic any) -> any", |args| extreme("LEAST", args, Ordering::Less));
    r.rewrite("if(any, any, any) -> any", multi_if);
    r.rewrite("multiIf(any, any, variadic any) -> any", multi_if);
    r.rewrite("transform(any, anyarray, any, any) -> any", |args| {
        let [value, from, to, otherwise] = unpack(args)?;
        let position = scalar("array_position", [from, value])?;
        let is_found = Typed::new(position.expr.clone().is_not_null(), Type::Bool);
        multi_if(vec![is_found, scalar("arrayElement", [to, position])?, otherwise])
    });

    r.rewrite("transform(any, anyarray, any) -> any", |mut args| {
        args.push(args[0].clone());
        scalar("transform", args)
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
            let fill_in = |known: Argument, next| choose(&known.validity(c.rows()), &known, next);
            c.spread(&c.args[1..].iter().try_fold(c.args[0].clone(), fill_in)?)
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
            Ok(arrow::compute::nullif(&value, &cmp::eq(&value, other)?)?)
        });
        return Ok(kernel.called_on_null().call([value, keys.1], ty));
    }
    let is_equal = operator("=", [value.clone(), other])?;
    Ok(value.cast_to(&ty)?.only_if(is_equal.expr.is_not_true()))
}

fn extreme(construct: &str, args: Vec<Typed>, wanted: Ordering) -> Result<Typed> {
    let (args, ty) = unify_typed(construct, args)?;
    typed_key(Typed::null_of(ty.clone()))?;
    let function = Function::new(&construct.to_lowercase(), move |c| {
        let better = |best: Argument, next: &Argument| {
            let wins = beats(c, next, &best, wanted)?;
            choose(&(&(&wins | &!&best.validity(c.rows())) & &next.validity(c.rows())), next, &best)
        };
        c.spread(&c.args[1..].iter().try_fold(c.args[0].clone(), better)?)
    });
    Ok(function.called_on_null().call(args, ty))
}

/// The rows in which `challenger` has the wanted order against `best`.
fn beats(c: &Call, challenger: &Argument, best: &Argument, wanted: Ordering) -> Result<BooleanBuffer> {
    let ty = c.result_type();
    if ty.arrow().is_nested() || (challenger.is_constant && best.is_constant) {
        let order = ordering(&challenger.array, &best.array, ty)?;
        return Ok(BooleanBuffer::collect_bool(c.rows(), |row| {
            order(challenger.index(row), best.index(row)) == wanted
        }));
    }
    let key = |arg: &Argument| canonical_key(&arg.array, ty).map(|array| Argument { array, ..*arg });
    let compare = if wanted.is_lt() { cmp::lt } else { cmp::gt };
    Ok(compare(&key(challenger)?, &key(best)?)?.into_parts().0)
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

//! Reasoning about conditions, for which NULL and false are the same.

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::{split_binary, split_binary_owned, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use drumlin_binder::plan;
use drumlin_functions::{Hint, hint, is_strict, text_query};

use super::is_over;

/// The most alternatives of an OR that are searched for what they have in common.
const ALTERNATIVES_MAX: usize = 64;

pub(super) fn truth(expr: &Expr) -> Option<Option<bool>> {
    match expr {
        Expr::Literal(ScalarValue::Boolean(truth), _) => Some(*truth),
        _ => None,
    }
}

pub(crate) fn conjuncts(condition: Option<&Expr>) -> Vec<&Expr> {
    condition.map(split_conjunction).unwrap_or_default()
}

/// The two sides of `left = right`.
pub(crate) fn equality(condition: &Expr) -> Option<(&Expr, &Expr)> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((left, right)),
        _ => None,
    }
}

/// The two sides of `left IS NOT DISTINCT FROM right`, or of `left = right OR left IS NULL AND right IS NULL`.
pub(crate) fn sameness(condition: &Expr) -> Option<(&Expr, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let with_nulls = |equal, both_null| {
        let (left, right) = equality(equal)?;
        let [Expr::IsNull(a), Expr::IsNull(b)] = split_conjunction(both_null)[..] else { return None };
        let (a, b) = (&**a, &**b);
        let follows = |key: &Expr, value: &Expr| key == value || is_key_of(key, value);
        (follows(left, a) && follows(right, b) || follows(left, b) && follows(right, a)).then_some((left, right))
    };
    match op {
        Operator::IsNotDistinctFrom => Some((left, right)),
        Operator::Or => with_nulls(left, right).or_else(|| with_nulls(right, left)),
        _ => None,
    }
}

fn is_key_of(key: &Expr, value: &Expr) -> bool {
    matches!(key, Expr::ScalarFunction(call) if hint(&call.func) == Some(Hint::CanonicalKey) && call.args[0] == *value)
}

/// Moves NOT inside AND and OR, and then makes NULL false. That leaves of a subquery's IN only the EXISTS that matter.
#[recursive::recursive]
pub(super) fn normalize(condition: Expr, negated: bool) -> Expr {
    match condition {
        Expr::Not(inner) => normalize(*inner, !negated),
        Expr::Literal(ScalarValue::Boolean(truth), _) => lit(truth == Some(!negated)),
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let is_and = (op == Operator::And) != negated;
            let (left, right) = (normalize(*left, negated), normalize(*right, negated));
            match (truth(&left).flatten(), truth(&right).flatten()) {
                (Some(known), _) => {
                    if known == is_and {
                        right
                    } else {
                        left
                    }
                }
                (_, Some(known)) => {
                    if known == is_and {
                        left
                    } else {
                        right
                    }
                }
                _ if is_and => left.and(right),
                _ => left.or(right),
            }
        }
        other if negated => !other,
        other => other,
    }
}

/// Splits a condition at its ANDs. What all alternatives of an OR require becomes a part of its own.
pub(super) fn split(condition: Expr) -> Vec<Expr> {
    let mut parts = Vec::new();
    for part in split_conjunction_owned(condition) {
        let common = common_requirements(&part);
        if common.is_empty() {
            parts.extend((truth(&part) != Some(Some(true))).then_some(part));
            continue;
        }
        let rest = |alternative| {
            plan::all_of(
                split_conjunction_owned(alternative).into_iter().filter(|part| !common.contains(part)).collect(),
            )
        };
        // An alternative with nothing left is always true, and so is the OR.
        let rests: Option<Vec<_>> = split_binary_owned(part, Operator::Or).into_iter().map(rest).collect();
        parts.extend(common);
        parts.extend(rests.and_then(plan::any_of));
    }
    parts
}

fn alternatives(condition: &Expr) -> Vec<&Expr> {
    let alternatives = split_binary(condition, Operator::Or);
    if (2..=ALTERNATIVES_MAX).contains(&alternatives.len()) && !condition.is_volatile() {
        alternatives
    } else {
        Vec::new()
    }
}

/// Whether `expr` cannot fail on rows that something else guarded it from, short of an overflow.
pub(crate) fn is_plain(expr: &Expr) -> bool {
    let is_plain_call = |call: &ScalarFunction| {
        let constants = call.args.iter().skip(1).filter_map(|argument| argument.as_literal().cloned());
        hint(&call.func).is_some()
            || ["+", "-", "*"].contains(&call.name())
            || text_query(&call.func, &constants.collect::<Vec<_>>()).is_some()
    };
    !plan::contains(expr, &mut |part| matches!(part, Expr::ScalarFunction(call) if !is_plain_call(call)))
}

fn common_requirements(condition: &Expr) -> Vec<Expr> {
    let alternatives: Vec<_> = alternatives(condition).into_iter().map(split_conjunction).collect();
    let Some((first, others)) = alternatives.split_first() else { return Vec::new() };
    let is_common = |part: &&&Expr| is_plain(part) && others.iter().all(|other| other.contains(part));
    first.iter().filter(is_common).map(|part| Expr::clone(part)).collect()
}

/// What an OR over both sides of a join requires of one side alone.
pub(super) fn implied_for(condition: &Expr, side: &DFSchema) -> Option<Expr> {
    let of_side = |alternative| {
        plan::all_of(
            split_conjunction(alternative)
                .into_iter()
                .filter(|part| is_over(part, side) && is_plain(part))
                .cloned()
                .collect(),
        )
    };
    plan::any_of(alternatives(condition).into_iter().map(of_side).collect::<Option<_>>()?)
}

/// What follows from `facts` about single columns for the columns that `equalities` equate with them.
pub(super) fn transferred<'e>(equalities: &[Expr], facts: impl Iterator<Item = &'e Expr> + Clone) -> Vec<Expr> {
    let mut derived = Vec::new();
    for (left, right) in equalities.iter().filter_map(equality) {
        if !matches!((left, right), (Expr::Column(_), Expr::Column(_))) {
            continue;
        }
        for (from, to) in [(left, right), (right, left)] {
            for fact in facts.clone() {
                let mut copy = match fact {
                    Expr::BinaryExpr(BinaryExpr { left, right, .. })
                        if **left == *from && matches!(**right, Expr::Literal(..)) =>
                    {
                        fact.clone()
                    }
                    Expr::InList(list)
                        if *list.expr == *from && list.list.iter().all(|item| matches!(item, Expr::Literal(..))) =>
                    {
                        fact.clone()
                    }
                    _ => continue,
                };
                match &mut copy {
                    Expr::BinaryExpr(BinaryExpr { left: subject, .. }) => **subject = to.clone(),
                    Expr::InList(list) => *list.expr = to.clone(),
                    _ => {}
                }
                if !derived.contains(&copy) && facts.clone().all(|known| *known != copy) {
                    derived.push(copy);
                }
            }
        }
    }
    derived
}

/// Whether `condition` cannot be true where all columns of `side` are NULL.
#[recursive::recursive]
pub(super) fn rejects_nulls(condition: &Expr, side: &DFSchema) -> bool {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            rejects_nulls(left, side) || rejects_nulls(right, side)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            rejects_nulls(left, side) && rejects_nulls(right, side)
        }
        Expr::IsNotNull(value) | Expr::IsTrue(value) | Expr::IsFalse(value) => is_null_with(value, side),
        _ => is_null_with(condition, side),
    }
}

/// Whether `value` is NULL where all columns of `side` are.
#[recursive::recursive]
fn is_null_with(value: &Expr, side: &DFSchema) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match value {
        Expr::Column(_) => is_over(value, side),
        Expr::BinaryExpr(BinaryExpr { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }) => {
            is_null_with(left, side) || is_null_with(right, side)
        }
        Expr::InList(list) => !list.list.is_empty() && is_null_with(&list.expr, side),
        Expr::Not(inner) => is_null_with(inner, side),
        Expr::ScalarFunction(call) => is_strict(&call.func) && call.args.iter().any(|arg| is_null_with(arg, side)),
        _ => false,
    }
}

/// Whether `value` is NULL wherever one of its columns is.
pub(crate) fn follows_nulls(value: &Expr) -> bool {
    !plan::contains(value, &mut |part| match part {
        Expr::Column(_) | Expr::Literal(..) => false,
        Expr::ScalarFunction(call) => !is_strict(&call.func),
        _ => true,
    })
}

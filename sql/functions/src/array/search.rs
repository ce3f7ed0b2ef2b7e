//! Looking for values in arrays: `ANY` and `ALL`, containment, positions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use datafusion::logical_expr::Expr;
use drumlin_types::{CastContext, Result, Type, bail};
use itertools::Itertools;

use super::shape::lower_bound;
use super::{constant_items, element_of, flatten, item_ordering, map_items, ordering};
use crate::resolve::is_array;
use crate::{Call, Function, Registry, Typed, cast, in_list, operator, scalar};

/// Up to this length, a constant array becomes one test for each item, which the scan can answer from its indexes.
const UNROLLED_ITEMS_MAX: usize = 64;

pub(super) fn register(r: &mut Registry) {
    r.rewrite("@>(anyarray, anyarray) -> bool", |args| overlap("@>", true, false, args));
    r.rewrite("<@(anyarray, anyarray) -> bool", |args| overlap("@>", true, false, args.into_iter().rev().collect()));
    r.rewrite("&&(anyarray, anyarray) -> bool", |args| overlap("&&", false, false, args));
    r.rewrite("hasAll(anyarray, anyarray) -> bool", |args| overlap("hasAll", true, true, args));
    r.rewrite("hasAny(anyarray, anyarray) -> bool", |args| overlap("hasAny", false, true, args));

    r.function("array_position(anyarray, anyelement, int4 = -2147483648) -> int4", |c| {
        let starts = c.column::<Option<i32>>(2)?;
        positions(c, |row, found| match starts.get(row) {
            Some(start) => Ok(Iterator::find(&mut &mut *found, |position| *position >= start)),
            None => bail!(NULL_VALUE_NOT_ALLOWED, "initial position must not be null"),
        })
    })
    .called_on_null();
    r.function("width_bucket(anyelement, anyarray) -> int4", |c| {
        let (lists, items, value) = (c.column::<Range<usize>>(1)?, c.items(1)?, &c.args[0]);
        let order = ordering(items, &value.array, c.arg_type(0))?;
        c.map_rows(|row| -> Result<i32> {
            if lists.get(row).any(|item| items.is_null(item)) {
                bail!(NULL_VALUE_NOT_ALLOWED, "thresholds array must not contain NULLs");
            }
            Ok(lists.get(row).take_while(|item| order(*item, value.index(row)).is_le()).count() as i32)
        })
    });
    r.function("hasSubstr(anyarray, anyarray) -> bool", |c| {
        let order = ordering(c.items(0)?, c.items(1)?, &element_of(c.arg_type(0))?)?;
        c.map2(|held: Range<usize>, sought: Range<usize>| {
            let is_at = |start: usize| sought.clone().zip(start..).all(|(item, at)| order(at, item).is_eq());
            (held.start..(held.end + 1).saturating_sub(sought.len())).any(is_at)
        })
    });
    r.function("array_positions(anyarray, anyelement) -> int4[]", |c| {
        positions(c, |_, found| found.collect::<Vec<_>>())
    })
    .called_on_null();
    r.function("has(anyarray, anyelement) -> bool", |c| positions(c, |_, found| found.next().is_some()))
        .called_on_null();
    r.function("indexOf(anyarray, anyelement) -> int4", |c| positions(c, |_, found| found.next().unwrap_or(0)))
        .called_on_null();
    r.function("countEqual(anyarray, anyelement) -> int4", |c| positions(c, |_, found| found.count() as i32))
        .called_on_null();
}

/// A result from the subscripts at which the first argument holds the second. NULL is found like any value.
fn positions<R: crate::Output>(
    c: &Call,
    mut summarize: impl FnMut(usize, &mut dyn Iterator<Item = i32>) -> R,
) -> Result<ArrayRef> {
    let (lists, wanted, lower) = (c.column::<Option<Range<usize>>>(0)?, &c.args[1], lower_bound(c.arg_type(0)));
    let order = ordering(c.items(0)?, &wanted.array, c.arg_type(1))?;
    c.map_rows(|row| {
        let found = lists.get(row)?.zip(lower..).filter(|(item, _)| order(*item, wanted.index(row)).is_eq());
        Some(summarize(row, &mut found.map(|(_, position)| position)))
    })
}

/// Whether the first array holds all, or any, of the second's elements.
fn overlap(name: &str, needs_all: bool, finds_null: bool, args: Vec<Typed>) -> Result<Typed> {
    let function = Function::new(name, move |c| {
        let (wanted, order) = (c.items(1)?, ordering(c.items(0)?, c.items(1)?, &element_of(c.arg_type(0))?)?);
        let own_order = item_ordering(c, 0)?;
        c.map2(|held: Range<usize>, sought: Range<usize>| {
            // Sorting pays only where both arrays are long.
            let sorted = (held.len().min(sought.len()) > UNROLLED_ITEMS_MAX)
                .then(|| held.clone().sorted_by(|a, b| own_order(*a, *b)).collect_vec());
            let holds = |item| match &sorted {
                Some(sorted) => sorted.binary_search_by(|it| order(*it, item)).is_ok(),
                None => held.clone().any(|it| order(it, item).is_eq()),
            };
            let mut found = sought.map(|item| (finds_null || wanted.is_valid(item)) && holds(item));
            found.contains(&!needs_all) != needs_all
        })
    });
    Ok(function.call(args.into_iter().map(flatten).collect::<Result<Vec<_>>>()?, Type::Bool))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quantifier {
    Any,
    All,
}

/// `left symbol ANY (array)`, or `ALL`.
pub fn quantified(left: Typed, symbol: &str, quantifier: Quantifier, mut array: Typed) -> Result<Typed> {
    if array.ty == Type::Unknown {
        let element = if left.ty == Type::Unknown || left.ty.is_string() { Type::Text } else { left.ty.base() };
        array = cast(array, &Type::array(element), CastContext::Implicit)?;
    }
    if !is_array(&array.ty) {
        bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side");
    }
    let array = flatten(array)?;
    let left = if left.ty == Type::Unknown { left.cast_to(&element_of(&array.ty)?.base())? } else { left };
    let test = |item: Typed| operator(symbol, [left.clone(), item]);
    if test(Typed::null_of(element_of(&array.ty)?))?.ty != Type::Bool {
        bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires operator to yield boolean");
    }
    if let Some(unrolled) = unroll(&left, symbol, quantifier, &array)? {
        return Ok(unrolled);
    }
    let decisive = quantifier == Quantifier::Any;
    let fold = Function::new(if decisive { "any" } else { "all" }, move |c| {
        c.map1(|tests: Vec<Option<bool>>| match tests.contains(&Some(decisive)) {
            true => Some(decisive),
            false => (!tests.contains(&None)).then_some(!decisive),
        })
    });
    let general = fold.call([map_items(array.clone(), test)?], Type::Bool);
    if !array.expr.contains_outer() && !array.expr.any_column_refs() && !left.expr.is_volatile() {
        return Ok(unroll_later(general, left, symbol.to_owned(), quantifier, array));
    }
    Ok(general)
}

/// Keeps the operands at hand, so that an array that turns out to be constant, such as a parameter, is unrolled then.
fn unroll_later(general: Typed, left: Typed, symbol: String, quantifier: Quantifier, array: Typed) -> Typed {
    let mut function = Function::new(&format!("{quantifier:?}{symbol}"), |c| c.array(0)).called_on_null();
    function.simplify = Some(Arc::new(move |args| unroll(&args[1], &symbol, quantifier, &args[2]).ok()?));
    function.call([general, left, array], Type::Bool)
}

fn unroll(left: &Typed, symbol: &str, quantifier: Quantifier, array: &Typed) -> Result<Option<Typed>> {
    let Some(items) = constant_items(array)? else { return Ok(None) };
    let is_any = quantifier == Quantifier::Any;
    if symbol == if is_any { "=" } else { "<>" } {
        return in_list(left.clone(), items, !is_any).map(Some);
    }
    if items.len() > UNROLLED_ITEMS_MAX || left.expr.is_volatile() {
        return Ok(None);
    }
    let tests =
        items.into_iter().map(|item| Ok(scalar(symbol, [left.clone(), item])?.expr)).collect::<Result<Vec<_>>>()?;
    let test = tests.into_iter().reduce(if is_any { Expr::or } else { Expr::and });
    Ok(Some(test.map_or_else(|| Typed::boolean(!is_any), |test| Typed::new(test, Type::Bool))))
}

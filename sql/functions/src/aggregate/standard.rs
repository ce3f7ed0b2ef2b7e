//! PostgreSQL's general-purpose aggregates.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::datatypes::IntervalMonthDayNano;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::{Case, Expr};
use drumlin_types::datetime::Interval;
use drumlin_types::{DECIMAL_DIGITS_MAX, Result, Type, into_utf8};
use num_traits::{Float, PrimInt};

use super::best::best;
use super::exact_sum::exact_sum;
use super::reduce::{SUM, Value, integer_sum, reduce};
use super::{Aggregation, State};
use crate::cast::typed_key;
use crate::conditional::coalesce;
use crate::resolve::{is_array, undefined};
use crate::{Function, Registry, Typed, array, operator};

/// Decimals of up to so many digits are summed in 38, which leaves room for ten billion of the greatest.
const SUMMED_DECIMAL_DIGITS_MAX: u8 = 28;

pub(super) fn register(r: &mut Registry) {
    r.declare_aggregate("count() -> int8", |a| a.count());
    r.declare_aggregate("count(any) -> int8", |a| a.count());
    for (ty, total, mean) in [
        ("int2", "int8", "numeric"),
        ("int4", "int8", "numeric"),
        ("int8", "numeric", "numeric"),
        ("UInt64", "numeric", "numeric"),
        ("numeric", "numeric", "numeric"),
        ("float4", "float4", "float8"),
        ("float8", "float8", "float8"),
        ("interval", "interval", "interval"),
    ] {
        r.declare_aggregate(&format!("sum sumWithOverflow({ty}) -> {total}"), |a| sum(a, a.arg(0))).keep_decimals();
        r.declare_aggregate(&format!("avg({ty}) -> {mean}"), average).keep_decimals();
    }
    r.declare_aggregate("min(anyelement) -> anyelement", |a| extreme(a, "min"));
    r.declare_aggregate("max(anyelement) -> anyelement", |a| extreme(a, "max"));
    r.declare_aggregate("any_value any(anyelement) -> anyelement", |a| by_arrival(a, "any_value", Ordering::is_lt));
    r.declare_aggregate("anyLast(anyelement) -> anyelement", |a| by_arrival(a, "anyLast", Ordering::is_eq));

    r.declare_aggregate("bool_and every(bool) -> bool", |a| {
        a.run(reduce::<bool, bool>("bool_and", Type::Bool, true, |a, b| (a & b, false)), vec![a.arg(0)])
    });
    r.declare_aggregate("bool_or(bool) -> bool", |a| {
        a.run(reduce::<bool, bool>("bool_or", Type::Bool, false, |a, b| (a | b, false)), vec![a.arg(0)])
    });
    register_bits::<i16>(r, "int2");
    register_bits::<i32>(r, "int4");
    register_bits::<i64>(r, "int8");
    register_bits::<u64>(r, "UInt64");

    r.declare_aggregate("array_agg(anyelement) -> anyarray", |a| {
        let arrays = a.collect_one(a.arg(0))?;
        Ok(if is_array(&a.args[0].ty) { array::rectangular(arrays) } else { arrays })
    });
    r.declare_aggregate("string_agg(text, text) -> text", string_agg);
    r.declare_aggregate("string_agg(bytea, bytea) -> bytea", string_agg);
}

pub(super) fn sum(a: &Aggregation, value: Typed) -> Result<Typed> {
    if value.ty == Type::NUMERIC && !a.distinct {
        // These two are what reports sum most, and neither needs a numeric of any size in each row.
        if let Some(factors) =
            value.arguments_of::<2>("*").filter(|it| it.iter().all(|factor| factor.ty.as_decimal().is_some()))
        {
            return a.run(exact_sum(), factors.into());
        }
        if let Some((condition, decimal)) = decimal_or_zero(&value) {
            let zeros = a.only_where(condition.clone().is_not_true()).count_rows()?;
            let zero = Typed::zero_of(Type::NUMERIC)?.only_if(zeros.into_condition()?);
            return coalesce(vec![sum(a, decimal.only_if(condition))?.cast_to(&Type::NUMERIC)?, zero]);
        }
    }
    a.run(sum_state(&value.ty), vec![value])
}

/// The parts of `CASE WHEN condition THEN decimal ELSE 0 END`.
fn decimal_or_zero(value: &Typed) -> Option<(Expr, Typed)> {
    let Expr::Case(Case { expr: None, when_then_expr, else_expr: Some(otherwise) }) = &value.expr else { return None };
    let [(condition, result)] = &when_then_expr[..] else { return None };
    let [decimal] = Typed::new(Expr::clone(result), Type::NUMERIC).arguments_of("to_numeric")?;
    let is_zero = **otherwise == Typed::zero_of(Type::NUMERIC).ok()?.expr;
    (is_zero && decimal.ty.as_decimal().is_some() && !condition.is_volatile())
        .then(|| (Expr::clone(condition), decimal))
}

/// The state that sums numbers or intervals of this type.
pub(crate) fn sum_state(ty: &Type) -> State {
    fn float_sum<N: Float + Value>(ty: Type) -> State {
        reduce::<N, N>(SUM, ty, N::neg_zero(), |a, b| (a + b, (a + b).is_infinite() & a.is_finite() & b.is_finite()))
    }
    fn add_intervals(a: IntervalMonthDayNano, b: IntervalMonthDayNano) -> (IntervalMonthDayNano, bool) {
        Interval::from_arrow(a)
            .add(Interval::from_arrow(b))
            .and_then(Interval::to_arrow)
            .map_or((a, true), |it| (it, false))
    }
    let widest = |scale: i8| Type::decimal(DECIMAL_DIGITS_MAX, scale.into());
    match (ty.base(), ty.as_decimal()) {
        _ if *ty == Type::UInt64 => reduce::<u64, i128>(SUM, widest(0), 0, |a, b| (a + b, false)),
        (Type::SmallInt, _) => integer_sum::<i16>(),
        (Type::Integer, _) => integer_sum::<i32>(),
        (Type::BigInt, _) => reduce::<i64, i128>(SUM, widest(0), 0, |a, b| (a + b, false)),
        (Type::Real, _) => float_sum::<f32>(Type::Real),
        (Type::Double, _) => float_sum::<f64>(Type::Double),
        (Type::Interval, _) => {
            reduce::<IntervalMonthDayNano, _>(SUM, Type::Interval, IntervalMonthDayNano::ZERO, add_intervals)
        }
        (_, Some((..=SUMMED_DECIMAL_DIGITS_MAX, scale))) => {
            reduce::<i128, i128>(SUM, widest(scale), 0, i128::overflowing_add)
        }
        _ => exact_sum(),
    }
}

fn average(a: &Aggregation) -> Result<Typed> {
    let value = a.arg(0);
    let (total, count) = match value.ty {
        Type::Real | Type::Double => {
            // PostgreSQL's sum for a mean starts from 0, so it is never -0.
            let from_zero = Function::new("plus_zero", |c| c.map1(|total: f64| total + 0.0));
            (from_zero.call([sum(a, value.cast_to(&Type::Double)?)?], Type::Double), Type::Double)
        }
        Type::Interval => (sum(a, value)?, Type::Double),
        _ => (sum(a, value)?.cast_to(&Type::NUMERIC)?, Type::NUMERIC),
    };
    operator("/", [total, a.count()?.cast_to(&count)?])
}

fn extreme(a: &Aggregation, name: &str) -> Result<Typed> {
    /// NaN is the greatest float.
    fn float_extreme<N: Float + Value>(ty: Type, is_min: bool) -> State {
        match is_min {
            true => reduce::<N, N>("float_min", ty, N::nan(), |a, b| (if b < a || a.is_nan() { b } else { a }, false)),
            false => reduce::<N, N>("float_max", ty, N::neg_infinity(), |a, b| {
                (if b > a || b.is_nan() { b } else { a }, false)
            }),
        }
    }
    let (value, is_min) = (a.arg(0), name == "min");
    let value = if matches!(value.ty, Type::Varchar(_) | Type::Name) { value.relabel(Type::Text) } else { value };
    if !value.ty.is_comparable() {
        return Err(undefined(name, &[value.ty]));
    }
    let is_native = !value.ty.needs_key() && !value.ty.arrow().is_nested() && value.ty != Type::Uuid;
    let a = &Aggregation { args: vec![value.clone()], ..a.clone() };
    if let Some(native) = a.native(if is_min { min_udaf() } else { max_udaf() }).filter(|_| is_native) {
        return Ok(native);
    }
    match value.ty {
        Type::Real => a.run(float_extreme::<f32>(Type::Real, is_min), vec![value]),
        Type::Double => a.run(float_extreme::<f64>(Type::Double, is_min), vec![value]),
        _ => by_key(a, value.clone(), value, is_min),
    }
}

/// The value of the row with the least or the greatest key.
pub(super) fn by_key(a: &Aggregation, value: Typed, key: Typed, is_min: bool) -> Result<Typed> {
    let state = match is_min {
        true => best("arg_min", value.ty.clone(), Ordering::is_lt),
        false => best("arg_max", value.ty.clone(), Ordering::is_gt),
    };
    a.run(state, vec![value, typed_key(key)?])
}

/// All values that are not NULL have the same key, so `wins` chooses between the first and the last.
fn by_arrival(a: &Aggregation, name: &str, wins: fn(Ordering) -> bool) -> Result<Typed> {
    let value = a.arg(0);
    let key = Typed::boolean(true).only_if(value.expr.clone().is_not_null());
    a.run_in_order(best(name, value.ty.clone(), wins), vec![value, key])
}

pub(super) fn bit_or<N: PrimInt + Value>(ty: Type) -> State {
    reduce::<N, N>("bit_or", ty, N::zero(), |a, b| (a | b, false))
}

fn register_bits<N: PrimInt + Value>(r: &mut Registry, ty: &str) {
    r.declare_aggregate(&format!("bit_and groupBitAnd({ty}) -> {ty}"), |a| {
        a.run(reduce::<N, N>("bit_and", a.arg(0).ty, !N::zero(), |a, b| (a & b, false)), vec![a.arg(0)])
    });
    r.declare_aggregate(&format!("bit_or groupBitOr({ty}) -> {ty}"), |a| {
        a.run(bit_or::<N>(a.arg(0).ty), vec![a.arg(0)])
    });
    r.declare_aggregate(&format!("bit_xor groupBitXor({ty}) -> {ty}"), |a| {
        a.run(reduce::<N, N>("bit_xor", a.arg(0).ty, N::zero(), |a, b| (a ^ b, false)), vec![a.arg(0)])
    });
}

/// Each value but the first comes after the delimiter of its own row.
pub(super) fn string_agg(a: &Aggregation) -> Result<Typed> {
    let (ty, a) = (a.args[0].ty.base(), a.where_known(&a.args[0]));
    let is_constant = a.args[1].constant().is_some();
    let args = if is_constant { vec![a.collect_one(a.arg(0))?, a.arg(1)] } else { a.collect(a.args.clone())? };
    let join = Function::new("join", move |c| {
        let delimiter = c.column::<Option<&[u8]>>(1).ok();
        let delimiters = c.column::<Vec<Option<&[u8]>>>(1).ok();
        let (values, ranges) = (c.column::<Vec<&[u8]>>(0)?, c.column::<Option<Range<usize>>>(0)?);
        let joined = |row: usize| {
            ranges.get(row)?;
            let (mut joined, own) = (Vec::new(), delimiters.as_ref().map(|delimiters| delimiters.get(row)));
            for (index, value) in values.get(row).into_iter().enumerate() {
                let before = own.as_ref().map_or_else(|| delimiter.as_ref()?.get(row), |own| own[index]);
                joined.extend(before.filter(|_| index > 0).unwrap_or_default());
                joined.extend(value);
                if let Err(error) = crate::call::check_value_bytes(joined.len()) {
                    return Some(Err(error));
                }
            }
            Some(Ok(joined))
        };
        match c.result_type() {
            Type::Bytea => c.map_rows(joined),
            _ => c.map_rows(|row| joined(row).map(|bytes| into_utf8(bytes?))),
        }
    });
    Ok(join.called_on_null().call(args, ty))
}

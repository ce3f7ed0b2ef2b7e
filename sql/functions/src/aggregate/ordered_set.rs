//! Aggregates with `WITHIN GROUP`: percentiles, the mode, and the rank of a hypothetical row.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, IntervalMonthDayNano};
use datafusion::logical_expr::Expr;
use drumlin_types::datetime::Interval;
use drumlin_types::{Result, Type, bail, canonical_key};
use itertools::Itertools;

use super::distinct::value_numbering;
use super::ordinals::ordinals;
use super::{Aggregation, SortKey, and};
use crate::array::{element_of, item_ordering, pick_lists};

use crate::registry::Body;
use crate::{Function, Kind, Registry, Typed, composite, is_distinct_from, operator, scalar};

pub(super) fn register(r: &mut Registry) {
    let mut declare = |signature: &str, build: fn(&Aggregation) -> Result<Typed>| {
        r.declare(signature, Kind::OrderedSet, Body::Aggregate(Arc::new(build)));
    };
    for ty in ["float8", "interval"] {
        declare(&format!("percentile_cont(float8, {ty}) -> {ty}"), percentile_cont);
        declare(&format!("percentile_cont(float8[], {ty}) -> {ty}[]"), percentile_cont);
    }
    declare("percentile_disc(float8, anyelement) -> anyelement", percentile_disc);
    declare("percentile_disc(float8[], anyelement) -> anyarray", percentile_disc);
    declare("mode(anyelement) -> anyelement", |a| {
        let values = a.where_known(&a.args[0]).collect_one(a.arg(0))?;
        scalar("arrayElementOrNull", [most_frequent(values, None, Typed::int8(1)), Typed::int4(1)])
    });

    declare("rank(variadic any) -> int8", |a| plus_one(before(a, false)?.count()?));
    declare("dense_rank(variadic any) -> int8", |a| {
        let row = composite::row(a.order_by.iter().map(|key| key.value.clone()).collect())?;
        plus_one(Aggregation { args: vec![row], ..before(a, false)?.distinct() }.count()?)
    });
    declare("percent_rank(variadic any) -> float8", |a| {
        ratio(before(a, false)?.count()?, scalar("greatest", [a.count_rows()?, Typed::int8(1)])?)
    });
    declare("cume_dist(variadic any) -> float8", |a| {
        ratio(plus_one(before(a, true)?.count()?)?, plus_one(a.count_rows()?)?)
    });
}

pub(super) fn checked_fraction(fraction: f64) -> Result<f64> {
    if !(0.0..=1.0).contains(&fraction) {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1");
    }
    Ok(fraction)
}

/// Computes percentiles for an array of fractions, or for one as an array of one.
pub(super) fn for_fractions(function: Function, values: Typed, fractions: Typed, ty: Type) -> Result<Typed> {
    if fractions.ty.element().is_some() {
        return Ok(function.call([values, fractions], Type::array(ty)));
    }
    let results = function.call([values, crate::array(vec![fractions])?], Type::array(ty));
    scalar("arrayElementOrNull", [results, Typed::int4(1)])
}

/// The two ranks around a fraction of `count` values, and how far it lies from the first to the second.
fn ranks_around(fraction: f64, count: usize) -> Result<(usize, usize, f64)> {
    let position = checked_fraction(fraction)? * (count - 1) as f64;
    Ok((position.floor() as usize, position.ceil() as usize, position - position.floor()))
}

/// Interpolated percentiles of [`known_values`] that are floats. Selection makes them linear in time.
pub(super) fn float_percentiles(ascending: bool) -> Function {
    // Integers in the order of the floats, with NaN last, compare faster. The mapping undoes itself.
    let flip = move |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    let direction = if ascending { 0 } else { -1 };
    let ordinal = move |value: f64| flip(if value.is_nan() { f64::NAN } else { value }.to_bits() as i64) ^ direction;
    let float = move |ordinal: i64| f64::from_bits(flip(ordinal ^ direction) as u64);
    Function::new(if ascending { "percentiles" } else { "percentiles_desc" }, move |c| {
        let items = c.items(0)?.as_primitive::<Float64Type>().values();
        c.map2(|rows: Range<usize>, fractions: Vec<Option<f64>>| {
            let mut values: Vec<i64> = items[rows].iter().map(|value| ordinal(*value)).collect();
            let count = Some(values.len()).filter(|count| *count > 0)?;
            let mut percentile = |fraction: f64| -> Result<f64> {
                let (low, high, part) = ranks_around(fraction, count)?;
                let (_, &mut first, after) = values.select_nth_unstable(low);
                let (first, second) = (float(first), after.iter().copied().min().filter(|_| high > low).map(float));
                Ok(second.map_or(first, |second| first + part * (second - first)))
            };
            Some(fractions.into_iter().map(|fraction| fraction.map(&mut percentile)).collect::<Vec<_>>())
        })
    })
}

fn percentile_cont(a: &Aggregation) -> Result<Typed> {
    let value = a.arg(1);
    if value.ty == Type::Double {
        let values = known_values(a, value)?;
        return for_fractions(float_percentiles(a.order_by[0].ascending), values, a.arg(0), Type::Double);
    }
    let function = Function::new("percentiles", |c| {
        c.map2(|values: Vec<IntervalMonthDayNano>, fractions: Vec<Option<f64>>| {
            let percentile = |fraction: f64| {
                let (low, high, part) = ranks_around(fraction, values.len())?;
                let [first, second] = [low, high].map(|rank| Interval::from_arrow(values[rank]));
                second.sub(first)?.mul(part)?.add(first)?.to_arrow()
            };
            fractions.into_iter().map(|fraction| fraction.map(percentile)).collect::<Vec<_>>()
        })
    });
    for_fractions(function, a.where_known(&value).collect_one(value)?, a.arg(0), Type::Interval)
}

fn percentile_disc(a: &Aggregation) -> Result<Typed> {
    let rank: Rank = |fraction, count| ((fraction * count).ceil() - 1.0).max(0.0);
    let function = match a.order_by[0].ascending {
        true => values_at("discrete_percentiles", rank),
        false => values_at("discrete_percentiles_desc", move |fraction, count| count - 1.0 - rank(fraction, count)),
    };
    for_fractions(function, known_values(a, a.arg(1))?, a.arg(0), a.arg(1).ty)
}

/// The values that are not NULL, in any order.
pub(super) fn known_values(a: &Aggregation, value: Typed) -> Result<Typed> {
    crate::cast::typed_key(value.clone())?;
    match super::values::fixed_width_values(&value.ty).filter(|_| !a.distinct) {
        Some(state) => a.run(state, vec![value]),
        None => a.ordered_by(Vec::new()).where_known(&value).collect_one(value),
    }
}

type Rank = fn(f64, f64) -> f64;

/// Picks from unsorted values the one with the `rank` that a fraction has among a count of them.
pub(super) fn values_at(name: &str, rank: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Function {
    Function::new(name, move |c| {
        let (values, fractions) = (c.column::<Range<usize>>(0)?, c.column::<Vec<Option<f64>>>(1)?);
        let (keys, order) = (ordinals(&canonical_key(c.items(0)?, &element_of(c.arg_type(0))?)?), item_ordering(c, 0)?);
        pick_lists(c, &[c.items(0)?], |row, out| {
            let mut items =
                values.get(row).map(|item| (keys.as_ref().map_or(0, |keys| keys[item]), item)).collect_vec();
            for fraction in fractions.get(row) {
                out.push(fraction.map(checked_fraction).transpose()?.map(|fraction| {
                    let rank = rank(fraction, items.len() as f64) as usize;
                    let (_, (_, item), _) = match keys {
                        Some(_) => items.select_nth_unstable_by_key(rank, |(key, _)| *key),
                        None => items.select_nth_unstable_by(rank, |a, b| order(a.1, b.1)),
                    };
                    (0, *item)
                }));
            }
            Ok(())
        })
    })
}

/// Up to `limit` of the values: the most frequent or heaviest first, and of equal ones the earliest.
pub(super) fn most_frequent(values: Typed, weights: Option<Typed>, limit: Typed) -> Typed {
    let ty = values.ty.clone();
    let function = Function::new("most_frequent", |c| {
        let (values, limit, weights) =
            (c.column::<Range<usize>>(0)?, c.column::<i64>(1)?, c.optional_column::<Vec<i64>>(2)?);
        let keys = [canonical_key(c.items(0)?, &element_of(c.arg_type(0))?)?];
        let mut numbers = Vec::new();
        value_numbering(keys[0].data_type())?.intern(&keys, &mut numbers)?;
        pick_lists(c, &[c.items(0)?], |row, out| {
            let weights = weights.as_ref().map(|weights| weights.get(row));
            let mut tallies = foldhash::HashMap::<usize, (Reverse<i64>, usize)>::default();
            for (place, item) in values.get(row).enumerate() {
                let (Reverse(tally), _) = tallies.entry(numbers[item]).or_insert((Reverse(0), item));
                *tally = tally.saturating_add(weights.as_ref().map_or(1, |weights| weights[place]));
            }
            let count = limit.get(row).clamp(0, tallies.len() as i64) as usize;
            out.extend(tallies.into_values().k_smallest(count).map(|(_, first)| Some((0, first))));
            Ok(())
        })
    });
    function.call([values, limit].into_iter().chain(weights).collect_vec(), ty)
}

fn plus_one(count: Typed) -> Result<Typed> {
    operator("+", [count, Typed::int8(1)])
}

fn ratio(part: Typed, whole: Typed) -> Result<Typed> {
    operator("/", [part.cast_to(&Type::Double)?, whole])
}

/// The aggregation over the rows that sort before the direct arguments, or also beside them.
fn before<'a>(a: &Aggregation<'a>, with_peers: bool) -> Result<Aggregation<'a>> {
    if a.args.len() != 2 * a.order_by.len() {
        bail!(
            UNDEFINED_FUNCTION,
            "the number of hypothetical direct arguments must match the number of ordering columns"
        );
    }
    let mut is_before: Expr = Typed::boolean(with_peers).expr;
    for (direct, SortKey { value, ascending, nulls_first }) in a.args.iter().zip(&a.order_by).rev() {
        let by_value = operator(if *ascending { "<" } else { ">" }, [value.clone(), direct.clone()])?.expr.is_true();
        let (first, second) = if *nulls_first { (value, direct) } else { (direct, value) };
        let by_null = first.expr.clone().is_null().and(second.expr.clone().is_not_null());
        is_before = by_value.or(by_null).or(is_distinct_from(value.clone(), direct.clone(), true)?.expr.and(is_before));
    }
    Ok(Aggregation { args: Vec::new(), filter: Some(and(a.filter.clone(), is_before)), ..a.clone() })
}

//! ClickHouse's aggregates. Those that it approximates (`uniq`, `quantile`, `topK`) are exact here.

use std::ops::Range;

use drumlin_types::{CastContext, Result, Type, bail};

use super::ordered_set::{checked_fraction, float_percentiles, for_fractions, known_values, most_frequent, values_at};
use super::standard::{by_key, string_agg, sum};
use super::{Aggregation, SortKey};
use crate::array::{equal_items, item_ordering, pick_lists};
use crate::conditional::{coalesce, or_zero};
use crate::{Function, Registry, Typed, cast, operator, scalar};

/// How many values `topK` gives unless it is told.
const TOP_K_DEFAULT: i64 = 10;

const UNIQ_UP_TO_DEFAULT: i64 = 5;

pub(super) fn register(r: &mut Registry) {
    r.declare_aggregate(
        "uniq uniqExact uniqCombined uniqCombined64 uniqHLL12 uniqTheta countDistinct approx_count_distinct(variadic any) -> int8",
        |a| a.distinct().count(),
    );
    for (name, is_min) in [("argMin min_by", true), ("argMax max_by", false)] {
        r.declare_aggregate(&format!("{name}(anyelement, any) -> anyelement"), move |a| {
            by_key(&a.where_known(&a.args[0]), a.arg(0), a.arg(1), is_min)
        });
    }
    r.declare_aggregate("avgWeighted(float8, float8) -> float8", |a| {
        let total = sum(a, operator("*", a.args.clone())?)?;
        scalar("divide", [total, sum(&a.where_known(&a.args[0]), a.arg(1))?])
    });
    r.declare_aggregate("uniqUpTo(variadic any) -> int8", |a| {
        let limit = parameter(a, &Type::BigInt)?.unwrap_or_else(|| Typed::int8(UNIQ_UP_TO_DEFAULT));
        scalar("least", [a.distinct().count()?, operator("+", [limit, Typed::int8(1)])?])
    });
    r.declare_aggregate("singleValueOrNull(anyelement) -> anyelement", |a| {
        let [least, greatest] = [true, false].map(|is_min| by_key(a, a.arg(0), a.arg(0), is_min));
        let least = least?;
        Ok(least.clone().only_if(operator("=", [least, greatest?])?.expr))
    });
    r.declare_aggregate("sumCount(float8) -> anytuple", |a| crate::row(vec![sum(a, a.arg(0))?, a.count()?]));
    r.declare_aggregate("sumCount(int8) -> anytuple", |a| crate::row(vec![sum(a, a.arg(0))?, a.count()?]));
    r.declare_aggregate("anyHeavy(anyelement) -> anyelement", |a| {
        scalar("arrayElementOrNull", [most_frequent(known_values(a, a.arg(0))?, None, Typed::int8(1)), Typed::int4(1)])
    });
    r.declare_aggregate("entropy(any) -> float8", |a| {
        let function = Function::new("entropy", |c| {
            let order = item_ordering(c, 0)?;
            c.map1(|items: Range<usize>| {
                let shares =
                    equal_items(items.clone(), &order).into_iter().map(|it| it.len() as f64 / items.len() as f64);
                shares.fold(0.0, |bits, share| bits - share * share.log2())
            })
        });
        Ok(function.call([known_values(a, a.arg(0))?], Type::Double))
    });
    r.declare_aggregate("groupArrayLast(anyelement) -> anyarray", |a| {
        let reversed = scalar("arrayReverse", [group_array(&Aggregation { parameters: Vec::new(), ..a.clone() })?])?;
        scalar("arrayReverse", [first_items(a, reversed)?])
    });
    r.declare_aggregate("groupConcat(text, text) -> text", |a| or_zero(string_agg(a)?));
    r.declare_aggregate("sumKahan(float8) -> float8", |a| sum(a, a.arg(0)));
    r.declare_aggregate("groupArray(anyelement) -> anyarray", group_array);
    r.declare_aggregate("groupUniqArray(anyelement) -> anyarray", |a| group_array(&a.distinct()));
    r.declare_aggregate("groupArraySorted(anyelement) -> anyarray", |a| group_array(&sorted(a)));
    r.declare_aggregate("groupConcat(text) -> text", |a| {
        let delimiter = parameter(a, &Type::Text)?.unwrap_or_else(|| Typed::text(""));
        or_zero(string_agg(&Aggregation { args: vec![a.arg(0), delimiter], ..a.clone() })?)
    });
    for signature in ["topK(anyelement) -> anyarray", "topKWeighted(anyelement, int8) -> anyarray"] {
        r.declare_aggregate(signature, |a| {
            let limit = parameter(a, &Type::BigInt)?.unwrap_or_else(|| Typed::int8(TOP_K_DEFAULT));
            let known = a.args.iter().fold(a.clone(), |known, arg| known.where_known(arg));
            let mut lists = known.collect(a.args.clone())?;
            or_zero(most_frequent(lists.remove(0), lists.pop(), limit).relabel(Type::list(a.arg(0).ty)))
        });
    }

    for (variant, types) in [
        ("", "float8"),
        ("TDigest", "float8"),
        ("BFloat16", "float8"),
        ("ExactInclusive", "float8"),
        ("Deterministic", "float8, any"),
    ] {
        declare_quantiles(r, variant, types, |a, levels| {
            let quantiles = for_fractions(float_percentiles(true), known_values(a, a.arg(0))?, levels, Type::Double)?;
            let no_values = match quantiles.ty {
                Type::Double => Typed::float8(f64::NAN),
                _ => crate::array(vec![Typed::float8(f64::NAN); a.parameters.len()])?,
            };
            coalesce(vec![quantiles, no_values])
        });
    }
    for variant in ["Exact", "ExactHigh", "Timing"] {
        declare_quantiles(r, variant, "anyelement", exact_quantiles);
    }
    for variant in ["ExactWeighted", "TimingWeighted", "TDigestWeighted"] {
        declare_quantiles(r, variant, "anyelement, int8", weighted_quantiles);
    }
    declare_quantiles(r, "ExactLow", "anyelement", |a, levels| {
        let rank = |level: f64, count: f64| (level * count - f64::from(level == 0.5) / 2.0).floor().min(count - 1.0);
        quantiles_at(a, levels, values_at("low_quantiles", rank))
    });
    for ty in ["date", "timestamp", "timestamptz"] {
        declare_quantiles(r, "", ty, exact_quantiles);
    }
}

pub(super) fn takes_parameters(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["windowfunnel", "uniqupto", "uniqcombined", "quantile", "topk", "grouparray", "groupuniqarray", "groupconcat"]
        .iter()
        .any(|stem| name.starts_with(stem))
}

/// What an aggregate with the suffix `If` gives when no row passes: NaN for a statistic, or else its type's default.
pub(super) fn or_default(name: &str, result: Typed) -> Result<Typed> {
    let name = name.to_ascii_lowercase();
    let starts_with = |stems: &[&str]| stems.iter().any(|stem| name.starts_with(stem));
    if starts_with(&["count", "uniq"]) {
        Ok(result)
    } else if starts_with(&["avg", "var", "stddev", "corr", "covar"]) && result.ty.is_number() {
        or_nan(result)
    } else {
        or_zero(result)
    }
}

fn or_nan(value: Typed) -> Result<Typed> {
    coalesce(vec![value, Typed::unknown("NaN")])
}

fn parameter(a: &Aggregation, ty: &Type) -> Result<Option<Typed>> {
    match &a.parameters[..] {
        [] => Ok(None),
        [only] => Ok(Some(cast(only.clone(), ty, CastContext::Assignment)?)),
        _ => bail!(SYNTAX_ERROR, "this aggregate takes at most one parameter"),
    }
}

fn sorted<'a>(a: &Aggregation<'a>) -> Aggregation<'a> {
    a.ordered_by(vec![SortKey { value: a.arg(0), ascending: true, nulls_first: false }])
}

fn group_array(a: &Aggregation) -> Result<Typed> {
    let values = or_zero(a.where_known(&a.args[0]).collect_one(a.arg(0))?.relabel(Type::list(a.arg(0).ty)))?;
    first_items(a, values)
}

/// As many of the values as the parameter says, if there is one.
fn first_items(a: &Aggregation, values: Typed) -> Result<Typed> {
    match parameter(a, &Type::BigInt)? {
        Some(limit) => scalar("arraySlice", [values, Typed::int8(1), limit]),
        None => Ok(values),
    }
}

/// Declares `quantile`, `quantiles` and `median` with one suffix. `build` gets a level, or an array of them.
fn declare_quantiles(r: &mut Registry, variant: &str, types: &str, build: fn(&Aggregation, Typed) -> Result<Typed>) {
    let ty = types.split(',').next().unwrap_or(types);
    r.declare_aggregate(&format!("quantile{variant} median{variant}({types}) -> {ty}"), move |a| {
        build(a, parameter(a, &Type::Double)?.unwrap_or_else(|| Typed::float8(0.5)))
    });
    r.declare_aggregate(&format!("quantiles{variant}({types}) -> anyarray"), move |a| {
        if a.parameters.is_empty() {
            bail!(SYNTAX_ERROR, "quantiles needs its levels, as in quantiles(0.5, 0.9)(x)");
        }
        let levels = a.parameters.iter().map(|level| cast(level.clone(), &Type::Double, CastContext::Implicit));
        build(a, crate::array(levels.collect::<Result<_>>()?)?)
    });
}

fn exact_quantiles(a: &Aggregation, levels: Typed) -> Result<Typed> {
    quantiles_at(a, levels, values_at("exact_quantiles", |level, count| (level * count).floor().min(count - 1.0)))
}

fn quantiles_at(a: &Aggregation, levels: Typed, function: Function) -> Result<Typed> {
    for_fractions(function, known_values(a, a.arg(0))?, levels, a.arg(0).ty)
}

/// The least value up to which the weights reach each level's share of their total.
fn weighted_quantiles(a: &Aggregation, levels: Typed) -> Result<Typed> {
    let mut lists = sorted(a).where_known(&a.args[0]).where_known(&a.args[1]).collect(a.args.clone())?;
    let is_many = levels.ty.element().is_some();
    lists.push(if is_many { levels } else { crate::array(vec![levels])? });
    let function = Function::new("weighted_quantiles", |c| {
        let (values, weights, levels) =
            (c.column::<Range<usize>>(0)?, c.column::<Vec<i64>>(1)?, c.column::<Vec<f64>>(2)?);
        pick_lists(c, &[c.items(0)?], |row, out| {
            let mut totals: Vec<f64> = weights.get(row).into_iter().map(|weight| weight.max(0) as f64).collect();
            (1..totals.len()).for_each(|at| totals[at] += totals[at - 1]);
            for level in levels.get(row) {
                let wanted = (checked_fraction(level)? * totals.last().unwrap_or(&0.0)).ceil();
                out.push(values.get(row).nth(totals.partition_point(|total| *total < wanted)).map(|item| (0, item)));
            }
            Ok(())
        })
    });
    let quantiles = function.call(lists, Type::array(a.arg(0).ty));
    if is_many { Ok(quantiles) } else { scalar("arrayElementOrNull", [quantiles, Typed::int4(1)]) }
}

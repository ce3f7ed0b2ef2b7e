//! ClickHouse's aggregates. Those that it approximates (`uniq`, `quantile`, `topK`) are exact here.

use drumlin_types::{CastContext, Result, Type, bail};

use super::ordered_set::{float_percentiles, for_fractions, known_values, most_frequent, values_at};
use super::standard::{by_key, string_agg, sum};
use super::{Aggregation, SortKey};
use crate::conditional::{coalesce, or_zero};
use crate::{Function, Registry, Typed, cast, operator, scalar};

/// How many values `topK` gives unless it is told.
const TOP_K_DEFAULT: i64 = 10;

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
    r.declare_aggregate("sumKahan(float8) -> float8", |a| sum(a, a.arg(0)));
    r.declare_aggregate("groupArray(anyelement) -> anyarray", group_array);
    r.declare_aggregate("groupUniqArray(anyelement) -> anyarray", |a| group_array(&a.distinct()));
    r.declare_aggregate("groupArraySorted(anyelement) -> anyarray", |a| group_array(&sorted(a)));
    r.declare_aggregate("groupConcat(text) -> text", |a| {
        let delimiter = parameter(a, &Type::Text)?.unwrap_or_else(|| Typed::text(""));
        or_zero(string_agg(&Aggregation { args: vec![a.arg(0), delimiter], ..a.clone() })?)
    });
    r.declare_aggregate("topK(anyelement) -> anyarray", |a| {
        let limit = parameter(a, &Type::BigInt)?.unwrap_or_else(|| Typed::int8(TOP_K_DEFAULT));
        let top = most_frequent(sorted(a).where_known(&a.args[0]).collect_one(a.arg(0))?, limit);
        or_zero(top.relabel(Type::list(a.arg(0).ty)))
    });

    for variant in ["", "TDigest", "BFloat16", "ExactInclusive"] {
        declare_quantiles(r, variant, "float8", |a, levels| {
            let quantiles = for_fractions(float_percentiles(true), a.collect_one(a.arg(0))?, levels, Type::Double)?;
            if quantiles.ty == Type::Double { or_nan(quantiles) } else { Ok(quantiles) }
        });
    }
    for variant in ["Exact", "ExactHigh", "Timing"] {
        declare_quantiles(r, variant, "anyelement", exact_quantiles);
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
    ["quantile", "topk", "grouparray", "groupuniqarray", "groupconcat"].iter().any(|stem| name.starts_with(stem))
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
    match parameter(a, &Type::BigInt)? {
        Some(limit) => scalar("arraySlice", [values, Typed::int8(1), limit]),
        None => Ok(values),
    }
}

/// Declares `quantile`, `quantiles` and `median` with one suffix. `build` gets a level, or an array of them.
fn declare_quantiles(r: &mut Registry, variant: &str, ty: &str, build: fn(&Aggregation, Typed) -> Result<Typed>) {
    r.declare_aggregate(&format!("quantile{variant} median{variant}({ty}) -> {ty}"), move |a| {
        build(a, parameter(a, &Type::Double)?.unwrap_or_else(|| Typed::float8(0.5)))
    });
    r.declare_aggregate(&format!("quantiles{variant}({ty}) -> anyarray"), move |a| {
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

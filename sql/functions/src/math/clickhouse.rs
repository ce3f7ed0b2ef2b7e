//! ClickHouse's functions on numbers and vectors that PostgreSQL has no twin of.

use drumlin_types::{Result, Type, bail};

use crate::{Registry, Typed, operator, scalar, unpack};

const DURATIONS: [i32; 16] = [0, 1, 10, 30, 60, 120, 180, 240, 300, 600, 1200, 1800, 3600, 7200, 18_000, 36_000];

pub(super) fn register(r: &mut Registry) {
    r.rewrite("roundBankers(float8, int4 = 0) -> float8", |args| scalar("round", args));
    r.rewrite("roundDown(anyelement, anyarray) -> anyelement", |args| {
        let [value, steps] = unpack(args)?;
        let steps = scalar("arraySort", [steps])?;
        let place = scalar("width_bucket", [value.clone(), steps.clone()])?;
        let step = scalar("arrayElement", [steps, scalar("greatest", [place, Typed::int4(1)])?])?;
        Ok(step.only_if(value.expr.is_not_null()))
    });
    r.function("roundDuration(float8) -> int4", |c| {
        c.map1(|value: f64| DURATIONS.into_iter().rfind(|step| f64::from(*step) <= value).unwrap_or(0))
    });

    r.function("roundToExp2(int8) -> int8", |c| {
        c.map1(|value: i64| value.checked_ilog2().map_or(0, |bits| 1i64 << bits))
    });
    for (name, base) in [("intExp2", 2u64), ("intExp10", 10)] {
        r.function(&format!("{name}(int4) -> UInt64"), move |c| {
            c.map1(|power: i32| u32::try_from(power).map_or(0, |power| base.saturating_pow(power)))
        });
    }
    r.function("max2(float8, float8) -> float8", |c| c.map2(f64::max));
    r.function("min2(float8, float8) -> float8", |c| c.map2(f64::min));
    r.rewrite("clamp(any, any, any) -> any", |args| {
        let [value, min, max] = unpack(args)?;
        let is_known = value.expr.clone().is_not_null();
        Ok(scalar("least", [scalar("greatest", [value, min])?, max])?.only_if(is_known))
    });
    r.rewrite("widthBucket(float8, float8, float8, int4) -> int4", |args| scalar("width_bucket", args));
    r.rewrite("bitHammingDistance(any, any) -> UInt8", |args| scalar("bitCount", [scalar("bitXor", args)?]));
    r.rewrite("isZeroOrNull(any) -> bool", |mut args| {
        Ok(Typed::new(operator("=", [args.remove(0), Typed::int4(0)])?.expr.is_not_false(), Type::Bool))
    });
    r.rewrite("xor(any, variadic any) -> bool", |args| {
        let conditions = args.into_iter().map(Typed::into_condition).collect::<Result<Vec<_>>>()?;
        Ok(conditions
            .into_iter()
            .reduce(|a, b| a.not_eq(b))
            .map_or(Typed::boolean(false), |it| Typed::new(it, Type::Bool)))
    });
    register_vectors(r);
}

fn register_vectors(r: &mut Registry) {
    fn total(a: &[f64], b: &[f64], term: fn(f64, f64) -> f64) -> f64 {
        a.iter().zip(b).map(|(a, b)| term(*a, *b)).sum()
    }
    fn dot(a: &[f64], b: &[f64]) -> f64 {
        total(a, b, |a, b| a * b)
    }
    type Measure = fn(&[f64], &[f64]) -> f64;
    let measures: [(&str, Measure); 4] = [
        ("dotProduct arrayDotProduct", dot),
        ("L1Distance", |a, b| total(a, b, |a, b| (a - b).abs())),
        ("L2Distance", |a, b| total(a, b, |a, b| (a - b) * (a - b)).sqrt()),
        ("cosineDistance", |a, b| 1.0 - dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()),
    ];
    for (names, measure) in measures {
        r.function(&format!("{names}(float8[], float8[]) -> float8"), move |c| {
            c.map2(|a: Vec<f64>, b: Vec<f64>| -> Result<f64> {
                if a.len() != b.len() {
                    bail!(ARRAY_SUBSCRIPT_ERROR, "the vectors must have equal lengths");
                }
                Ok(measure(&a, &b))
            })
        });
    }
    r.function("L2Norm(float8[]) -> float8", |c| c.map1(|a: Vec<f64>| dot(&a, &a).sqrt()));
    r.function("arrayProduct(float8[]) -> float8", |c| {
        c.map1(|a: Vec<f64>| a.into_iter().reduce(|product, item| product * item).unwrap_or(0.0))
    });
}

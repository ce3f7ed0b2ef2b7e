//! Random numbers.

use std::f64::consts::TAU;

use drumlin_types::numeric::Numeric;
use drumlin_types::{Result, bail};
use rand::distr::uniform::SampleUniform;

use crate::Registry;

pub(super) fn register(r: &mut Registry) {
    r.function("random randCanonical() -> float8", |c| c.map_rows(|_| rand::random::<f64>())).volatile();
    r.function("random(min int4, max int4) -> int4", |c| c.map2(between::<i32>)).volatile();
    r.function("random(min int8, max int8) -> int8", |c| c.map2(between::<i64>)).volatile();
    r.function("random(min numeric, max numeric) -> numeric", |c| c.map2(numeric_between)).volatile();
    r.function("random_normal randNormal(mean float8 = 0, stddev float8 = 1) -> float8", |c| c.map2(normal)).volatile();
    r.function("randUniform(float8, float8) -> float8", |c| c.map2(uniform)).volatile();
    // ClickHouse's take an argument only to tell calls apart.
    r.function("rand rand32(any = 0) -> UInt32", |c| c.map_rows(|_| i64::from(rand::random::<u32>()))).volatile();
    r.function("rand64(any = 0) -> UInt64", |c| c.map_rows(|_| rand::random::<u64>())).volatile();
}

fn between<T: SampleUniform + PartialOrd>(min: T, max: T) -> Result<T> {
    if min > max {
        bail!(INVALID_PARAMETER_VALUE, "lower bound must be less than or equal to upper bound");
    }
    Ok(rand::random_range(min..=max))
}

fn numeric_between(min: Numeric, max: Numeric) -> Result<Numeric> {
    let scale = i8::try_from(min.scale().max(max.scale())).ok();
    match scale.and_then(|scale| Some((min.to_decimal(scale)?, max.to_decimal(scale)?, scale))) {
        Some((min, max, scale)) => Ok(Numeric::from_decimal(between(min, max)?, scale)),
        None => bail!(INVALID_PARAMETER_VALUE, "the bounds must be finite and have at most 38 digits"),
    }
}

fn uniform(min: f64, max: f64) -> f64 {
    min + (max - min) * rand::random::<f64>()
}

/// The Box-Muller transform.
fn normal(mean: f64, deviation: f64) -> f64 {
    mean + deviation * (-2.0 * (1.0 - rand::random::<f64>()).ln()).sqrt() * uniform(0.0, TAU).cos()
}

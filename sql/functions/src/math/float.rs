//! Functions on floats, with PostgreSQL's errors where C's give NaN or an infinity.

use std::f64::consts::{E, PI};

use drumlin_types::{Error, Result, Type, bail, error};

use super::numeric::check_buckets;
use crate::Registry;
use crate::arithmetic::out_of_range;

type Unary = fn(f64) -> f64;

/// Functions that have a result for every argument.
const TOTAL: [(&str, Unary); 15] = [
    ("erf", libm::erf),
    ("erfc", libm::erfc),
    ("cbrt ||/", f64::cbrt),
    ("sign", |x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0))),
    ("atan", f64::atan),
    ("atand", |x| x.atan() / 1f64.atan() * 45.0),
    ("sinh", f64::sinh),
    ("cosh", f64::cosh),
    ("tanh", f64::tanh),
    ("asinh", f64::asinh),
    ("log2", f64::log2),
    ("log1p", f64::ln_1p),
    ("exp2", f64::exp2),
    ("exp10", |x| 10f64.powf(x)),
    ("sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
];

/// Functions that give NaN for an argument outside their domain.
const PARTIAL: [(&str, Unary); 14] = [
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
    ("cot", |x| 1.0 / x.tan()),
    ("asin", f64::asin),
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("atanh", f64::atanh),
    ("sind", sine_of_degrees),
    ("cosd", cosine_of_degrees),
    ("tand", |x| sine_of_degrees(x) / cosine_of_degrees(x) / tangent_of_45() + 0.0),
    ("cotd", |x| cosine_of_degrees(x) / sine_of_degrees(x) * tangent_of_45() + 0.0),
    ("asind", arcsine_in_degrees),
    ("acosd", |x| if x > 0.5 { x.acos() / 0.5f64.acos() * 60.0 } else { 90.0 - arcsine_in_degrees(x) }),
];

pub(super) fn register(r: &mut Registry) {
    for (names, compute) in TOTAL {
        r.function(&format!("{names}(float8) -> float8"), move |c| c.map1(compute));
    }
    for (names, compute) in PARTIAL {
        r.function(&format!("{names}(float8) -> float8"), move |c| {
            c.map1(|x: f64| match compute(x) {
                result if result.is_nan() && !x.is_nan() => {
                    Err(error!(NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range"))
                }
                result => Ok(result),
            })
        });
    }
    for (name, convert) in [("degrees", (|x| x / (PI / 180.0)) as Unary), ("radians", |x| x * (PI / 180.0))] {
        r.function(&format!("{name}(float8) -> float8"), move |c| {
            c.map1(|x: f64| within_range(convert(x), x.is_finite() && x != 0.0))
        });
    }
    r.function("gamma tgamma(float8) -> float8", |c| {
        c.map1(|x: f64| match libm::tgamma(x) {
            result if result.is_nan() && !x.is_nan() => Err(out_of_range(&Type::Double)),
            result => within_range(result, x.is_finite()),
        })
    });
    r.function("lgamma(float8) -> float8", |c| {
        c.map1(|x: f64| {
            Some(libm::lgamma(x))
                .filter(|it| it.is_finite() || !x.is_finite())
                .ok_or_else(|| out_of_range(&Type::Double))
        })
    });
    r.function("pi() -> float8", |c| c.map_rows(|_| PI));
    r.function("e() -> float8", |c| c.map_rows(|_| E));
    r.function("sqrt |/(float8) -> float8", |c| {
        c.map1(|x: f64| match x < 0.0 {
            true => Err(error!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "cannot take square root of a negative number")),
            false => Ok(x.sqrt()),
        })
    });
    r.function("exp(float8) -> float8", |c| c.map1(|x: f64| within_range(x.exp(), x.is_finite())));
    r.function("ln(float8) -> float8", |c| c.map1(|x: f64| positive(x).map(f64::ln)));
    r.function("log log10(float8) -> float8", |c| c.map1(|x: f64| positive(x).map(f64::log10)));
    r.function("^ power pow(float8, float8) -> float8", |c| c.map2(power));
    r.function("atan2(float8, float8) -> float8", |c| c.map2(f64::atan2));
    r.function("atan2d(float8, float8) -> float8", |c| c.map2(|y: f64, x: f64| y.atan2(x) / 1f64.atan() * 45.0));
    r.function("hypot(float8, float8) -> float8", |c| c.map2(f64::hypot));
    r.function("width_bucket(float8, float8, float8, int4) -> int4", |c| c.map4(width_bucket));
    r.function("isNaN(float8) -> bool", |c| c.map1(f64::is_nan));
    r.function("isFinite(float8) -> bool", |c| c.map1(f64::is_finite));
    r.function("isInfinite(float8) -> bool", |c| c.map1(f64::is_infinite));
    r.function("ifNotFinite(float8, float8) -> float8", |c| {
        c.map2(|x: f64, other: f64| if x.is_finite() { x } else { other })
    });
}

fn logarithm_error(of_what: &str) -> Error {
    error!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of {of_what}")
}

fn positive(x: f64) -> Result<f64> {
    match x {
        0.0 => Err(logarithm_error("zero")),
        ..0.0 => Err(logarithm_error("a negative number")),
        _ => Ok(x),
    }
}

/// With `must_be_ordinary`, a result that is infinite or zero has left the range of floats.
fn within_range(result: f64, must_be_ordinary: bool) -> Result<f64> {
    match result {
        _ if must_be_ordinary && result.is_infinite() => Err(out_of_range(&Type::Double)),
        0.0 if must_be_ordinary => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow"),
        _ => Ok(result),
    }
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    if base == 0.0 && exponent < 0.0 {
        bail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "zero raised to a negative power is undefined");
    }
    if base < 0.0 && exponent.floor() < exponent {
        bail!(
            INVALID_ARGUMENT_FOR_POWER_FUNCTION,
            "a negative number raised to a non-integer power yields a complex result"
        );
    }
    within_range(base.powf(exponent), base.is_finite() && exponent.is_finite() && base != 0.0)
}

fn width_bucket(value: f64, start: f64, end: f64, count: i32) -> Result<i32> {
    check_buckets(
        count,
        value.is_nan() || start.is_nan() || end.is_nan(),
        start.is_finite() && end.is_finite(),
        start == end,
    )?;
    let (value, start, end) = if start < end { (value, start, end) } else { (-value, -start, -end) };
    if value >= end {
        return count.checked_add(1).ok_or_else(|| out_of_range(&Type::Integer));
    }
    // Halving keeps the differences finite.
    let share = (value / 2.0 - start / 2.0) / (end / 2.0 - start / 2.0);
    Ok(if value < start { 0 } else { ((f64::from(count) * share) as i32).min(count - 1) + 1 })
}

/// The functions of degrees are scaled so that 0, 30, 60 and 90 degrees give exact results.
fn sine_up_to_90(degrees: f64) -> f64 {
    let sine = |degrees: f64| (degrees * (PI / 180.0)).sin();
    let one_less_cosine = |degrees: f64| 1.0 - (degrees * (PI / 180.0)).cos();
    if degrees <= 30.0 {
        sine(degrees) / sine(30.0) / 2.0
    } else {
        1.0 - one_less_cosine(90.0 - degrees) / one_less_cosine(60.0) / 2.0
    }
}

fn sine_of_degrees(degrees: f64) -> f64 {
    let turn = degrees.abs() % 360.0;
    let half_turn = if turn > 180.0 { 360.0 - turn } else { turn };
    let magnitude = sine_up_to_90(half_turn.min(180.0 - half_turn));
    if degrees.is_sign_negative() != (turn > 180.0) { -magnitude } else { magnitude }
}

fn cosine_of_degrees(degrees: f64) -> f64 {
    let turn = degrees.abs() % 360.0;
    sine_of_degrees(90.0 - turn.min(360.0 - turn))
}

fn tangent_of_45() -> f64 {
    sine_of_degrees(45.0) / cosine_of_degrees(45.0)
}

fn arcsine_in_degrees(x: f64) -> f64 {
    let size = x.abs();
    (if size <= 0.5 { size.asin() / 0.5f64.asin() * 30.0 } else { 90.0 - size.acos() / 0.5f64.acos() * 60.0 })
        .copysign(x)
}

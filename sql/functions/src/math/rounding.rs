//! `round`, `trunc`, `floor` and `ceil`.

use drumlin_types::numeric::Numeric;
use drumlin_types::{Result, Type};

use super::numeric::{Shape, narrowed};
use crate::{Function, Registry, Typed, unpack};

#[derive(Clone, Copy)]
struct Rounding {
    names: &'static str,
    numeric: fn(&Numeric, i32) -> Numeric,
    float: fn(f64) -> f64,
}

const ROUNDINGS: [Rounding; 4] = [
    Rounding { names: "round", numeric: Numeric::round, float: f64::round_ties_even },
    Rounding { names: "trunc truncate", numeric: Numeric::trunc, float: f64::trunc },
    Rounding { names: "floor", numeric: Numeric::floor, float: f64::floor },
    Rounding { names: "ceil ceiling", numeric: Numeric::ceil, float: f64::ceil },
];

pub(super) fn register(r: &mut Registry) {
    for rounding @ Rounding { names, float, .. } in ROUNDINGS {
        r.function(&format!("{names}(float8) -> float8"), move |c| c.map1(float)).monotonic();
        r.rewrite(&format!("{names}(numeric) -> numeric"), move |mut args| {
            let bucket = (names == "floor").then(|| crate::datetime::floor_of_epoch(&args[0])).flatten();
            Ok(bucket.unwrap_or_else(|| rounding.bind(args.remove(0), Typed::int4(0))))
        })
        .keep_decimals();
        // Floats to a number of places are ClickHouse's. Integers are listed so that they go on becoming numerics.
        for ty in ["numeric", "int2", "int4", "int8"] {
            r.rewrite(&format!("{names}({ty}, int4) -> numeric"), move |args| -> Result<Typed> {
                let [value, places] = unpack(args)?;
                Ok(rounding.bind(if value.ty.is_integer() { narrowed(value)? } else { value }, places))
            })
            .keep_decimals();
        }
        r.function(&format!("{names}(float8, int4) -> float8"), move |c| {
            c.map2(|value: f64, places: i32| to_places(value, places, float))
        });
    }
}

impl Rounding {
    fn bind(self, value: Typed, places: Typed) -> Typed {
        let name = self.names.split(' ').next().unwrap_or(self.names);
        let scale = places.constant_integer().and_then(|places| i8::try_from(places).ok());
        let shape = value.ty.as_decimal().and_then(|_| Shape::of(&value));
        // Rounding up may add a digit.
        let decimal = shape.zip(scale.filter(|scale| *scale >= 0));
        match decimal
            .and_then(|(shape, scale)| Some((Shape { whole: shape.whole + 1, scale: scale.into() }.decimal()?, scale)))
        {
            Some((ty, scale)) => {
                let round = move |value: Numeric| (self.numeric)(&value, scale.into()).to_decimal(scale);
                Function::new(name, move |c| c.map1(round)).monotonic().call([value, places], ty)
            }
            None => {
                let round = move |value: Numeric, places: i32| (self.numeric)(&value, places);
                Function::new(name, move |c| c.map2(round)).call([value, places], Type::NUMERIC)
            }
        }
    }
}

fn to_places(value: f64, places: i32, round: fn(f64) -> f64) -> f64 {
    let factor = 10f64.powi(places.saturating_abs());
    let rounded = if places >= 0 { round(value * factor) / factor } else { round(value / factor) * factor };
    match rounded {
        _ if rounded.is_finite() || !value.is_finite() => rounded,
        _ if places >= 0 => value,
        _ => 0.0,
    }
}

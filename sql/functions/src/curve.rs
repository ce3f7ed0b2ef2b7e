//! Positions along space-filling curves, with ClickHouse's values.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray, UInt64Array};
use drumlin_types::{Result, Type, bail, record_fields};

use crate::aggregate::data_types;
use crate::arithmetic::{Wide, widen};
use crate::resolve::undefined;
use crate::{Function, Registry, Typed, unpack};

struct Curve {
    name: &'static str,
    dimensions_max: usize,
    encode: fn(&[u64]) -> u64,
    /// One coordinate, given a position, the number of dimensions and which of them is wanted.
    decode: fn(u64, usize, usize) -> u64,
}

static CURVES: [Curve; 2] = [
    Curve { name: "morton", dimensions_max: 8, encode: morton_encode, decode: morton_decode },
    Curve { name: "hilbert", dimensions_max: 2, encode: hilbert_encode, decode: hilbert_decode },
];

pub(crate) fn register(r: &mut Registry) {
    for curve in &CURVES {
        r.rewrite(&format!("{}Encode(variadic any) -> UInt64", curve.name), |args| encode(curve, args));
        r.rewrite(&format!("{}Decode(int4, any) -> anytuple", curve.name), |args| decode(curve, args));
    }
}

fn integers(name: &str, args: Vec<Typed>) -> Result<Vec<Typed>> {
    if !args.iter().all(|arg| arg.ty.is_integer()) {
        return Err(undefined(name, &args.into_iter().map(|arg| arg.ty).collect::<Vec<_>>()));
    }
    args.into_iter().map(widen).collect()
}

fn unsigned(Wide(value): Wide) -> Result<u64> {
    u64::try_from(value).or_else(|_| bail!(NUMERIC_VALUE_OUT_OF_RANGE, "the coordinates of a curve cannot be negative"))
}

fn encode(curve: &'static Curve, args: Vec<Typed>) -> Result<Typed> {
    let name = format!("{}Encode", curve.name);
    if args.len() > curve.dimensions_max {
        bail!(UNDEFINED_FUNCTION, "{name} takes at most {} arguments", curve.dimensions_max);
    }
    let function = Function::new(&name, |c| {
        let (columns, mut point) = (c.columns::<Wide>(0)?, vec![0; c.arity()]);
        c.map_rows(|row| {
            for (coordinate, column) in point.iter_mut().zip(&columns) {
                *coordinate = unsigned(column.get(row))?;
            }
            Ok((curve.encode)(&point))
        })
    });
    Ok(function.call(integers(&name, args)?, Type::UInt64))
}

fn decode(curve: &'static Curve, args: Vec<Typed>) -> Result<Typed> {
    let ([count, position], name) = (unpack(args)?, format!("{}Decode", curve.name));
    let Some(count) =
        count.constant_integer().map(|it| it as usize).filter(|it| (1..=curve.dimensions_max).contains(it))
    else {
        bail!(
            INVALID_PARAMETER_VALUE,
            "{name} needs a constant number of dimensions from 1 to {}",
            curve.dimensions_max
        );
    };
    let function = Function::new(&format!("{name}{count}"), move |c| {
        let positions = c.column::<Wide>(0)?;
        let coordinates = |dimension| -> ArrayRef {
            let coordinate = |row| (curve.decode)(positions.get(row).0 as u64, count, dimension);
            Arc::new(UInt64Array::from_iter_values((0..c.rows()).map(coordinate)))
        };
        let columns: Vec<ArrayRef> = (0..count).map(coordinates).collect();
        Ok(Arc::new(StructArray::try_new(record_fields(data_types(&columns)), columns, c.nulls())?))
    });
    Ok(function.call(integers(&name, vec![position])?, Type::row(vec![Type::UInt64; count])))
}

/// Moves bit `i` of the low half to bit `2 * i`.
fn spread_bits(value: u64) -> u64 {
    let steps = [
        (16, 0x0000_FFFF_0000_FFFF),
        (8, 0x00FF_00FF_00FF_00FF),
        (4, 0x0F0F_0F0F_0F0F_0F0F),
        (2, 0x3333_3333_3333_3333),
        (1, 0x5555_5555_5555_5555),
    ];
    steps.into_iter().fold(value & 0xFFFF_FFFF, |value, (shift, mask)| (value | value << shift) & mask)
}

/// Interleaves the low `64 / dimensions` bits of each coordinate.
fn morton_encode(point: &[u64]) -> u64 {
    if let [x, y] = *point {
        return spread_bits(x) | spread_bits(y) << 1;
    }
    let count = point.len();
    (0..64 / count * count).fold(0, |position, bit| position | (point[bit % count] >> (bit / count) & 1) << bit)
}

fn morton_decode(position: u64, count: usize, dimension: usize) -> u64 {
    (0..64 / count).fold(0, |coordinate, bit| coordinate | (position >> (bit * count + dimension) & 1) << bit)
}

/// Turns a point so that the curve in its quadrant runs like the whole.
fn rotate(point: [u32; 2], quadrant: u64, size_mask: u32) -> [u32; 2] {
    let [x, y] = point;
    match quadrant {
        0 => [y, x],
        3 => [y ^ size_mask, x ^ size_mask],
        _ => point,
    }
}

/// A point that does not fit in 32 bits a coordinate is at 0.
fn hilbert_encode(point: &[u64]) -> u64 {
    let [x, y] = *point else { return point[0] };
    let (Ok(x), Ok(y)) = (u32::try_from(x), u32::try_from(y)) else { return 0 };
    let descend = |(position, [x, y]): (u64, [u32; 2]), level: u32| {
        let quadrant = u64::from((3 * (y >> level & 1)) ^ (x >> level & 1));
        (position << 2 | quadrant, rotate([x, y], quadrant, u32::MAX))
    };
    (0..32).rev().fold((0, [x, y]), descend).0
}

fn hilbert_decode(position: u64, count: usize, dimension: usize) -> u64 {
    let ascend = |point: [u32; 2], level: u32| {
        let quadrant = position >> (2 * level) & 3;
        let [x, y] = rotate(point, quadrant, (1 << level) - 1);
        [x | u32::from(matches!(quadrant, 1 | 2)) << level, y | u32::from(quadrant >= 2) << level]
    };
    if count == 1 { position } else { (0..32).fold([0, 0], ascend)[dimension].into() }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn decoding_undoes_encoding() {
        let mut rng = StdRng::seed_from_u64(1);
        for curve in &CURVES {
            for count in (1..=curve.dimensions_max).cycle().take(200) {
                let point: Vec<u64> = (0..count).map(|_| rng.random::<u64>() >> (64 - 64 / count)).collect();
                let decoded: Vec<u64> =
                    (0..count).map(|axis| (curve.decode)((curve.encode)(&point), count, axis)).collect();
                assert_eq!(decoded, point, "{}", curve.name);
            }
        }
    }
}

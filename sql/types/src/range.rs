//! Ranges. The bounds of every kind are held as numerics, so that one implementation serves them all.

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::codec::integer_out_of_range;
use crate::datetime::{checked_date, is_finite_date};
use crate::numeric::{Numeric, NumericBuilder, NumericColumn, without_scale};
use crate::{Result, Type, bail};

/// The stored form ends with the two bounds' scales, and the place where the upper bound begins.
const TRAILER_BYTES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RangeKind {
    Integer,
    BigInt,
    Numeric,
    Date,
    Timestamp,
    TimestampTz,
}

impl RangeKind {
    pub const ALL: [RangeKind; 6] =
        [Self::Integer, Self::BigInt, Self::Numeric, Self::Date, Self::Timestamp, Self::TimestampTz];

    /// The type of the bounds.
    pub fn subtype(self) -> Type {
        match self {
            Self::Integer => Type::Integer,
            Self::BigInt => Type::BigInt,
            Self::Numeric => Type::NUMERIC,
            Self::Date => Type::Date,
            Self::Timestamp => Type::TIMESTAMP,
            Self::TimestampTz => Type::TIMESTAMPTZ,
        }
    }

    /// Values of the subtype, as the numbers that a range holds.
    pub fn numbers(self, values: &ArrayRef) -> Result<Vec<Option<Numeric>>> {
        let values = if self == Self::Numeric { values.clone() } else { cast(values, &DataType::Int64)? };
        Ok(NumericColumn::new(&values)?.iter().collect())
    }

    /// The inverse of [`RangeKind::numbers`].
    pub fn values(self, numbers: impl Iterator<Item = Option<Numeric>>) -> Result<ArrayRef> {
        if self == Self::Numeric {
            return NumericBuilder::collect(None, numbers);
        }
        let integers: Int64Array = numbers.map(|number| number?.to_decimal(0)?.try_into().ok()).collect();
        Ok(cast(&integers, &self.subtype().arrow())?)
    }

    /// Where values can be counted, the edge after one is written as the edge before the next.
    fn canonical(self, edge: Edge) -> Result<Edge> {
        let Edge::At(number, Side::After) = &edge else { return Ok(edge) };
        let value = number.to_decimal(0).unwrap_or_default();
        match self {
            Self::Integer | Self::BigInt if self.subtype().integer_range().is_some_and(|(_, max)| value == max) => {
                return Err(integer_out_of_range(&self.subtype()));
            }
            Self::Integer | Self::BigInt => {}
            Self::Date if is_finite_date(value as i32) => _ = checked_date(value as i64 + 1)?,
            _ => return Ok(edge),
        }
        Ok(Edge::At((value + 1).into(), Side::Before))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Before,
    After,
}

/// A place between values.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edge {
    BelowAll,
    At(Numeric, Side),
    AboveAll,
}

impl Edge {
    pub fn value(&self) -> Option<Numeric> {
        if let Edge::At(value, _) = self { Some(value.clone()) } else { None }
    }

    /// Appends bytes that sort as edges do, and gives the scale that they leave out.
    fn encode(&self, out: &mut Vec<u8>) -> u16 {
        match self {
            Edge::BelowAll => out.push(0),
            Edge::At(value, side) => out.extend([&[1], without_scale(&value.to_bytes()), &[*side as u8]].concat()),
            Edge::AboveAll => out.push(2),
        }
        self.value().map_or(0, |value| value.scale() as u16)
    }

    fn decode(stored: &[u8], scale: &[u8]) -> Edge {
        match stored {
            [1, value @ .., side] => {
                Edge::At(Numeric::decode(&[value, scale].concat()), if *side == 0 { Side::Before } else { Side::After })
            }
            [2] => Edge::AboveAll,
            _ => Edge::BelowAll,
        }
    }
}

/// The values between two edges.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range {
    pub start: Edge,
    pub end: Edge,
}

impl Range {
    pub const EMPTY: Range = Range { start: Edge::BelowAll, end: Edge::BelowAll };

    pub fn between(start: Edge, end: Edge) -> Range {
        if start < end { Range { start, end } } else { Range::EMPTY }
    }

    /// From two bounds, which are `None` where there is none, and whether each is included.
    pub fn new(kind: RangeKind, [lower, upper]: [Option<Numeric>; 2], included: [bool; 2]) -> Result<Range> {
        if lower.is_some() && upper.is_some() && lower > upper {
            bail!(DATA_EXCEPTION, "range lower bound must be less than or equal to range upper bound");
        }
        let start =
            lower.map_or(Edge::BelowAll, |it| Edge::At(it, if included[0] { Side::Before } else { Side::After }));
        let end = upper.map_or(Edge::AboveAll, |it| Edge::At(it, if included[1] { Side::After } else { Side::Before }));
        let Range { start, end } = Range::between(start, end);
        Ok(Range::between(kind.canonical(start)?, kind.canonical(end)?))
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Whether the lower and the upper bound belong to the range.
    pub fn included(&self) -> [bool; 2] {
        [matches!(self.start, Edge::At(_, Side::Before)), matches!(self.end, Edge::At(_, Side::After))]
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let start_scale = self.start.encode(&mut out);
        let split = out.len() as u32;
        let end_scale = self.end.encode(&mut out);
        out.extend([start_scale.to_be_bytes(), end_scale.to_be_bytes()].as_flattened());
        out.extend(split.to_be_bytes());
        out
    }

    /// Reads the stored form. Bytes that are not one, such as those under a NULL, give the empty range.
    pub fn decode(stored: &[u8]) -> Range {
        let decoded = stored.split_last_chunk::<TRAILER_BYTES>().and_then(|(edges, trailer)| {
            let (start, end) = edges.split_at_checked(u32::from_be_bytes(*trailer.last_chunk()?) as usize)?;
            Some(Range::between(Edge::decode(start, &trailer[..2]), Edge::decode(end, &trailer[2..4])))
        });
        decoded.unwrap_or(Range::EMPTY)
    }
}

/// The part of a stored range that equal ranges share, and that sorts as they do.
pub(crate) fn without_trailer(stored: &[u8]) -> &[u8] {
    &stored[..stored.len().saturating_sub(TRAILER_BYTES)]
}

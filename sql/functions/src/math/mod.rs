//! Arithmetic on numerics, and the mathematical functions of all number types.

mod clickhouse;
mod float;
mod numeric;
mod picture;
mod random;
mod rounding;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{DataType, Decimal128Type};
use drumlin_types::Result;
use drumlin_types::numeric::{Numeric, NumericBuilder};
pub(crate) use numeric::narrowed;
pub(crate) use picture::ordinal_suffix;

use crate::{Input, Output, Registry};

pub(crate) fn register(r: &mut Registry) {
    clickhouse::register(r);
    float::register(r);
    numeric::register(r);
    picture::register(r);
    random::register(r);
    rounding::register(r);
}

/// The two Arrow forms of numerics.
#[derive(Clone, Copy)]
pub enum NumericValues<'a> {
    Decimal(&'a [i128], i8),
    Arbitrary(&'a BinaryViewArray),
}

impl<'a> Input<'a> for Numeric {
    type Values = NumericValues<'a>;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        let decimals = array
            .as_primitive_opt::<Decimal128Type>()
            .map(|array| NumericValues::Decimal(array.values(), array.scale()));
        decimals.or_else(|| array.as_binary_view_opt().map(NumericValues::Arbitrary))
    }

    #[inline]
    fn get(values: Self::Values, row: usize) -> Self {
        match values {
            NumericValues::Decimal(units, scale) => Numeric::from_decimal(units[row], scale),
            NumericValues::Arbitrary(array) => Numeric::decode(array.value(row)),
        }
    }
}

/// For results of type `numeric` without a size.
impl Output for Numeric {
    type Builder = NumericBuilder;

    fn builder(rows: usize) -> Self::Builder {
        NumericBuilder::new(None, rows)
    }

    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        builder.push(&self)
    }

    fn push_null(builder: &mut Self::Builder) {
        builder.push_null();
    }

    fn finish(mut builder: Self::Builder, _: &DataType) -> Result<ArrayRef> {
        Ok(builder.finish())
    }
}

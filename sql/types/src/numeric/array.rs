//! Columns of numerics, whichever Arrow form carries them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, Decimal128Array, Decimal128Builder};
use arrow::datatypes::DataType;

use super::{Numeric, field_overflow};
use crate::{NumericSize, Result, Type, bail};

/// Reads a column of numerics or integers as [`Numeric`] values.
#[derive(Debug, Clone)]
pub enum NumericColumn {
    Decimal(Decimal128Array),
    Arbitrary(BinaryViewArray),
}

impl NumericColumn {
    pub fn new(array: &dyn Array) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::BinaryView => Self::Arbitrary(array.as_binary_view().clone()),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive().clone()),
            _ => Self::Decimal(arrow::compute::cast(array, &DataType::Decimal128(38, 0))?.as_primitive().clone()),
        })
    }

    /// The value of a row that is not NULL.
    #[inline]
    pub fn value(&self, row: usize) -> Numeric {
        match self {
            Self::Decimal(array) => Numeric::from_decimal(array.value(row), array.scale()),
            Self::Arbitrary(array) => Numeric::decode(array.value(row)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Option<Numeric>> {
        let array: &dyn Array = match self {
            Self::Decimal(array) => array,
            Self::Arbitrary(array) => array,
        };
        (0..array.len()).map(move |row| array.is_valid(row).then(|| self.value(row)))
    }
}

/// Builds a column of a numeric type, rounding each value to its declared size.
#[derive(Debug)]
pub struct NumericBuilder(Target);

#[derive(Debug)]
enum Target {
    Decimal { builder: Decimal128Builder, size: NumericSize, limit: u128 },
    Arbitrary { builder: BinaryViewBuilder, size: Option<NumericSize>, scratch: Vec<u8> },
}

impl NumericBuilder {
    pub fn new(size: Option<NumericSize>, rows: usize) -> Self {
        let ty = Type::Numeric(size);
        Self(match size.filter(|_| ty.as_decimal().is_some()) {
            Some(size) => Target::Decimal {
                builder: Decimal128Builder::with_capacity(rows).with_data_type(ty.arrow()),
                size,
                limit: 10u128.pow(size.precision.into()),
            },
            None => Target::Arbitrary { builder: BinaryViewBuilder::with_capacity(rows), size, scratch: Vec::new() },
        })
    }

    pub fn push(&mut self, value: &Numeric) -> Result<()> {
        match &mut self.0 {
            Target::Decimal { builder, size, limit } => match value.to_decimal(size.scale as i8) {
                Some(units) if units.unsigned_abs() < *limit => builder.append_value(units),
                _ if value.is_nan() => bail!(FEATURE_NOT_SUPPORTED, "{} cannot hold NaN", Type::Numeric(Some(*size))),
                _ => return Err(field_overflow(*size)),
            },
            Target::Arbitrary { builder, size, scratch } => {
                scratch.clear();
                match size {
                    Some(size) => value.fit(*size)?.encode(scratch),
                    None => value.encode(scratch),
                }
                builder.append_value(scratch);
            }
        }
        Ok(())
    }

    pub fn push_null(&mut self) {
        match &mut self.0 {
            Target::Decimal { builder, .. } => builder.append_null(),
            Target::Arbitrary { builder, .. } => builder.append_null(),
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        match &mut self.0 {
            Target::Decimal { builder, .. } => Arc::new(builder.finish()),
            Target::Arbitrary { builder, .. } => Arc::new(builder.finish()),
        }
    }

    pub fn collect(size: Option<NumericSize>, values: impl Iterator<Item = Option<Numeric>>) -> Result<ArrayRef> {
        let mut builder = Self::new(size, values.size_hint().0);
        for value in values {
            match value {
                Some(value) => builder.push(&value)?,
                None => builder.push_null(),
            }
        }
        Ok(builder.finish())
    }
}

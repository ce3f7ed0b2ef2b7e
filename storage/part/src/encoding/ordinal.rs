//! Numbers, times and booleans as 64-bit integers that sort as the values do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{
    ArrowNativeType, DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, UInt64Type,
};

use crate::{Error, Result};

/// How a type's values lie in an Arrow array.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Number {
    Boolean,
    Int16,
    Int32,
    Int64,
    UInt64,
    Float(Float),
    /// Has ordinals only where the values fit in 64 bits.
    Decimal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Float {
    Single,
    Double,
}

impl Float {
    /// -0 comes just before 0, and all NaNs are one value above infinity.
    #[inline]
    pub fn ordinal(self, value: f64) -> i64 {
        let bits = match self {
            Self::Single => i64::from(if value.is_nan() { f32::NAN.abs() } else { value as f32 }.to_bits() as i32),
            Self::Double => if value.is_nan() { f64::NAN.abs() } else { value }.to_bits() as i64,
        };
        self.flip_negative(bits)
    }

    #[inline]
    pub fn value(self, ordinal: i64) -> f64 {
        match self {
            Self::Single => f32::from_bits(self.flip_negative(ordinal) as u32).into(),
            Self::Double => f64::from_bits(self.flip_negative(ordinal) as u64),
        }
    }

    #[inline]
    fn flip_negative(self, bits: i64) -> i64 {
        let magnitude = if self == Self::Single { i32::MAX.into() } else { i64::MAX };
        bits ^ ((bits >> 63) & magnitude)
    }
}

const NEGATIVE_ZERO: i64 = -1;

impl Number {
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int16 => Self::Int16,
            DataType::Int32 | DataType::Date32 => Self::Int32,
            DataType::Int64 | DataType::Timestamp(..) | DataType::Time64(_) | DataType::Duration(_) => Self::Int64,
            DataType::UInt64 => Self::UInt64,
            DataType::Float32 => Self::Float(Float::Single),
            DataType::Float64 => Self::Float(Float::Double),
            DataType::Decimal128(..) => Self::Decimal,
            _ => return None,
        })
    }

    /// The least and the greatest ordinal of the values that equal this one. They differ for a float's zero.
    pub fn equal_ordinals(self, ordinal: i64) -> (i64, i64) {
        match (self, ordinal) {
            (Self::Float(_), NEGATIVE_ZERO | 0) => (NEGATIVE_ZERO, 0),
            _ => (ordinal, ordinal),
        }
    }

    /// Appends an ordinal for each row; that of a NULL is arbitrary. Appends nothing and returns false if a decimal
    /// is too large.
    pub fn append_ordinals(self, array: &dyn Array, out: &mut Vec<i64>) -> bool {
        fn append<T: ArrowNativeType>(array: &dyn Array, out: &mut Vec<i64>, ordinal: impl Fn(T) -> i64) {
            out.extend(array.to_data().buffer::<T>(0)[..array.len()].iter().map(|&value| ordinal(value)));
        }
        match self {
            Self::Boolean => out.extend(array.as_boolean().values().iter().map(i64::from)),
            Self::Int16 => append::<i16>(array, out, i64::from),
            Self::Int32 => append::<i32>(array, out, i64::from),
            Self::Int64 => append::<i64>(array, out, |value| value),
            Self::UInt64 => append::<u64>(array, out, |value| value as i64 ^ i64::MIN),
            Self::Float(Float::Single) => append::<f32>(array, out, |value| Float::Single.ordinal(value.into())),
            Self::Float(Float::Double) => append::<f64>(array, out, |value| Float::Double.ordinal(value)),
            Self::Decimal => {
                let decimals = array.as_primitive::<Decimal128Type>();
                let fits = |value: i128| i128::from(value as i64) == value;
                let every_slot_fits = decimals.values().iter().fold(true, |all, &value| all & fits(value));
                if !every_slot_fits && !decimals.iter().flatten().all(fits) {
                    return false;
                }
                append::<i128>(array, out, |value| value as i64);
            }
        }
        true
    }
}

/// `None` unless every value has an ordinal.
pub fn to_ordinals(array: &dyn Array) -> Option<Vec<i64>> {
    let mut ordinals = Vec::with_capacity(array.len());
    Number::of(array.data_type())?.append_ordinals(array, &mut ordinals).then_some(ordinals)
}

pub fn from_ordinals(ordinals: Vec<i64>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    fn convert<T: ArrowNativeType>(ordinals: &[i64], value: impl Fn(i64) -> T) -> Vec<T> {
        ordinals.iter().map(|&ordinal| value(ordinal)).collect()
    }
    let number = Number::of(data_type).ok_or_else(|| Error::Invalid(format!("{data_type} is not a number")))?;
    Ok(match number {
        Number::Boolean => {
            Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(ordinals.len(), |row| ordinals[row] != 0), nulls))
        }
        Number::Int16 => Arc::new(PrimitiveArray::<Int16Type>::new(convert(&ordinals, |x| x as i16).into(), nulls)),
        Number::Int32 => return from_low_words(convert(&ordinals, |x| x as u32), nulls, data_type),
        Number::Int64 => match data_type {
            DataType::Int64 => Arc::new(PrimitiveArray::<Int64Type>::new(ordinals.into(), nulls)),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => Arc::new(
                PrimitiveArray::<TimestampMicrosecondType>::new(ordinals.into(), nulls).with_timezone_opt(zone.clone()),
            ),
            _ => retype(&PrimitiveArray::<Int64Type>::new(ordinals.into(), nulls), data_type)?,
        },
        Number::UInt64 => {
            Arc::new(PrimitiveArray::<UInt64Type>::new(convert(&ordinals, |x| (x ^ i64::MIN) as u64).into(), nulls))
        }
        Number::Float(Float::Single) => {
            let values = convert(&ordinals, |x| Float::Single.value(x) as f32);
            Arc::new(PrimitiveArray::<Float32Type>::new(values.into(), nulls))
        }
        Number::Float(Float::Double) => {
            Arc::new(PrimitiveArray::<Float64Type>::new(convert(&ordinals, |x| Float::Double.value(x)).into(), nulls))
        }
        Number::Decimal => Arc::new(
            PrimitiveArray::<Decimal128Type>::new(convert(&ordinals, i128::from).into(), nulls)
                .with_data_type(data_type.clone()),
        ),
    })
}

/// An array of a 32-bit type, from the low halves of its ordinals.
pub fn from_low_words(words: Vec<u32>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    let array = PrimitiveArray::<Int32Type>::new(Buffer::from_vec(words).into(), nulls);
    if *data_type == DataType::Int32 { Ok(Arc::new(array)) } else { retype(&array, data_type) }
}

fn retype(array: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(data_type.clone()).build()?))
}

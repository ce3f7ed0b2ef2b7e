//! Casts among integers, numerics and floats.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNumericType, AsArray};
use arrow::compute::{self, CastOptions};
use arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, UInt64Type,
};

use crate::codec::integer_out_of_range;
use crate::coercion::holds_all_of;
use crate::numeric::{Numeric, NumericBuilder, NumericColumn, field_overflow, power_of_ten};
use crate::{DECIMAL_DIGITS_MAX, Format, Result, Type, bail};

pub(super) fn cast(array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
    match (from, to) {
        _ if from.is_integer() && to.is_integer() => between_integers(array, from, to),
        (Type::Double, Type::Real) => narrow_floats(array),
        (Type::Numeric(_), Type::Double) if from.as_decimal().is_some() => Ok(decimals_to_floats(array)),
        (Type::Numeric(_), Type::Double | Type::Real) => {
            super::from_text(&super::to_text(array, from, &Format::default())?, to, &Format::default())
        }
        (_, Type::Double | Type::Real) => Ok(compute::cast(array, &to.arrow())?),
        (Type::Real, Type::Numeric(size)) => NumericBuilder::collect(
            *size,
            array.as_primitive::<Float32Type>().iter().map(|value| value.map(Numeric::from_f32)),
        ),
        (Type::Double, Type::Numeric(size)) => NumericBuilder::collect(
            *size,
            array.as_primitive::<Float64Type>().iter().map(|value| value.map(Numeric::from_f64)),
        ),
        (Type::Real | Type::Double, _) => floats_to_integers(array, to),
        (_, Type::Numeric(size)) => match (NumericColumn::new(array)?, to.as_decimal().zip(*size)) {
            (NumericColumn::Decimal(decimals), Some(((precision, scale), size))) => {
                let is_wider = decimals.scale() == scale && decimals.precision() <= precision;
                if is_wider {
                    return Ok(Arc::new(decimals.with_data_type(to.arrow())));
                }
                let options = CastOptions { safe: false, ..CastOptions::default() };
                compute::cast_with_options(&decimals, &to.arrow(), &options).map_err(|_| field_overflow(size))
            }
            (values, _) => NumericBuilder::collect(*size, values.iter()),
        },
        _ => {
            let whole = match NumericColumn::new(array)? {
                NumericColumn::Decimal(decimals) => {
                    compute::cast(&decimals, &DataType::Decimal128(DECIMAL_DIGITS_MAX as u8, 0))?
                }
                values => {
                    let name = to.name();
                    let whole = values.iter().map(|value| value.map(|value| value.to_integer(&name)).transpose());
                    Arc::new(
                        whole
                            .collect::<Result<arrow::array::Decimal128Array>>()?
                            .with_precision_and_scale(DECIMAL_DIGITS_MAX as u8, 0)?,
                    )
                }
            };
            between_integers(&whole, from, to)
        }
    }
}

/// The array may also be of decimals without a fraction.
fn between_integers(array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
    fn bounds<T: ArrowNumericType<Native: Into<i128>>>(array: &ArrayRef) -> Option<(i128, i128)> {
        Some((compute::min(array.as_primitive::<T>())?.into(), compute::max(array.as_primitive::<T>())?.into()))
    }
    let found = match array.data_type() {
        _ if holds_all_of(to, from) => None,
        DataType::Int16 => bounds::<Int16Type>(array),
        DataType::Int32 => bounds::<Int32Type>(array),
        DataType::Int64 => bounds::<Int64Type>(array),
        DataType::UInt64 => bounds::<UInt64Type>(array),
        _ => bounds::<Decimal128Type>(array),
    };
    if found.zip(to.integer_range()).is_some_and(|(found, allowed)| found.0 < allowed.0 || found.1 > allowed.1) {
        return Err(integer_out_of_range(to));
    }
    Ok(compute::cast(array, &to.arrow())?)
}

fn floats_to_integers(array: &ArrayRef, to: &Type) -> Result<ArrayRef> {
    let (min, max) = to.integer_range().unwrap_or_default();
    let range = min as f64..(max + 1) as f64;
    let doubles = compute::cast(array, &DataType::Float64)?;
    let rounded = doubles.as_primitive::<Float64Type>().try_unary::<_, Float64Type, _>(|value| {
        Some(value.round_ties_even()).filter(|whole| range.contains(whole)).ok_or_else(|| integer_out_of_range(to))
    })?;
    Ok(compute::cast(&rounded, &to.arrow())?)
}

fn narrow_floats(array: &ArrayRef) -> Result<ArrayRef> {
    let narrow = |wide: f64| -> Result<f32> {
        match wide as f32 {
            narrow if narrow.is_infinite() && wide.is_finite() => {
                bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow")
            }
            0.0 if wide != 0.0 => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow"),
            narrow => Ok(narrow),
        }
    };
    Ok(Arc::new(array.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow)?))
}

fn decimals_to_floats(array: &ArrayRef) -> ArrayRef {
    let decimals = array.as_primitive::<Decimal128Type>();
    let scale = decimals.scale();
    // Dividing two exact floats is correctly rounded, and covers nearly all values.
    let divisor = power_of_ten(scale as u32).filter(|_| scale <= f64::DIGITS as i8).map(|power| power as f64);
    Arc::new(decimals.unary::<_, Float64Type>(|units| match divisor {
        Some(divisor) if units.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => units as i64 as f64 / divisor,
        _ => Numeric::from_decimal(units, scale).to_f64(),
    }))
}

//! Narrow values as integers in the same order, which compare without a call.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

/// `None` for wider types. Floats must be canonical keys. What a NULL gives means nothing.
pub(super) fn ordinals(keys: &ArrayRef) -> Option<Vec<i64>> {
    let (data, rows) = (keys.to_data(), keys.len());
    let of_float = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    Some(match (keys.data_type(), keys.data_type().primitive_width()) {
        (DataType::Boolean, _) => keys.as_boolean().values().iter().map(i64::from).collect(),
        (DataType::Float32, _) => data.buffer::<i32>(0)[..rows].iter().map(|bits| of_float((*bits).into())).collect(),
        (DataType::Float64, _) => data.buffer::<i64>(0)[..rows].iter().map(|bits| of_float(*bits)).collect(),
        (DataType::UInt64, _) => data.buffer::<i64>(0)[..rows].iter().map(|bits| bits ^ i64::MIN).collect(),
        (DataType::Decimal128(..=18, _), _) => data.buffer::<i128>(0)[..rows].iter().map(|it| *it as i64).collect(),
        (_, Some(2)) => data.buffer::<i16>(0)[..rows].iter().map(|value| (*value).into()).collect(),
        (_, Some(4)) => data.buffer::<i32>(0)[..rows].iter().map(|value| (*value).into()).collect(),
        (_, Some(8)) => data.buffer::<i64>(0)[..rows].to_vec(),
        _ => return None,
    })
}

//! The order of values: PostgreSQL's, in which -0 equals 0, NaN is the greatest float, and NULL comes last.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, SortField};

use crate::Result;

pub const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

/// Makes equal floats identical, so that Arrow's total order is PostgreSQL's.
pub fn canonical(array: &ArrayRef) -> ArrayRef {
    // Adding zero turns -0 into 0.
    match array.data_type() {
        DataType::Float32 => {
            let floats = array.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN.abs() } else { x + 0.0 }))
        }
        DataType::Float64 => {
            let floats = array.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN.abs() } else { x + 0.0 }))
        }
        _ => array.clone(),
    }
}

/// Compares a row of `left` with a row of `right`.
pub fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(&canonical(left), &canonical(right), ASCENDING)?)
}

/// The first index below `len` at which `is_before` no longer holds.
pub fn partition_point(len: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low + (high - low) / 2;
        if is_before(middle) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// Like [`partition_point`], but quicker when the answer is small.
pub fn gallop(len: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut stride) = (0, 1);
    while low + stride <= len && is_before(low + stride - 1) {
        low += stride;
        stride *= 2;
    }
    low + partition_point((stride - 1).min(len - low), |index| is_before(low + index))
}

/// For each row, bytes that are equal exactly when the keys are, and that sort as they do. They are not for storing.
pub fn comparable_keys(columns: &[ArrayRef]) -> Result<arrow::row::Rows> {
    let fields = columns.iter().map(|column| SortField::new_with_options(column.data_type().clone(), ASCENDING));
    Ok(RowConverter::new(fields.collect())?.convert_columns(&columns.iter().map(canonical).collect::<Vec<_>>())?)
}

//! Canonical keys: arrays that Arrow hashes, compares and sorts as PostgreSQL does the values they stand for.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder, ByteView, GenericByteViewArray, make_view};
use arrow::datatypes::{ByteViewType, Decimal128Type, Float32Type, Float64Type, IntervalMonthDayNanoType};

use crate::cast::{map_fields, map_items};
use crate::datetime::Interval;
use crate::json::Json;
use crate::{DECIMAL_DIGITS_MAX, Result, Type, numeric, range};

impl Type {
    /// Whether values can be compared at all.
    pub fn is_comparable(&self) -> bool {
        match self {
            Type::Json | Type::JsonPath | Type::Void => false,
            Type::Record(fields) => fields.iter().all(|field| field.ty.is_comparable()),
            _ => self.element().is_none_or(|element| element.is_comparable()),
        }
    }

    /// Whether Arrow's own equality or order of the values differs from PostgreSQL's.
    pub fn needs_key(&self) -> bool {
        match self {
            Type::Real | Type::Double | Type::Bpchar(_) | Type::Interval | Type::Jsonb | Type::Range(_) => true,
            Type::Numeric(size) => size.is_none(),
            Type::Record(fields) => fields.iter().any(|field| field.ty.needs_key()),
            _ => self.element().is_some_and(|element| element.needs_key()),
        }
    }

    /// The type whose Arrow form [`canonical_key`] gives.
    pub fn key_type(&self) -> Type {
        match self {
            _ if !self.needs_key() => self.clone(),
            Type::Bpchar(_) => Type::Text,
            Type::Numeric(_) | Type::Jsonb | Type::Range(_) => Type::Bytea,
            Type::Interval => Type::decimal(DECIMAL_DIGITS_MAX, 0),
            Type::Record(fields) => Type::row(fields.iter().map(|field| field.ty.key_type())),
            _ => self.element().map_or_else(|| self.clone(), |element| Type::array(element.key_type())),
        }
    }
}

pub fn canonical_key(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    Ok(match ty {
        _ if !ty.needs_key() => array.clone(),
        // Adding zero turns -0 into 0.
        Type::Real => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        Type::Double => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        Type::Bpchar(_) => without_padding(array),
        Type::Range(_) => Arc::new(shorten(array.as_binary_view(), range::without_trailer)),
        Type::Numeric(_) => Arc::new(shorten(array.as_binary_view(), numeric::without_scale)),
        Type::Interval => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            let spans = intervals.unary::<_, Decimal128Type>(|interval| Interval::from_arrow(interval).span());
            Arc::new(spans.with_data_type(ty.key_type().arrow()))
        }
        Type::Jsonb => {
            let (mut keys, mut key) = (BinaryViewBuilder::with_capacity(array.len()), Vec::new());
            for text in array.as_string_view() {
                key.clear();
                keys.append_option(text.map(|text| {
                    Json::trusted(text).write_key(&mut key);
                    &key
                }));
            }
            Arc::new(keys.finish())
        }
        Type::Record(fields) => map_fields(array, |index, column| canonical_key(column, &fields[index].ty))?,
        _ => map_items(array, |items| canonical_key(items, &ty.element().unwrap_or(Type::Unknown)))?,
    })
}

pub(crate) fn without_padding(array: &ArrayRef) -> ArrayRef {
    Arc::new(shorten(array.as_string_view(), |text| text.trim_end_matches(' ')))
}

/// Cuts the end off each value. Long values go on sharing their bytes.
fn shorten<T: ByteViewType>(
    array: &GenericByteViewArray<T>,
    cut: impl Fn(&T::Native) -> &T::Native,
) -> GenericByteViewArray<T> {
    let shortened = |(row, view): (usize, &u128)| {
        let ByteView { buffer_index, offset, .. } = ByteView::from(*view);
        make_view(cut(array.value(row)).as_ref(), buffer_index, offset)
    };
    let views = array.views().iter().enumerate().map(shortened).collect();
    GenericByteViewArray::new(views, array.data_buffers().to_vec(), array.nulls().cloned())
}

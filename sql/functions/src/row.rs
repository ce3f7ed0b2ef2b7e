//! The Rust values that a kernel's closure takes and returns for one row.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, BooleanBuilder, FixedSizeBinaryArray,
    ListArray, NullBufferBuilder, PrimitiveArray, StringViewArray, StringViewBuilder,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType, UInt32Type,
    UInt64Type,
};
use drumlin_types::{Error, Result, error, item_field};

use crate::call::check_value_bytes;

/// A value that can be read from a row of an array.
pub trait Input<'a>: Sized {
    /// The downcast array.
    type Values: Copy;

    /// Whether the closure also wants the rows where this argument is NULL.
    const SEES_NULL: bool = false;

    /// `None` if the array holds another type.
    fn values(array: &'a dyn Array) -> Option<Self::Values>;

    fn get(values: Self::Values, row: usize) -> Self;
}

/// A value that can become a row of an array.
pub trait Output {
    type Builder;

    fn builder(rows: usize) -> Self::Builder;

    fn append_to(self, builder: &mut Self::Builder) -> Result<()>;

    fn push_null(builder: &mut Self::Builder);

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef>;
}

pub(crate) fn wrong_form(data_type: &DataType) -> Error {
    error!(INTERNAL_ERROR, "a function's kernel does not agree with its signature about {data_type}")
}

/// Implements both traits for a number, which stands for each Arrow type of its width.
macro_rules! native {
    ($($native:ty => $($arrow:ty),+;)+) => {$(
        impl<'a> Input<'a> for $native {
            type Values = &'a [$native];

            fn values(array: &'a dyn Array) -> Option<Self::Values> {
                None$(.or_else(|| Some(&array.as_primitive_opt::<$arrow>()?.values()[..])))+
            }

            #[inline]
            fn get(values: Self::Values, row: usize) -> Self {
                values[row]
            }
        }

        impl Output for $native {
            type Builder = (Vec<$native>, NullBufferBuilder);

            fn builder(rows: usize) -> Self::Builder {
                (Vec::with_capacity(rows), NullBufferBuilder::new(rows))
            }

            #[inline]
            fn append_to(self, (values, _): &mut Self::Builder) -> Result<()> {
                values.push(self);
                Ok(())
            }

            fn push_null((values, nulls): &mut Self::Builder) {
                nulls.append_n_non_nulls(values.len() - nulls.len());
                nulls.append_null();
                values.push(Self::default());
            }

            fn finish((values, mut nulls): Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
                nulls.append_n_non_nulls(values.len() - nulls.len());
                $(if PrimitiveArray::<$arrow>::is_compatible(data_type) {
                    let array = PrimitiveArray::<$arrow>::new(values.into(), nulls.finish());
                    return Ok(Arc::new(array.with_data_type(data_type.clone())));
                })+
                Err(wrong_form(data_type))
            }
        }
    )+};
}

native! {
    i16 => Int16Type;
    i32 => Int32Type, Date32Type;
    i64 => Int64Type, TimestampMicrosecondType, Time64MicrosecondType;
    u32 => UInt32Type;
    u64 => UInt64Type;
    i128 => Decimal128Type;
    f32 => Float32Type;
    f64 => Float64Type;
    IntervalMonthDayNano => IntervalMonthDayNanoType;
}

impl<'a> Input<'a> for bool {
    type Values = &'a BooleanArray;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        array.as_boolean_opt()
    }

    #[inline]
    fn get(values: Self::Values, row: usize) -> Self {
        values.value(row)
    }
}

impl<'a> Input<'a> for &'a str {
    type Values = &'a StringViewArray;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        array.as_string_view_opt()
    }

    #[inline]
    fn get(values: Self::Values, row: usize) -> Self {
        values.value(row)
    }
}

/// The arrays whose rows read as bytes.
#[derive(Clone, Copy)]
pub enum ByteValues<'a> {
    Binary(&'a BinaryViewArray),
    Text(&'a StringViewArray),
    Fixed(&'a FixedSizeBinaryArray),
}

impl<'a> Input<'a> for &'a [u8] {
    type Values = ByteValues<'a>;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        (array.as_binary_view_opt().map(ByteValues::Binary))
            .or_else(|| array.as_string_view_opt().map(ByteValues::Text))
            .or_else(|| array.as_fixed_size_binary_opt().map(ByteValues::Fixed))
    }

    #[inline]
    fn get(values: Self::Values, row: usize) -> Self {
        match values {
            ByteValues::Binary(array) => array.value(row),
            ByteValues::Text(array) => array.value(row).as_bytes(),
            ByteValues::Fixed(array) => array.value(row),
        }
    }
}

impl<'a, T: Input<'a>> Input<'a> for Option<T> {
    type Values = (T::Values, Option<&'a NullBuffer>);

    const SEES_NULL: bool = true;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        Some((T::values(array)?, array.nulls()))
    }

    #[inline]
    fn get((values, nulls): Self::Values, row: usize) -> Self {
        nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| T::get(values, row))
    }
}

/// Where a list's items lie among [`crate::Call::items`].
impl<'a> Input<'a> for Range<usize> {
    type Values = &'a [i32];

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        Some(array.as_list_opt::<i32>()?.value_offsets())
    }

    #[inline]
    fn get(offsets: Self::Values, row: usize) -> Self {
        offsets[row] as usize..offsets[row + 1] as usize
    }
}

/// A list's items. NULL items are left out, unless they are read as `Option`.
impl<'a, T: Input<'a>> Input<'a> for Vec<T> {
    type Values = (&'a [i32], T::Values, Option<&'a NullBuffer>);

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        let list = array.as_list_opt::<i32>()?;
        Some((list.value_offsets(), T::values(list.values())?, list.values().nulls().filter(|_| !T::SEES_NULL)))
    }

    fn get((offsets, items, nulls): Self::Values, row: usize) -> Self {
        let wanted = |item: &usize| nulls.is_none_or(|nulls| nulls.is_valid(*item));
        <Range<usize> as Input>::get(offsets, row).filter(wanted).map(|item| T::get(items, item)).collect()
    }
}

impl Output for bool {
    type Builder = BooleanBuilder;

    fn builder(rows: usize) -> Self::Builder {
        BooleanBuilder::with_capacity(rows)
    }

    #[inline]
    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        builder.append_value(self);
        Ok(())
    }

    fn push_null(builder: &mut Self::Builder) {
        builder.append_null();
    }

    fn finish(mut builder: Self::Builder, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(builder.finish()))
    }
}

/// Implements [`Output`] for text or bytes. The values of one batch together are held to the limit of one value.
macro_rules! built {
    ($($builder:ty => $($value:ty),+;)+) => {$($(
        impl Output for $value {
            type Builder = ($builder, usize);

            fn builder(rows: usize) -> Self::Builder {
                (<$builder>::with_capacity(rows), 0)
            }

            #[inline]
            fn append_to(self, (builder, bytes): &mut Self::Builder) -> Result<()> {
                *bytes = check_value_bytes(*bytes + self.len())?;
                builder.append_value(self);
                Ok(())
            }

            fn push_null((builder, _): &mut Self::Builder) {
                builder.append_null();
            }

            fn finish((mut builder, _): Self::Builder, _: &DataType) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )+)+};
}

built! {
    StringViewBuilder => &str, String, Cow<'_, str>, Rc<str>;
    BinaryViewBuilder => &[u8], Vec<u8>;
}

impl<T: Output> Output for Option<T> {
    type Builder = T::Builder;

    fn builder(rows: usize) -> Self::Builder {
        T::builder(rows)
    }

    #[inline]
    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        match self {
            Some(value) => value.append_to(builder)?,
            None => T::push_null(builder),
        }
        Ok(())
    }

    fn push_null(builder: &mut Self::Builder) {
        T::push_null(builder);
    }

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        T::finish(builder, data_type)
    }
}

impl<T: Output> Output for Result<T> {
    type Builder = T::Builder;

    fn builder(rows: usize) -> Self::Builder {
        T::builder(rows)
    }

    #[inline]
    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        self?.append_to(builder)
    }

    fn push_null(builder: &mut Self::Builder) {
        T::push_null(builder);
    }

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        T::finish(builder, data_type)
    }
}

impl<T: Output> Output for Vec<T> {
    type Builder = (T::Builder, ListShape);

    fn builder(rows: usize) -> Self::Builder {
        (T::builder(rows), ListShape::new(rows))
    }

    fn append_to(self, (items, shape): &mut Self::Builder) -> Result<()> {
        shape.push(self.len())?;
        self.into_iter().try_for_each(|item| item.append_to(items))
    }

    fn push_null((_, shape): &mut Self::Builder) {
        shape.push_null();
    }

    fn finish((items, shape): Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        let DataType::List(item) = data_type else { return Err(wrong_form(data_type)) };
        shape.finish(T::finish(items, item.data_type())?)
    }
}

/// A series that is slow to make looks for a cancel after so many items.
pub(crate) const SERIES_POLL_ITEMS: usize = 1 << 12;

/// The most items that the lists of one batch may hold together; PostgreSQL's limit for one array.
pub(crate) const LIST_ITEMS_MAX: usize = (1 << 27) - 1;

pub(crate) fn check_list_items(items: usize) -> Result<usize> {
    if items > LIST_ITEMS_MAX {
        return Err(error!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed ({LIST_ITEMS_MAX})"));
    }
    drumlin_types::require_memory(items * size_of::<i128>()).map(|()| items)
}

/// The offsets and NULLs of a list array under construction.
pub struct ListShape {
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    items: usize,
}

impl ListShape {
    pub fn new(rows: usize) -> ListShape {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        ListShape { offsets, nulls: NullBufferBuilder::new(rows), items: 0 }
    }

    pub fn push(&mut self, length: usize) -> Result<()> {
        self.items = check_list_items(self.items.saturating_add(length))?;
        self.offsets.push(self.items as i32);
        self.nulls.append_non_null();
        Ok(())
    }

    pub fn push_null(&mut self) {
        self.offsets.push(self.items as i32);
        self.nulls.append_null();
    }

    pub fn finish(mut self, items: ArrayRef) -> Result<ArrayRef> {
        let field = item_field(items.data_type().clone());
        Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::new(self.offsets.into()), items, self.nulls.finish())?))
    }
}

//! Any value as one byte string that sorts as the value does.
//!
//! Text and bytes are their own flat form. Any other value is a marker (present or NULL) and then:
//!
//! ```text
//! number        its ordinal, big-endian, with the sign bit flipped (16 bytes for a decimal)
//! interval      months, days and nanoseconds, likewise
//! fixed bytes   as they are
//! text, bytes   each 00 written as 00 01, then 00 00
//! list          its elements, then an end marker
//! struct        its fields
//! ```
//!
//! Arrow's row format does the same job, but may change between releases.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, Decimal128Array, FixedSizeBinaryArray,
    IntervalMonthDayNanoArray, ListArray, NullArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Decimal128Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};
use recursive::recursive;

use super::ordinal::{Number, from_ordinals, to_ordinals};
use super::{Cursor, Decoded, Malformed};
use crate::{Error, Result};

const LIST_END: u8 = 0;
const PRESENT: u8 = 1;
const NULL: u8 = 2;

const WRONG_TYPE: Malformed = Malformed("a value does not fit its column's type");

pub fn is_own_form(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8View | DataType::BinaryView)
}

/// The bytes of a flat array, which is either text or bytes.
pub fn as_bytes(flat: &dyn Array) -> BinaryViewArray {
    flat.as_string_view_opt().map_or_else(|| flat.as_binary_view().clone(), |text| text.clone().to_binary_view())
}

/// The flat array of a column of this type that holds these bytes.
pub fn from_bytes(bytes: BinaryViewArray, data_type: &DataType) -> Result<ArrayRef> {
    Ok(if *data_type == DataType::Utf8View { Arc::new(bytes.to_string_view()?) } else { Arc::new(bytes) })
}

/// Text stays text; everything else becomes bytes. A NULL stays NULL.
pub fn flatten(array: &ArrayRef) -> Result<ArrayRef> {
    if is_own_form(array.data_type()) {
        return Ok(array.clone());
    }
    let encoded = encode(array)?;
    let mut flat = BinaryViewBuilder::with_capacity(array.len());
    for row in 0..array.len() {
        match encoded.rows(row, row + 1) {
            [NULL] => flat.append_null(),
            bytes => flat.try_append_value(bytes)?,
        }
    }
    Ok(Arc::new(flat.finish()))
}

pub fn unflatten(flat: ArrayRef, data_type: &DataType) -> Decoded<ArrayRef> {
    if is_own_form(data_type) {
        return Ok(flat);
    }
    let mut values: Vec<Cursor> = flat.as_binary_view().iter().map(|bytes| Cursor(bytes.unwrap_or(&[NULL]))).collect();
    decode(&mut values, data_type)
}

struct Encoded {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Encoded {
    fn build(array: &dyn Array, write: &dyn Fn(usize, &mut Vec<u8>)) -> Self {
        let (mut bytes, mut starts, nulls) = (vec![], vec![0], array.logical_nulls());
        for row in 0..array.len() {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                bytes.push(NULL);
            } else {
                bytes.push(PRESENT);
                write(row, &mut bytes);
            }
            starts.push(bytes.len());
        }
        Self { bytes, starts }
    }

    fn rows(&self, start: usize, end: usize) -> &[u8] {
        &self.bytes[self.starts[start]..self.starts[end]]
    }
}

#[recursive]
fn encode(array: &dyn Array) -> Result<Encoded> {
    Ok(match array.data_type() {
        DataType::Null => Encoded::build(array, &|_, _| {}),
        DataType::Decimal128(..) => {
            let values = array.as_primitive::<Decimal128Type>();
            Encoded::build(array, &|row, out| out.extend((values.value(row) ^ i128::MIN).to_be_bytes()))
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => Encoded::build(array, &|row, out| {
            let interval = array.as_primitive::<IntervalMonthDayNanoType>().value(row);
            out.extend((interval.months ^ i32::MIN).to_be_bytes());
            out.extend((interval.days ^ i32::MIN).to_be_bytes());
            out.extend((interval.nanoseconds ^ i64::MIN).to_be_bytes());
        }),
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary();
            Encoded::build(array, &|row, out| out.extend_from_slice(values.value(row)))
        }
        DataType::Utf8View | DataType::BinaryView => {
            let values = as_bytes(array);
            Encoded::build(array, &|row, out| {
                for piece in values.value(row).split(|&byte| byte == 0) {
                    out.extend_from_slice(piece);
                    out.extend([0, 1]);
                }
                out.pop();
                out.push(0);
            })
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let offsets = list.offsets();
            let first = offsets[0] as usize;
            let elements = encode(&list.values().slice(first, offsets[list.len()] as usize - first))?;
            Encoded::build(array, &|row, out| {
                out.extend_from_slice(elements.rows(offsets[row] as usize - first, offsets[row + 1] as usize - first));
                out.push(LIST_END);
            })
        }
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter().map(|field| encode(field)).collect::<Result<Vec<_>>>()?;
            Encoded::build(array, &|row, out| fields.iter().for_each(|field| out.extend(field.rows(row, row + 1))))
        }
        other => {
            let ordinals = to_ordinals(array).ok_or_else(|| Error::Invalid(format!("{other} cannot be stored")))?;
            Encoded::build(array, &|row, out| out.extend((ordinals[row] ^ i64::MIN).to_be_bytes()))
        }
    })
}

/// Decodes one value from each cursor, and moves the cursor past it.
#[recursive]
fn decode(values: &mut [Cursor], data_type: &DataType) -> Decoded<ArrayRef> {
    let present = values.iter_mut().map(|value| Ok(value.byte()? == PRESENT)).collect::<Decoded<Vec<bool>>>()?;
    let nulls = Some(NullBuffer::from(present.as_slice())).filter(|nulls| nulls.null_count() > 0);
    let rows = values.iter_mut().zip(&present).map(|(value, &present)| present.then_some(value));
    Ok(match data_type {
        DataType::Null => Arc::new(NullArray::new(present.len())),
        DataType::Decimal128(..) => {
            let values = each(rows, |value| Ok(i128::from_be_bytes(value.array()?) ^ i128::MIN))?;
            Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type.clone()))
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let values = each(rows, |value| {
                let months = i32::from_be_bytes(value.array()?) ^ i32::MIN;
                let days = i32::from_be_bytes(value.array()?) ^ i32::MIN;
                Ok(IntervalMonthDayNano::new(months, days, i64::from_be_bytes(value.array()?) ^ i64::MIN))
            })?;
            Arc::new(IntervalMonthDayNanoArray::new(values.into(), nulls))
        }
        DataType::FixedSizeBinary(size) => {
            let values = each(rows, |value| value.take(*size as usize).map(Some))?;
            let array = FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), *size);
            Arc::new(array.map_err(|_| WRONG_TYPE)?)
        }
        DataType::Utf8View | DataType::BinaryView => {
            let (mut strings, mut string) = (BinaryViewBuilder::with_capacity(present.len()), vec![]);
            for value in rows {
                string.clear();
                match value {
                    Some(value) => {
                        unescape(value, &mut |piece| string.extend_from_slice(piece))?;
                        strings.append_value(&string);
                    }
                    None => strings.append_null(),
                }
            }
            from_bytes(strings.finish(), data_type).map_err(|_| WRONG_TYPE)?
        }
        DataType::List(field) => {
            let mut elements = vec![];
            let lengths = each(rows, |value| {
                let before = elements.len();
                while !ends_list(value)? {
                    elements.push(*value);
                    skip(value, field.data_type())?;
                }
                Ok(elements.len() - before)
            })?;
            i32::try_from(elements.len()).map_err(|_| Malformed("a granule's arrays hold too many elements"))?;
            let elements = decode(&mut elements, field.data_type())?;
            let list = ListArray::try_new(field.clone(), OffsetBuffer::from_lengths(lengths), elements, nulls);
            Arc::new(list.map_err(|_| WRONG_TYPE)?)
        }
        DataType::Struct(fields) => {
            // A NULL struct stores no fields, so each reads a NULL of its own.
            let null_fields = vec![NULL; fields.len()];
            let mut rows: Vec<_> = rows.collect();
            let mut cursors: Vec<_> =
                rows.iter().map(|row| row.as_deref().map_or(Cursor(&null_fields), |c| *c)).collect();
            let columns = fields.iter().map(|field| decode(&mut cursors, field.data_type())).collect::<Decoded<_>>()?;
            for (row, cursor) in rows.iter_mut().zip(cursors) {
                if let Some(row) = row {
                    row.take(row.0.len() - cursor.0.len())?;
                }
            }
            let array = StructArray::try_new_with_length(fields.clone(), columns, nulls, present.len());
            Arc::new(array.map_err(|_| WRONG_TYPE)?)
        }
        _ => {
            let ordinals = each(rows, |value| Ok(i64::from_be_bytes(value.array()?) ^ i64::MIN))?;
            from_ordinals(ordinals, nulls, data_type).map_err(|_| WRONG_TYPE)?
        }
    })
}

/// Reads the rows that are present, and gives a default for the others.
fn each<'c, 'a: 'c, T: Default>(
    rows: impl Iterator<Item = Option<&'c mut Cursor<'a>>>,
    mut read: impl FnMut(&mut Cursor<'a>) -> Decoded<T>,
) -> Decoded<Vec<T>> {
    rows.map(|row| row.map_or(Ok(T::default()), &mut read)).collect()
}

fn unescape(value: &mut Cursor, write: &mut dyn FnMut(&[u8])) -> Decoded<()> {
    loop {
        let len = value.0.iter().position(|&byte| byte == 0).ok_or(WRONG_TYPE)?;
        write(value.take(len)?);
        if value.array()? == [0, 0] {
            return Ok(());
        }
        write(&[0]);
    }
}

fn ends_list(value: &mut Cursor) -> Decoded<bool> {
    let ends = *value.0.first().ok_or(WRONG_TYPE)? == LIST_END;
    value.take(ends.into())?;
    Ok(ends)
}

#[recursive]
fn skip(value: &mut Cursor, data_type: &DataType) -> Decoded<()> {
    if value.byte()? != PRESENT {
        return Ok(());
    }
    match data_type {
        DataType::Decimal128(..) | DataType::Interval(_) => value.take(16).map(drop),
        DataType::FixedSizeBinary(size) => value.take(*size as usize).map(drop),
        DataType::Utf8View | DataType::BinaryView => unescape(value, &mut |_| {}),
        DataType::List(field) => {
            while !ends_list(value)? {
                skip(value, field.data_type())?;
            }
            Ok(())
        }
        DataType::Struct(fields) => fields.iter().try_for_each(|field| skip(value, field.data_type())),
        other if Number::of(other).is_some() => value.take(8).map(drop),
        _ => Err(WRONG_TYPE),
    }
}

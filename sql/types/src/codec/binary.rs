//! Writers of the binary form.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType,
};

use super::{ColumnWriter, WriteRow, each, each_bytes, text};
use crate::datetime::{DAY, Interval, TimeTz, WIRE_EPOCH_DAYS, is_finite, is_finite_date};
use crate::inet::Inet;
use crate::numeric::NumericColumn;
use crate::{Format, RecordField, Result, Type};

/// `jsonb` and `jsonpath` are their text behind this byte.
pub(super) const JSON_VERSION: u8 = 1;

pub(super) fn writer(array: &ArrayRef, ty: &Type, format: &Format) -> Result<WriteRow> {
    Ok(match ty {
        Type::Bool => {
            let values = array.as_boolean().values().clone();
            Box::new(move |row, out| out.push(values.value(row).into()))
        }
        Type::Real => each::<Float32Type>(array, |value, out| out.extend(value.to_be_bytes())),
        Type::Double => each::<Float64Type>(array, |value, out| out.extend(value.to_be_bytes())),
        Type::Numeric(_) | Type::UInt64 => {
            let values = NumericColumn::new(array)?;
            Box::new(move |row, out| values.value(row).write_wire(out))
        }
        Type::Oid | Type::Xid | Type::Reg(_) => {
            each::<Int64Type>(array, |oid, out| out.extend((oid as u32).to_be_bytes()))
        }
        Type::Date => each::<Date32Type>(array, |days, out| {
            out.extend(if is_finite_date(days) { days.saturating_sub(WIRE_EPOCH_DAYS) } else { days }.to_be_bytes());
        }),
        Type::Time(_) => each::<Time64MicrosecondType>(array, |micros, out| out.extend(micros.to_be_bytes())),
        Type::TimeTz(_) => each::<Int64Type>(array, |packed, out| {
            let time = TimeTz::unpack(packed);
            out.extend(time.micros.to_be_bytes());
            out.extend((-time.offset).to_be_bytes());
        }),
        Type::Timestamp(_) | Type::TimestampTz(_) | Type::DateTime { .. } => {
            each::<TimestampMicrosecondType>(array, |micros, out| {
                out.extend(
                    if is_finite(micros) { micros.saturating_sub(i64::from(WIRE_EPOCH_DAYS) * DAY) } else { micros }
                        .to_be_bytes(),
                );
            })
        }
        Type::Interval => each::<IntervalMonthDayNanoType>(array, |value, out| {
            let Interval { months, days, micros } = Interval::from_arrow(value);
            out.extend(micros.to_be_bytes());
            out.extend(days.to_be_bytes());
            out.extend(months.to_be_bytes());
        }),
        Type::Uuid => {
            let values = array.as_fixed_size_binary().clone();
            Box::new(move |row, out| out.extend_from_slice(values.value(row)))
        }
        Type::Jsonb | Type::JsonPath => each_bytes(array, |text, out| {
            out.push(JSON_VERSION);
            out.extend_from_slice(text);
        }),
        Type::Char => each_bytes(array, |text, out| out.push(super::scalar::char_byte(text))),
        Type::Inet | Type::Cidr | Type::Ipv4 | Type::Ipv6 => {
            let is_cidr = *ty == Type::Cidr;
            each_bytes(array, move |stored, out| Inet::decode(stored).write_wire(is_cidr, out))
        }
        Type::Enum(_) | Type::Nested(_) | Type::Map(..) => text::writer(array, ty, format)?,
        Type::Array(_) | Type::Int2Vector | Type::OidVector => rectangular_array(array, ty, format)?,
        Type::Record(fields) => record(array, fields, format)?,
        Type::Range(kind) => super::range::binary_writer(array, *kind, format)?,
        _ => match array.data_type() {
            DataType::Int16 => each::<Int16Type>(array, |value, out| out.extend(value.to_be_bytes())),
            DataType::Int32 => each::<Int32Type>(array, |value, out| out.extend(value.to_be_bytes())),
            DataType::Int64 => each::<Int64Type>(array, |value, out| out.extend(value.to_be_bytes())),
            _ => each_bytes(array, |bytes, out| out.extend_from_slice(bytes)),
        },
    })
}

pub(super) fn write_with_length(column: &ColumnWriter, row: usize, out: &mut Vec<u8>) {
    out.extend((-1i32).to_be_bytes());
    if !column.is_null(row) {
        let start = out.len();
        column.write(row, out);
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
}

fn rectangular_array(array: &ArrayRef, ty: &Type, format: &Format) -> Result<WriteRow> {
    let lower_bound = i32::from(matches!(ty, Type::Array(_)));
    let (mut levels, mut values, mut element) = (Vec::new(), array, ty.clone());
    for _ in 0..ty.dimensions().max(1) {
        let lists = values.as_list::<i32>();
        levels.push(lists.offsets().clone());
        (values, element) = (lists.values(), element.element().unwrap_or(Type::Unknown));
    }
    let (items, element_oid) = (ColumnWriter::binary(values, &element, format)?, element.oid() as i32);
    Ok(Box::new(move |row, out| {
        let mut range = row..row + 1;
        let mut bounds = Vec::with_capacity(2 * levels.len());
        for offsets in &levels {
            let inner: Range<usize> = offsets[range.start] as usize..offsets[range.end] as usize;
            bounds.extend([(inner.len() / range.len().max(1)) as i32, lower_bound]);
            range = inner;
        }
        if range.is_empty() {
            bounds.clear();
        }
        let header = [bounds.len() as i32 / 2, range.clone().any(|item| items.is_null(item)).into(), element_oid];
        out.extend(header.iter().chain(&bounds).flat_map(|word| word.to_be_bytes()));
        range.for_each(|item| write_with_length(&items, item, out));
    }))
}

fn record(array: &ArrayRef, fields: &[RecordField], format: &Format) -> Result<WriteRow> {
    let columns = array.as_struct().columns().iter().zip(fields);
    let columns = columns.map(|(column, field)| Ok((field.ty.oid(), ColumnWriter::binary(column, &field.ty, format)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| {
        out.extend((columns.len() as u32).to_be_bytes());
        for (oid, column) in &columns {
            out.extend(oid.to_be_bytes());
            write_with_length(column, row, out);
        }
    }))
}

//! Writers of the text form.

use std::io::Write;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType, UInt64Type,
};

use super::scalar::{is_space, write_bytea, write_float};
use super::{ColumnWriter, WriteRow, each, each_bytes, json};
use crate::datetime::{Interval, TimeTz, write_date, write_offset, write_time, write_timestamp, write_timestamptz};
use crate::inet::Inet;
use crate::numeric::NumericColumn;
use crate::{Format, RecordField, RegKind, Result, Type};

pub(super) fn writer(array: &ArrayRef, ty: &Type, format: &Format) -> Result<WriteRow> {
    let &Format { zone, date_style, interval_style, extra_float_digits, escape_bytea, .. } = format;
    Ok(match ty {
        Type::Bool => {
            let values = array.as_boolean().values().clone();
            Box::new(move |row, out| out.push(if values.value(row) { b't' } else { b'f' }))
        }
        Type::Real => each::<Float32Type>(array, move |value, out| write_float(value, extra_float_digits, out)),
        Type::Double => each::<Float64Type>(array, move |value, out| write_float(value, extra_float_digits, out)),
        Type::Numeric(_) => {
            let values = NumericColumn::new(array)?;
            Box::new(move |row, out| values.value(row).write_text(out))
        }
        Type::Bytea => each_bytes(array, move |bytes, out| write_bytea(bytes, escape_bytea, out)),
        Type::Date => each::<Date32Type>(array, move |days, out| write_date(days, date_style, out)),
        Type::Time(_) => each::<Time64MicrosecondType>(array, write_time),
        Type::TimeTz(_) => each::<Int64Type>(array, |packed, out| {
            let time = TimeTz::unpack(packed);
            write_time(time.micros, out);
            write_offset(time.offset, false, out);
        }),
        Type::Timestamp(_) => {
            each::<TimestampMicrosecondType>(array, move |local, out| write_timestamp(local, Some(date_style), out))
        }
        Type::TimestampTz(_) | Type::DateTime { .. } => each::<TimestampMicrosecondType>(array, move |instant, out| {
            write_timestamptz(instant, zone, Some(date_style), out)
        }),
        Type::Interval => each::<IntervalMonthDayNanoType>(array, move |value, out| {
            Interval::from_arrow(value).write_text(interval_style, out)
        }),
        Type::Uuid => {
            let values = array.as_fixed_size_binary().clone();
            Box::new(move |row, out| {
                let uuid = uuid::Uuid::from_slice(values.value(row)).unwrap_or_default();
                out.extend_from_slice(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
            })
        }
        Type::Cidr => each_bytes(array, |stored, out| write!(out, "{:#}", Inet::decode(stored)).unwrap_or_default()),
        Type::Inet | Type::Ipv4 | Type::Ipv6 => {
            each_bytes(array, |stored, out| write!(out, "{}", Inet::decode(stored)).unwrap_or_default())
        }
        Type::Enum(labels) => {
            let labels = labels.clone();
            each::<Int16Type>(array, move |number, out| {
                out.extend_from_slice(labels.label(number).unwrap_or_default().as_bytes())
            })
        }
        &Type::Reg(kind) => {
            let format = format.clone();
            each::<Int64Type>(array, move |oid, out| {
                out.extend_from_slice(object_name(kind, oid as u32, &format).as_bytes())
            })
        }
        Type::Record(fields) => record(array, fields, format)?,
        Type::Range(kind) => super::range::text_writer(array, *kind, format)?,
        Type::Map(..) => json::writer(array, ty, format)?,
        _ => match (ty.element(), array.data_type()) {
            (Some(element), _) => list(array, ty, &element, format)?,
            (_, DataType::Int16) => each::<Int16Type>(array, write_integer),
            (_, DataType::Int32) => each::<Int32Type>(array, write_integer),
            (_, DataType::Int64) => each::<Int64Type>(array, write_integer),
            (_, DataType::UInt64) => each::<UInt64Type>(array, write_integer),
            _ => each_bytes(array, |text, out| out.extend_from_slice(text)),
        },
    })
}

fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn object_name(kind: RegKind, oid: u32, format: &Format) -> String {
    let type_name = || {
        let info =
            crate::TYPES.iter().find(|info| kind == RegKind::Type && (info.oid == oid || info.array_oid == oid))?;
        Some(format!("{}{}", info.sql_name, if info.oid == oid { "" } else { "[]" }))
    };
    match oid {
        0 => "-".into(),
        _ => type_name().or_else(|| format.names.as_ref()?.name(kind, oid)).unwrap_or_else(|| oid.to_string()),
    }
}

/// Puts what was written since `start` in quotes, if it is empty or `needs_quotes`.
pub(super) fn quote_from(start: usize, needs_quotes: impl Fn(&[u8]) -> bool, escape: fn(u8) -> u8, out: &mut Vec<u8>) {
    if start < out.len() && !needs_quotes(&out[start..]) {
        return;
    }
    let item = out.split_off(start);
    out.push(b'"');
    for byte in item {
        if byte == b'"' || byte == b'\\' {
            out.push(escape(byte));
        }
        out.push(byte);
    }
    out.push(b'"');
}

fn list(array: &ArrayRef, ty: &Type, element: &Type, format: &Format) -> Result<WriteRow> {
    let lists = array.as_list::<i32>();
    let (offsets, items) = (lists.offsets().clone(), ColumnWriter::text(lists.values(), element, format)?);
    let is_vector = matches!(ty, Type::Int2Vector | Type::OidVector);
    let (open, separator, close): (&[u8], _, &[u8]) = if is_vector { (b"", b' ', b"") } else { (b"{", b',', b"}") };
    let has_scalars = !matches!(element, Type::Array(_) | Type::Nested(_));
    let needs_quotes = |item: &[u8]| {
        item.eq_ignore_ascii_case(b"null") || item.iter().any(|byte| b"{},\"\\".contains(byte) || is_space(*byte))
    };
    Ok(Box::new(move |row, out| {
        out.extend_from_slice(open);
        for item in offsets[row]..offsets[row + 1] {
            if item > offsets[row] {
                out.push(separator);
            }
            let start = out.len();
            items.write_or(item as usize, b"NULL", out);
            if has_scalars && !items.is_null(item as usize) {
                quote_from(start, needs_quotes, |_| b'\\', out);
            }
        }
        out.extend_from_slice(close);
    }))
}

fn record(array: &ArrayRef, fields: &[RecordField], format: &Format) -> Result<WriteRow> {
    let columns = array.as_struct().columns().iter().zip(fields);
    let columns =
        columns.map(|(column, field)| ColumnWriter::text(column, &field.ty, format)).collect::<Result<Vec<_>>>()?;
    let needs_quotes = |item: &[u8]| item.iter().any(|byte| b"(),\"\\".contains(byte) || is_space(*byte));
    Ok(Box::new(move |row, out| {
        out.push(b'(');
        for (index, column) in columns.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if !column.is_null(row) {
                let start = out.len();
                column.write(row, out);
                quote_from(start, needs_quotes, |doubled| doubled, out);
            }
        }
        out.push(b')');
    }))
}

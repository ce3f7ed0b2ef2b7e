//! Writers of values as JSON.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::TimestampMicrosecondType;

use super::{ColumnWriter, WriteRow, each, text};
use crate::datetime::{write_timestamp, write_timestamptz};
use crate::json::write_string;
use crate::{DateStyle, Format, Result, Type};

pub(super) fn writer(array: &ArrayRef, ty: &Type, format: &Format) -> Result<WriteRow> {
    let zone = format.zone;
    Ok(match ty {
        Type::Json | Type::Jsonb => text::writer(array, ty, format)?,
        Type::Bool => {
            let values = array.as_boolean().values().clone();
            Box::new(move |row, out| out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }))
        }
        // NaN and the infinities are not JSON numbers.
        _ if ty.is_number() => {
            as_string_if(text::writer(array, ty, format)?, |text| !text.last().is_some_and(u8::is_ascii_digit))
        }
        Type::Date => {
            as_string(text::writer(array, ty, &Format { date_style: DateStyle::default(), ..format.clone() })?)
        }
        Type::Timestamp(_) => {
            as_string(each::<TimestampMicrosecondType>(array, |local, out| write_timestamp(local, None, out)))
        }
        Type::TimestampTz(_) | Type::DateTime { .. } => {
            as_string(each::<TimestampMicrosecondType>(array, move |instant, out| {
                write_timestamptz(instant, zone, None, out)
            }))
        }
        Type::Record(fields) => {
            let mut members = Vec::new();
            for (column, field) in array.as_struct().columns().iter().zip(fields.iter()) {
                let mut key = String::new();
                write_string(&field.name, &mut key);
                members.push((key + ":", ColumnWriter::json(column, &field.ty, format)?));
            }
            Box::new(move |row, out| {
                write_joined(b"{}", 0..members.len(), out, |index, out| {
                    let (key, values) = &members[index];
                    out.extend_from_slice(key.as_bytes());
                    values.write_or(row, b"null", out);
                });
            })
        }
        Type::Map(key, value) => {
            let maps = array.as_list::<i32>();
            let (offsets, entries) = (maps.offsets().clone(), maps.values().as_struct());
            let keys = as_string(text::writer(entries.column(0), key, format)?);
            let values = ColumnWriter::json(entries.column(1), value, format)?;
            Box::new(move |row, out| {
                write_joined(b"{}", offsets[row] as usize..offsets[row + 1] as usize, out, |entry, out| {
                    keys(entry, out);
                    out.push(b':');
                    values.write_or(entry, b"null", out);
                });
            })
        }
        _ => match ty.element() {
            Some(element) => {
                let lists = array.as_list::<i32>();
                let (offsets, items) = (lists.offsets().clone(), ColumnWriter::json(lists.values(), &element, format)?);
                Box::new(move |row, out| {
                    write_joined(b"[]", offsets[row] as usize..offsets[row + 1] as usize, out, |item, out| {
                        items.write_or(item, b"null", out)
                    });
                })
            }
            None => as_string(text::writer(array, ty, format)?),
        },
    })
}

fn write_joined(&[open, close]: &[u8; 2], items: Range<usize>, out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
    out.push(open);
    for item in items.clone() {
        if item > items.start {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(close);
}

fn as_string(write: WriteRow) -> WriteRow {
    as_string_if(write, |_| true)
}

fn as_string_if(write: WriteRow, is_string: fn(&[u8]) -> bool) -> WriteRow {
    Box::new(move |row, out| {
        let start = out.len();
        write(row, out);
        if is_string(&out[start..]) {
            let mut quoted = String::new();
            write_string(&String::from_utf8_lossy(&out[start..]), &mut quoted);
            out.truncate(start);
            out.extend_from_slice(quoted.as_bytes());
        }
    })
}

//! The value that ClickHouse gives a column without a default.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};

use crate::{Format, Result, Type, parse_value, record_fields};

/// One row: zero, the empty string, the start of 1970, an enum's first label, an empty array and so on.
pub fn zero_value(ty: &Type) -> Result<ArrayRef> {
    let text = match ty {
        Type::Record(fields) => {
            let columns = fields.iter().map(|field| zero_value(&field.ty)).collect::<Result<Vec<_>>>()?;
            let fields = record_fields(columns.iter().map(|column| column.data_type().clone()));
            return Ok(Arc::new(StructArray::try_new_with_length(fields, columns, None, 1)?));
        }
        Type::Enum(labels) => labels.labels.first().map_or("", |(label, _)| label),
        Type::Bool | Type::Oid | Type::Xid | Type::Reg(_) | Type::Interval => "0",
        _ if ty.is_number() => "0",
        Type::Date | Type::Timestamp(_) | Type::TimestampTz(_) | Type::DateTime { .. } => "epoch",
        Type::Time(_) | Type::TimeTz(_) => "00:00",
        Type::Uuid => "00000000-0000-0000-0000-000000000000",
        Type::Inet | Type::Cidr | Type::Ipv4 => "0.0.0.0",
        Type::Ipv6 => "::",
        Type::Json | Type::Jsonb | Type::Array(_) | Type::Nested(_) | Type::Map(..) => "{}",
        Type::JsonPath => "$",
        Type::Range(_) => "empty",
        _ => "",
    };
    parse_value(text, ty, &Format::default())
}

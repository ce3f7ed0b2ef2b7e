//! Casts, an array at a time, with PostgreSQL's rounding and errors.

mod number;
mod time;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewBuilder, Int64Array, ListArray, StringViewArray, StringViewBuilder,
    StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
pub(crate) use time::fit_timestamp;

use crate::codec::{char_byte, char_text, check_form, fit_string, integer_out_of_range};
use crate::coercion::holds_all_of;
use crate::inet::Inet;
use crate::json::{Json, JsonKind};
use crate::key::without_padding;
use crate::{
    Category, ColumnReader, ColumnWriter, Format, Result, Type, bail, cast_context, item_field, record_fields,
};

/// Whether the cast gives back the very same array, and cannot fail.
pub fn cast_is_free(from: &Type, to: &Type) -> bool {
    use Type::*;

    let digits = |ty: &Type| u8::try_from(ty.modifier()).unwrap_or(6);
    match (from, to) {
        _ if from == to => true,
        (Unknown | Text | Varchar(_) | Name | Char | FixedString(_), Text | Varchar(None) | Bpchar(None)) => true,
        (Bpchar(_), Bpchar(None)) | (Json | Jsonb, Text | Varchar(None)) | (Jsonb, Json) => true,
        (Varchar(Some(from)), Varchar(Some(to))) | (FixedString(from), FixedString(to)) => from <= to,
        (Oid | Reg(_) | UInt32, Oid | Reg(_) | BigInt) | (Cidr | Ipv4 | Ipv6, Inet) => true,
        (Time(_), Time(_)) | (TimeTz(_), TimeTz(_)) | (Timestamp(_), Timestamp(_)) => digits(from) <= digits(to),
        (TimestampTz(_) | DateTime { .. }, TimestampTz(_) | DateTime { .. }) => digits(from) <= digits(to),
        (Numeric(_), Numeric(None)) => from.as_decimal().is_none(),
        (Record(from), Record(to)) => {
            from.len() == to.len() && from.iter().zip(to.iter()).all(|(from, to)| cast_is_free(&from.ty, &to.ty))
        }
        _ => match (from.element(), to.element()) {
            (Some(from), Some(to)) => cast_is_free(&from, &to),
            _ => holds_all_of(to, from) && from.arrow() == to.arrow(),
        },
    }
}

/// Whether the result depends on the [`Format`].
pub fn cast_is_stable(from: &Type, to: &Type) -> bool {
    let is_text = |ty: &Type| ty.is_string() || *ty == Type::Unknown;
    let is_zoned = |ty: &Type| matches!(ty, Type::TimestampTz(_) | Type::DateTime { .. } | Type::TimeTz(_));
    match (from, to) {
        _ if cast_is_free(from, to) => false,
        _ if is_text(from) => any_part(to, &|ty| ty.category() == Category::DateTime || matches!(ty, Type::Reg(_))),
        _ if is_text(to) || matches!(from, Type::Map(..)) => any_part(from, &|ty| {
            matches!(ty.category(), Category::DateTime | Category::Timespan)
                || ty.is_float()
                || matches!(ty, Type::Reg(_) | Type::Bytea)
        }),
        (Type::Record(from), Type::Record(to)) => {
            from.iter().zip(to.iter()).any(|(from, to)| cast_is_stable(&from.ty, &to.ty))
        }
        (_, Type::TimeTz(_)) => !matches!(from, Type::TimeTz(_)),
        _ => match (from.element(), to.element()) {
            (Some(from), Some(to)) => cast_is_stable(&from, &to),
            _ => from.category() == to.category() && is_zoned(from) != is_zoned(to) && to.zone().is_none(),
        },
    }
}

fn any_part(ty: &Type, test: &dyn Fn(&Type) -> bool) -> bool {
    match ty {
        Type::Record(fields) => fields.iter().any(|field| any_part(&field.ty, test)),
        Type::Range(kind) => test(&kind.subtype()),
        _ => ty.element().map_or_else(|| test(ty), |element| any_part(&element, test)),
    }
}

/// An `explicit` cast cuts strings that are too long, where an assignment fails.
pub fn cast(array: &ArrayRef, from: &Type, to: &Type, explicit: bool, format: &Format) -> Result<ArrayRef> {
    use Type::*;

    if cast_context(from, to).is_none() {
        bail!(CANNOT_COERCE, "cannot cast type {} to {}", from.name(), to.name());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(&to.arrow(), array.len()));
    }
    check_form(array, from)?;
    let via = |middle: &Type| cast(&cast(array, from, middle, explicit, format)?, middle, to, explicit, format);
    match (from, to) {
        _ if cast_is_free(from, to) => Ok(array.clone()),
        _ if to.is_string() => fit_strings(&to_text(array, from, format)?, to, explicit),
        _ if from.is_string() => from_text(array, to, format),
        (Unknown | Json, _) => from_text(array, to, format),
        (Jsonb, _) => from_json_scalars(array, to, format),
        (Enum(_), _) if to.is_integer() => number::cast(array, &SmallInt, to),
        (_, Enum(_)) | (Map(..), Json | Jsonb) => via(&Text),
        (Bool, _) => Ok(arrow::compute::cast(array, &to.arrow())?),
        (_, Bool) => Ok(arrow::compute::cast(array, &DataType::Boolean)?),
        (Char, Integer) => {
            let codes =
                array.as_string_view().iter().map(|text| text.map(|text| i32::from(char_byte(text.as_bytes()) as i8)));
            Ok(Arc::new(codes.collect::<arrow::array::Int32Array>()))
        }
        (Integer, Char) => chars_from_codes(array),
        (Bytea, _) | (_, Bytea) => cast_bytes(array, from, to, format),
        (Oid | Reg(_), _) => Ok(Arc::new(array.as_primitive::<Int64Type>().unary::<_, Int32Type>(|oid| oid as i32))),
        (SmallInt | Integer, Oid | Reg(_)) => {
            let wide = arrow::compute::cast(array, &DataType::Int64)?;
            Ok(Arc::new(wide.as_primitive::<Int64Type>().unary::<_, Int64Type>(|value| (value as u32).into())))
        }
        (_, Oid | Reg(_)) => number::cast(array, from, &UInt32)
            .map_err(|_| crate::error!(NUMERIC_VALUE_OUT_OF_RANGE, "OID out of range")),
        _ if from.is_number() && to.is_number() => number::cast(array, from, to),
        _ if from.category() == Category::Network || to.category() == Category::Network => {
            cast_addresses(array, from, to)
        }
        (Record(from), Record(to)) => {
            map_fields(array, |index, column| cast(column, &from[index].ty, &to[index].ty, explicit, format))
        }
        _ => match (from.element(), to.element()) {
            (Some(from), Some(to)) => map_items(array, |items| cast(items, &from, &to, explicit, format)),
            _ => time::cast(array, from, to, format),
        },
    }
}

fn to_text(array: &ArrayRef, from: &Type, format: &Format) -> Result<ArrayRef> {
    let writer = match from {
        Type::Bpchar(_) => return Ok(without_padding(array)),
        _ if from.arrow() == DataType::Utf8View => return Ok(array.clone()),
        // These two are cast to other text than they print.
        Type::Bool => ColumnWriter::json(array, from, format)?,
        Type::Inet => ColumnWriter::text(array, &Type::Cidr, format)?,
        _ => ColumnWriter::text(array, from, format)?,
    };
    writer.collect(array.len())
}

impl ColumnWriter {
    /// The first `rows` values of a text or JSON writer, as a column of strings.
    pub fn collect(&self, rows: usize) -> Result<ArrayRef> {
        let (mut builder, mut text) = (BinaryViewBuilder::with_capacity(rows), Vec::new());
        for row in 0..rows {
            if self.is_null(row) {
                builder.append_null();
            } else {
                text.clear();
                self.write(row, &mut text);
                builder.append_value(&text);
            }
        }
        Ok(Arc::new(builder.finish().to_string_view()?))
    }
}

fn fit_strings(array: &ArrayRef, to: &Type, explicit: bool) -> Result<ArrayRef> {
    if cast_is_free(&Type::Text, to) {
        return Ok(array.clone());
    }
    let mut builder = StringViewBuilder::with_capacity(array.len());
    for text in array.as_string_view() {
        builder.append_option(text.map(|text| fit_string(text, to, explicit)).transpose()?);
    }
    Ok(Arc::new(builder.finish()))
}

fn from_text(array: &ArrayRef, to: &Type, format: &Format) -> Result<ArrayRef> {
    let mut reader = ColumnReader::new(to, format);
    for text in array.as_string_view() {
        match text {
            Some(text) => reader.push_text(text)?,
            None => reader.push_null(),
        }
    }
    reader.finish()
}

fn from_json_scalars(array: &ArrayRef, to: &Type, format: &Format) -> Result<ArrayRef> {
    let (wanted, middle) =
        if *to == Type::Bool { (JsonKind::Bool, Type::Bool) } else { (JsonKind::Number, Type::NUMERIC) };
    let mut reader = ColumnReader::new(&middle, format);
    for json in array.as_string_view().iter().map(|text| text.map_or(Json::NULL, Json::trusted)) {
        if json.kind() != wanted && json.kind() != JsonKind::Null {
            bail!(INVALID_PARAMETER_VALUE, "cannot cast jsonb {} to type {}", json.kind().name(), to.name());
        }
        reader.push_json(json)?;
    }
    cast(&reader.finish()?, &middle, to, true, format)
}

/// An integer's bytes are its binary form. Bytes that are too few for one count as its last.
fn cast_bytes(array: &ArrayRef, from: &Type, to: &Type, format: &Format) -> Result<ArrayRef> {
    let (source, mut target) = (ColumnWriter::binary(array, from, format)?, ColumnReader::new(to, format));
    for row in 0..array.len() {
        if source.is_null(row) {
            target.push_null();
            continue;
        }
        let mut bytes = Vec::new();
        source.write(row, &mut bytes);
        let missing = usize::try_from(to.length()).map_or(Some(0), |width| width.checked_sub(bytes.len()));
        target.push_binary(&[vec![0; missing.ok_or_else(|| integer_out_of_range(to))?], bytes].concat())?;
    }
    target.finish()
}

fn chars_from_codes(array: &ArrayRef) -> Result<ArrayRef> {
    let text =
        |code: i32| i8::try_from(code).map(|code| char_text(code as u8)).map_err(|_| integer_out_of_range(&Type::Char));
    let texts = array.as_primitive::<Int32Type>().iter().map(|code| code.map(text).transpose());
    Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?))
}

fn cast_addresses(array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
    let addresses: Vec<Option<Inet>> = if from.is_integer() {
        let numbers = number::cast(array, from, &Type::UInt32)?;
        let address = |number: i64| Inet::host(Ipv4Addr::from_bits(number as u32).into());
        numbers.as_primitive::<Int64Type>().iter().map(|number| number.map(address)).collect()
    } else {
        array.as_binary_view().iter().map(|stored| stored.map(Inet::decode)).collect()
    };
    if to.is_integer() {
        let number =
            |inet: Inet| if let IpAddr::V4(address) = inet.address { Some(i64::from(address.to_bits())) } else { None };
        let numbers: ArrayRef =
            Arc::new(addresses.into_iter().map(|inet| inet.and_then(number)).collect::<Int64Array>());
        return number::cast(&numbers, &Type::UInt32, to);
    }
    let (mut builder, mut stored) = (BinaryViewBuilder::with_capacity(array.len()), Vec::new());
    for inet in addresses {
        stored.clear();
        if let Some(inet) = inet {
            if *to == Type::Cidr { inet.network() } else { inet.fit(to)? }.encode(&mut stored);
        }
        builder.append_option(inet.map(|_| &stored));
    }
    Ok(Arc::new(builder.finish()))
}

/// Converts the items of a list array. Items outside a slice or under a NULL are left out, so they cannot fail.
pub(crate) fn map_items(array: &ArrayRef, convert: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let lists = array.as_list::<i32>();
    let has_hidden_items = (0..lists.len()).any(|row| lists.is_null(row) && lists.value_length(row) > 0);
    if has_hidden_items {
        let rows = (0..lists.len()).map(|row| lists.is_valid(row).then_some(row as i64)).collect::<Int64Array>();
        return map_items(&arrow::compute::take(lists, &rows, None)?, convert);
    }
    let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
    let items = convert(&lists.values().slice(first, end - first))?;
    let offsets =
        if first == 0 { lists.offsets().clone() } else { OffsetBuffer::from_lengths(lists.offsets().lengths()) };
    Ok(Arc::new(ListArray::try_new(item_field(items.data_type().clone()), offsets, items, lists.nulls().cloned())?))
}

/// Converts each column of a struct array.
pub(crate) fn map_fields(array: &ArrayRef, convert: impl Fn(usize, &ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let records = array.as_struct();
    let columns = records
        .columns()
        .iter()
        .enumerate()
        .map(|(index, column)| convert(index, column))
        .collect::<Result<Vec<_>>>()?;
    let fields = record_fields(columns.iter().map(|column| column.data_type().clone()));
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, records.nulls().cloned(), records.len())?))
}

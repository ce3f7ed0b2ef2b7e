//! Builds a column from values in text, binary or JSON form.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryViewBuilder, BooleanBuilder, FixedSizeBinaryBuilder, PrimitiveBuilder,
    StringViewBuilder,
};
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType, UInt64Type,
};

use super::binary::JSON_VERSION;
use super::composite::{ListReader, RecordReader};
use super::scalar::{
    fit_string, integer_out_of_range, parse_bool, parse_bytea, parse_float, parse_integer, parse_oid, parse_uuid,
};
use crate::cast::fit_timestamp;
use crate::datetime::{self, DAY, Interval, TimeTz, WIRE_EPOCH_DAYS, round_time};
use crate::inet::Inet;
use crate::json::{Json, JsonKind, JsonPath};
use crate::numeric::{Numeric, NumericBuilder};
use crate::{EnumType, Error, Format, Result, Type, bail, error, utf8};

/// Checks and rounds each value as an assignment to its type does.
///
/// A value of a simple type that fails adds nothing. After one of an array or record type fails, the reader is of no use.
pub struct ColumnReader {
    values: Box<dyn Reader>,
    holds_json: bool,
}

pub(super) trait Reader: Send {
    fn text(&mut self, text: &str) -> Result<()>;

    fn binary(&mut self, bytes: &[u8]) -> Result<()>;

    /// Reads a JSON array or object.
    fn container(&mut self, json: Json<'_>) -> Result<()> {
        self.text(json.text())
    }

    fn null(&mut self);

    fn finish(&mut self) -> Result<ArrayRef>;
}

impl ColumnReader {
    pub fn new(ty: &Type, format: &Format) -> Self {
        Self { values: choose(ty, format), holds_json: matches!(ty, Type::Json | Type::Jsonb) }
    }

    #[inline]
    pub fn push_text(&mut self, text: &str) -> Result<()> {
        self.values.text(text)
    }

    #[inline]
    pub fn push_binary(&mut self, bytes: &[u8]) -> Result<()> {
        self.values.binary(bytes)
    }

    /// JSON's null is NULL, a string is read as text, and arrays and objects fill arrays, maps and records.
    pub fn push_json(&mut self, json: Json<'_>) -> Result<()> {
        match json.to_text() {
            None => self.values.null(),
            Some(_) if self.holds_json => self.values.text(json.text())?,
            Some(_) if json.kind() >= JsonKind::Array => self.values.container(json)?,
            Some(text) => self.values.text(&text)?,
        }
        Ok(())
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.values.null();
    }

    /// Takes the values pushed so far, and starts afresh.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        self.values.finish()
    }
}

impl fmt::Debug for ColumnReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColumnReader").finish_non_exhaustive()
    }
}

pub(super) fn invalid_binary() -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format")
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| invalid_binary())
}

fn choose(ty: &Type, format: &Format) -> Box<dyn Reader> {
    match ty {
        Type::Bool => Box::new(BooleanBuilder::new()),
        Type::Real => primitive::<Float32Type>(
            ty,
            format,
            |text, _| parse_float(text, "real"),
            |bytes, _| exactly(bytes).map(f32::from_be_bytes),
        ),
        Type::Double => primitive::<Float64Type>(
            ty,
            format,
            |text, _| parse_float(text, "double precision"),
            |bytes, _| exactly(bytes).map(f64::from_be_bytes),
        ),
        Type::Numeric(size) => Box::new(NumericBuilder::new(*size, 0)),
        Type::Oid | Type::Xid | Type::Reg(_) => primitive::<Int64Type>(
            ty,
            format,
            |text, column| parse_oid(text, &column.ty, &column.format).map(i64::from),
            |bytes, _| Ok(u32::from_be_bytes(exactly(bytes)?).into()),
        ),
        Type::Date => primitive::<Date32Type>(
            ty,
            format,
            |text, column| datetime::parse_date(text, &column.format),
            date_from_wire,
        ),
        Type::Time(_) => primitive::<Time64MicrosecondType>(
            ty,
            format,
            |text, column| Ok(round_time(datetime::parse_time(text, &column.format)?, column.digits)),
            time_from_wire,
        ),
        Type::TimeTz(_) => primitive::<Int64Type>(ty, format, timetz_from_text, timetz_from_wire),
        Type::Timestamp(_) | Type::TimestampTz(_) | Type::DateTime { .. } => {
            let format = Format { zone: ty.zone().unwrap_or(format.zone), ..format.clone() };
            primitive::<TimestampMicrosecondType>(ty, &format, timestamp_from_text, timestamp_from_wire)
        }
        Type::Interval => primitive::<IntervalMonthDayNanoType>(
            ty,
            format,
            |text, column| Interval::parse(text, column.format.interval_style)?.to_arrow(),
            |bytes, _| {
                let whole = i128::from_be_bytes(exactly(bytes)?);
                Interval { micros: (whole >> 64) as i64, days: (whole >> 32) as i32, months: whole as i32 }.to_arrow()
            },
        ),
        Type::Enum(_) => {
            primitive::<Int16Type>(ty, format, enum_from_text, |bytes, column| enum_from_text(utf8(bytes)?, column))
        }
        Type::Uuid => Box::new(FixedSizeBinaryBuilder::new(16)),
        Type::Record(fields) => Box::new(RecordReader::new(fields, format)),
        Type::Range(kind) => Box::new(super::range::RangeReader::new(*kind, format)),
        _ => match (ty.element(), ty.arrow()) {
            (Some(element), _) => Box::new(ListReader::new(ty, &element, format)),
            (_, DataType::Int16) => integer::<Int16Type>(ty, format),
            (_, DataType::Int32) => integer::<Int32Type>(ty, format),
            (_, DataType::Int64) => integer::<Int64Type>(ty, format),
            (_, DataType::UInt64) => integer::<UInt64Type>(ty, format),
            (_, DataType::BinaryView) => {
                Box::new(BytesReader { builder: BinaryViewBuilder::new(), ty: ty.clone(), scratch: Vec::new() })
            }
            _ => Box::new(StringReader { builder: StringViewBuilder::new(), ty: ty.clone() }),
        },
    }
}

/// What the conversion of one value may depend on.
struct Column {
    ty: Type,
    format: Format,
    /// The fractional digits of a time.
    digits: Option<u8>,
    /// The range of an integer.
    range: (i128, i128),
}

struct PrimitiveReader<T: ArrowPrimitiveType> {
    builder: PrimitiveBuilder<T>,
    column: Column,
    from_text: fn(&str, &Column) -> Result<T::Native>,
    from_wire: fn(&[u8], &Column) -> Result<T::Native>,
}

fn primitive<T: ArrowPrimitiveType>(
    ty: &Type,
    format: &Format,
    from_text: fn(&str, &Column) -> Result<T::Native>,
    from_wire: fn(&[u8], &Column) -> Result<T::Native>,
) -> Box<dyn Reader> {
    let (digits, range) = (u8::try_from(ty.modifier()).ok(), ty.integer_range().unwrap_or_default());
    let column = Column { ty: ty.clone(), format: format.clone(), digits, range };
    Box::new(PrimitiveReader::<T> {
        builder: PrimitiveBuilder::with_capacity(0).with_data_type(ty.arrow()),
        column,
        from_text,
        from_wire,
    })
}

impl<T: ArrowPrimitiveType> Reader for PrimitiveReader<T> {
    fn text(&mut self, text: &str) -> Result<()> {
        (self.from_text)(text, &self.column).map(|value| self.builder.append_value(value))
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        (self.from_wire)(bytes, &self.column).map(|value| self.builder.append_value(value))
    }

    fn null(&mut self) {
        self.builder.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(self.builder.finish()))
    }
}

fn integer<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(ty: &Type, format: &Format) -> Box<dyn Reader> {
    fn narrow<N: TryFrom<i128>>(value: i128, column: &Column) -> Result<N> {
        let narrow = N::try_from(value).ok().filter(|_| (column.range.0..=column.range.1).contains(&value));
        narrow.ok_or_else(|| integer_out_of_range(&column.ty))
    }
    let from_wire = |bytes: &[u8], column: &Column| {
        let value = match size_of::<T::Native>() {
            2 => i16::from_be_bytes(exactly(bytes)?).into(),
            4 => i32::from_be_bytes(exactly(bytes)?).into(),
            _ if column.ty == Type::UInt64 => Numeric::read_wire(bytes)?.to_integer("UInt64")?,
            _ => i64::from_be_bytes(exactly(bytes)?).into(),
        };
        narrow(value, column)
    };
    primitive::<T>(ty, format, |text, column| narrow(parse_integer(text, column.range, &column.ty)?, column), from_wire)
}

fn date_from_wire(bytes: &[u8], _: &Column) -> Result<i32> {
    let days = i32::from_be_bytes(exactly(bytes)?);
    if datetime::is_finite_date(days) {
        datetime::checked_date(i64::from(days) + i64::from(WIRE_EPOCH_DAYS))
    } else {
        Ok(days)
    }
}

fn time_from_wire(bytes: &[u8], column: &Column) -> Result<i64> {
    match i64::from_be_bytes(exactly(bytes)?) {
        micros @ 0..=DAY => Ok(round_time(micros, column.digits)),
        _ => bail!(DATETIME_FIELD_OVERFLOW, "time out of range"),
    }
}

fn timetz_from_text(text: &str, column: &Column) -> Result<i64> {
    let time = datetime::parse_timetz(text, &column.format)?;
    Ok(TimeTz { micros: round_time(time.micros, column.digits), ..time }.pack())
}

fn timetz_from_wire(bytes: &[u8], column: &Column) -> Result<i64> {
    let (time, seconds_west) = bytes.split_last_chunk().ok_or_else(invalid_binary)?;
    match i32::from_be_bytes(*seconds_west) {
        west if west.unsigned_abs() < 16 * 3600 => {
            Ok(TimeTz { micros: time_from_wire(time, column)?, offset: -west }.pack())
        }
        _ => bail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range"),
    }
}

fn timestamp_from_text(text: &str, Column { ty, format, .. }: &Column) -> Result<i64> {
    let micros = match ty {
        Type::Timestamp(_) => datetime::parse_timestamp(text, format)?,
        Type::DateTime { .. } if is_unix_time(text) => {
            datetime::checked_timestamp(Numeric::parse(text)?.to_decimal(6).and_then(|micros| micros.try_into().ok()))?
        }
        _ => datetime::parse_timestamptz(text, format)?,
    };
    Ok(fit_timestamp(micros, ty))
}

/// ClickHouse also reads seconds since 1970. Eight digits are a date.
fn is_unix_time(text: &str) -> bool {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    matches!(digits, 9 | 10) && matches!(text.as_bytes().get(digits), None | Some(b'.'))
}

fn timestamp_from_wire(bytes: &[u8], column: &Column) -> Result<i64> {
    let micros = i64::from_be_bytes(exactly(bytes)?);
    if !datetime::is_finite(micros) {
        return Ok(micros);
    }
    Ok(fit_timestamp(datetime::checked_timestamp(micros.checked_add(i64::from(WIRE_EPOCH_DAYS) * DAY))?, &column.ty))
}

fn enum_from_text(text: &str, column: &Column) -> Result<i16> {
    let by_number = |labels: &EnumType| text.parse().ok().filter(|number| labels.label(*number).is_some());
    let number =
        if let Type::Enum(labels) = &column.ty { labels.number(text).or_else(|| by_number(labels)) } else { None };
    number.ok_or_else(|| {
        error!(INVALID_TEXT_REPRESENTATION, "invalid input value for {}: \"{text}\"", column.ty.clickhouse_name())
    })
}

impl Reader for BooleanBuilder {
    fn text(&mut self, text: &str) -> Result<()> {
        parse_bool(text).map(|value| self.append_value(value))
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        exactly(bytes).map(|[byte]| self.append_value(byte != 0))
    }

    fn null(&mut self) {
        self.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanBuilder::finish(self)))
    }
}

impl Reader for NumericBuilder {
    fn text(&mut self, text: &str) -> Result<()> {
        self.push(&Numeric::parse(text)?)
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        self.push(&Numeric::read_wire(bytes)?)
    }

    fn null(&mut self) {
        self.push_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(NumericBuilder::finish(self))
    }
}

/// UUIDs.
impl Reader for FixedSizeBinaryBuilder {
    fn text(&mut self, text: &str) -> Result<()> {
        Ok(self.append_value(parse_uuid(text)?)?)
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.append_value(exactly::<16>(bytes)?)?)
    }

    fn null(&mut self) {
        self.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(FixedSizeBinaryBuilder::finish(self)))
    }
}

/// The types carried as text.
struct StringReader {
    builder: StringViewBuilder,
    ty: Type,
}

impl Reader for StringReader {
    fn text(&mut self, text: &str) -> Result<()> {
        let value: Cow<'_, str> = match self.ty {
            Type::Text => text.into(),
            Type::Json => Json::parse(text).map(|_| text.into())?,
            Type::JsonPath => JsonPath::parse(text)?.to_string().into(),
            Type::Jsonb => {
                let mut normalized = String::with_capacity(text.len());
                Json::parse(text)?.normalize(&mut normalized)?;
                normalized.into()
            }
            _ => fit_string(text, &self.ty, false)?,
        };
        self.builder.append_value(value);
        Ok(())
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        match (&self.ty, bytes) {
            (Type::Jsonb | Type::JsonPath, [JSON_VERSION, text @ ..]) => self.text(utf8(text)?),
            (Type::Jsonb | Type::JsonPath, _) => Err(invalid_binary()),
            (Type::Char, [byte]) => self.text(&super::scalar::char_text(*byte)),
            _ => self.text(utf8(bytes)?),
        }
    }

    fn null(&mut self) {
        self.builder.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(self.builder.finish()))
    }
}

/// `bytea` and the network types.
struct BytesReader {
    builder: BinaryViewBuilder,
    ty: Type,
    scratch: Vec<u8>,
}

impl Reader for BytesReader {
    fn text(&mut self, text: &str) -> Result<()> {
        self.scratch.clear();
        match self.ty {
            Type::Bytea => parse_bytea(text, &mut self.scratch)?,
            _ => Inet::parse(text, &self.ty)?.encode(&mut self.scratch),
        }
        self.builder.append_value(&self.scratch);
        Ok(())
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        self.scratch.clear();
        match self.ty {
            Type::Bytea => self.scratch.extend_from_slice(bytes),
            _ => Inet::read_wire(bytes).ok_or_else(invalid_binary)?.fit(&self.ty)?.encode(&mut self.scratch),
        }
        self.builder.append_value(&self.scratch);
        Ok(())
    }

    fn null(&mut self) {
        self.builder.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(self.builder.finish()))
    }
}

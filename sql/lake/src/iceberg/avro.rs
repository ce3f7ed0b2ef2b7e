//! Records of an Avro file, whose fields are found by Iceberg's field ids: writers disagree on the names.

use apache_avro::schema::{RecordField, RecordSchema};
use apache_avro::types::Value;
use apache_avro::validator::{RecordFieldNameValidator, set_record_field_name_validator};
use apache_avro::{AvroResult, Reader, Schema};
use drumlin_types::{Error, Result, error};

use super::schema::unscaled;

/// A value with the schema that it was written by.
#[derive(Clone, Copy)]
pub(super) struct Datum<'a> {
    value: &'a Value,
    schema: &'a Schema,
}

/// Partition fields are named after columns, and writers leave letters of any alphabet in them.
struct AnyName;

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

/// Converts each record of a file. `convert` gives `None` for one that lacks a required field.
pub(super) fn read_records<T>(location: &str, bytes: &[u8], convert: impl Fn(Datum) -> Option<T>) -> Result<Vec<T>> {
    // Fails when it has been set before.
    let _ = set_record_field_name_validator(Box::new(AnyName));
    let reader = Reader::new(bytes).map_err(|cause| damaged(location, cause))?;
    let schema = reader.writer_schema().clone();
    let read = |value: AvroResult<Value>| {
        let value = value.map_err(|cause| damaged(location, cause))?;
        convert(Datum { value: &value, schema: &schema })
            .ok_or_else(|| damaged(location, "a required field is missing"))
    };
    reader.map(read).collect()
}

/// A number in a file's header.
pub(super) fn header_number(bytes: &[u8], key: &str) -> Option<i32> {
    std::str::from_utf8(Reader::new(bytes).ok()?.user_metadata().get(key)?).ok()?.parse().ok()
}

fn damaged(location: &str, cause: impl std::fmt::Display) -> Error {
    error!(DATA_CORRUPTED, "\"{location}\" is not a valid Iceberg manifest: {cause}")
}

fn field_id(field: &RecordField) -> Option<i64> {
    field.custom_attributes.get("field-id")?.as_i64()
}

impl<'a> Datum<'a> {
    /// `None` for NULL.
    fn new(value: &'a Value, schema: &'a Schema) -> Option<Self> {
        match (value, schema) {
            (Value::Null, _) => None,
            (Value::Union(variant, value), Schema::Union(union)) => {
                Self::new(value, union.variants().get(*variant as usize)?)
            }
            _ => Some(Self { value, schema }),
        }
    }

    /// The fields of a record, each with its id.
    pub fn fields(self) -> impl Iterator<Item = (Option<i64>, Option<Self>)> {
        let (values, fields): (&[_], &[_]) = match (self.value, self.schema) {
            (Value::Record(values), Schema::Record(RecordSchema { fields, .. })) => (values, fields),
            _ => (&[], &[]),
        };
        values.iter().zip(fields).map(|((_, value), field)| (field_id(field), Self::new(value, &field.schema)))
    }

    /// `None` if the field is absent or NULL.
    pub fn field(self, id: i32) -> Option<Self> {
        self.fields().find(|(known, _)| *known == Some(id.into()))?.1
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let array = match (self.value, self.schema) {
            (Value::Array(values), Schema::Array(array)) => Some((values, array.items.as_ref())),
            _ => None,
        };
        array.into_iter().flat_map(|(values, schema)| values.iter().filter_map(|value| Self::new(value, schema)))
    }

    /// The entries of a map from field ids, which is stored as an array of pairs.
    pub fn entries(self) -> impl Iterator<Item = (i32, Self)> {
        self.items().filter_map(|pair| {
            let mut fields = pair.fields().map(|(_, value)| value);
            Some((fields.next()??.number()?, fields.next()??))
        })
    }

    pub fn number<T: TryFrom<i64>>(self) -> Option<T> {
        let number = match *self.value {
            Value::Int(number) | Value::Date(number) => number.into(),
            Value::Long(number)
            | Value::TimeMicros(number)
            | Value::TimestampMicros(number)
            | Value::TimestampNanos(number)
            | Value::LocalTimestampMicros(number)
            | Value::LocalTimestampNanos(number) => number,
            Value::Boolean(is_true) => is_true.into(),
            _ => return None,
        };
        number.try_into().ok()
    }

    pub fn text(self) -> Option<&'a str> {
        match self.value {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    /// Iceberg's binary form of a single value, with numbers at their widest, so that equal values have equal bytes.
    pub fn bytes(self) -> Option<Vec<u8>> {
        Some(match self.value {
            Value::Bytes(bytes) | Value::Fixed(_, bytes) => bytes.clone(),
            Value::String(text) => text.clone().into_bytes(),
            Value::Uuid(uuid) => uuid.as_bytes().to_vec(),
            Value::Float(number) => f64::from(*number).to_le_bytes().to_vec(),
            Value::Double(number) => number.to_le_bytes().to_vec(),
            Value::Decimal(number) => unscaled(&Vec::try_from(number).ok()?)?.to_be_bytes().to_vec(),
            _ => self.number::<i64>()?.to_le_bytes().to_vec(),
        })
    }
}

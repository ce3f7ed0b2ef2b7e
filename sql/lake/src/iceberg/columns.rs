//! Finds a table's fields in one data file: by field id at every depth, never by name or position.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field as StoredField, Fields};
use drumlin_types::{Result, bail, record_fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::Value;

use super::manifest::Entry;
use super::metadata::Metadata;
use super::schema::{Field, FieldType, NameMapping, Primitive};
use crate::parquet::{Conversion, Source};

pub(super) struct FileColumns<'a> {
    pub metadata: &'a Metadata,
    pub file: &'a Entry,
}

// serde_json limits how deep types nest, so these recursions are bounded.
impl FileColumns<'_> {
    /// Where a top-level field comes from, given the file's top-level fields.
    pub fn source(&self, field: &Field, stored: &Fields) -> Result<Source> {
        self.find(field, stored, &self.metadata.name_mapping)
    }

    fn find(&self, field: &Field, stored: &Fields, mappings: &[NameMapping]) -> Result<Source> {
        let id = |stored: &StoredField| {
            let own_id = stored.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok());
            own_id.or_else(|| mapping(mappings, stored.name())?.field_id)
        };
        if !stored.is_empty() && mappings.is_empty() && stored.iter().all(|stored| id(stored).is_none()) {
            bail!(DATA_CORRUPTED, "\"{}\" has no field ids, and its table has no name mapping", self.file.path);
        }
        let found = stored.iter().enumerate().find(|(_, stored)| id(stored) == Some(field.id));
        let has_own_id = found.is_some_and(|(_, stored)| stored.metadata().contains_key(PARQUET_FIELD_ID_META_KEY));
        if !has_own_id && let Some(value) = self.partition_value(field)? {
            return Ok(Source::Constant(value));
        }
        match found {
            Some((index, stored)) if field.primitive() != Some(&Primitive::Unknown) => {
                let conversion = self.conversion(&field.ty, stored.data_type(), inside(mappings, stored.name()))?;
                Ok(Source::Stored { field: index, conversion })
            }
            _ => Ok(Source::Constant(default_value(field, field.initial_default.as_ref())?)),
        }
    }

    pub fn is_partitioned_by(&self, field: &Field) -> bool {
        matches!(self.partition_value(field), Ok(Some(_)))
    }

    fn partition_value(&self, field: &Field) -> Result<Option<ArrayRef>> {
        let spec = self.metadata.partition_spec(self.file.partition.spec_id)?;
        let mut values = spec.fields.iter().zip(&self.file.partition.values);
        let found =
            values.find(|(partition, _)| partition.source_id == Some(field.id) && partition.transform == "identity");
        found.zip(field.primitive()).map(|((_, value), primitive)| primitive.array(value.as_deref())).transpose()
    }

    fn conversion(&self, ty: &FieldType, stored: &DataType, mappings: &[NameMapping]) -> Result<Conversion> {
        Ok(match (ty, stored) {
            (FieldType::Primitive(primitive), _) if !stored.is_nested() => Conversion::To(primitive.sql()?),
            (FieldType::Struct { fields }, DataType::Struct(stored)) => Conversion::Record(
                fields.iter().map(|field| self.find(field, stored, mappings)).collect::<Result<_>>()?,
            ),
            (FieldType::List { element, .. }, DataType::List(stored)) => {
                Conversion::List(Box::new(self.conversion(element, stored.data_type(), inside(mappings, "element"))?))
            }
            (FieldType::Map { key, value, .. }, DataType::Map(entries, _))
                if let DataType::Struct(stored) = entries.data_type() =>
            {
                let sides = [("key", key), ("value", value)].into_iter().zip(stored).enumerate();
                let sides = sides.map(|(field, ((name, ty), stored))| {
                    Ok(Source::Stored {
                        field,
                        conversion: self.conversion(ty, stored.data_type(), inside(mappings, name))?,
                    })
                });
                Conversion::List(Box::new(Conversion::Record(sides.collect::<Result<_>>()?)))
            }
            _ => {
                let wanted = ty.clickhouse_name(true);
                bail!(DATATYPE_MISMATCH, "\"{}\" stores {stored} where its table has {wanted}", self.file.path)
            }
        })
    }
}

fn mapping<'a>(mappings: &'a [NameMapping], name: &str) -> Option<&'a NameMapping> {
    mappings.iter().find(|mapping| mapping.names.iter().any(|known| known == name))
}

fn inside<'a>(mappings: &'a [NameMapping], name: &str) -> &'a [NameMapping] {
    mapping(mappings, name).map_or(&[], |mapping| &mapping.fields)
}

fn default_value(field: &Field, default: Option<&Value>) -> Result<ArrayRef> {
    match (&field.ty, default) {
        (ty, None | Some(Value::Null)) => Ok(new_null_array(&ty.sql()?.arrow(), 1)),
        (FieldType::Primitive(primitive), Some(value)) => primitive.parse(value),
        (FieldType::Struct { fields }, Some(Value::Object(values))) => {
            let value = |field: &Field| {
                default_value(field, values.get(&field.id.to_string()).or(field.initial_default.as_ref()))
            };
            let columns = fields.iter().map(value).collect::<Result<Vec<_>>>()?;
            let fields = record_fields(columns.iter().map(|column| column.data_type().clone()));
            Ok(Arc::new(StructArray::try_new_with_length(fields, columns, None, 1)?))
        }
        _ => bail!(FEATURE_NOT_SUPPORTED, "the initial-default of the list or map \"{}\" is not supported", field.name),
    }
}

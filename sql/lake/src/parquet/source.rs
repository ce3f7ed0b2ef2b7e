//! Turns the arrays that a file stores into a table's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use drumlin_types::{Format, RecordField, Result, Type, bail, cast, cast_context, import, item_field, record_fields};

/// Where the values of a column, or of a record's field, come from.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// `field` counts the file's top-level fields, or those of the enclosing struct.
    Stored { field: usize, conversion: Conversion },
    /// An array of the one value that all rows have.
    Constant(ArrayRef),
}

#[derive(Clone, Debug)]
pub(crate) enum Conversion {
    /// For stored values of that type, or of one that Iceberg lets widen to it.
    To(Type),
    /// As SQL's CAST, from the type that the stored values have by themselves.
    Cast {
        from: Type,
        to: Type,
        format: Format,
    },
    /// Also takes a map, as a list of its entries.
    List(Box<Conversion>),
    Record(Vec<Source>),
}

impl Source {
    pub fn repeat(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
        Ok(take(value, &UInt32Array::from_value(0, rows), None)?)
    }
}

impl Conversion {
    /// For files without field ids, in which the fields of a struct may come in any order.
    #[recursive::recursive]
    pub fn by_name(from: Type, to: &Type, format: &Format) -> Result<Self> {
        Ok(match (&from, to) {
            _ if from == *to => Self::To(from),
            // Old writers do not mark their strings as text.
            (Type::Bytea, Type::Text) => Self::To(Type::Text),
            (Type::Record(stored), Type::Record(wanted)) => {
                let source = |wanted: &RecordField| {
                    let Some(field) = stored.iter().position(|stored| stored.name == wanted.name) else {
                        bail!(UNDEFINED_COLUMN, "the stored record has no field \"{}\"", wanted.name)
                    };
                    Ok(Source::Stored {
                        field,
                        conversion: Self::by_name(stored[field].ty.clone(), &wanted.ty, format)?,
                    })
                };
                Self::Record(wanted.iter().map(source).collect::<Result<_>>()?)
            }
            _ if let Some((stored, wanted)) = from.element().zip(to.element()) => {
                Self::List(Box::new(Self::by_name(stored, &wanted, format)?))
            }
            // One file's 1.5 must not become 2 because another file's column happened to hold only integers.
            _ if from.is_float() && to.is_integer() || cast_context(&from, to).is_none() => {
                bail!(DATATYPE_MISMATCH, "the stored type {} cannot be read as {}", from.name(), to.name())
            }
            _ => Self::Cast { from, to: to.clone(), format: format.clone() },
        })
    }

    #[recursive::recursive]
    pub fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        match (self, array.data_type()) {
            (Self::To(ty), _) => import(array, ty),
            (Self::Cast { from, to, format }, _) => cast(&import(array, from)?, from, to, false, format),
            (Self::List(items), DataType::List(_)) => {
                let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
                let values = items.apply(&values)?;
                Ok(Arc::new(ListArray::try_new(item_field(values.data_type().clone()), offsets, values, nulls)?))
            }
            (Self::List(_), DataType::Map(..)) => {
                let (field, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
                self.apply(&(Arc::new(ListArray::try_new(field, offsets, Arc::new(entries), nulls)?) as ArrayRef))
            }
            (Self::Record(sources), DataType::Struct(_)) => {
                let stored = array.as_struct();
                let read = |source: &Source| match source {
                    Source::Stored { field, conversion } => conversion.apply(stored.column(*field)),
                    Source::Constant(value) => Source::repeat(value, stored.len()),
                };
                let columns = sources.iter().map(read).collect::<Result<Vec<_>>>()?;
                let fields = record_fields(columns.iter().map(|column| column.data_type().clone()));
                Ok(Arc::new(StructArray::try_new_with_length(fields, columns, stored.nulls().cloned(), stored.len())?))
            }
            (_, stored) => bail!(DATATYPE_MISMATCH, "the stored type {stored} does not fit the table's"),
        }
    }
}

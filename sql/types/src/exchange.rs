//! Conversion from and to the Arrow data of outside files, such as Parquet and Iceberg.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal256Type, Field, Fields, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};

use crate::cast::{map_fields, map_items};
use crate::numeric::{Numeric, NumericBuilder};
use crate::{Format, Result, Type, bail, cast, error, item_field};

impl Type {
    /// The type in which we read outside data of an Arrow type.
    pub fn for_arrow(data_type: &DataType) -> Result<Type> {
        Ok(match data_type {
            DataType::Null | DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Type::Text,
            DataType::Boolean => Type::Bool,
            DataType::Int8 => Type::TinyInt,
            DataType::Int16 => Type::SmallInt,
            DataType::Int32 => Type::Integer,
            DataType::Int64 => Type::BigInt,
            DataType::UInt8 => Type::UInt8,
            DataType::UInt16 => Type::UInt16,
            DataType::UInt32 => Type::UInt32,
            DataType::UInt64 => Type::UInt64,
            DataType::Float16 | DataType::Float32 => Type::Real,
            DataType::Float64 => Type::Double,
            &(DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale)) => Type::decimal(precision.into(), scale.into()),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                Type::Bytea
            }
            DataType::Date32 | DataType::Date64 => Type::Date,
            DataType::Time32(_) | DataType::Time64(_) => Type::TIME,
            DataType::Timestamp(_, None) => Type::TIMESTAMP,
            DataType::Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
            DataType::Duration(_) | DataType::Interval(_) => Type::Interval,
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Type::list(Type::for_field(item)?)
            }
            DataType::Struct(fields) => {
                let fields = fields.iter().map(|field| Ok((field.name().clone(), Type::for_field(field)?)));
                Type::record(fields.collect::<Result<Vec<_>>>()?)
            }
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => {
                    Type::map(Type::for_field(&pair[0])?, Type::for_field(&pair[1])?)
                }
                _ => bail!(DATA_CORRUPTED, "a map's entries must be pairs"),
            },
            DataType::Dictionary(_, values) => Type::for_arrow(values)?,
            DataType::RunEndEncoded(_, values) => Type::for_field(values)?,
            other => bail!(FEATURE_NOT_SUPPORTED, "Arrow type {other} is not supported"),
        })
    }

    /// Like [`Type::for_arrow`], but knows the extension type that marks UUIDs.
    pub fn for_field(field: &Field) -> Result<Type> {
        match (field.extension_type_name(), field.data_type()) {
            (Some("arrow.uuid"), DataType::FixedSizeBinary(16)) => Ok(Type::Uuid),
            (_, data_type) => Type::for_arrow(data_type),
        }
    }
}

fn convert(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, to, &options).map_err(|cause| error!(DATA_EXCEPTION, "{cause}"))
}

/// Puts outside data into the form of `ty`, which is what [`Type::for_arrow`] gave, or `uuid`. Values are shared where they can be.
pub fn import(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let target = ty.arrow();
    match (array.data_type(), ty) {
        (DataType::Null, _) => Ok(new_null_array(&target, array.len())),
        (DataType::Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            Ok(arrow::compute::take(&import(dictionary.values(), ty)?, dictionary.keys(), None)?)
        }
        (DataType::Struct(columns), Type::Record(fields)) if columns.len() == fields.len() => {
            map_fields(array, |index, column| import(column, &fields[index].ty))
        }
        (DataType::Map(..), _) => {
            let maps = array.as_map();
            let entries = Arc::new(maps.entries().clone());
            let lists = ListArray::try_new(
                item_field(entries.data_type().clone()),
                maps.offsets().clone(),
                entries,
                maps.nulls().cloned(),
            )?;
            import(&(Arc::new(lists) as ArrayRef), ty)
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), _) => {
            import(&convert(array, &DataType::List(item.clone()))?, ty)
        }
        (DataType::List(_), _) => map_items(array, |items| import(items, &ty.element().unwrap_or(Type::Unknown))),
        (found, _) if *found == target => Ok(array.clone()),
        (DataType::Timestamp(TimeUnit::Nanosecond, _), _) => {
            let micros = array
                .as_primitive::<TimestampNanosecondType>()
                .unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1000));
            Ok(Arc::new(micros.with_data_type(target)))
        }
        (DataType::Timestamp(_, zone), _) => {
            let micros = convert(array, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
            Ok(Arc::new(micros.as_primitive::<TimestampMicrosecondType>().clone().with_data_type(target)))
        }
        (_, Type::Numeric(Some(size))) if ty.as_decimal().is_none() => {
            let wide = convert(array, &DataType::Decimal256(size.precision as u8, size.scale as i8))?;
            let parse = |units| Numeric::parse(&format!("{units}e{}", -size.scale)).ok();
            NumericBuilder::collect(
                Some(*size),
                wide.as_primitive::<Decimal256Type>().iter().map(|units| units.and_then(parse)),
            )
        }
        (DataType::FixedSizeBinary(_), Type::Bytea) => convert(&convert(array, &DataType::Binary)?, &target),
        _ => convert(array, &target),
    }
}

/// The Arrow type that [`export`] gives. Types that files have no match for become text.
pub fn export_type(ty: &Type) -> DataType {
    match ty {
        Type::TinyInt => DataType::Int8,
        Type::UInt8 => DataType::UInt8,
        Type::UInt16 => DataType::UInt16,
        Type::UInt32 | Type::Oid | Type::Xid => DataType::UInt32,
        Type::Bytea => DataType::Binary,
        Type::Record(fields) => {
            DataType::Struct(fields.iter().map(|field| Field::new(&field.name, export_type(&field.ty), true)).collect())
        }
        Type::Map(key, value) => {
            let pair = Fields::from(vec![
                Field::new("key", export_type(key), false),
                Field::new("value", export_type(value), true),
            ]);
            DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(pair), false)), false)
        }
        _ => match (ty.element(), ty.arrow()) {
            (Some(element), _) => DataType::List(item_field(export_type(&element))),
            (_, DataType::Utf8View | DataType::BinaryView | DataType::Interval(_)) => DataType::Utf8,
            _ if matches!(ty, Type::Enum(_) | Type::Reg(_) | Type::TimeTz(_)) => DataType::Utf8,
            (_, same) => same,
        },
    }
}

pub fn export(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let target = export_type(ty);
    let element = ty.element().unwrap_or(Type::Unknown);
    match (&target, ty) {
        (DataType::Struct(names), Type::Record(fields)) => {
            let (_, columns, nulls) =
                map_fields(array, |index, column| export(column, &fields[index].ty))?.as_struct().clone().into_parts();
            Ok(Arc::new(StructArray::try_new_with_length(names.clone(), columns, nulls, array.len())?))
        }
        (DataType::Map(entries, _), _) => {
            let (_, offsets, pairs, nulls) =
                map_items(array, |pairs| export(pairs, &element))?.as_list::<i32>().clone().into_parts();
            let pairs = convert(&pairs, entries.data_type())?.as_struct().clone();
            Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?))
        }
        (DataType::List(_), _) => map_items(array, |items| export(items, &element)),
        (DataType::Utf8, _) if !ty.is_string() => {
            convert(&cast(array, ty, &Type::Text, true, &Format::default())?, &target)
        }
        _ => convert(array, &target),
    }
}

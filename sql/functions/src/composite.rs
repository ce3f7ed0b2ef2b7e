//! Records, which are ClickHouse's tuples, and maps.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::compute::{is_null, nullif};
use drumlin_types::{CastContext, Result, Type, bail, common_type, error, record_fields, zero_value};

use crate::aggregate::data_types;
use crate::array::{element_of, map_items, ordering, pick, project};
use crate::row::wrong_form;
use crate::{Function, Registry, Typed, cast, scalar, unpack};

pub(crate) fn register(r: &mut Registry) {
    r.rewrite("tuple(variadic any) -> anytuple", row);
    r.rewrite("tupleElement(anytuple, any) -> any", |args| {
        let [tuple, key] = unpack(args)?;
        match (key.constant_integer(), key.constant_text()) {
            (Some(position), _) => field_at(tuple, usize::try_from(position.saturating_sub(1)).unwrap_or(usize::MAX)),
            (_, Some(name)) => field(tuple, name),
            _ => bail!(DATATYPE_MISMATCH, "a tuple's element is chosen by a constant number or name"),
        }
    });

    r.rewrite("map(variadic any) -> anymap", |args| {
        if !args.len().is_multiple_of(2) {
            bail!(UNDEFINED_FUNCTION, "map takes pairs of a key and a value");
        }
        let every_other = |first| scalar("array", args.iter().skip(first).step_by(2).cloned().collect::<Vec<_>>());
        from_arrays(vec![every_other(0)?, every_other(1)?])
    });
    r.rewrite("mapFromArrays(any, any) -> anymap", from_arrays);
    r.rewrite("mapKeys(anymap) -> anyarray", |mut args| project(args.remove(0), 0));
    r.rewrite("mapValues(anymap) -> anyarray", |mut args| project(args.remove(0), 1));
    r.rewrite("mapContains mapContainsKey has(anymap, any) -> bool", |args| contains(args, 0));
    r.rewrite("mapContainsValue(anymap, any) -> bool", |args| contains(args, 1));
    r.rewrite("mapContainsKeyLike(anymap, text) -> bool", |args| scalar("arrayExists", [keys_like(args)?]));
    r.rewrite("mapExtractKeyLike(anymap, text) -> anymap", |args| {
        let is_kept = keys_like(args.clone())?;
        on_entries(args[0].clone(), |entries| scalar("arrayFilterBy", [entries, is_kept]))
    });
    r.rewrite("mapSort(anymap) -> anymap", |mut args| {
        on_entries(args.remove(0), |entries| scalar("arraySortBy", [entries.clone(), project(entries, 0)?]))
    });
    r.rewrite("mapConcat(variadic anymap) -> anymap", |maps| {
        let all = |field| {
            scalar("arrayConcat", maps.iter().map(|map| project(map.clone(), field)).collect::<Result<Vec<_>>>()?)
        };
        from_arrays(vec![all(0)?, all(1)?])
    });
    r.rewrite("mapUpdate(anymap, anymap) -> anymap", |args| {
        let [old, new] = unpack(args)?;
        let is_kept =
            map_items(project(old.clone(), 0)?, |key| Ok(scalar("mapContains", [new.clone(), key])?.negated()))?;
        scalar("mapConcat", [on_entries(old, |entries| scalar("arrayFilterBy", [entries, is_kept]))?, new])
    });
    r.rewrite("arrayElement(anymap, any) -> any", |args| lookup(args, true));
    r.rewrite("arrayElementOrNull(anymap, any) -> any", |args| lookup(args, false));
}

/// `ROW(values)`.
pub fn row(values: Vec<Typed>) -> Result<Typed> {
    let values = values.into_iter().map(Typed::or_text).collect::<Result<Vec<_>>>()?;
    let ty = Type::row(values.iter().map(|value| value.ty.clone()));
    let function = Function::new("row", |c| {
        let columns = c.arrays()?;
        Ok(Arc::new(StructArray::try_new_with_length(record_fields(data_types(&columns)), columns, None, c.rows())?))
    });
    Ok(function.called_on_null().call(values, ty))
}

/// `(record).name`. Without a field of exactly that name, it is the only one that matches in any case.
pub fn field(record: Typed, name: &str) -> Result<Typed> {
    let Type::Record(fields) = &record.ty else {
        bail!(
            WRONG_OBJECT_TYPE,
            "column notation .{name} applied to type {}, which is not a composite type",
            record.ty.name()
        );
    };
    let mut alike = (0..fields.len()).filter(|index| fields[*index].name.eq_ignore_ascii_case(name));
    let only_alike = alike.next().filter(|_| alike.next().is_none());
    match fields.iter().position(|field| field.name == name).or(only_alike) {
        Some(index) => field_at(record, index),
        None => bail!(UNDEFINED_COLUMN, "could not identify column \"{name}\" in record data type"),
    }
}

pub(crate) fn field_at(record: Typed, index: usize) -> Result<Typed> {
    let ty = field_type(&record.ty, index)?;
    Ok(Function::new(&format!("field{}", index + 1), move |c| column_of(&c.array(0)?, index)).call([record], ty))
}

pub(crate) fn field_type(record: &Type, index: usize) -> Result<Type> {
    match record {
        Type::Record(fields) if index < fields.len() => Ok(fields[index].ty.clone()),
        _ => Err(error!(UNDEFINED_COLUMN, "the record has no field at that position")),
    }
}

/// One field of records, NULL where the record is.
pub(crate) fn column_of(records: &ArrayRef, index: usize) -> Result<ArrayRef> {
    let column = records.as_struct_opt().ok_or_else(|| wrong_form(records.data_type()))?.column(index);
    Ok(if records.null_count() == 0 { column.clone() } else { nullif(column, &is_null(records)?)? })
}

fn from_arrays(arrays: Vec<Typed>) -> Result<Typed> {
    let ty = Type::map(element_of(&arrays[0].ty)?, element_of(&arrays[1].ty)?);
    Ok(scalar("arrayZip", arrays)?.relabel(ty))
}

/// Changes a map as the array of its entries.
fn on_entries(map: Typed, change: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
    let (ty, entries) = (map.ty.clone(), Type::array(element_of(&map.ty)?));
    Ok(change(map.relabel(entries))?.relabel(ty))
}

fn keys_like(args: Vec<Typed>) -> Result<Typed> {
    let [map, pattern] = unpack(args)?;
    map_items(project(map, 0)?, |key| scalar("like", [key, pattern]))
}

fn contains(args: Vec<Typed>, field: usize) -> Result<Typed> {
    let [map, wanted] = unpack(args)?;
    scalar("has", [project(map, field)?, wanted])
}

/// The value under a key. A missing key gives the default of the values' type, or else NULL.
fn lookup(args: Vec<Typed>, has_default: bool) -> Result<Typed> {
    let [map, key] = unpack(args)?;
    let entry = element_of(&map.ty)?;
    let (key_type, value_type) = (field_type(&entry, 0)?, field_type(&entry, 1)?);
    let key = cast(key.clone(), &common_type("subscript", &[key_type.base(), key.ty.base()])?, CastContext::Implicit)?;
    let function = Function::new(if has_default { "lookup" } else { "lookup_or_null" }, move |c| {
        let (entries, wanted) = (c.column::<Range<usize>>(0)?, &c.args[1]);
        let keys = drumlin_types::cast(&column_of(c.items(0)?, 0)?, &key_type, c.arg_type(1), false, c.format())?;
        let order = ordering(&keys, &wanted.array, c.arg_type(1))?;
        pick(c, &[&column_of(c.items(0)?, 1)?, &zero_value(c.result_type())?], |row| {
            let found = entries.get(row).find(|entry| order(*entry, wanted.index(row)).is_eq());
            Ok(found.map(|entry| (0, entry)).or(has_default.then_some((1, 0))))
        })
    });
    Ok(function.call([map, key], value_type))
}

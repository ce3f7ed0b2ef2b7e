//! The dimensions of arrays, and arrays as rows or as text.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use drumlin_types::numeric::{Numeric, NumericBuilder, NumericColumn};
use drumlin_types::{Result, Type, bail};

use super::{element_of, from, map_items, pick_lists};
use crate::call::check_value_bytes;
use crate::resolve::is_array;
use crate::row::{ListShape, SERIES_POLL_ITEMS, check_list_items};
use crate::string::output_text;
use crate::{Call, Function, Registry, Typed, scalar};

pub(super) fn register(r: &mut Registry) {
    r.function("array_length(anyarray, int4) -> int4", |c| along(c, |_, length| length));
    r.function("array_lower(anyarray, int4) -> int4", |c| along(c, |lower, _| lower));
    r.function("array_upper(anyarray, int4) -> int4", |c| along(c, |lower, length| lower + length - 1));
    r.function("array_ndims(anyarray) -> int4", |c| c.map_rows(|row| dimensions(c, row).map(|all| all.len() as i32)));
    r.function("array_dims(anyarray) -> text", |c| {
        let bounds =
            |length: &i32| format!("[{}:{}]", lower_bound(c.arg_type(0)), lower_bound(c.arg_type(0)) + length - 1);
        c.map_rows(|row| dimensions(c, row).map(|lengths| lengths.iter().map(bounds).collect::<String>()))
    });
    r.rewrite("cardinality(anyarray) -> int4", |mut args| scalar("length", [flatten(args.remove(0))?]));
    for list in ["anyarray", "anymap"] {
        r.function(&format!("length({list}) -> int4"), |c| c.map1(|items: Range<usize>| items.len() as i32));
        r.function(&format!("empty({list}) -> bool"), |c| c.map1(|items: Range<usize>| items.is_empty()));
    }

    r.rewrite("unnest(anyarray) -> setof anyelement", |mut args| flatten(args.remove(0)));
    for list in ["anyarray", "anymap"] {
        r.rewrite(&format!("arrayJoin({list}) -> setof anyelement"), |mut args| Ok(args.remove(0)));
    }
    r.rewrite("arrayFlatten flatten(anyarray) -> anyarray", |mut args| {
        let mut array = args.remove(0);
        while is_array(&element_of(&array.ty)?) {
            array = flatten_once(array)?;
        }
        Ok(array)
    });
    r.function("generate_subscripts(anyarray, int4, reverse bool = false) -> setof int4", |c| {
        let (dimension, reverse, lower) = (c.column::<i32>(1)?, c.column::<bool>(2)?, lower_bound(c.arg_type(0)));
        c.map_rows(|row| {
            let subscripts = lower..lower + length_along(c, row, dimension.get(row)).unwrap_or(0);
            if reverse.get(row) { subscripts.rev().collect() } else { subscripts.collect::<Vec<_>>() }
        })
    });
    r.function("generate_series(int4, int4, int4 = 1) -> setof int4", |c| {
        c.map3(|start: i32, stop: i32, step: i32| {
            Ok(series(start.into(), stop.into(), step.into())?.map(|value| value as i32).collect::<Vec<_>>())
        })
    });
    r.function("generate_series(int8, int8, int8 = 1) -> setof int8", |c| {
        c.map3(|start: i64, stop: i64, step: i64| Ok(series(start.into(), stop.into(), step)?.collect::<Vec<_>>()))
    });
    r.function("generate_series(numeric, numeric, numeric = 1) -> setof numeric", numeric_series);

    for signature in ["array_to_string(anyarray, text) -> text", "array_to_string(anyarray, text, text) -> text"] {
        r.rewrite(signature, to_string);
    }
    r.rewrite("arrayStringConcat(anyarray, text = '') -> text", to_string);
}

pub(super) fn lower_bound(ty: &Type) -> i32 {
    i32::from(!matches!(ty, Type::Int2Vector | Type::OidVector))
}

/// The length of each dimension of the first argument. An empty array has none.
fn dimensions(c: &Call, row: usize) -> Option<Vec<i32>> {
    let (mut lists, mut row, mut ty) = (c.list(0).ok()?, c.args[0].index(row), c.arg_type(0));
    let mut lengths = Vec::new();
    loop {
        lengths.push(Some(lists.value_length(row)).filter(|length| *length > 0)?);
        match ty {
            Type::Array(inner) if is_array(inner) => {
                (row, lists, ty) = (lists.value_offsets()[row] as usize, lists.values().as_list_opt()?, inner);
            }
            _ => return Some(lengths),
        }
    }
}

fn length_along(c: &Call, row: usize, dimension: i32) -> Option<i32> {
    dimensions(c, row)?.get(usize::try_from(dimension).ok()?.checked_sub(1)?).copied()
}

/// A figure from the lower bound and the length of the dimension that the second argument names.
fn along(c: &Call, figure: fn(i32, i32) -> i32) -> Result<ArrayRef> {
    let (dimension, lower) = (c.column::<i32>(1)?, lower_bound(c.arg_type(0)));
    c.map_rows(|row| Some(figure(lower, length_along(c, row, dimension.get(row))?)))
}

/// The elements of an array of any number of dimensions, in one. A ragged array's elements are its inner arrays.
pub(crate) fn flatten(mut array: Typed) -> Result<Typed> {
    while matches!(&array.ty, Type::Array(inner) if is_array(inner)) {
        array = flatten_once(array)?;
    }
    Ok(array)
}

pub(crate) fn flatten_once(array: Typed) -> Result<Typed> {
    let function = Function::new("flatten", |c| {
        let lists = c.column::<Vec<Range<usize>>>(0)?;
        pick_lists(c, &[c.items(0)?.as_list::<i32>().values()], |row, out| {
            out.extend(from(0, lists.get(row).into_iter().flatten()));
            Ok(())
        })
    });
    let ty = element_of(&array.ty)?;
    Ok(function.call([array], ty))
}

fn check_step(is_zero: bool) -> Result<()> {
    if is_zero {
        bail!(INVALID_PARAMETER_VALUE, "step size cannot equal zero");
    }
    Ok(())
}

/// From `start` to `stop`, both included.
pub(super) fn series(start: i128, stop: i128, step: i64) -> Result<impl Iterator<Item = i64>> {
    check_step(step == 0)?;
    let (span, step) = (stop - start, i128::from(step));
    let count = if span * step.signum() < 0 { 0 } else { usize::try_from(span / step + 1).unwrap_or(usize::MAX) };
    Ok((0..check_list_items(count)?).map(move |index| (start + step * index as i128) as i64))
}

fn numeric_series(c: &Call) -> Result<ArrayRef> {
    let columns = c.arrays()?.iter().map(|array| NumericColumn::new(array)).collect::<Result<Vec<_>>>()?;
    let (nulls, mut shape, mut items) = (c.nulls(), ListShape::new(c.rows()), NumericBuilder::new(None, c.rows()));
    for row in 0..c.rows() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            shape.push_null();
            continue;
        }
        let [mut value, stop, step]: [Numeric; 3] = [0, 1, 2].map(|index| columns[index].value(row));
        if !(value.is_finite() && stop.is_finite() && step.is_finite()) {
            bail!(INVALID_PARAMETER_VALUE, "the start, stop and step of a series must be finite");
        }
        check_step(step.is_zero())?;
        let span = stop.sub(&value)?;
        let count = if span.signum() * step.signum() < 0 { 0.0 } else { span.div_trunc(&step)?.to_f64() + 1.0 };
        shape.push(count as usize)?;
        for done in 0..count as usize {
            if done % SERIES_POLL_ITEMS == SERIES_POLL_ITEMS - 1 {
                c.check_cancelled()?;
            }
            items.push(&value)?;
            value = value.add(&step)?;
        }
    }
    shape.finish(items.finish())
}

/// Joins the items by the second argument. NULL items are left out, or spelled as the third.
fn to_string(mut args: Vec<Typed>) -> Result<Typed> {
    args[0] = map_items(flatten(args[0].clone())?, output_text)?;
    let join = Function::new("array_to_string", |c| {
        let (null_text, items) = (c.optional_column::<Option<&str>>(2)?, c.items(0)?.as_string_view());
        let lists = c.column::<Option<Range<usize>>>(0)?;
        let (delimiters, mut joined) = (c.column::<Option<&str>>(1)?, Vec::new());
        c.map_rows(|row| {
            let null_text = null_text.as_ref().and_then(|texts| texts.get(row));
            joined.clear();
            joined.extend(
                lists.get(row)?.filter_map(|item| items.is_valid(item).then(|| items.value(item)).or(null_text)),
            );
            let delimiter = delimiters.get(row)?;
            Some(
                check_value_bytes(joined.iter().map(|item| item.len() + delimiter.len()).sum())
                    .map(|_| joined.join(delimiter)),
            )
        })
    });
    Ok(join.called_on_null().call(args, Type::Text))
}

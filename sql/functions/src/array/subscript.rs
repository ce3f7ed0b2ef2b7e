//! Subscripts and slices.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, ListArray};
use drumlin_types::{CastContext, Result, Type, bail, error, zero_value};

use super::shape::lower_bound;
use super::{element_of, from, pick, pick_lists, rectangular, take_columns};
use crate::resolve::is_array;
use crate::row::ListShape;
use crate::{Call, Function, Registry, Typed, cast, operator, scalar};

#[derive(Debug, Clone)]
pub enum Subscript {
    Index(Typed),
    Slice(Option<Typed>, Option<Typed>),
}

pub(super) fn register(r: &mut Registry) {
    r.function("arrayElement(anyarray, int8) -> anyelement", |c| element(c, Some(&zero_value(c.result_type())?)));
    r.function("arrayElementOrNull(anyarray, int8) -> anyelement", |c| element(c, None));
    r.function("arraySlice(anyarray, int8, int8 = 9223372036854775807) -> anyarray", |c| {
        let (lists, offsets, lengths) = (c.column::<Range<usize>>(0)?, c.column::<i64>(1)?, c.column::<i64>(2)?);
        pick_lists(c, &[c.items(0)?], |row, out| {
            let items = lists.get(row);
            let window = signed_window(items.len(), offsets.get(row), lengths.get(row));
            out.extend(from(0, window.map(|item| items.start + item)));
            Ok(())
        })
    });
}

/// ClickHouse's slice of `count` things: a negative offset counts from the end, and a negative length leaves some off.
pub(crate) fn signed_window(count: usize, offset: i64, length: i64) -> Range<usize> {
    let count = count as i64;
    let start = if offset < 0 { count.saturating_add(offset) } else { offset - 1 };
    let end = if length < 0 { count.saturating_add(length) } else { start.saturating_add(length) };
    if offset == 0 { 0..0 } else { start.clamp(0, count) as usize..end.clamp(start.clamp(0, count), count) as usize }
}

/// ClickHouse's subscript, which counts from the end if it is negative.
fn element(c: &Call, default: Option<&ArrayRef>) -> Result<ArrayRef> {
    let (lists, indexes) = (c.column::<Range<usize>>(0)?, c.column::<i64>(1)?);
    pick(c, &std::iter::once(c.items(0)?).chain(default).collect::<Vec<_>>(), |row| {
        let items = lists.get(row);
        let found = signed_window(items.len(), indexes.get(row), 1).next();
        Ok(found.map(|item| (0, items.start + item)).or(default.map(|_| (1, 0))))
    })
}

/// `value[a][b]...`, for an array, a map, a tuple or `jsonb`.
pub fn subscript(mut value: Typed, subscripts: Vec<Subscript>) -> Result<Typed> {
    if is_array(&value.ty) && subscripts.iter().any(|it| matches!(it, Subscript::Slice(..))) {
        return slice(value, subscripts);
    }
    let mut is_within_rectangle = false;
    for subscript in subscripts {
        let Subscript::Index(index) = subscript else {
            bail!(DATATYPE_MISMATCH, "type {} does not support slices", value.ty.name());
        };
        is_within_rectangle = matches!(&value.ty, Type::Array(inner) if matches!(**inner, Type::Array(_)));
        let was_array = is_array(&value.ty);
        value = match &value.ty {
            Type::Map(..) => scalar("arrayElement", [value, index])?,
            Type::Record(_) => scalar("tupleElement", [value, index])?,
            Type::Jsonb if index.ty.is_integer() => operator("->", [value, position(index)?])?,
            Type::Jsonb => operator("#>", [value, crate::array(vec![index.or_text()?])?])?,
            // A name is an array of letters, counted from 0.
            Type::Name => {
                let place = operator("+", [position(index)?, Typed::int8(1)])?.cast_to(&Type::Integer)?;
                scalar("substr", [value.cast_to(&Type::Text)?, place])?.cast_to(&Type::Char)?
            }
            _ if was_array => item(value, position(index)?)?,
            other => bail!(
                DATATYPE_MISMATCH,
                "cannot subscript type {} because it does not support subscripting",
                other.name()
            ),
        };
    }
    // Too few subscripts for the dimensions give NULL.
    Ok(if is_within_rectangle { Typed::null_of(value.ty.innermost().clone()) } else { value })
}

fn position(index: Typed) -> Result<Typed> {
    if !(index.ty.is_number() || index.ty == Type::Unknown) {
        return Err(error!(DATATYPE_MISMATCH, "array subscript must have type integer"));
    }
    cast(index, &Type::Integer, CastContext::Assignment)
}

fn item(array: Typed, index: Typed) -> Result<Typed> {
    let function = Function::new("subscript", |c| {
        let (lists, indexes, lower) = (c.column::<Range<usize>>(0)?, c.column::<i32>(1)?, lower_bound(c.arg_type(0)));
        pick(c, &[c.items(0)?], |row| {
            let offset = indexes.get(row).checked_sub(lower).and_then(|offset| usize::try_from(offset).ok());
            Ok(offset.and_then(|offset| lists.get(row).nth(offset)).map(|item| (0, item)))
        })
    });
    let ty = element_of(&array.ty)?;
    Ok(function.call([array, index], ty))
}

/// Where one subscript is a slice all are, and a single number is the upper bound.
fn slice(array: Typed, subscripts: Vec<Subscript>) -> Result<Typed> {
    let ty = if lower_bound(&array.ty) == 1 { array.ty.clone() } else { Type::array(element_of(&array.ty)?) };
    let mut args = vec![array];
    for subscript in subscripts {
        let (low, high) = match subscript {
            Subscript::Index(high) => (Some(Typed::int4(1)), Some(high)),
            Subscript::Slice(low, high) => (low, high),
        };
        args.push(position(low.unwrap_or_else(|| Typed::int4(i32::MIN)))?);
        args.push(position(high.unwrap_or_else(|| Typed::int4(i32::MAX)))?);
    }
    let function = Function::new("slice", |c| {
        let (array, nulls) = (c.array(0)?, c.nulls());
        let rows: Vec<_> =
            (0..c.rows()).map(|row| nulls.as_ref().is_none_or(|it| it.is_valid(row)).then_some(row)).collect();
        slice_dimension(c, array.as_list(), &rows, 1)
    });
    let sliced = function.call(args, ty);
    Ok(if sliced.ty.dimensions() > 1 { rectangular(sliced) } else { sliced })
}

/// Slices lists by the bounds at argument `bounds`, and their items by the later ones. `rows` gives the row that each
/// list came from, or `None` where the result is NULL.
fn slice_dimension(c: &Call, lists: &ListArray, rows: &[Option<usize>], bounds: usize) -> Result<ArrayRef> {
    let (lows, highs, lower) = (c.column::<i32>(bounds)?, c.column::<i32>(bounds + 1)?, lower_bound(c.arg_type(0)));
    let (mut shape, mut kept, mut item_rows) = (ListShape::new(rows.len()), Vec::new(), Vec::new());
    // More subscripts than dimensions select nothing.
    let has_too_many = bounds + 2 < c.arity() && lists.values().as_list_opt::<i32>().is_none();
    for (list, row) in rows.iter().enumerate() {
        let Some(row) = *row else {
            shape.push_null();
            continue;
        };
        let (start, length) = (lists.value_offsets()[list], if has_too_many { 0 } else { lists.value_length(list) });
        let offset = |bound: i32| (start + bound.saturating_sub(lower).clamp(0, length)) as usize;
        let items = offset(lows.get(row))..offset(highs.get(row).saturating_add(1));
        shape.push(items.len())?;
        kept.extend(items);
        item_rows.resize(kept.len(), Some(row));
    }
    let items = take_columns(std::slice::from_ref(lists.values()), &kept)?.remove(0);
    match items.as_list_opt().filter(|_| bounds + 2 < c.arity()) {
        Some(inner) => shape.finish(slice_dimension(c, inner, &item_rows, bounds + 2)?),
        None => shape.finish(items),
    }
}

//! Making arrays, and making them from others.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use drumlin_types::{ARRAY_DIMENSIONS_MAX, Result, Type, bail, error};
use itertools::Itertools;
use rand::seq::SliceRandom;

use super::{check_copies, element_of, flat_items, from, item_ordering, ordering, pick_lists, pick_lists_or_null};
use crate::cast::unify_typed;
use crate::resolve::is_array;
use crate::row::ListShape;
use crate::{Call, Function, Registry, Typed, scalar, unpack};

pub(super) const CONSTRUCTOR: &str = "array";

pub(super) fn register(r: &mut Registry) {
    r.rewrite("array() -> anyarray", |_| Typed::zero_of(Type::array(Type::Unknown)));
    r.rewrite("array(variadic any) -> anyarray", ragged_array);
    r.rewrite("|| array_cat(anyarray, anyarray) -> anyarray", concatenate);
    r.rewrite("|| array_append arrayPushBack(anyarray, anyelement) -> anyarray", |args| {
        let [array, item] = unpack(args)?;
        concatenate(vec![array.clone(), single(item, array.ty)?])
    });
    r.rewrite("|| array_prepend(anyelement, anyarray) -> anyarray", |args| {
        let [item, array] = unpack(args)?;
        concatenate(vec![single(item, array.ty.clone())?, array])
    });
    r.rewrite("arrayConcat(variadic anyarray) -> anyarray", concatenate);
    r.rewrite("array_fill(anyelement, int4[]) -> anyarray", |args| {
        let [mut filled, sizes] = unpack(args)?;
        let dimensions = super::spread(sizes.clone()).map_or(1, |sizes| sizes.len());
        if dimensions > ARRAY_DIMENSIONS_MAX {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "number of array dimensions exceeds the maximum allowed ({ARRAY_DIMENSIONS_MAX})"
            );
        }
        for dimension in (0..dimensions.max(1)).rev() {
            let size = Function::new(&format!("size{dimension}_of_{dimensions}"), move |c| {
                c.map1(|sizes: Vec<i32>| match sizes.len() == dimensions {
                    true => Ok(sizes.get(dimension).map_or(0, |size| i64::from(*size))),
                    false => Err(error!(FEATURE_NOT_SUPPORTED, "the number of dimensions must be constant")),
                })
            });
            let ty = Type::array(filled.ty.clone());
            filled = scalar("arrayWithConstant", [size.call([sizes.clone()], Type::BigInt), filled])?.relabel(ty);
        }
        Ok(if dimensions > 1 { rectangular(filled) } else { filled })
    });
    r.rewrite("array_fill(anyelement, int4[], int4[]) -> anyarray", |mut args| {
        if !super::spread(args.remove(2))?.iter().all(|bound| bound.constant_integer() == Some(1)) {
            bail!(FEATURE_NOT_SUPPORTED, "arrays with a lower bound other than 1 are not supported");
        }
        scalar("array_fill", args)
    });
    r.function("arrayWithConstant(int8, anyelement) -> anyarray", |c| {
        let counts = c.column::<Option<i64>>(0)?;
        let (mut shape, mut rows, value) = (ListShape::new(c.rows()), Vec::new(), &c.args[1]);

        for row in 0..c.rows() {
            let Some(count) = counts.get(row).map(|count| usize::try_from(count).unwrap_or(usize::MAX)) else {
                shape.push_null();
                continue;
            };
            shape.push(count)?;
            check_copies(&value.array, value.index(row), count)?;
            rows.extend(repeat_n(value.index(row) as u32, count));
        }
        shape.finish(take(&value.array, &UInt32Array::from(rows), None)?)
    })
    .called_on_null();

    r.function("array_remove(anyarray, anyelement) -> anyarray", replace).called_on_null();
    r.function("array_replace(anyarray, anyelement, anyelement) -> anyarray", replace).called_on_null();
    r.function("array_reverse arrayReverse reverse(anyarray) -> anyarray", |c| {
        rearrange(c, |_, items| {
            items.reverse();
            Ok(())
        })
    });
    r.function("trim_array(anyarray, int4) -> anyarray", |c| {
        let counts = c.column::<i32>(1)?;
        rearrange(c, |row, items| {
            let kept = items.len() - checked_count(counts.get(row), items.len(), "number of elements to trim")?;
            items.truncate(kept);
            Ok(())
        })
    });
    r.function("array_sample(anyarray, int4) -> anyarray", |c| {
        let counts = c.column::<i32>(1)?;
        rearrange(c, |row, items| {
            items.shuffle(&mut rand::rng());
            items.truncate(checked_count(counts.get(row), items.len(), "sample size")?);
            Ok(())
        })
    })
    .volatile();
    r.function("array_shuffle arrayShuffle(anyarray) -> anyarray", |c| {
        rearrange(c, |_, items| {
            items.shuffle(&mut rand::rng());
            Ok(())
        })
    })
    .volatile();
    r.function("array_sort(anyarray, descending bool = false) -> anyarray", sort);
    r.function("array_sort(anyarray, descending bool, nulls_first bool) -> anyarray", sort);
}

/// `ARRAY[items]`.
pub fn array(items: Vec<Typed>) -> Result<Typed> {
    if items.is_empty() {
        return Err(error!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
            .with_hint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."));
    }
    let (items, ty) = unify_typed("ARRAY", items)?;
    Ok(match ty {
        Type::Nested(_) => construct(items, Type::list(ty)),
        _ if is_array(&ty) => rectangular(construct(items, Type::array(ty))),
        _ => construct(items, Type::array(ty)),
    })
}

fn ragged_array(items: Vec<Typed>) -> Result<Typed> {
    let (items, ty) = unify_typed("ARRAY", items)?;
    Ok(construct(items, Type::list(ty)))
}

/// An array of one item. As a further row of a rectangular array, an empty or NULL one adds nothing.
fn single(item: Typed, ty: Type) -> Result<Typed> {
    if ty.dimensions() < 2 {
        return Ok(construct(vec![item], ty));
    }
    let is_filled = scalar("notEmpty", [item.clone()])?;
    Ok(construct(vec![item], ty).only_if(is_filled.expr))
}

fn construct(items: Vec<Typed>, ty: Type) -> Typed {
    let function = Function::new(CONSTRUCTOR, |c| {
        pick_lists(c, &c.args.iter().map(|arg| &arg.array).collect_vec(), |row, out| {
            out.extend(c.args.iter().enumerate().map(|(source, arg)| Some((source, arg.index(row)))));
            Ok(())
        })
    });
    function.called_on_null().call(items, ty)
}

/// An array of arrays, which fails unless those have the same dimensions. If they hold no elements, it is empty.
pub(crate) fn rectangular(arrays: Typed) -> Typed {
    let ty = arrays.ty.clone();
    let check = Function::new("rectangular", |c| {
        let (mut items, mut counts) = flat_items(c.list(0)?)?;
        let mut item_type = element_of(c.arg_type(0))?;
        while is_array(&item_type) {
            let (inner, lengths) = flat_items(items.as_list())?;
            let mut rest = &lengths[..];
            for count in &mut counts {
                let own = rest.split_off(..*count).unwrap_or_default();
                if !own.iter().all_equal() {
                    bail!(
                        ARRAY_SUBSCRIPT_ERROR,
                        "multidimensional arrays must have array expressions with matching dimensions"
                    );
                }
                *count = own.iter().sum();
            }
            (items, item_type) = (inner, element_of(&item_type)?);
        }
        if !counts.contains(&0) {
            return c.array(0);
        }
        rearrange(c, |row, items| {
            items.retain(|_| counts[row] > 0);
            Ok(())
        })
    });
    check.call([arrays], ty)
}

/// NULL arrays count as empty, unless all are NULL.
fn concatenate(arrays: Vec<Typed>) -> Result<Typed> {
    let element = element_of(&arrays[0].ty)?;
    let is_ragged = arrays.iter().any(|array| matches!(array.ty, Type::Nested(_)));
    let function = Function::new("array_cat", |c| {
        let (lists, sources) = (c.columns::<Option<Range<usize>>>(0)?, (0..c.arity()).map(|index| c.items(index)));
        pick_lists_or_null(c, &sources.collect::<Result<Vec<_>>>()?, &mut |row, out| {
            for (source, lists) in lists.iter().enumerate() {
                out.extend(from(source, lists.get(row).unwrap_or_default()));
            }
            Ok(lists.iter().any(|lists| lists.get(row).is_some()))
        })
    });
    let joined = function.called_on_null().call(arrays, Type::list(element.clone()));
    Ok(if is_array(&element) && !is_ragged { rectangular(joined.relabel(Type::array(element))) } else { joined })
}

/// Replaces the items that equal the second argument by the third, or drops them if there is none.
fn replace(c: &Call) -> Result<ArrayRef> {
    let (lists, items, wanted) = (c.column::<Option<Range<usize>>>(0)?, c.items(0)?, &c.args[1]);
    let (order, replacement) = (ordering(items, &wanted.array, c.arg_type(1))?, c.args.get(2));
    pick_lists_or_null(c, &[items, replacement.map_or(items, |it| &it.array)], &mut |row, out| {
        for item in lists.get(row).unwrap_or_default() {
            match replacement {
                _ if order(item, wanted.index(row)).is_ne() => out.push(Some((0, item))),
                Some(replacement) => out.push(Some((1, replacement.index(row)))),
                None => {}
            }
        }
        Ok(lists.get(row).is_some())
    })
}

/// A result made of the first argument's items, which `change` reorders or drops.
pub(super) fn rearrange(c: &Call, mut change: impl FnMut(usize, &mut Vec<usize>) -> Result<()>) -> Result<ArrayRef> {
    let (lists, mut items) = (c.column::<Range<usize>>(0)?, Vec::new());
    pick_lists(c, &[c.items(0)?], |row, out| {
        items.extend(lists.get(row));
        change(row, &mut items)?;
        out.extend(from(0, items.drain(..)));
        Ok(())
    })
}

fn checked_count(count: i32, length: usize, what: &str) -> Result<usize> {
    let count = usize::try_from(count).ok().filter(|count| *count <= length);
    count.ok_or_else(|| error!(ARRAY_SUBSCRIPT_ERROR, "{what} must be between 0 and {length}"))
}

fn sort(c: &Call) -> Result<ArrayRef> {
    let (values, order) = (c.items(0)?, item_ordering(c, 0)?);
    let (descending, nulls_first) = (c.column::<bool>(1)?, c.column::<bool>(c.arity() - 1)?);
    rearrange(c, |row, items| {
        let (descending, nulls_first) = (descending.get(row), nulls_first.get(row));
        items.sort_by(|&a, &b| {
            let is_reversed = if values.is_null(a) || values.is_null(b) { nulls_first } else { descending };
            if is_reversed { order(b, a) } else { order(a, b) }
        });
        Ok(())
    })
}

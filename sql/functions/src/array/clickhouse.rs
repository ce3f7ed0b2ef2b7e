//! ClickHouse's array functions that PostgreSQL has no twin of.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use datafusion::logical_expr::EmitTo;
use drumlin_types::{Result, Type};

use super::build::rearrange;
use super::shape::series;
use super::{Lambda, element_of, equal_items, flat_items, item_ordering, map_items, ordering, pick};
use crate::aggregate::sum_state;
use crate::conditional::or_zero;
use crate::resolve::undefined;
use crate::{Call, Function, Registry, Typed, operator, row, scalar, unpack};

pub(super) fn register(r: &mut Registry) {
    r.rewrite("arraySort(anyarray) -> anyarray", |args| scalar("array_sort", args));
    r.rewrite("arrayReverseSort(anyarray) -> anyarray", |mut args| {
        scalar("array_sort", [args.remove(0), Typed::boolean(true), Typed::boolean(false)])
    });
    r.function("arraySortBy(anyarray, any) -> anyarray", |c| sort_by(c, false));
    r.function("arrayReverseSortBy(anyarray, any) -> anyarray", |c| sort_by(c, true));
    r.function("arrayFilterBy(anyarray, bool[]) -> anyarray", |c| {
        let tests = c.column::<Vec<Option<bool>>>(1)?;
        rearrange(c, |row, items| {
            let mut tests = tests.get(row).into_iter();
            items.retain(|_| tests.next() == Some(Some(true)));
            Ok(())
        })
    });
    r.function("arrayDistinct(anyarray) -> anyarray", |c| {
        let (values, order) = (c.items(0)?, item_ordering(c, 0)?);
        rearrange(c, |_, items| {
            items.retain(|item| values.is_valid(*item));
            items.sort_by(|a, b| order(*a, *b));
            items.dedup_by(|a, b| order(*a, *b).is_eq());
            items.sort_unstable();
            Ok(())
        })
    });
    r.function("arrayCompact(anyarray) -> anyarray", |c| {
        let order = item_ordering(c, 0)?;
        rearrange(c, |_, items| {
            items.dedup_by(|a, b| order(*a, *b).is_eq());
            Ok(())
        })
    });
    r.rewrite("arrayUniq(anyarray) -> int4", |args| {
        let has_null = scalar("has", [args[0].clone(), Typed::null()])?.cast_to(&Type::Integer)?;
        operator("+", [scalar("length", [scalar("arrayDistinct", args)?])?, has_null])
    });
    r.rewrite("arrayIntersect(variadic anyarray) -> anyarray", |mut args| {
        args.split_off(1).into_iter().try_fold(scalar("arrayDistinct", args)?, |common, other| {
            let is_held = map_items(common.clone(), |item| scalar("has", [other, item]))?;
            scalar("arrayFilterBy", [common, is_held])
        })
    });
    r.rewrite("arrayUnion(variadic anyarray) -> anyarray", |args| {
        scalar("arrayDistinct", [scalar("arrayConcat", args)?])
    });
    r.rewrite("arrayExcept(anyarray, anyarray) -> anyarray", |args| {
        let [array, other] = unpack(args)?;
        let is_kept = map_items(array.clone(), |item| Ok(scalar("has", [other, item])?.negated()))?;
        scalar("arrayFilterBy", [array, is_kept])
    });
    r.rewrite("arrayResize(anyarray, int8) -> anyarray", |mut args| {
        args.push(Typed::zero_of(element_of(&args[0].ty)?)?);
        scalar("arrayResize", args)
    });
    r.rewrite("arrayResize(anyarray, int8, anyelement) -> anyarray", |args| {
        let [array, size, filler] = unpack(args)?;
        let longer = scalar("arrayConcat", [array, scalar("arrayWithConstant", [size.clone(), filler])?])?;
        scalar("arraySlice", [longer, Typed::int8(1), size])
    });
    r.function("arrayEnumerateUniq(anyarray) -> int4[]", |c| number_equals(c, |_, repeat| repeat));
    r.function("arrayEnumerateDense(anyarray) -> int4[]", |c| number_equals(c, |value, _| value));
    r.function("arrayCumSum(float8[]) -> float8[]", |c| {
        c.map1(|mut items: Vec<f64>| {
            (1..items.len()).for_each(|at| items[at] += items[at - 1]);
            items
        })
    });
    r.rewrite("arrayCumSum(int4[]) -> int8[]", |mut args| {
        scalar("arrayCumSum", [args.remove(0).cast_to(&Type::array(Type::BigInt))?])
    });
    r.rewrite("arrayPushFront(anyarray, anyelement) -> anyarray", |mut args| {
        args.reverse();
        scalar("array_prepend", args)
    });
    r.rewrite("arrayPopFront(anyarray) -> anyarray", |mut args| scalar("arraySlice", [args.remove(0), Typed::int8(2)]));
    r.rewrite("arrayPopBack(anyarray) -> anyarray", |mut args| {
        scalar("arraySlice", [args.remove(0), Typed::int8(1), Typed::int8(-1)])
    });
    r.rewrite("arrayZip(variadic any) -> anyarray", |arrays| {
        let lambda = Lambda::new(&(0..arrays.len()).map(|index| index.to_string()).collect::<Vec<_>>(), arrays)?;
        let body = row(lambda.parameters().to_vec())?;
        lambda.call("arrayMap", body)
    });
    r.function("arrayEnumerate(anyarray) -> int4[]", |c| {
        c.map1(|items: Range<usize>| (1..=items.len() as i32).collect::<Vec<_>>())
    });
    r.rewrite("range(int8) -> int8[]", |mut args| scalar("range", [Typed::int8(0), args.remove(0)]));
    r.function("range(int8, int8, int8 = 1) -> int8[]", |c| {
        c.map3(|start: i64, end: i64, step: i64| {
            Ok(series(start.into(), i128::from(end) - i128::from(step.signum()), step)?.collect::<Vec<_>>())
        })
    });

    r.function("arrayExists(bool[]) -> bool", |c| c.map1(|tests: Vec<bool>| tests.contains(&true)));
    r.function("arrayAll(bool[]) -> bool", |c| {
        c.map1(|tests: Vec<Option<bool>>| tests.iter().all(|it| *it == Some(true)))
    });
    r.function("arrayCount(bool[]) -> int4", |c| {
        c.map1(|tests: Vec<bool>| tests.iter().filter(|it| **it).count() as i32)
    });
    r.rewrite("arrayCount(int8[]) -> int4", |mut args| {
        scalar("arrayCount", [map_items(args.remove(0), |item| Ok(Typed::new(item.into_condition()?, Type::Bool)))?])
    });
    r.rewrite("arrayMin(anyarray) -> anyelement", |args| extreme("arrayMin", args));
    r.rewrite("arrayMax(anyarray) -> anyelement", |args| extreme("arrayMax", args));
    r.rewrite("arraySum(anyarray) -> any", |mut args| sum(args.remove(0)));
    r.rewrite("arrayAvg(anyarray) -> float8", |mut args| {
        let count = scalar("greatest", [scalar("length", args.clone())?, Typed::int4(1)])?;
        scalar("divide", [sum(args.remove(0))?, count])
    });
    r.function("arrayCumSum(int8[]) -> int8[]", |c| {
        c.map1(|items: Vec<i64>| {
            let add = |total: &mut Option<i64>, item: i64| {
                *total = total.and_then(|total| total.checked_add(item));
                Some(total.ok_or_else(|| crate::arithmetic::out_of_range(&Type::BigInt)))
            };
            items.into_iter().scan(Some(0), add).collect::<Vec<_>>()
        })
    });
    r.rewrite("arrayDifference(anyarray) -> anyarray", |args| {
        let [array] = unpack(args)?;
        let previous = Function::new("previous", |c| {
            rearrange(c, |_, items| {
                items.iter_mut().skip(1).for_each(|item| *item -= 1);
                Ok(())
            })
        });
        let previous = previous.call([array.clone()], array.ty.clone());
        let lambda = Lambda::new(&["item".into(), "previous".into()], vec![array, previous])?;
        let body = operator("-", lambda.parameters().to_vec())?;
        lambda.call("arrayMap", body)
    });
}

/// Numbers each item, given which distinct value it is and which repeat of that, both from 1.
fn number_equals(c: &Call, number: fn(i32, i32) -> i32) -> Result<ArrayRef> {
    let order = item_ordering(c, 0)?;
    c.map1(|items: Range<usize>| {
        let mut numbers = vec![0; items.len()];
        let mut classes = equal_items(items.clone(), &order);
        classes.sort_unstable_by_key(|class| class[0]);
        for (class, value) in classes.into_iter().zip(1..) {
            class.into_iter().zip(1..).for_each(|(item, repeat)| numbers[item - items.start] = number(value, repeat));
        }
        numbers
    })
}

/// Sorts the first argument by the items of the second.
fn sort_by(c: &Call, descending: bool) -> Result<ArrayRef> {
    let (key_type, keys, key_lists) = (element_of(c.arg_type(1))?, c.items(1)?, c.column::<Range<usize>>(1)?);
    let order = ordering(keys, keys, &key_type)?;
    rearrange(c, |row, items| {
        let mut keyed: Vec<(usize, usize)> = key_lists.get(row).zip(items.drain(..)).collect();
        keyed.sort_by(|&(a, _), &(b, _)| match descending && keys.is_valid(a) && keys.is_valid(b) {
            true => order(b, a),
            false => order(a, b),
        });
        items.extend(keyed.into_iter().map(|(_, item)| item));
        Ok(())
    })
}

fn extreme(name: &'static str, args: Vec<Typed>) -> Result<Typed> {
    let ty = element_of(&args[0].ty)?;
    let function = Function::new(name, move |c| {
        let (lists, values, order) = (c.column::<Range<usize>>(0)?, c.items(0)?, item_ordering(c, 0)?);
        pick(c, &[values, &drumlin_types::zero_value(c.result_type())?], |row| {
            let known = lists.get(row).filter(|item| values.is_valid(*item));
            let best = known.min_by(|a, b| if name == "arrayMin" { order(*a, *b) } else { order(*b, *a) });
            Ok(Some(best.map_or((1, 0), |item| (0, item))))
        })
    });
    Ok(function.call(args, ty))
}

fn sum(array: Typed) -> Result<Typed> {
    let element = element_of(&array.ty)?;
    if !element.is_number() {
        return Err(undefined("arraySum", &[array.ty]));
    }
    let state = sum_state(&element);
    let ty = state.result.clone();
    let function = Function::new("arraySum", move |c| {
        let (items, lengths) = flat_items(c.array(0)?.as_list())?;
        let rows: Vec<usize> = lengths.iter().enumerate().flat_map(|(row, length)| repeat_n(row, *length)).collect();
        let mut sums = state.create(std::slice::from_ref(items.data_type()))?;
        sums.update(&[items], &rows, c.rows())?;
        sums.finish(EmitTo::All)
    });
    or_zero(function.call([array], ty))
}

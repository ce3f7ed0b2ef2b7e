//! Arrays. Kernels never look at an item's type: they compare items through [`ordering`], and build results by picking
//! items out of their arguments.

mod build;
mod clickhouse;
mod lambda;
mod search;
mod shape;
mod subscript;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, ListArray, UInt64Array, make_comparator, new_null_array};
use arrow::compute::{interleave, take};
use drumlin_types::{Result, Type, bail, canonical_key, error, item_field};

pub use self::build::array;
pub(crate) use self::build::rectangular;
pub use self::lambda::Lambda;
pub(crate) use self::lambda::map_items;
pub use self::search::{Quantifier, quantified};
pub(crate) use self::shape::{flatten, flatten_once};
pub(crate) use self::subscript::signed_window;
pub use self::subscript::{Subscript, subscript};
use crate::call::check_value_bytes;
use crate::cast::NULLS_LAST;
use crate::row::{ListShape, check_list_items};
use crate::{Call, Function, Input, Registry, Typed, composite};

pub(crate) fn register(r: &mut Registry) {
    build::register(r);
    shape::register(r);
    search::register(r);
    subscript::register(r);
    clickhouse::register(r);
}

/// A source array, and a row of it.
pub(crate) type Pick = (usize, usize);

fn gather(sources: &[&ArrayRef], picks: &[Option<Pick>]) -> Result<ArrayRef> {
    if let [source] = sources {
        let rows: UInt64Array = picks.iter().map(|pick| pick.map(|(_, row)| row as u64)).collect();
        // Some of Arrow's kernels read row 0 in place of a NULL index.
        return Ok(if source.is_empty() {
            new_null_array(source.data_type(), picks.len())
        } else {
            take(source, &rows, None)?
        });
    }
    let null = new_null_array(sources[0].data_type(), 1);
    let arrays: Vec<&dyn Array> = sources.iter().map(|source| source.as_ref()).chain([null.as_ref()]).collect();
    Ok(interleave(&arrays, &picks.iter().map(|pick| pick.unwrap_or((sources.len(), 0))).collect::<Vec<_>>())?)
}

/// A result whose rows are picked from `sources`.
pub(crate) fn pick(
    c: &Call,
    sources: &[&ArrayRef],
    mut choose: impl FnMut(usize) -> Result<Option<Pick>>,
) -> Result<ArrayRef> {
    let nulls = c.nulls();
    let picks =
        (0..c.rows()).map(|row| if nulls.as_ref().is_some_and(|it| it.is_null(row)) { Ok(None) } else { choose(row) });
    gather(sources, &picks.collect::<Result<Vec<_>>>()?)
}

/// A result whose rows are lists of items picked from `sources`. `choose` appends a row's picks.
pub(crate) fn pick_lists(
    c: &Call,
    sources: &[&ArrayRef],
    mut choose: impl FnMut(usize, &mut Vec<Option<Pick>>) -> Result<()>,
) -> Result<ArrayRef> {
    pick_lists_or_null(c, sources, &mut |row, out| choose(row, out).map(|()| true))
}

/// Where `choose` gives `false`, and has picked nothing, the list is NULL.
type ChooseItems<'a> = dyn FnMut(usize, &mut Vec<Option<Pick>>) -> Result<bool> + 'a;

fn pick_lists_or_null(c: &Call, sources: &[&ArrayRef], choose: &mut ChooseItems) -> Result<ArrayRef> {
    let (nulls, mut shape, mut picks) = (c.nulls(), ListShape::new(c.rows()), Vec::new());
    for row in 0..c.rows() {
        let start = picks.len();
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && choose(row, &mut picks)? {
            shape.push(picks.len() - start)?;
        } else {
            shape.push_null();
        }
    }
    shape.finish(gather(sources, &picks)?)
}

/// Picks these items of one source.
pub(crate) fn from(source: usize, items: impl Iterator<Item = usize>) -> impl Iterator<Item = Option<Pick>> {
    items.map(move |item| Some((source, item)))
}

/// Refuses so many copies of one row where their items, or their text, would be too much for one value.
fn check_copies(array: &ArrayRef, row: usize, count: usize) -> Result<()> {
    if let Some(lists) = array.as_list_opt::<i32>() {
        let items = lists.value(row);
        let copies = check_list_items(count.saturating_mul(items.len()))?;
        return if copies == 0 { Ok(()) } else { check_copies(&items, 0, copies) };
    }
    let bytes = <&[u8] as Input>::values(array).map_or(0, |values| <&[u8] as Input>::get(values, row).len());
    check_value_bytes(count.saturating_mul(bytes)).map(drop)
}

pub(crate) fn take_columns(columns: &[ArrayRef], rows: &[usize]) -> Result<Vec<ArrayRef>> {
    let rows = UInt64Array::from_iter_values(rows.iter().map(|row| *row as u64));
    columns.iter().map(|column| Ok(take(column, &rows, None)?)).collect()
}

/// Compares a row of `left` with a row of `right` as PostgreSQL does. NULL equals NULL and comes last.
pub(crate) fn ordering(left: &ArrayRef, right: &ArrayRef, ty: &Type) -> Result<DynComparator> {
    if !ty.is_comparable() {
        bail!(UNDEFINED_FUNCTION, "could not identify an equality operator for type {}", ty.name());
    }
    Ok(make_comparator(&canonical_key(left, ty)?, &canonical_key(right, ty)?, NULLS_LAST)?)
}

/// Compares the items of an argument with each other.
pub(crate) fn item_ordering(c: &Call, index: usize) -> Result<DynComparator> {
    ordering(c.items(index)?, c.items(index)?, &element_of(c.arg_type(index))?)
}

/// Sorts items into classes of equal ones. Within a class they keep their order.
pub(crate) fn equal_items(items: Range<usize>, order: &DynComparator) -> Vec<Vec<usize>> {
    let mut items: Vec<usize> = items.collect();
    items.sort_by(|a, b| order(*a, *b));
    items.chunk_by(|a, b| order(*a, *b).is_eq()).map(<[usize]>::to_vec).collect()
}

/// The items of the lists that are not NULL, and no others, with the number that each row has.
pub(crate) fn flat_items(lists: &ListArray) -> Result<(ArrayRef, Vec<usize>)> {
    let offsets = lists.value_offsets();
    let range = |row: usize| if lists.is_valid(row) { offsets[row] as usize..offsets[row + 1] as usize } else { 0..0 };
    let lengths: Vec<usize> = (0..lists.len()).map(|row| range(row).len()).collect();
    let (start, count) = (offsets[0] as usize, check_list_items(lengths.iter().sum())?);
    if offsets[lists.len()] as usize - start == count {
        return Ok((lists.values().slice(start, count), lengths));
    }
    let items: Vec<usize> = (0..lists.len()).flat_map(range).collect();
    Ok((take_columns(std::slice::from_ref(lists.values()), &items)?.remove(0), lengths))
}

pub(crate) fn element_of(ty: &Type) -> Result<Type> {
    ty.element().ok_or_else(|| error!(DATATYPE_MISMATCH, "an array is needed, not type {}", ty.name()))
}

/// The same lists over other items.
pub(crate) fn with_items(lists: &ListArray, items: ArrayRef) -> Result<ArrayRef> {
    let field = item_field(items.data_type().clone());
    Ok(Arc::new(ListArray::try_new(field, lists.offsets().clone(), items, lists.nulls().cloned())?))
}

/// The lists of one field, from lists of records.
pub(crate) fn project(lists: Typed, index: usize) -> Result<Typed> {
    let ty = Type::list(composite::field_type(&element_of(&lists.ty)?, index)?);
    let function = Function::new(&format!("fields{}", index + 1), move |c| {
        with_items(c.list(0)?, composite::column_of(c.items(0)?, index)?)
    });
    Ok(function.call([lists], ty))
}

/// The items of a constant array, each as a literal.
fn constant_items(array: &Typed) -> Result<Option<Vec<Typed>>> {
    let Some(datafusion::common::ScalarValue::List(lists)) = array.constant().filter(|it| !it.is_null()) else {
        return Ok(None);
    };
    let (items, ty) = (lists.value(0), element_of(&array.ty)?);
    (0..items.len()).map(|item| Typed::from_array(&items.slice(item, 1), ty.clone())).collect::<Result<_>>().map(Some)
}

/// The arguments that an array behind `VARIADIC` stands for.
pub(crate) fn spread(array: Typed) -> Result<Vec<Typed>> {
    let array = if array.ty == Type::Unknown { array.cast_to(&Type::array(Type::Text))? } else { array };
    element_of(&array.ty)?;
    if let datafusion::logical_expr::Expr::ScalarFunction(call) = &array.expr
        && call.name() == build::CONSTRUCTOR
    {
        return call.args.iter().map(|arg| Ok(Typed::new(arg.clone(), element_of(&array.ty)?))).collect();
    }
    constant_items(&array)?.ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "VARIADIC needs a constant or an ARRAY[...]"))
}

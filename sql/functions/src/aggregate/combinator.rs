//! Any aggregate over the items of arrays: `arrayReduce`, and the suffixes `Array`, `Map` and `ForEach`.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::compute::{filter, prep_null_mask_filter};
use datafusion::logical_expr::{EmitTo, Expr};
use drumlin_types::{Result, Type, bail};
use itertools::Itertools;

use super::{AggregateCall, Aggregation, Over, State, Suffixes, clickhouse, data_types};
use crate::array::{
    element_of, equal_items, flat_items, from, item_ordering, map_items, pick_lists, project, take_columns,
};
use crate::conditional::or_zero;
use crate::row::ListShape;
use crate::{Function, Lambda, Registry, Typed, scalar};

pub(super) fn register(r: &mut Registry) {
    r.rewrite("arrayReduce(text, variadic any) -> any", |mut args| {
        let arrays = args.split_off(1);
        let Some(spelling) = args[0].constant_text() else {
            bail!(FEATURE_NOT_SUPPORTED, "the aggregate of arrayReduce must be a constant");
        };
        let (name, parameters) = spelling.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((spelling, ""));
        let parameters = parameters.split_terminator(',').map(|parameter| Typed::unknown(parameter.trim())).collect();
        reduce(name.trim(), AggregateCall { parameters, ..AggregateCall::default() }, arrays)
    });
}

/// The aggregate of each row's items.
fn reduce(name: &str, call: AggregateCall, arrays: Vec<Typed>) -> Result<Typed> {
    // No names that a query can write.
    let lambda = Lambda::new(&(0..arrays.len()).map(|index| format!("\0{index}")).collect_vec(), arrays)?;
    let call = AggregateCall { args: lambda.parameters().to_vec(), ..call };
    clickhouse::or_default(name, Registry::builtin().aggregate_over(name, call, Over::Items(&lambda))?)
}

/// Runs a state over expressions of a lambda's parameters, with a group for each row.
pub(super) fn over_items(lambda: &Lambda, state: State, inputs: Vec<Typed>, condition: Option<Expr>) -> Result<Typed> {
    let passes = Typed::new(condition.unwrap_or(Typed::boolean(true).expr), Type::Bool);
    let lists: Vec<Typed> = [passes].into_iter().chain(inputs).map(|input| lambda.clone().map(input)).try_collect()?;
    let ty = state.result.clone();
    let function = Function::new(&format!("reduce[{}]", state.name), move |c| {
        let (mut items, lengths): (Vec<_>, Vec<_>) =
            c.arrays()?.iter().map(|lists| flat_items(lists.as_list())).process_results(|flat| flat.unzip())?;
        let passes = items.remove(0);
        let passes = if passes.null_count() > 0 {
            prep_null_mask_filter(passes.as_boolean())
        } else {
            passes.as_boolean().clone()
        };
        let rows = lengths[0].iter().enumerate().flat_map(|(row, length)| repeat_n(row, *length));
        let rows = rows.zip(passes.values()).filter_map(|(row, passes)| passes.then_some(row)).collect_vec();
        let items: Vec<_> = items.iter().map(|items| filter(items, &passes)).try_collect()?;
        let mut states = state.create(&data_types(&items))?;
        states.update(&items, &rows, c.rows())?;
        states.finish(EmitTo::All)
    });
    Ok(function.call(lists, ty))
}

/// Collects the arrays or maps of all rows, and aggregates their items together, by key or by position.
pub(super) fn of_collections(
    name: &str,
    suffixes: &Suffixes,
    rows: &Aggregation,
    call: AggregateCall,
) -> Result<Typed> {
    let all_items = |array: Typed| {
        let ty = Type::list(element_of(&array.ty)?);
        let arrays = rows.collect_one(array.relabel(ty.clone()))?.relabel(Type::list(ty));
        or_zero(crate::array::flatten_once(arrays)?)
    };
    let (keys, values) = match &rows.args[..] {
        arrays if suffixes.is_of_arrays => {
            return reduce(name, call, arrays.iter().cloned().map(all_items).try_collect()?);
        }
        [values] if suffixes.is_by_position => (scalar("arrayEnumerate", [values.clone()])?, values.clone()),
        [map @ Typed { ty: Type::Map(..), .. }] => (project(map.clone(), 0)?, project(map.clone(), 1)?),
        [keys, values] if suffixes.is_by_key => (keys.clone(), values.clone()),
        _ => bail!(UNDEFINED_FUNCTION, "this suffix of {name} does not take these arguments"),
    };
    let entries = all_items(scalar("arrayZip", [keys, values])?)?;
    let (keys, values) = (project(entries.clone(), 0)?, project(entries, 1)?);
    let results = map_items(values_by_key(keys.clone(), values), |values| reduce(name, call, vec![values]))?;
    let keys = distinct_keys(keys);
    match rows.args.len() {
        _ if suffixes.is_by_position => Ok(results),
        1 => scalar("mapFromArrays", [keys, results]),
        _ => crate::row(vec![keys, results]),
    }
}

fn distinct_keys(keys: Typed) -> Typed {
    let ty = keys.ty.clone();
    let function = Function::new("distinct_keys", |c| {
        let (lists, order) = (c.column::<Range<usize>>(0)?, item_ordering(c, 0)?);
        pick_lists(c, &[c.items(0)?], |row, out| {
            out.extend(from(0, equal_items(lists.get(row), &order).into_iter().map(|class| class[0])));
            Ok(())
        })
    });
    function.call([keys], ty)
}

/// For each distinct key in order, the array of its values.
fn values_by_key(keys: Typed, values: Typed) -> Typed {
    let ty = Type::list(values.ty.clone());
    let function = Function::new("values_by_key", |c| {
        let (keys, values, order) = (c.column::<Range<usize>>(0)?, c.column::<Range<usize>>(1)?, item_ordering(c, 0)?);
        let (mut outer, mut inner, mut items) = (ListShape::new(c.rows()), ListShape::new(0), Vec::new());
        for row in 0..c.rows() {
            let classes = equal_items(keys.get(row), &order);
            outer.push(classes.len())?;
            for class in classes {
                inner.push(class.len())?;
                items.extend(class.into_iter().map(|key| key - keys.get(row).start + values.get(row).start));
            }
        }
        outer.finish(inner.finish(take_columns(std::slice::from_ref(c.items(1)?), &items)?.remove(0))?)
    });
    function.call([keys, values], ty)
}

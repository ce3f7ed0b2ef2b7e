//! Aggregates.
//!
//! An overload builds its result from a few kinds of running state, and scalar functions on top: `avg` is a sum divided by
//! a count, and `string_agg` joins a collected list. `DISTINCT`, `ORDER BY`, `FILTER` and window frames are applied to the
//! states, so every aggregate has them.

mod best;
mod buffered;
mod clickhouse;
mod combinator;
mod distinct;
mod events;
mod exact_sum;
mod ordered_set;
mod ordinals;
mod reduce;
mod standard;
mod state;
mod statistics;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr};
use drumlin_types::{NAME_BYTES_MAX, Result, Type, bail};

use self::buffered::{Buffering, Finish};
pub(crate) use self::standard::sum_state;
pub(crate) use self::state::{State, data_types};
use crate::cast::{NULLS_LAST, joint_key, typed_key};
use crate::conditional::{is_plain, or_zero};
use crate::registry::Body;
use crate::window::BoundWindow;
use crate::{Arguments, Kind, Lambda, Overload, Registry, Typed, composite};

pub(crate) fn register(r: &mut Registry) {
    standard::register(r);
    statistics::register(r);
    ordered_set::register(r);
    clickhouse::register(r);
    combinator::register(r);
    events::register(r);
}

#[derive(Debug, Clone)]
pub struct SortKey {
    pub value: Typed,
    pub ascending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub(crate) fn options(&self) -> SortOptions {
        SortOptions { descending: !self.ascending, nulls_first: self.nulls_first }
    }
}

/// A call of an aggregate or window function, as it was written.
#[derive(Debug, Clone, Default)]
pub struct AggregateCall {
    /// None for `count(*)`. With `WITHIN GROUP`, the direct arguments.
    pub args: Vec<Typed>,
    /// The first list of ClickHouse's `quantile(0.9)(x)`.
    pub parameters: Vec<Typed>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    /// The `ORDER BY` inside the call, or that of `WITHIN GROUP`.
    pub order_by: Vec<SortKey>,
    pub within_group: bool,
}

/// ClickHouse's combinators.
#[derive(Default)]
pub(crate) struct Suffixes {
    has_condition: bool,
    is_distinct: bool,
    is_null_if_empty: bool,
    is_default_if_empty: bool,
    is_of_arrays: bool,
    is_by_key: bool,
    is_by_position: bool,
}

/// What an overload builds its result from.
#[derive(Clone)]
pub(crate) struct Aggregation<'a> {
    /// Cast to the overload's parameters. With `WITHIN GROUP`, the sorted values follow the direct arguments.
    pub args: Vec<Typed>,
    pub parameters: Vec<Typed>,
    pub order_by: Vec<SortKey>,
    distinct: bool,
    filter: Option<Expr>,
    over: Over<'a>,
}

/// The rows that an aggregate runs over.
#[derive(Clone, Copy)]
pub(crate) enum Over<'a> {
    Groups,
    Frames(&'a BoundWindow),
    /// The items of each row's arrays.
    Items(&'a Lambda),
}

impl Aggregation<'_> {
    pub fn arg(&self, index: usize) -> Typed {
        self.args[index].clone()
    }

    /// The same aggregation over the rows where `value` is not NULL.
    pub fn where_known(&self, value: &Typed) -> Self {
        self.only_where(value.expr.clone().is_not_null())
    }

    fn only_where(&self, condition: Expr) -> Self {
        Aggregation { filter: Some(and(self.filter.clone(), condition)), ..self.clone() }
    }

    pub fn distinct(&self) -> Self {
        Aggregation { distinct: true, ..self.clone() }
    }

    pub fn ordered_by(&self, order_by: Vec<SortKey>) -> Self {
        Aggregation { order_by, ..self.clone() }
    }

    /// Runs a state over `inputs`, for which the order of the rows does not matter.
    pub fn run(&self, state: State, inputs: Vec<Typed>) -> Result<Typed> {
        if self.distinct { self.ordered_by(Vec::new()).run_in_order(state, inputs) } else { self.emit(state, inputs) }
    }

    pub fn run_in_order(&self, state: State, inputs: Vec<Typed>) -> Result<Typed> {
        if !self.distinct && self.order_by.is_empty() {
            return self.emit(state, inputs);
        }
        self.buffer(inputs, Finish::Replay(state))
    }

    /// For each input, the array of its values in order, or NULL if there are no rows.
    pub fn collect(&self, inputs: Vec<Typed>) -> Result<Vec<Typed>> {
        let count = inputs.len();
        let lists = self.buffer(inputs, Finish::Lists)?;
        if count == 1 { Ok(vec![lists]) } else { (0..count).map(|i| composite::field_at(lists.clone(), i)).collect() }
    }

    pub fn collect_one(&self, input: Typed) -> Result<Typed> {
        self.buffer(vec![input], Finish::Lists)
    }

    fn buffer(&self, mut columns: Vec<Typed>, finish: Finish) -> Result<Typed> {
        let inputs: Vec<Type> = columns.iter().map(|input| input.ty.clone()).collect();
        let mut column_for_key = |value: &Typed| -> Result<usize> {
            let key = typed_key(value.clone())?;
            Ok(columns.iter().position(|column| column.expr == key.expr).unwrap_or_else(|| {
                columns.push(key);
                columns.len() - 1
            }))
        };
        let (mut order, mut distinct) = (Vec::new(), Vec::new());
        for key in &self.order_by {
            order.push((column_for_key(&key.value)?, key.options()));
        }
        for arg in self.args.iter().filter(|_| self.distinct) {
            distinct.push(column_for_key(arg)?);
        }
        // PostgreSQL finds distinct values by sorting, and queries rely on the order that this leaves.
        let unsorted = distinct.iter().filter(|column| order.iter().all(|(sorted, _)| sorted != *column));
        order.extend(unsorted.map(|column| (*column, NULLS_LAST)).collect::<Vec<_>>());
        self.emit(Buffering { inputs, order, distinct, finish }.into_state(), columns)
    }

    fn emit(&self, state: State, inputs: Vec<Typed>) -> Result<Typed> {
        match self.over {
            Over::Frames(window) => Ok(window.aggregate(state, inputs, self.filter.clone())),
            Over::Items(lambda) => combinator::over_items(lambda, state, inputs, self.filter.clone()),
            Over::Groups => {
                let ty = state.result.clone();
                Ok(self.call(Arc::new(state.into_udaf(&inputs)), inputs, false, ty))
            }
        }
    }

    fn call(&self, function: Arc<AggregateUDF>, inputs: Vec<Typed>, distinct: bool, ty: Type) -> Typed {
        let (args, filter) = (inputs.into_iter().map(|input| input.expr).collect(), self.filter.clone().map(Box::new));
        let call = AggregateFunction::new_udf(function, args, distinct, filter, Vec::new(), None);
        Typed::new(Expr::AggregateFunction(call), ty)
    }

    /// Counts the rows where no argument is NULL.
    pub fn count(&self) -> Result<Typed> {
        let counted = match &self.args[..] {
            [] => Typed::int8(1),
            [only] if !self.distinct => only.clone(),
            _ => joint_key(self.args.clone())?,
        };
        if matches!(self.over, Over::Groups) {
            let function = if self.distinct { distinct::count_udaf(&counted) } else { count_udaf() };
            return Ok(self.call(function, vec![counted], self.distinct, Type::BigInt));
        }
        or_zero(self.run(reduce::integer_sum::<i32>(), vec![Typed::int4(1).only_if(counted.expr.is_not_null())])?)
    }

    pub fn count_rows(&self) -> Result<Typed> {
        Aggregation { args: Vec::new(), distinct: false, ..self.clone() }.count()
    }

    /// One of DataFusion's aggregates that ignores order and duplicates, unless this runs over a window.
    fn native(&self, function: Arc<AggregateUDF>) -> Option<Typed> {
        matches!(self.over, Over::Groups)
            .then(|| self.call(function, vec![self.arg(0)], false, self.args[0].ty.clone()))
    }
}

fn and(filter: Option<Expr>, condition: Expr) -> Expr {
    filter.into_iter().fold(condition, |condition, filter| filter.and(condition))
}

impl Registry {
    pub(crate) fn declare_aggregate(
        &mut self,
        signature: &str,
        build: impl Fn(&Aggregation) -> Result<Typed> + Send + Sync + 'static,
    ) -> &mut Overload {
        self.declare(signature, Kind::Aggregate, Body::Aggregate(Arc::new(build)))
    }

    /// Declares an aggregate as an expression of one array for each argument. The arrays are NULL if there are no rows.
    pub fn collecting(
        &mut self,
        signature: &str,
        finish: impl Fn(Vec<Typed>) -> Result<Typed> + Send + Sync + 'static,
    ) -> &mut Overload {
        self.declare_aggregate(signature, move |a| finish(a.collect(a.args.clone())?))
    }

    /// Splits a name such as `sumIf` into an aggregate and ClickHouse's suffixes.
    pub(crate) fn split_suffixes<'a>(&self, name: &'a str) -> Option<(&'a str, Suffixes)> {
        // The name given to `arrayReduce` is any text, and each suffix takes a level of recursion.
        if name.len() > NAME_BYTES_MAX {
            return None;
        }
        if self.named(name).any(|overload| overload.kind() == Kind::Aggregate) {
            return Some((name, Suffixes::default()));
        }
        let stem_before = |suffix: &str| {
            let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
            end.eq_ignore_ascii_case(suffix).then(|| self.split_suffixes(stem))?
        };
        let with = |suffix: &str, flag: fn(&mut Suffixes) -> &mut bool| {
            let (stem, mut suffixes) = stem_before(suffix)?;
            (!std::mem::replace(flag(&mut suffixes), true)).then_some((stem, suffixes))
        };
        with("If", |it| &mut it.has_condition)
            .or_else(|| with("Distinct", |it| &mut it.is_distinct))
            .or_else(|| with("OrNull", |it| &mut it.is_null_if_empty))
            .or_else(|| with("OrDefault", |it| &mut it.is_default_if_empty))
            .or_else(|| with("Array", |it| &mut it.is_of_arrays))
            .or_else(|| with("Map", |it| &mut it.is_by_key))
            .or_else(|| with("ForEach", |it| &mut it.is_by_position))
    }

    /// Binds a call of an aggregate. The result is a scalar expression over one or more `Expr::AggregateFunction`s.
    pub fn aggregate(&self, name: &str, call: AggregateCall) -> Result<Typed> {
        self.aggregate_over(name, call, Over::Groups)
    }

    pub(crate) fn aggregate_over(&self, name: &str, call: AggregateCall, over: Over) -> Result<Typed> {
        let AggregateCall { mut args, parameters, distinct, mut filter, mut order_by, within_group } = call;
        let (name, suffixes) = self.split_suffixes(name).unwrap_or((name, Suffixes::default()));
        let distinct = distinct || suffixes.is_distinct;
        if suffixes.has_condition {
            let Some(condition) = args.pop() else { bail!(UNDEFINED_FUNCTION, "{name}If needs a condition") };
            filter = Some(and(filter, condition.into_condition()?));
        }
        let kind = if within_group { Kind::OrderedSet } else { Kind::Aggregate };
        if self.kind(name).is_some() && self.named(name).all(|overload| overload.kind() != kind) {
            match self.kind(name) {
                Some(Kind::OrderedSet) => {
                    bail!(WRONG_OBJECT_TYPE, "WITHIN GROUP is required for ordered-set aggregate {name}")
                }
                _ if within_group => {
                    bail!(WRONG_OBJECT_TYPE, "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP")
                }
                _ => bail!(WRONG_OBJECT_TYPE, "{name} is not an aggregate function"),
            }
        }
        if !parameters.is_empty() && !clickhouse::takes_parameters(name) {
            bail!(SYNTAX_ERROR, "aggregate {name} takes no parameters");
        }
        for key in &mut order_by {
            key.value = key.value.clone().or_text()?;
        }
        if distinct && !order_by.iter().all(|key| args.iter().any(|arg| arg.expr == key.value.expr)) {
            bail!(
                INVALID_COLUMN_REFERENCE,
                "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
            );
        }
        // DataFusion evaluates the arguments on every row, but a row that the filter drops must not raise an error.
        let guard = |value: Typed| match &filter {
            Some(filter) if !is_plain(&value.expr) => value.only_if(filter.clone()),
            _ => value,
        };
        let order_by: Vec<_> =
            order_by.into_iter().map(|key| SortKey { value: guard(key.value.clone()), ..key }).collect();
        if within_group {
            args.extend(order_by.iter().map(|key| key.value.clone()));
        } else {
            args = args.into_iter().map(guard).collect();
        }
        if suffixes.is_of_arrays || suffixes.is_by_key || suffixes.is_by_position {
            let rows = Aggregation { args, parameters: Vec::new(), order_by, distinct: false, filter, over };
            return combinator::of_collections(
                name,
                &suffixes,
                &rows,
                AggregateCall { parameters, distinct, ..AggregateCall::default() },
            );
        }
        let resolved = self.resolve(name, &[kind], Arguments::from(args))?;
        let Body::Aggregate(build) = &resolved.overload.body else { bail!(INTERNAL_ERROR, "{name} is no aggregate") };
        let aggregation = Aggregation { args: resolved.args, parameters, order_by, distinct, filter, over };
        let result = build(&aggregation)?;
        if suffixes.is_null_if_empty {
            return Ok(result.only_if(aggregation.count_rows()?.into_condition()?));
        }
        if suffixes.has_condition || suffixes.is_default_if_empty {
            clickhouse::or_default(name, result)
        } else {
            Ok(result)
        }
    }
}

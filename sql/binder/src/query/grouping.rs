//! GROUP BY and DISTINCT.
//!
//! Rows are grouped by the canonical keys of their values. Grouping sets are a union of one aggregation for each set,
//! so each of them can run inside the scan.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::{Expr, GroupingSet, LogicalPlan, lit};
use drumlin_functions::{self as functions, AggregateCall, Typed};
use drumlin_types::{Error, Result, bail, error};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, GroupByWithModifier};
use sqlparser::tokenizer::Location;

use super::lift::{Lifted, replace_in};
use super::ordering::Targets;
use super::select_list::check_target_count;
use crate::Binder;
use crate::expr::{Clause, Context};
use crate::names::marker_arguments;
use crate::plan::{self, Computed};
use crate::scope::{Named, Scope};

/// PostgreSQL's limits.
const GROUPING_SETS_MAX: usize = 4096;
const CUBE_ELEMENTS_MAX: usize = 12;

const GROUP_BY: Clause = Clause { set_returning: true, ..Clause::plain("GROUP BY") };

/// Positions in [`Grouping::keys`], in order and once each.
type KeySet = Vec<usize>;

pub(super) struct Grouping {
    keys: Vec<Typed>,
    sets: Vec<KeySet>,
    is_written: bool,
}

impl Grouping {
    pub fn is_absent(&self) -> bool {
        !self.is_written
    }

    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.keys.iter_mut().map(|key| &mut key.expr)
    }

    fn position(&self, expr: &Expr) -> Option<usize> {
        self.keys.iter().position(|key| key.expr == *expr)
    }

    fn add(&mut self, key: Typed) -> usize {
        self.position(&key.expr).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }

    /// The column `expr`, if the primary key of its table is in every set and so fixes its value.
    fn dependent_column(&self, expr: &Expr, scope: &Scope) -> Option<Typed> {
        let is_grouped = |column: &Named| {
            self.position(&column.value.expr).is_some_and(|key| self.sets.iter().all(|set| set.contains(&key)))
        };
        scope
            .tables
            .iter()
            .filter(|table| {
                !table.primary_key.is_empty()
                    && table.primary_key.iter().all(|index| is_grouped(&table.columns[*index]))
            })
            .find_map(|table| table.columns.iter().find(|column| column.value.expr == *expr))
            .map(|column| column.value.clone())
    }
}

/// Whether `expr` makes its query an aggregate one.
pub(super) fn needs_groups(expr: &Expr) -> bool {
    plan::contains(expr, &mut |part| matches!(part, Expr::AggregateFunction(_) | Expr::GroupingSet(_)))
}

impl Binder<'_> {
    pub(super) fn grouping_of(
        &mut self,
        group_by: &GroupByExpr,
        targets: &mut Targets,
        context: Context,
    ) -> Result<Grouping> {
        let context = context.with_clause(GROUP_BY);
        let mut grouping = Grouping { keys: Vec::new(), sets: vec![Vec::new()], is_written: true };
        let modifiers = match group_by {
            GroupByExpr::All(modifiers) => {
                for item in targets
                    .results()
                    .iter()
                    .filter(|item| item.value.expr.any_column_refs() && !needs_groups(&item.value.expr))
                {
                    grouping.add(item.value.clone());
                }
                grouping.sets = vec![(0..grouping.keys.len()).collect()];
                modifiers
            }
            GroupByExpr::Expressions(elements, modifiers) => {
                grouping.is_written = !elements.is_empty();
                let is_distinct =
                    elements.first().is_some_and(|first| marker_arguments(first, "distinct sets").is_some());
                for element in &elements[usize::from(is_distinct)..] {
                    let sets = self.grouping_sets(element, &mut grouping, targets, context)?;
                    check_set_count(grouping.sets.len() * sets.len())?;
                    let with_each = |before: &KeySet| {
                        sets.iter().map(|set| as_set([&before[..], set].concat())).collect::<Vec<_>>()
                    };
                    grouping.sets = grouping.sets.iter().flat_map(with_each).collect();
                }
                if is_distinct {
                    let mut seen = HashSet::new();
                    grouping.sets.retain(|set| seen.insert(set.clone()));
                }
                modifiers
            }
        };
        let singles: Vec<KeySet> = (0..grouping.keys.len()).map(|key| vec![key]).collect();
        match &modifiers[..] {
            [] => {}
            [GroupByWithModifier::Rollup] if grouping.sets.len() == 1 => grouping.sets = rollup(&singles)?,
            [GroupByWithModifier::Cube] if grouping.sets.len() == 1 => grouping.sets = cube(&singles)?,
            [modifier, ..] => bail!(FEATURE_NOT_SUPPORTED, "GROUP BY ... {modifier} is not supported"),
        }
        Ok(grouping)
    }

    /// The sets that one element of GROUP BY stands for.
    #[recursive::recursive]
    fn grouping_sets(
        &mut self,
        element: &ast::Expr,
        grouping: &mut Grouping,
        targets: &mut Targets,
        context: Context,
    ) -> Result<Vec<KeySet>> {
        let mut key_sets = |lists: Vec<&[ast::Expr]>| -> Result<Vec<KeySet>> {
            lists.into_iter().map(|list| self.key_set(list, grouping, targets, context)).collect()
        };
        match element {
            ast::Expr::Rollup(lists) => rollup(&key_sets(lists.iter().map(Vec::as_slice).collect())?),
            ast::Expr::Cube(lists) => cube(&key_sets(lists.iter().map(Vec::as_slice).collect())?),
            ast::Expr::GroupingSets(lists) => {
                let mut sets = Vec::new();
                for list in lists {
                    match &list[..] {
                        [only] => sets.extend(self.grouping_sets(only, grouping, targets, context)?),
                        _ => sets.push(self.key_set(list, grouping, targets, context)?),
                    }
                    check_set_count(sets.len())?;
                }
                Ok(sets)
            }
            _ => match nested_construct(element) {
                Some(("rollup", lists)) => rollup(&key_sets(lists)?),
                Some((_, lists)) => cube(&key_sets(lists)?),
                None => key_sets(vec![std::slice::from_ref(element)]),
            },
        }
    }

    #[recursive::recursive]
    fn key_set(
        &mut self,
        exprs: &[ast::Expr],
        grouping: &mut Grouping,
        targets: &mut Targets,
        context: Context,
    ) -> Result<KeySet> {
        let mut set = Vec::new();
        for expr in exprs {
            check_target_count(grouping.keys.len())?;
            match expr {
                ast::Expr::Tuple(items) => set.extend(self.key_set(items, grouping, targets, context)?),
                _ => set.push(
                    grouping.add(self.group_key(expr, targets, context).map_err(|error| self.at_start(expr, error))?),
                ),
            }
        }
        Ok(as_set(set))
    }

    /// Unlike in ORDER BY, a column of FROM wins over a result column of the same name.
    fn group_key(&mut self, expr: &ast::Expr, targets: &mut Targets, context: Context) -> Result<Typed> {
        let is_input = matches!(expr, ast::Expr::Identifier(name) if context.scope.column(name)?.is_some());
        let Some(index) = (if is_input { None } else { targets.find(expr, "GROUP BY")? }) else {
            let value = self.bind(expr, context)?;
            return self.settle(value);
        };
        let item = &mut targets.items[index];
        self.settle_item(item)?;
        if needs_groups(&item.value.expr) {
            bail!(GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY");
        }
        if plan::contains(&item.value.expr, &mut |part| matches!(part, Expr::WindowFunction(_))) {
            bail!(WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
        }
        Ok(item.value.clone())
    }

    /// Aggregates `input`, and rewrites the expressions `above` to use the result.
    pub(super) fn group(
        &mut self,
        input: LogicalPlan,
        mut grouping: Grouping,
        scope: &Scope,
        above: &mut [&mut Expr],
    ) -> Result<LogicalPlan> {
        let has_sets = grouping.sets.len() > 1;
        let mut key_fields: Vec<_> = grouping.keys.iter().map(|key| self.key_field(key, has_sets)).collect();
        let mut aggregates = Lifted::default();
        let mut indicators: Vec<(Vec<usize>, FieldRef)> = Vec::new();
        for expr in above {
            // A constant stands for a key only where it is the whole result, and then it only matters if it can be NULL.
            let constant_is_key = has_sets && matches!(expr, Expr::Literal(..));
            replace_in(expr, &mut |part| {
                if let Some(key) =
                    grouping.position(part).filter(|_| constant_is_key || !matches!(part, Expr::Literal(..)))
                {
                    return Ok(Some(plan::column(&key_fields[key])));
                }
                match part {
                    Expr::AggregateFunction(_) => self.lift(part, &input, &mut aggregates).map(Some),
                    Expr::GroupingSet(GroupingSet::Rollup(arguments)) => {
                        let Some(keys) = arguments.iter().map(|argument| grouping.position(argument)).collect() else {
                            bail!(
                                GROUPING_ERROR,
                                "arguments to GROUPING must be grouping expressions of the associated query level"
                            );
                        };
                        let field = self.new_field("grouping", DataType::Int32);
                        indicators.push((keys, Arc::clone(&field)));
                        Ok(Some(plan::column(&field)))
                    }
                    Expr::Column(_) => {
                        let value =
                            grouping.dependent_column(part, scope).ok_or_else(|| self.ungrouped(part, scope))?;
                        let mut any = self.any_value(value)?;
                        self.lift_aggregates(&mut any, &input, &mut aggregates)?;
                        Ok(Some(any))
                    }
                    _ => Ok(None),
                }
            })?;
        }
        let Grouping { keys, sets, .. } = &mut grouping;
        let input = if has_sets && plan::is_volatile(&input) { self.share(input)? } else { input };
        let mut branches = Vec::with_capacity(sets.len());
        for (set, input) in sets.iter().zip(std::iter::repeat_n(input, sets.len())) {
            let (grouped, mut results) = self.aggregate_set(input, keys, &key_fields, set, aggregates.calls.clone())?;
            for (arguments, field) in &indicators {
                let bits = arguments.iter().fold(0, |bits, key| bits << 1 | i32::from(!set.contains(key)));
                results.push((lit(bits), Arc::clone(field)));
            }
            branches.push(plan::project(grouped, results)?);
        }
        if !has_sets && let Some(only) = branches.pop() {
            return Ok(only);
        }
        key_fields.extend(
            aggregates.calls.into_iter().map(|(_, field)| field).chain(indicators.into_iter().map(|(_, field)| field)),
        );
        plan::union(branches, key_fields)
    }

    /// The column that holds a key's value after grouping.
    fn key_field(&mut self, key: &Typed, may_be_absent: bool) -> FieldRef {
        match &key.expr {
            Expr::Column(column) if !may_be_absent && !key.ty.needs_key() => plan::field(&column.name, key.ty.arrow()),
            _ => self.new_field("key", key.ty.arrow()),
        }
    }

    /// Groups by the keys in `set`. Gives the aggregation, and over it all keys' values and the results of `calls`.
    fn aggregate_set(
        &mut self,
        input: LogicalPlan,
        keys: &[Typed],
        key_fields: &[FieldRef],
        set: &[usize],
        calls: Vec<Computed>,
    ) -> Result<(LogicalPlan, Vec<Computed>)> {
        let is_constant = |key: &Typed| matches!(key.expr, Expr::Literal(..));
        let varies = set.iter().any(|key| !is_constant(&keys[*key]));
        let (mut group_by, mut results, mut representatives) = (Vec::new(), Vec::new(), Lifted::default());
        for (index, (key, field)) in keys.iter().zip(key_fields).enumerate() {
            let value = if !set.contains(&index) {
                plan::null(field.data_type())?
            } else if varies && is_constant(key) {
                key.expr.clone()
            } else if !key.ty.needs_key() || key.ty.is_float() {
                // A float's key is one of the equal values, so it can stand for them.
                group_by.push((functions::key(key.clone())?, Arc::clone(field)));
                plan::column(field)
            } else {
                group_by.push((functions::key(key.clone())?, self.new_field("key", key.ty.key_type().arrow())));
                let mut any = self.any_value(key.clone())?;
                self.lift_aggregates(&mut any, &input, &mut representatives)?;
                any
            };
            results.push((value, Arc::clone(field)));
        }
        results.extend(calls.iter().map(|(_, field)| plan::pass_through(Arc::clone(field))));
        Ok((plan::aggregate(input, group_by, calls.into_iter().chain(representatives.calls).collect())?, results))
    }

    fn any_value(&self, value: Typed) -> Result<Expr> {
        Ok(self
            .resolver
            .registry()
            .aggregate("any_value", AggregateCall { args: vec![value], ..AggregateCall::default() })?
            .expr)
    }

    fn ungrouped(&self, column: &Expr, scope: &Scope) -> Error {
        let name = scope.describe(column);
        let error = error!(
            GROUPING_ERROR,
            "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
        );
        match column.spans().and_then(|spans| spans.first()) {
            Some(span) => self.at(Location::new(span.start.line, span.start.column), error),
            None => error,
        }
    }

    /// Keeps one of each set of rows whose `items` are equal, and points the items at the result.
    pub(super) fn distinct(&mut self, input: LogicalPlan, items: &mut [Named]) -> Result<LogicalPlan> {
        self.group_by_all(input, items, Vec::new())
    }

    /// Like [`Self::distinct`], and also computes the aggregates `calls` for each set.
    pub(super) fn group_by_all(
        &mut self,
        input: LogicalPlan,
        items: &mut [Named],
        calls: Vec<Computed>,
    ) -> Result<LogicalPlan> {
        let (mut keys, mut key_fields) = (Vec::<Typed>::new(), Vec::new());
        for item in items {
            self.settle_item(item)?;
            let known = keys.iter().position(|key| *key == item.value && !key.expr.is_volatile());
            let index = known.unwrap_or_else(|| {
                key_fields.push(self.key_field(&item.value, false));
                keys.push(item.value.clone());
                keys.len() - 1
            });
            item.value.expr = plan::column(&key_fields[index]);
        }
        if keys.is_empty() {
            // Without rows there must be no group.
            keys.push(Typed::boolean(true));
            key_fields.push(self.new_field("key", DataType::Boolean));
        }
        let all: KeySet = (0..keys.len()).collect();
        let (grouped, results) = self.aggregate_set(input, &keys, &key_fields, &all, calls)?;
        plan::project(grouped, results)
    }
}

/// ROLLUP or CUBE inside GROUPING SETS, which sqlparser takes for a function.
fn nested_construct(element: &ast::Expr) -> Option<(&'static str, Vec<&[ast::Expr]>)> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = element else {
        return None;
    };
    let construct =
        ["rollup", "cube"].into_iter().find(|construct| name.to_string().eq_ignore_ascii_case(construct))?;
    let lists = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(key)) => Some(std::slice::from_ref(key)),
        _ => None,
    });
    Some((construct, lists.collect::<Option<_>>()?))
}

fn as_set(mut keys: Vec<usize>) -> KeySet {
    keys.sort_unstable();
    keys.dedup();
    keys
}

fn rollup(elements: &[KeySet]) -> Result<Vec<KeySet>> {
    check_set_count(elements.len() + 1)?;
    let mut sets = vec![KeySet::new()];
    for (index, element) in elements.iter().enumerate() {
        sets.push(as_set([&sets[index][..], element].concat()));
    }
    sets.reverse();
    Ok(sets)
}

fn cube(elements: &[KeySet]) -> Result<Vec<KeySet>> {
    if elements.len() > CUBE_ELEMENTS_MAX {
        bail!(TOO_MANY_COLUMNS, "CUBE is limited to {CUBE_ELEMENTS_MAX} elements");
    }
    let subset = |bits: usize| {
        let chosen = (0..elements.len()).filter(|index| bits >> index & 1 == 1);
        as_set(chosen.flat_map(|index| elements[index].clone()).collect())
    };
    Ok((0..1 << elements.len()).rev().map(subset).collect())
}

fn check_set_count(count: usize) -> Result<()> {
    if count > GROUPING_SETS_MAX {
        bail!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {GROUPING_SETS_MAX})");
    }
    Ok(())
}

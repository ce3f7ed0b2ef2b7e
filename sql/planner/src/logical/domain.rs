//! Rewrites a correlated subquery to answer for many outer values in one run.
//!
//! The values are a table, the domain, with an id and a column for each parameter. It is joined in at the leaves, and
//! every node above carries its columns along and keeps the rows of different ids apart.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::JoinType;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Aggregate, Expr, FetchType, Join, Limit, LogicalPlan, SkipType, Sort, SortExpr, lit};
use drumlin_binder::plan::{self, Computed, Operation, OperationKind};
use drumlin_types::Result;

use super::pull_up::{is_outer, is_sorted, values_without_rows};
use super::{map_exprs, own};
use crate::session::QuerySession;

/// The name of the work table that holds the outer values.
pub(crate) const DOMAIN: &str = "outer values";

/// `plan` with the id of the outer value as a first column. Nothing if only separate runs can give its answers.
/// `columns` are the domain's: the id and then the parameters.
pub(crate) fn over_domain(
    plan: &LogicalPlan,
    columns: &[FieldRef],
    session: &QuerySession,
) -> Result<Option<LogicalPlan>> {
    let results =
        std::iter::once(Arc::clone(&columns[0])).chain(plan::columns_of(plan)).map(plan::pass_through).collect();
    let mut domain = Domain { columns, session, names: 0, is_possible: true };
    let joined = domain.node(plan.clone())?;
    domain.is_possible.then(|| plan::project(joined, results)).transpose()
}

struct Domain<'d> {
    columns: &'d [FieldRef],
    session: &'d QuerySession,
    names: usize,
    is_possible: bool,
}

/// Whether each outer value needs its own run of `plan`.
fn is_dependent(plan: &LogicalPlan) -> bool {
    plan::any_expr(plan, &mut |part| is_outer(part) || part.is_volatile_node())
}

/// `expr` with the domain's columns in place of the parameters.
fn with_columns(expr: Expr) -> Result<Expr> {
    plan::replace(expr, &mut |part| match part {
        Expr::OuterReferenceColumn(parameter, _) => Ok(Some(plan::column(parameter))),
        _ => Ok(None),
    })
}

impl Domain<'_> {
    fn id(&self) -> Expr {
        plan::column(&self.columns[0])
    }

    fn field(&mut self, data_type: DataType) -> FieldRef {
        self.names += 1;
        plan::field(format!("{} {}", self.columns[0].name(), self.names), data_type)
    }

    fn table(&self) -> Result<LogicalPlan> {
        Operation::plan(OperationKind::WorkTable(DOMAIN.to_owned()), Vec::new(), None, self.columns.to_vec())
    }

    /// Projects `results` and the domain's columns.
    fn project(&self, input: LogicalPlan, results: impl Iterator<Item = Computed>) -> Result<LogicalPlan> {
        plan::project(input, results.chain(self.columns.iter().cloned().map(plan::pass_through)).collect())
    }

    fn give_up(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.is_possible = false;
        Ok(plan)
    }

    /// The rows of `plan` for each outer value, with the domain's columns after its own.
    #[recursive::recursive]
    fn node(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if matches!(&plan, LogicalPlan::EmptyRelation(from) if from.produce_one_row) {
            return self.table();
        }
        if !is_dependent(&plan) {
            self.is_possible &= !is_sorted(&plan);
            return plan::join(plan, self.table()?, JoinType::Inner, Vec::new(), None);
        }
        match map_exprs(plan, &mut with_columns)? {
            LogicalPlan::Filter(filter) => plan::filter(self.node(own(filter.input))?, vec![filter.predicate]),
            LogicalPlan::Projection(projection) => {
                let input = self.node(own(projection.input))?;
                self.project(input, projection.expr.into_iter().zip(projection.schema.fields().iter().cloned()))
            }
            LogicalPlan::Sort(sort) => {
                Ok(LogicalPlan::Sort(Sort { input: Arc::new(self.node(own(sort.input))?), ..sort }))
            }
            LogicalPlan::Window(window) => {
                let fields = &window.schema.fields()[window.schema.fields().len() - window.window_expr.len()..];
                let mut calls: Vec<_> = window.window_expr.into_iter().zip(fields.iter().cloned()).collect();
                for (call, _) in &mut calls {
                    if let Expr::WindowFunction(function) = call {
                        // Without an order of its own it counts on that of its input, which sorting by id would lose.
                        self.is_possible &= !function.params.order_by.is_empty();
                        function.params.partition_by.push(self.id());
                    }
                }
                plan::window(self.node(own(window.input))?, calls)
            }
            LogicalPlan::Union(union) => {
                let mut inputs = Vec::new();
                for input in union.inputs {
                    let results: Vec<_> = plan::columns_of(&input).map(plan::pass_through).collect();
                    let input = self.node(own(input))?;
                    inputs.push(self.project(input, results.into_iter())?);
                }
                plan::union(inputs, [&union.schema.fields()[..], self.columns].concat())
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) if join.join_type != JoinType::Full => self.join(join),
            other => match Operation::of(&other).cloned() {
                Some(Operation { kind, exprs, input: Some(input), added, .. }) => {
                    Operation::plan(kind, exprs, Some(self.node(input)?), added)
                }
                _ => self.give_up(other),
            },
        }
    }

    fn aggregate(&mut self, mut aggregate: Aggregate) -> Result<LogicalPlan> {
        // The calls may name the domain's columns, so they have a type only over this input.
        aggregate.input = Arc::new(self.node(own(aggregate.input))?);
        let (id, has_keys) = (self.field(self.columns[0].data_type().clone()), !aggregate.group_expr.is_empty());
        let (key_fields, call_fields) = aggregate.schema.fields().split_at(aggregate.group_expr.len());
        let values = match has_keys {
            true => call_fields.iter().map(|field| plan::column(field)).collect(),
            false => values_without_rows(&aggregate, &plan::column(&id).is_not_null(), self.session)?,
        };
        let keys = aggregate
            .group_expr
            .into_iter()
            .zip(key_fields.iter().cloned())
            .chain([(self.id(), Arc::clone(&id))])
            .collect();
        let calls = aggregate.aggr_expr.into_iter().zip(call_fields.iter().cloned()).collect();
        let groups = plan::aggregate(own(aggregate.input), keys, calls)?;
        let join_type = if has_keys { JoinType::Inner } else { JoinType::Left };
        let joined = plan::join(self.table()?, groups, join_type, vec![self.id().eq(plan::column(&id))], None)?;
        let keys = key_fields.iter().cloned().map(plan::pass_through);
        self.project(joined, keys.chain(values.into_iter().zip(call_fields.iter().cloned())))
    }

    /// Numbers the rows of each outer value, and keeps those within the limits.
    fn limit(&mut self, limit: Limit) -> Result<LogicalPlan> {
        let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) =
            (limit.get_skip_type(), limit.get_fetch_type())
        else {
            return self.give_up(LogicalPlan::Limit(limit));
        };
        let (input, order) = match own(limit.input) {
            LogicalPlan::Sort(sort) => (self.node(own(sort.input))?, sort.expr),
            input => (self.node(input)?, Vec::new()),
        };
        // Sorting by id is not stable, so the order in which the rows came must break ties.
        let (input, arrival) = self.row_number(input, Vec::new(), Vec::new())?;
        let keys = order.into_iter().map(|key| Ok(SortExpr { expr: with_columns(key.expr)?, ..key }));
        let order = keys.chain([Ok(arrival.sort(true, false))]).collect::<Result<_>>()?;
        let (input, number) = self.row_number(input, vec![self.id()], order)?;
        let (skip, last) = (skip as u64, fetch.map(|fetch| (skip as u64).saturating_add(fetch as u64)));
        plan::filter(
            input,
            [number.clone().gt(lit(skip))].into_iter().chain(last.map(|last| number.lt_eq(lit(last)))).collect(),
        )
    }

    fn row_number(
        &mut self,
        input: LogicalPlan,
        partition_by: Vec<Expr>,
        order_by: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let number = self.field(DataType::UInt64);
        let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
        (call.params.partition_by, call.params.order_by) = (partition_by, order_by);
        Ok((plan::window(input, vec![(call.into(), Arc::clone(&number))])?, plan::column(&number)))
    }

    fn join(&mut self, join: Join) -> Result<LogicalPlan> {
        let mut conditions: Vec<_> = join.filter.into_iter().collect();
        let (left, right) = (own(join.left), own(join.right));
        // The domain goes to the side whose rows are all kept, or else to one that needs it.
        let swaps = join.join_type == JoinType::Right || (join.join_type == JoinType::Inner && !is_dependent(&left));
        let (first, mut second) = if swaps { (right, left) } else { (left, right) };
        if is_dependent(&second) {
            let id = self.field(self.columns[0].data_type().clone());
            conditions.push(self.id().eq(plan::column(&id)));
            let results = plan::columns_of(&second).map(plan::pass_through).chain([(self.id(), id)]).collect();
            second = plan::project(self.node(second)?, results)?;
        }
        let join_type = if join.join_type == JoinType::Right { JoinType::Left } else { join.join_type };
        let mark = join.schema.fields().last().filter(|_| join_type == JoinType::LeftMark).cloned();
        plan::join(self.node(first)?, second, join_type, conditions, mark)
    }
}

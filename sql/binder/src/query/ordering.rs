//! ORDER BY, DISTINCT ON and the limits, and how they refer to the select list.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, Limit, LogicalPlan, Sort, SortExpr};
use drumlin_functions::{self as functions, AggregateCall, Frame, SortKey, Typed, Window};
use drumlin_types::{Result, Type, bail, error};
use sqlparser::ast::{self, LimitClause, OrderByKind};

use super::Output;
use super::select_list::check_target_count;
use crate::expr::{Clause, Context, direction, is_subquery};
use crate::scope::{Named, Scope};
use crate::{Binder, ident_name, plan};

const FEW_ROWS_MAX: i64 = 100;

/// The clauses that end a query.
#[derive(Default)]
pub(super) struct Tail<'q> {
    pub order_by: &'q [ast::OrderByExpr],
    /// ClickHouse's `LIMIT n BY keys`: the limits apply to each group of rows.
    pub limit_by: &'q [ast::Expr],
    offset: Option<&'q ast::Expr>,
    limit: Option<&'q ast::Expr>,
    /// `FETCH FIRST ROW`, without a count.
    first_row_only: bool,
    with_ties: bool,
}

impl<'q> Tail<'q> {
    pub fn of(query: &'q ast::Query) -> Result<Self> {
        refuse_any(&[
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE in this place"),
            (query.for_clause.is_some(), "FOR XML or JSON"),
            (query.format_clause.is_some(), "FORMAT"),
            (query.settings.is_some(), "SETTINGS in a subquery"),
            (!query.pipe_operators.is_empty(), "the pipe syntax"),
            (query.fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH ... PERCENT"),
        ])?;
        let mut tail = Self::default();
        match &query.order_by {
            Some(ast::OrderBy { kind: OrderByKind::Expressions(items), interpolate: None }) => tail.order_by = items,
            Some(other) => bail!(FEATURE_NOT_SUPPORTED, "{other} is not supported"),
            None => {}
        }
        match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                (tail.limit, tail.offset, tail.limit_by) =
                    (limit.as_ref(), offset.as_ref().map(|offset| &offset.value), limit_by);
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => {
                (tail.offset, tail.limit) = (Some(offset), Some(limit))
            }
            None => {}
        }
        if let Some(fetch) = &query.fetch {
            if tail.limit.is_some() {
                bail!(SYNTAX_ERROR, "multiple LIMIT clauses not allowed");
            }
            if fetch.with_ties && tail.order_by.is_empty() {
                bail!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause");
            }
            (tail.limit, tail.first_row_only, tail.with_ties) =
                (fetch.quantity.as_ref(), fetch.quantity.is_none(), fetch.with_ties);
        }
        Ok(tail)
    }

    pub fn is_empty(&self) -> bool {
        self.order_by.is_empty() && self.offset.is_none() && self.limit.is_none() && !self.first_row_only
    }
}

/// Fails for the first of `clauses` that is there.
pub(super) fn refuse_any(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(is_there, _)| *is_there) {
        Some((_, clause)) => bail!(FEATURE_NOT_SUPPORTED, "{clause} is not supported"),
        None => Ok(()),
    }
}

/// The result columns, followed by hidden ones that only ordering needs.
pub(super) struct Targets<'q> {
    pub items: Vec<Named>,
    /// How each result column was written.
    written: Vec<Option<&'q ast::Expr>>,
}

impl<'q> Targets<'q> {
    pub fn new(results: Vec<(Named, Option<&'q ast::Expr>)>) -> Self {
        let (items, written) = results.into_iter().unzip();
        Self { items, written }
    }

    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.items.iter_mut().map(|item| &mut item.value.expr)
    }

    pub fn results(&self) -> &[Named] {
        &self.items[..self.written.len()]
    }

    pub fn has_hidden(&self) -> bool {
        self.items.len() > self.written.len()
    }

    /// The result column that `expr` refers to by name or position, or that was written the same way.
    pub fn find(&self, expr: &ast::Expr, clause: &str) -> Result<Option<usize>> {
        match expr {
            ast::Expr::Identifier(ident) => {
                let name = ident_name(ident);
                let mut named = self.results().iter().enumerate().filter(|(_, item)| item.name == name);
                let Some((index, first)) = named.next() else { return Ok(None) };
                if named.any(|(_, other)| other.value != first.value) {
                    bail!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous");
                }
                Ok(Some(index))
            }
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(_), .. }) => Ok(None),
            ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr: number }
                if matches!(**number, ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(..), .. })) =>
            {
                bail!(INVALID_COLUMN_REFERENCE, "{clause} position {expr} is not in select list")
            }
            ast::Expr::Value(constant) => {
                let position = match &constant.value {
                    ast::Value::Number(digits, _) => digits.parse::<usize>().ok(),
                    _ => None,
                };
                match position {
                    Some(position) if (1..=self.written.len()).contains(&position) => Ok(Some(position - 1)),
                    Some(position) => {
                        bail!(INVALID_COLUMN_REFERENCE, "{clause} position {position} is not in select list")
                    }
                    None => bail!(SYNTAX_ERROR, "non-integer constant in {clause}"),
                }
            }
            ast::Expr::Nested(inner) if matches!(**inner, ast::Expr::Identifier(_) | ast::Expr::Value(_)) => {
                self.find(inner, clause)
            }
            _ => Ok(self.written.iter().position(|written| *written == Some(expr))),
        }
    }
}

pub(super) struct SortItem {
    pub target: usize,
    ascending: bool,
    nulls_first: bool,
}

impl Binder<'_> {
    /// The target that `expr` means, which is added if there is none.
    fn target_index(
        &mut self,
        expr: &ast::Expr,
        clause: &str,
        targets: &mut Targets,
        context: Context,
    ) -> Result<usize> {
        let index = match targets.find(expr, clause).map_err(|error| self.at_start(expr, error))? {
            Some(index) => index,
            None => {
                let value = self.bind(expr, context)?;
                targets.items.iter().position(|item| item.value == value).unwrap_or_else(|| {
                    targets.items.push(Named { name: "key".to_owned(), value });
                    targets.items.len() - 1
                })
            }
        };
        check_target_count(targets.items.len())?;
        self.settle_item(&mut targets.items[index])?;
        Ok(index)
    }

    pub(super) fn settle_item(&mut self, item: &mut Named) -> Result<()> {
        if item.value.ty == Type::Unknown {
            item.value = self.settle(item.value.clone())?;
        }
        Ok(())
    }

    pub(super) fn target_indexes(
        &mut self,
        exprs: &[ast::Expr],
        clause: &str,
        targets: &mut Targets,
        context: Context,
    ) -> Result<Vec<usize>> {
        exprs.iter().map(|expr| self.target_index(expr, clause, targets, context)).collect()
    }

    pub(super) fn sort_items(
        &mut self,
        order_by: &[ast::OrderByExpr],
        targets: &mut Targets,
        context: Context,
    ) -> Result<Vec<SortItem>> {
        let mut items = Vec::<SortItem>::new();
        for written in order_by {
            let target = self.target_index(&written.expr, "ORDER BY", targets, context)?;
            let (ascending, nulls_first) = direction(written)?;
            let ty = &targets.items[target].value.ty;
            if !ty.is_comparable() {
                let error =
                    error!(UNDEFINED_FUNCTION, "could not identify an ordering operator for type {}", ty.name());
                return Err(self.at_start(&written.expr, error));
            }
            if items.iter().all(|earlier| earlier.target != target) {
                items.push(SortItem { target, ascending, nulls_first });
            }
        }
        Ok(items)
    }

    /// The ORDER BY and limits of a query that is not a plain SELECT.
    pub(super) fn order_output(&mut self, output: Output, tail: &Tail, is_set_operation: bool) -> Result<Output> {
        if tail.is_empty() {
            return Ok(output);
        }
        let Output { plan, items } = self.materialize(output)?;
        let scope = Scope::unqualified(items.clone());
        let context = Context::new(&scope, Clause::plain("ORDER BY"));
        let mut targets = Targets::new(items.into_iter().map(|item| (item, None)).collect());
        let order = self.sort_items(tail.order_by, &mut targets, context)?;
        if is_set_operation && targets.has_hidden() {
            let error = error!(FEATURE_NOT_SUPPORTED, "invalid UNION/INTERSECT/EXCEPT ORDER BY clause");
            return Err(error.with_detail("Only result column names can be used, not expressions or functions."));
        }
        let limit_by = self.target_indexes(tail.limit_by, "LIMIT BY", &mut targets, context)?;
        self.order_and_limit(plan, targets, &order, &limit_by, tail)
    }

    /// DISTINCT ON.
    pub(super) fn first_of_each(
        &mut self,
        plan: LogicalPlan,
        keys: &[usize],
        order: &[SortItem],
        targets: &mut Targets,
    ) -> Result<LogicalPlan> {
        let (plan, number) = self.number_rows(plan, "row_number", keys, order, targets)?;
        plan::filter(plan, vec![functions::operator("=", [number, Typed::int8(1)])?.expr])
    }

    /// Adds a ranking function over each group of rows with equal `keys`.
    fn number_rows(
        &mut self,
        plan: LogicalPlan,
        function: &str,
        keys: &[usize],
        order: &[SortItem],
        targets: &mut Targets,
    ) -> Result<(LogicalPlan, Typed)> {
        let used = keys.iter().copied().chain(order.iter().map(|item| item.target));
        let plan = self.compute_targets(plan, used.collect(), targets, &|_| true)?;
        let value = |target: usize| targets.items[target].value.clone();
        let sort_key = |item: &SortItem| SortKey {
            value: value(item.target),
            ascending: item.ascending,
            nulls_first: item.nulls_first,
        };
        let window = Window {
            partition_by: keys.iter().copied().map(value).collect(),
            order_by: order.iter().filter(|item| !keys.contains(&item.target)).map(sort_key).collect(),
            frame: Frame::default(),
            ignore_nulls: false,
        };
        let mut number = self.resolver.registry().window(function, AggregateCall::default(), window)?;
        Ok((self.lift_windows(plan, &mut [&mut number.expr])?, number))
    }

    /// Makes columns of those targets among `indexes` that are `wanted`, so that they are computed only once.
    fn compute_targets(
        &mut self,
        plan: LogicalPlan,
        indexes: Vec<usize>,
        targets: &mut Targets,
        wanted: &dyn Fn(&Expr) -> bool,
    ) -> Result<LogicalPlan> {
        let mut computed = Vec::new();
        for index in indexes {
            let Named { name, value } = &mut targets.items[index];
            if !matches!(value.expr, Expr::Column(_)) && wanted(&value.expr) {
                let field = self.new_field(name, value.ty.arrow());
                computed.push((std::mem::replace(&mut value.expr, plan::column(&field)), field));
            }
        }
        plan::extend(plan, computed)
    }

    pub(super) fn order_and_limit(
        &mut self,
        mut plan: LogicalPlan,
        mut targets: Targets,
        order: &[SortItem],
        limit_by: &[usize],
        tail: &Tail,
    ) -> Result<Output> {
        let mut skip = tail.offset.map(|offset| self.row_count(offset, "OFFSET")).transpose()?;
        let mut fetch = tail.limit.map(|limit| self.row_count(limit, "LIMIT")).transpose()?;
        fetch = fetch.or_else(|| tail.first_row_only.then(|| Typed::int8(1)));
        if (tail.with_ties || !limit_by.is_empty())
            && let Some(count) = fetch.take()
        {
            let (numbered, number) = self.number_rows(
                plan,
                if tail.with_ties { "rank" } else { "row_number" },
                limit_by,
                order,
                &mut targets,
            )?;
            let skipped =
                functions::scalar("coalesce", [skip.clone().unwrap_or_else(|| Typed::int8(0)), Typed::int8(0)])?;
            let mut bounds = vec![
                functions::operator("<=", [number.clone(), functions::operator("+", [skipped.clone(), count])?])?.expr,
            ];
            if !limit_by.is_empty() && skip.take().is_some() {
                bounds.push(functions::operator(">", [number, skipped])?.expr);
            }
            plan = plan::filter(numbered, bounds)?;
        }
        if !order.is_empty() {
            // Under a limit the key is cheaper to compute again for the few rows that are left.
            let is_top_k = fetch.is_some();
            let wanted =
                |key: &Expr| !is_top_k || plan::contains(key, &mut |part| part.is_volatile_node() || is_subquery(part));
            plan = self.compute_targets(plan, order.iter().map(|item| item.target).collect(), &mut targets, &wanted)?;
            // After the sort a subquery must run row by row to keep the order, which pays only for a few rows.
            if fetch.as_ref().and_then(Typed::constant_integer).is_none_or(|rows| rows > FEW_ROWS_MAX) {
                let has_subquery = |result: &Expr| plan::contains(result, &mut is_subquery);
                plan = self.compute_targets(plan, (0..targets.items.len()).collect(), &mut targets, &has_subquery)?;
            }
            let sort_expr = |item: &SortItem| {
                Ok(SortExpr::new(
                    functions::key(targets.items[item.target].value.clone())?,
                    item.ascending,
                    item.nulls_first,
                ))
            };
            let expr = order.iter().map(sort_expr).collect::<Result<_>>()?;
            plan = LogicalPlan::Sort(Sort { expr, input: Arc::new(plan), fetch: None });
        }
        if skip.is_some() || fetch.is_some() {
            let boxed = |count: Typed| Box::new(count.expr);
            plan = LogicalPlan::Limit(Limit { skip: skip.map(boxed), fetch: fetch.map(boxed), input: Arc::new(plan) });
        }
        targets.items.truncate(targets.written.len());
        Ok(Output { plan, items: targets.items })
    }

    fn row_count(&mut self, count: &ast::Expr, clause: &'static str) -> Result<Typed> {
        let value = self.bind(count, Context::new(&Scope::default(), Clause::plain(clause)))?;
        let expr = self.require(value, &Type::BigInt, clause).map_err(|error| self.at_start(count, error))?;
        Ok(Typed::new(expr, Type::BigInt))
    }
}

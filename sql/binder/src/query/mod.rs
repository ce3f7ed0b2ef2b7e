//! Queries. Each is bound to an [`Output`]: a plan, and result columns that are yet to be computed from it.

mod cte;
mod grouping;
mod lift;
mod ordering;
mod select;
mod select_list;
mod set_operation;
mod traversal;
mod values;

use std::collections::HashSet;

use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_functions::Typed;
use drumlin_types::{Result, bail};
use sqlparser::ast::{self, SetExpr};

pub(crate) use cte::Cte;
use ordering::Tail;

use crate::scope::Named;
use crate::{Binder, Column, plan};

/// What a query inside another counts towards the nesting limit: about the plan nodes that one SELECT can make.
const QUERY_LEVELS: usize = 8;

/// A bound query. The plan's columns match `columns` by position.
#[derive(Clone, Debug)]
pub struct BoundQuery {
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
}

/// A query before its last projection. Untyped literals stay so until INSERT or UNION gives them a type.
pub(crate) struct Output {
    pub plan: LogicalPlan,
    pub items: Vec<Named>,
}

impl Output {
    /// The columns of `plan`, under the names and types of `columns`.
    fn of(plan: LogicalPlan, columns: &[Column]) -> Self {
        let items =
            columns.iter().zip(plan.schema().fields()).map(|(column, field)| Named::of(column, field)).collect();
        Self { plan, items }
    }

    fn columns(&self) -> Vec<Column> {
        self.items.iter().map(|item| Column::new(&item.name, item.value.ty.clone())).collect()
    }
}

impl Binder<'_> {
    #[recursive::recursive]
    pub(crate) fn bind_query(&mut self, query: &ast::Query) -> Result<Output> {
        let tail = Tail::of(query)?;
        let output = self.in_scope_of(query.with.as_ref(), |binder| match &*query.body {
            SetExpr::Select(select) => binder.bind_select(select, &tail),
            // Parentheses around a SELECT do not hide its tables from the ORDER BY after them.
            SetExpr::Query(inner)
                if let (SetExpr::Select(select), true) = (&*inner.body, Tail::of(inner)?.is_empty()) =>
            {
                binder.in_scope_of(inner.with.as_ref(), |binder| binder.bind_select(select, &tail))
            }
            body => {
                let output = binder.bind_body(body)?;
                binder.order_output(output, &tail, matches!(body, SetExpr::SetOperation { .. }))
            }
        })?;
        self.check_size(|limit| plan::plan_size(&output.plan, limit))?;
        Ok(output)
    }

    /// Runs `bind` one query further in, with the queries of `with` in scope.
    fn in_scope_of<T>(&mut self, with: Option<&ast::With>, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let ctes_outside = self.ctes.len();
        let result = self.nested(QUERY_LEVELS, |binder| {
            with.map(|with| binder.with(with)).transpose()?;
            bind(binder)
        });
        self.ctes.truncate(ctes_outside);
        result
    }

    #[recursive::recursive]
    fn bind_body(&mut self, body: &SetExpr) -> Result<Output> {
        match body {
            SetExpr::Select(select) => self.bind_select(select, &Tail::default()),
            SetExpr::Query(query) => self.bind_query(query),
            SetExpr::SetOperation { .. } => self.nested(QUERY_LEVELS, |binder| binder.set_operation(body)),
            SetExpr::Values(values) => self.values(values),
            SetExpr::Table(_) => bail!(FEATURE_NOT_SUPPORTED, "TABLE is not supported here"),
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                bail!(FEATURE_NOT_SUPPORTED, "statements that change data are not supported inside a query")
            }
        }
    }

    /// Computes the results, so that they are exactly the plan's columns.
    pub(crate) fn materialize(&mut self, Output { plan, items }: Output) -> Result<Output> {
        let mut kept = HashSet::new();
        let (mut results, mut columns) = (Vec::with_capacity(items.len()), Vec::with_capacity(items.len()));
        for Named { name, value } in items {
            let Typed { expr, ty } = self.settle(value)?;
            let field = match &expr {
                Expr::Column(column) if kept.insert(column.name.clone()) => plan::field(&column.name, ty.arrow()),
                _ => self.new_field(&name, ty.arrow()),
            };
            results.push((expr, field));
            columns.push(Column::new(name, ty));
        }
        let is_done =
            plan.schema().fields().iter().map(|field| field.name()).eq(results.iter().map(|(_, field)| field.name()));
        Ok(Output::of(if is_done { plan } else { plan::project(plan, results)? }, &columns))
    }
}

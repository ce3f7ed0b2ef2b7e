//! The pieces from which the engine puts together statements other than queries.

use datafusion::common::{Column as PlanColumn, JoinType};
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_functions::Typed;
use drumlin_types::{Result, Type, bail};
use sqlparser::ast::{self, SetExpr};

use crate::expr::{Clause, Context};
use crate::query::Output;
use crate::scope::{Named, Scope, ScopeTable};
use crate::{Binder, BoundQuery, Column, Rows, Table, plan};

impl Binder<'_> {
    pub fn query(&mut self, query: &ast::Query) -> Result<BoundQuery> {
        let output = self.bind_query(query)?;
        self.finish(output)
    }

    /// The source of an INSERT. Column `i` is assigned to `targets[i]`, so untyped literals and parameters take that
    /// type, and `default(i)` gives the value of the keyword DEFAULT. There may be fewer columns than targets.
    pub fn insert_source(
        &mut self,
        query: &ast::Query,
        targets: &[Column],
        default: &dyn Fn(usize) -> Result<Typed>,
    ) -> Result<BoundQuery> {
        let is_bare =
            query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none();
        if let (SetExpr::Values(values), true) = (&*query.body, is_bare) {
            let output = self.inserted_values(values, targets, default)?;
            return self.finish(output);
        }
        let Output { plan, items } = self.bind_query(query)?;
        check_insert_width(items.len(), targets)?;
        let assign = |(item, target): (Named, &Column)| {
            Ok(Named { name: target.name.clone(), value: self.assign(item.value, target)? })
        };
        let items = items.into_iter().zip(targets).map(assign).collect::<Result<_>>()?;
        self.finish(Output { plan, items })
    }

    /// An expression without subqueries over the given columns, such as a default, a CHECK or a key. It refers to each
    /// as an unqualified `Expr::Column` of its name. `clause` names the place in errors.
    /// The result can have `Type::Unknown`: pass it to [`Binder::cast`] or [`Binder::assign`].
    pub fn scalar(
        &mut self,
        expr: &ast::Expr,
        table: Option<&str>,
        columns: &[Column],
        clause: &'static str,
    ) -> Result<Typed> {
        let named = |column: &Column| Named {
            name: column.name.clone(),
            value: Typed::new(Expr::Column(PlanColumn::new_unqualified(&column.name)), column.ty.clone()),
        };
        let columns = columns.iter().map(named).collect();
        let scope = match table {
            Some(name) => Scope::of(ScopeTable::new(name.to_owned(), columns)),
            None => Scope::unqualified(columns),
        };
        self.bind(expr, Context::new(&scope, Clause { subqueries: false, ..Clause::plain(clause) }))
    }

    /// A table's rows under the name `alias`. Fields of its source past `table.columns` are hidden.
    pub fn scan(&mut self, table: Table, alias: &str) -> Result<Rows> {
        let (plan, table) = self.scan_table(table, alias.to_owned())?;
        Ok(Rows { plan, scope: Scope::of(table) })
    }

    /// Any plan's rows. `tables` names its leading columns in order: `[("t", columns), ("excluded", columns)]`.
    /// Further columns are hidden.
    pub fn rows(&mut self, plan: LogicalPlan, tables: &[(&str, &[Column])]) -> Result<Rows> {
        let plan = self.with_unique_names(plan)?;
        let mut fields = plan.schema().fields().iter();
        let mut scope = Scope::default();
        for (name, columns) in tables {
            let columns = columns.iter().zip(&mut fields).map(|(column, field)| Named::of(column, field)).collect();
            scope.tables.push(ScopeTable::new((*name).to_owned(), columns));
        }
        scope.columns.extend(scope.tables.iter().map(|table| table.columns.clone()));
        Ok(Rows { plan, scope })
    }

    /// Joins two sides that were bound apart.
    pub fn join(&mut self, left: Rows, right: Rows, kind: JoinType, on: Option<&ast::Expr>) -> Result<Rows> {
        self.join_on(left, right, kind, on)
    }

    pub fn filter(&mut self, rows: Rows, condition: &ast::Expr) -> Result<Rows> {
        let condition = self.condition(&rows, condition, "WHERE")?;
        Ok(Rows { plan: plan::filter(rows.plan, vec![condition.expr])?, scope: rows.scope })
    }

    /// An expression over `rows`. It may hold subqueries, so only a plan can compute it: see [`Rows::project`].
    pub fn expr(&mut self, rows: &Rows, expr: &ast::Expr, clause: &'static str) -> Result<Typed> {
        self.bind(expr, Context::new(&rows.scope, Clause::plain(clause)))
    }

    /// Like [`Binder::expr`], and of type boolean.
    pub fn condition(&mut self, rows: &Rows, expr: &ast::Expr, clause: &'static str) -> Result<Typed> {
        let condition = self.bind_condition(expr, Context::new(&rows.scope, Clause::plain(clause)), clause)?;
        Ok(Typed::new(condition, Type::Bool))
    }

    /// The right side of `SET (a, b) = (1, 2)` or `= (SELECT ...)`.
    pub fn row(&mut self, rows: &Rows, expr: &ast::Expr, clause: &'static str) -> Result<Vec<Typed>> {
        self.bind_fields(expr, Context::new(&rows.scope, Clause::plain(clause)))
    }

    /// A RETURNING list.
    pub fn select(&mut self, rows: Rows, items: &[ast::SelectItem]) -> Result<BoundQuery> {
        let items = self.select_list(items, Context::new(&rows.scope, Clause::plain("RETURNING")))?;
        self.finish(Output { plan: rows.plan, items: items.into_iter().map(|(item, _)| item).collect() })
    }

    fn finish(&mut self, output: Output) -> Result<BoundQuery> {
        let Output { plan, items } = self.materialize(output)?;
        self.checked_depth(&plan)?;
        Ok(BoundQuery { plan, columns: items.into_iter().map(|item| Column::new(item.name, item.value.ty)).collect() })
    }
}

pub(crate) fn check_insert_width(width: usize, targets: &[Column]) -> Result<()> {
    if width > targets.len() {
        bail!(SYNTAX_ERROR, "INSERT has more expressions than target columns");
    }
    Ok(())
}

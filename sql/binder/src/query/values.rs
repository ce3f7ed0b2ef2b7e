//! VALUES lists.

use datafusion::logical_expr::{Expr, LogicalPlan, Values};
use drumlin_functions::Typed;
use drumlin_types::{Result, bail};
use sqlparser::ast;

use super::Output;
use crate::expr::{Clause, Context, is_subquery};
use crate::names::is_keyword;
use crate::scope::Scope;
use crate::statement::check_insert_width;
use crate::{Binder, Column, plan};

const VALUES: Clause = Clause::plain("VALUES");

impl Binder<'_> {
    pub(super) fn values(&mut self, values: &ast::Values) -> Result<Output> {
        let scope = Scope::default();
        let mut rows = vec![Vec::new(); values.rows.len()];
        let mut columns = Vec::new();
        for index in 0..width(values)? {
            let cells =
                self.bind_all(values.rows.iter().map(|row| &row.content[index]), Context::new(&scope, VALUES))?;
            let (exprs, ty) = self.unify("VALUES", cells)?;
            rows.iter_mut().zip(exprs).for_each(|(row, expr)| row.push(expr));
            columns.push(Column::new(format!("column{}", index + 1), ty));
        }
        self.value_rows(rows, &columns)
    }

    /// The VALUES of an INSERT, where each cell is cast straight to its target.
    pub(crate) fn inserted_values(
        &mut self,
        values: &ast::Values,
        targets: &[Column],
        default: &dyn Fn(usize) -> Result<Typed>,
    ) -> Result<Output> {
        let width = width(values)?;
        check_insert_width(width, targets)?;
        let scope = Scope::default();
        let mut cell = |(index, written): (usize, &ast::Expr)| {
            let value = if is_keyword(written, "default") {
                default(index)?
            } else {
                self.bind(written, Context::new(&scope, VALUES))?
            };
            Ok(self.assign(value, &targets[index]).map_err(|error| self.at_start(written, error))?.expr)
        };
        let rows = values
            .rows
            .iter()
            .map(|row| row.content.iter().enumerate().map(&mut cell).collect())
            .collect::<Result<_>>()?;
        self.value_rows(rows, &targets[..width])
    }

    fn value_rows(&mut self, rows: Vec<Vec<Expr>>, columns: &[Column]) -> Result<Output> {
        // Only a projection can be joined to a subquery or to an outer query.
        let needs_plan = |cell: &Expr| {
            plan::contains(cell, &mut |part| is_subquery(part) || matches!(part, Expr::OuterReferenceColumn(..)))
        };
        let plan = if rows.iter().flatten().any(needs_plan) {
            self.union_all(rows.into_iter().map(|row| (plan::one_row(), row)).collect(), columns)?
        } else {
            LogicalPlan::Values(Values { schema: plan::schema(self.new_fields(columns))?, values: rows })
        };
        Ok(Output::of(plan, columns))
    }
}

fn width(values: &ast::Values) -> Result<usize> {
    let width = values.rows.first().map_or(0, |row| row.content.len());
    if values.rows.iter().any(|row| row.content.len() != width) {
        bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
    }
    Ok(width)
}

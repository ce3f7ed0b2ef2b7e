//! The FROM clause: tables, views and subqueries here; joins and functions beside.
//!
//! Each item is bound inside the scope of the items before it, which only a LATERAL item can see. If it took nothing
//! from there, it is joined as usual. Otherwise it becomes a subquery of a lateral join.

mod array_join;
mod function;
mod join;
mod json_table;

use std::mem;
use std::sync::Arc;

use datafusion::common::{JoinType, TableReference};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use drumlin_functions::{self as functions, Typed};
use drumlin_types::{CastContext, Result, Type, bail, error};
use sqlparser::ast::{self, TableFactor, TableSampleKind};

use crate::expr::{Clause, Context};
use crate::query::Output;
use crate::scope::{Named, Scope, ScopeTable};
use crate::{Binder, Relation, Rows, Table, View, ident_name, object_name, plan};

/// The number of enclosing scopes outside the FROM clause being bound. Those from there on hold its earlier items.
#[derive(Clone, Copy)]
struct FromStart(usize);

impl Binder<'_> {
    /// A FROM or USING list. An empty one gives one row without columns.
    pub fn from(&mut self, items: &[ast::TableWithJoins]) -> Result<Rows> {
        let Some((first, others)) = items.split_first() else {
            return Ok(Rows { plan: plan::one_row(), scope: Scope::default() });
        };
        let start = FromStart(self.enclosing.len());
        self.nested(others.len(), |binder| {
            let mut rows = binder.joined_tables(first, start)?;
            for item in others {
                let sides = binder.beside(rows, |binder| binder.joined_tables(item, start))?;
                rows = binder.join_sides(sides, JoinType::Inner, &ast::JoinConstraint::None)?;
            }
            Ok(rows)
        })
    }

    #[recursive::recursive]
    fn factor(&mut self, factor: &TableFactor, start: FromStart) -> Result<Rows> {
        match factor {
            TableFactor::Table { name, alias, args: Some(arguments), with_ordinality, sample: None, .. }
                if arguments.settings.is_none() =>
            {
                self.function_item(name, &arguments.args, *with_ordinality, alias.as_ref(), start)
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                self.function_item(name, args, *with_ordinality, alias.as_ref(), start)
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                let argument = |array: &ast::Expr| ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(array.clone()));
                let arguments: Vec<_> = array_exprs.iter().map(argument).collect();
                self.function_item(
                    &ast::Ident::new("unnest").into(),
                    &arguments,
                    *with_ordinality,
                    alias.as_ref(),
                    start,
                )
            }
            TableFactor::Table {
                name,
                alias,
                args: None,
                with_hints,
                version: None,
                with_ordinality: false,
                partitions,
                json_path: None,
                sample,
                index_directives,
                inheritance: _,
            } if with_hints.is_empty() && partitions.is_empty() && index_directives.is_empty() => {
                let (plan, table) = self.relation(name).map_err(|error| self.at_name(name, error))?;
                let plan = match sample {
                    Some(sample) => self.sample(plan, sample)?,
                    None => plan,
                };
                aliased(plan, table, alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let bind = |binder: &mut Self| binder.derived_table(subquery);
                let Output { plan, items } = if *lateral { self.laterally(start, bind)? } else { bind(self)? };
                match alias {
                    Some(_) => aliased(plan, ScopeTable::new(String::new(), items), alias.as_ref()),
                    None => Ok(Rows { plan, scope: Scope::unqualified(items) }),
                }
            }
            TableFactor::JsonTable { json_expr, json_path, columns, alias } => {
                let (plan, table) = self.laterally(start, |binder| binder.json_table(json_expr, json_path, columns))?;
                aliased(plan, table, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let rows = self.nested(1, |binder| binder.joined_tables(table_with_joins, start))?;
                if alias.is_none() {
                    return Ok(rows);
                }
                aliased(
                    rows.plan,
                    ScopeTable::new(String::new(), rows.scope.all_columns().cloned().collect()),
                    alias.as_ref(),
                )
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "this kind of FROM item is not supported"),
        }
    }

    /// Runs `bind` with the earlier items of this FROM clause in view.
    fn laterally<T>(&mut self, start: FromStart, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.enclosing[start.0..].iter_mut().for_each(|enclosing| enclosing.is_visible = true);
        let result = bind(self);
        self.enclosing[start.0..].iter_mut().for_each(|enclosing| enclosing.is_visible = false);
        result
    }

    fn derived_table(&mut self, query: &ast::Query) -> Result<Output> {
        let output = self.bind_query(query)?;
        self.materialize(output)
    }

    fn relation(&mut self, name: &ast::ObjectName) -> Result<(LogicalPlan, ScopeTable)> {
        let parts = object_name(name)?;
        let last = parts.last().cloned().unwrap_or_default();
        if parts.len() == 1
            && let Some(Output { plan, items }) = self.cte_reference(&last)?
        {
            return Ok((plan, ScopeTable::new(last, items)));
        }
        self.stored_relation(&parts)?
            .ok_or_else(|| error!(UNDEFINED_TABLE, "relation \"{}\" does not exist", parts.join(".")))
    }

    /// The rows of the table or view called `name`, if there is one.
    pub(crate) fn stored_relation(&mut self, name: &[String]) -> Result<Option<(LogicalPlan, ScopeTable)>> {
        let last = name.last().cloned().unwrap_or_default();
        match self.resolver.relation(name, self.view.as_ref())? {
            Some(Relation::Table(table)) => self.scan_table(table, last).map(Some),
            Some(Relation::View(view)) => self.expand_view(view, last).map(Some),
            None => Ok(None),
        }
    }

    pub(crate) fn scan_table(&mut self, table: Table, name: String) -> Result<(LogicalPlan, ScopeTable)> {
        let plan = self.with_unique_names(LogicalPlan::TableScan(TableScan {
            table_name: TableReference::bare(name.as_str()),
            projected_schema: plan::schema(table.source.schema().fields().iter().cloned())?,
            source: Arc::clone(&table.source),
            projection: None,
            filters: Vec::new(),
            fetch: None,
        }))?;
        self.learn_tokenizers(&table, &plan)?;
        let mut columns: Vec<_> =
            table.columns.iter().zip(plan.schema().fields()).map(|(column, field)| Named::of(column, field)).collect();
        let system_columns = columns.split_off(columns.len().saturating_sub(table.system_columns)).into();
        let Table { schema, primary_key, ignore_case, .. } = table;
        Ok((plan, ScopeTable { schema, system_columns, primary_key, ignore_case, ..ScopeTable::new(name, columns) }))
    }

    /// Renames those columns of `plan` whose names the statement has already.
    pub(crate) fn with_unique_names(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let fields = plan.schema().fields();
        let renamed: Vec<_> = fields.iter().map(|field| self.unique_field(field)).collect();
        if fields.iter().zip(&renamed).all(|(old, new)| Arc::ptr_eq(old, new)) {
            return Ok(plan);
        }
        let results = fields.iter().map(|field| plan::column(field)).zip(renamed).collect();
        plan::project(plan, results)
    }

    /// Binds a view's query, which sees nothing of the statement around it.
    fn expand_view(&mut self, view: View, name: String) -> Result<(LogicalPlan, ScopeTable)> {
        let outside = (
            self.view.replace(view.clone()),
            self.source.take(),
            mem::take(&mut self.enclosing),
            mem::take(&mut self.ctes),
        );
        let output = self.derived_table(&view.query);
        (self.view, self.source, self.enclosing, self.ctes) = outside;
        let Output { plan, mut items } = output?;
        items.iter_mut().zip(view.column_names).for_each(|(item, name)| item.name = name);
        Ok((plan, ScopeTable { schema: view.schema, ..ScopeTable::new(name, items) }))
    }

    /// TABLESAMPLE. Both methods pick single rows.
    fn sample(&mut self, plan: LogicalPlan, sample: &TableSampleKind) -> Result<LogicalPlan> {
        let (TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample;
        let ast::TableSample {
            name: Some(ast::TableSampleMethod::Bernoulli | ast::TableSampleMethod::System),
            quantity: Some(ast::TableSampleQuantity { value, unit: None, .. }),
            seed: None,
            bucket: None,
            offset: None,
            ..
        } = &**sample
        else {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "only TABLESAMPLE BERNOULLI or SYSTEM (percent) is supported, without REPEATABLE"
            );
        };
        let percent = self.bind(value, Context::new(&Scope::default(), Clause::plain("TABLESAMPLE")))?;
        let percent = self.cast(percent, &Type::Double, CastContext::Implicit)?;
        if let Some(datafusion::common::ScalarValue::Float64(given)) = percent.constant()
            && !given.is_some_and(|given| (0.0..=100.0).contains(&given))
        {
            bail!(INVALID_PARAMETER_VALUE, "sample percentage must be between 0 and 100");
        }
        let draw = functions::operator("*", [functions::scalar("random", Vec::new())?, Typed::float8(100.0)])?;
        plan::filter(plan, vec![functions::operator("<", [draw, percent])?.expr])
    }
}

/// Puts a table in scope, under its alias if it has one.
fn aliased(plan: LogicalPlan, mut table: ScopeTable, alias: Option<&ast::TableAlias>) -> Result<Rows> {
    if let Some(alias) = alias {
        table.name = ident_name(&alias.name);
        table.schema = None;
        if !alias.columns.is_empty() {
            let mut columns = table.columns.to_vec();
            rename_columns(columns.iter_mut().map(|column| &mut column.name), alias, "table")?;
            table.columns = columns.into();
        }
    }
    Ok(Rows { plan, scope: Scope::of(table) })
}

/// Applies the column list of `alias`. `what` says in errors what is being named.
pub(crate) fn rename_columns<'n>(
    names: impl ExactSizeIterator<Item = &'n mut String>,
    alias: &ast::TableAlias,
    what: &str,
) -> Result<()> {
    let (available, specified) = (names.len(), alias.columns.len());
    if specified > available {
        let name = ident_name(&alias.name);
        bail!(
            INVALID_COLUMN_REFERENCE,
            "{what} \"{name}\" has {available} columns available but {specified} columns specified"
        );
    }
    if alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()) {
        return Err(error!(
            SYNTAX_ERROR,
            "a column definition list is only allowed for functions returning \"record\""
        ));
    }
    names.zip(&alias.columns).for_each(|(name, column)| *name = ident_name(&column.name));
    Ok(())
}

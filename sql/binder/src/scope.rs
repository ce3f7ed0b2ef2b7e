//! The names that an expression can see.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use drumlin_functions::Typed;
use drumlin_types::{Result, bail};
use sqlparser::ast::Ident;

use crate::plan::{self, Captures};
use crate::{Binder, Column, ident_name};

/// A plan and the names that it puts in scope.
#[derive(Clone)]
pub struct Rows {
    pub(crate) plan: LogicalPlan,
    pub(crate) scope: Scope,
}

impl Rows {
    pub fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    /// Lets `schema.table.column` name the columns of the first table.
    pub fn in_schema(mut self, schema: Option<String>) -> Self {
        if let Some(table) = self.scope.tables.first_mut() {
            table.schema = schema;
        }
        self
    }

    /// The same names over another plan, which has the columns that they stand for.
    pub fn with_plan(self, plan: LogicalPlan) -> Self {
        Self { plan, scope: self.scope }
    }

    /// Lets `name.column` stand for each of `values`, unless a table has that name already.
    pub fn with_qualifier(mut self, name: &str, columns: &[Column], values: &[Expr]) -> Self {
        if self.scope.tables.iter().all(|table| table.name != name) {
            let named = |(column, value): (&Column, &Expr)| Named {
                name: column.name.clone(),
                value: Typed::new(value.clone(), column.ty.clone()),
            };
            self.scope.tables.push(ScopeTable::new(name.to_owned(), columns.iter().zip(values).map(named).collect()));
        }
        self
    }

    /// Every column of the plan in order, hidden ones too. They stay valid after joins and filters.
    pub fn columns(&self) -> Vec<Expr> {
        self.plan.schema().fields().iter().map(|field| plan::column(field)).collect()
    }

    /// Computes `exprs` for each row. The result's columns have made-up names.
    pub fn project(self, exprs: Vec<Expr>) -> Result<LogicalPlan> {
        let results = exprs.into_iter().enumerate().map(|(index, expr)| {
            let field = plan::field(format!("#{index}"), expr.get_type(self.plan.schema())?);
            Ok((expr, field))
        });
        let results = results.collect::<Result<_>>()?;
        plan::project(self.plan, results)
    }
}

/// A value under the name by which a query knows it.
#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub name: String,
    pub value: Typed,
}

impl Named {
    /// The plan's column `field` under the name and type of `column`.
    pub fn of(column: &Column, field: &Field) -> Self {
        Self { name: column.name.clone(), value: Typed::new(plan::column(field), column.ty.clone()) }
    }
}

/// An item of FROM, as the qualifier of its columns.
#[derive(Clone, Default)]
pub(crate) struct ScopeTable {
    pub name: String,
    pub schema: Option<String>,
    pub columns: Arc<[Named]>,
    pub system_columns: Arc<[Named]>,
    pub primary_key: Vec<usize>,
    pub ignore_case: bool,
    /// A function with a single result, for which the table's name stands too.
    pub is_scalar: bool,
    /// On the nullable side of an outer join: a value that is NULL where the join made the row up.
    pub presence: Option<Expr>,
}

impl ScopeTable {
    pub fn new(name: String, columns: Vec<Named>) -> Self {
        Self { name, columns: columns.into(), ..Self::default() }
    }

    pub fn column(&self, ident: &Ident) -> Result<Option<&Named>> {
        let name = ident_name(ident);
        let exact = only(self.columns.iter().chain(&*self.system_columns).filter(|column| column.name == name), &name)?;
        if exact.is_some() { Ok(exact) } else { only(self.columns_in_any_case(ident), &name) }
    }

    fn columns_in_any_case(&self, ident: &Ident) -> impl Iterator<Item = &Named> {
        let wanted = (self.ignore_case && ident.quote_style.is_none()).then(|| ident.value.to_lowercase());
        self.columns
            .iter()
            .filter(move |column| wanted.as_ref().is_some_and(|name| column.name.to_lowercase() == *name))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub tables: Vec<ScopeTable>,
    /// What `*` lists and unqualified names find, in runs. USING and join aliases make it differ from the tables'.
    pub columns: Vec<Arc<[Named]>>,
}

impl Scope {
    pub fn of(table: ScopeTable) -> Self {
        Self { columns: vec![Arc::clone(&table.columns)], tables: vec![table] }
    }

    /// Columns that no qualifier reaches.
    pub fn unqualified(columns: Vec<Named>) -> Self {
        Self { tables: Vec::new(), columns: vec![columns.into()] }
    }

    pub fn all_columns(&self) -> impl Iterator<Item = &Named> {
        self.columns.iter().flat_map(|run| run.iter())
    }

    pub fn append(&mut self, other: Scope) -> Result<()> {
        for table in &other.tables {
            let clashes = |known: &ScopeTable| {
                let in_other_schema = known.schema.is_some() && table.schema.is_some() && known.schema != table.schema;
                known.name == table.name && !in_other_schema
            };
            if self.tables.iter().any(clashes) {
                bail!(DUPLICATE_ALIAS, "table name \"{}\" specified more than once", table.name);
            }
        }
        self.tables.extend(other.tables);
        self.columns.extend(other.columns);
        Ok(())
    }

    pub fn column(&self, ident: &Ident) -> Result<Option<&Named>> {
        let name = ident_name(ident);
        let system_columns = self.tables.iter().flat_map(|table| table.system_columns.iter());
        let exact = only(self.all_columns().chain(system_columns).filter(|column| column.name == name), &name)?;
        if exact.is_some() {
            return Ok(exact);
        }
        only(self.tables.iter().flat_map(|table| table.columns_in_any_case(ident)), &name)
    }

    /// The table called `[[database.]schema.]table`.
    pub fn table(&self, qualifier: &[Ident]) -> Result<Option<&ScopeTable>> {
        let (schema, name) = match qualifier {
            [name] => (None, ident_name(name)),
            [schema, name] | [_, schema, name] => (Some(ident_name(schema)), ident_name(name)),
            _ => return Ok(None),
        };
        let mut found =
            self.tables.iter().filter(|table| table.name == name && (schema.is_none() || table.schema == schema));
        match (found.next(), found.next()) {
            (first, None) => Ok(first),
            _ => bail!(AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous"),
        }
    }

    /// What the query calls the plan's column `expr`, for messages.
    pub fn describe(&self, expr: &Expr) -> String {
        let is_it = |column: &&Named| column.value.expr == *expr;
        let qualified = |table: &ScopeTable| Some(format!("{}.{}", table.name, table.columns.iter().find(is_it)?.name));
        let unqualified = || Some(self.all_columns().find(is_it)?.name.clone());
        self.tables.iter().find_map(qualified).or_else(unqualified).unwrap_or_else(|| expr.to_string())
    }
}

fn only<'c>(mut found: impl Iterator<Item = &'c Named>, name: &str) -> Result<Option<&'c Named>> {
    match (found.next(), found.next()) {
        (first, None) => Ok(first),
        _ => bail!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous"),
    }
}

/// A scope around a subquery, and the values that the subquery has taken from it or through it.
pub(crate) struct Enclosing {
    pub scope: Scope,
    /// The subquery stands in an expression, and not in FROM.
    pub is_expression: bool,
    /// False for the earlier items of a FROM list, except while a LATERAL item is bound.
    pub is_visible: bool,
    /// Whether the subquery stands where this scope's query can have aggregates.
    pub allows_aggregates: bool,
    pub captures: Captures,
}

impl Enclosing {
    /// Around a subquery in an expression.
    pub fn expression(scope: Scope, allows_aggregates: bool) -> Self {
        Self { scope, is_expression: true, is_visible: true, allows_aggregates, captures: Captures::default() }
    }

    /// The items of FROM before the one that is bound.
    pub fn earlier_items(scope: Scope) -> Self {
        Self { scope, is_expression: false, is_visible: false, allows_aggregates: false, captures: Captures::default() }
    }
}

impl Binder<'_> {
    /// Runs `bind` inside `enclosing`, which it then hands back.
    pub(crate) fn enclosed<T>(
        &mut self,
        enclosing: Enclosing,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Enclosing)> {
        self.enclosing.push(enclosing);
        let result = bind(self);
        let enclosing = self.enclosing.remove(self.enclosing.len() - 1);
        Ok((result?, enclosing))
    }

    /// Brings a value of the enclosing scope number `level` into the current query.
    pub(crate) fn capture(&mut self, level: usize, value: Typed) -> Typed {
        let known = self.enclosing[level].captures.0.iter().find(|(_, expr)| *expr == value.expr);
        let parameter = match known {
            Some((parameter, _)) => Arc::clone(parameter),
            None => {
                let parameter = self.new_field("outer", value.ty.arrow());
                self.enclosing[level].captures.0.push((Arc::clone(&parameter), value.expr));
                parameter
            }
        };
        self.pass_inward(level + 1, &parameter);
        Typed::new(plan::outer_reference(&parameter), value.ty)
    }

    /// Hands a parameter on, under its own name, through the subqueries from `level` inward.
    pub(crate) fn pass_inward(&mut self, level: usize, parameter: &FieldRef) {
        for Enclosing { captures, .. } in &mut self.enclosing[level..] {
            captures.add(parameter, plan::outer_reference(parameter));
        }
    }
}

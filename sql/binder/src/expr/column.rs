//! Names of columns and rows, and the fields and subscripts that follow them.

use datafusion::common::{Span, Spans};
use datafusion::logical_expr::Expr;
use drumlin_functions::{self as functions, Subscript, Typed};
use drumlin_types::{Error, Result, Type, bail, error};
use sqlparser::ast::{self, AccessExpr, Ident};

use super::Context;
use crate::scope::{Named, Scope, ScopeTable};
use crate::{Binder, ident_name, plan};

/// The most parts that qualify a column: database, schema and table.
const QUALIFIERS_MAX: usize = 3;

/// Functions that are called without parentheses, and that sqlparser takes for columns.
const BARE_FUNCTIONS: [&str; 7] =
    ["current_catalog", "current_role", "current_schema", "current_user", "session_user", "system_user", "user"];

/// One step from a value to a part of it.
#[derive(Clone, Copy)]
enum Step<'e> {
    Field(&'e Ident),
    /// ClickHouse's `tuple.1`.
    Position(&'e ast::Expr),
    Subscript(&'e ast::Subscript),
}

impl<'e> From<&'e AccessExpr> for Step<'e> {
    fn from(access: &'e AccessExpr) -> Self {
        match access {
            AccessExpr::Dot(ast::Expr::Identifier(field)) => Step::Field(field),
            AccessExpr::Dot(position) => Step::Position(position),
            AccessExpr::Subscript(subscript) => Step::Subscript(subscript),
        }
    }
}

impl Binder<'_> {
    /// Asks the current scope and then each visible one around it. A value from outside becomes a parameter.
    fn search<T>(
        &self,
        context: Context,
        find: &dyn Fn(&Scope) -> Result<Option<T>>,
    ) -> Result<Option<(T, Option<usize>)>> {
        if let Some(found) = find(context.scope)? {
            return Ok(Some((found, None)));
        }
        for (level, enclosing) in self.enclosing.iter().enumerate().rev().filter(|(_, enclosing)| enclosing.is_visible)
        {
            if let Some(found) = find(&enclosing.scope)? {
                return Ok(Some((found, Some(level))));
            }
        }
        Ok(None)
    }

    fn bring_in(&mut self, value: Typed, level: Option<usize>) -> Typed {
        match level {
            Some(level) => self.capture(level, value),
            None => value,
        }
    }

    fn find_table(&self, qualifier: &[Ident], context: Context) -> Result<Option<(ScopeTable, Option<usize>)>> {
        self.search(context, &|scope| Ok(scope.table(qualifier)?.cloned()))
    }

    /// A dotted name and what follows it. The longest qualifier that names a table wins.
    pub(super) fn name(&mut self, parts: &[Ident], accesses: &[AccessExpr], context: Context) -> Result<Typed> {
        let (value, used) = self.column(parts, context)?;
        let steps: Vec<_> = parts[used..].iter().map(Step::Field).chain(accesses.iter().map(Step::from)).collect();
        self.follow(locate(value, &parts[0]), &steps, context)
    }

    /// The value that the first of `parts` name, and how many parts that took.
    fn column(&mut self, parts: &[Ident], context: Context) -> Result<(Typed, usize)> {
        let Some(first) = parts.first() else { bail!(SYNTAX_ERROR, "empty name") };
        let name = ident_name(first);
        if let Some(parameter) = context.lambda_parameters.iter().rfind(|parameter| parameter.name == name) {
            return Ok((parameter.value.clone(), 1));
        }
        for length in (1..parts.len().min(QUALIFIERS_MAX + 1)).rev() {
            let Some((table, level)) = self.find_table(&parts[..length], context)? else { continue };
            let Some(column) = table.column(&parts[length])? else {
                bail!(UNDEFINED_COLUMN, "column {}.{} does not exist", table.name, ident_name(&parts[length]));
            };
            return Ok((self.bring_in(column.value.clone(), level), length + 1));
        }
        let is_bare = parts.len() == 1 && first.quote_style.is_none();
        if is_bare && name != "user" && BARE_FUNCTIONS.contains(&name.as_str()) {
            return Ok((self.resolver.registry().scalar(&name, Vec::new())?, 1));
        }
        match self.search(context, &|scope| Ok(scope.column(first)?.map(|column| column.value.clone())))? {
            Some((value, level)) if parts.len() == 1 || has_fields(&value.ty) => Ok((self.bring_in(value, level), 1)),
            _ if parts.len() > 1 => Err(self.missing_table(&parts[..parts.len() - 1])),
            _ if is_bare && name == "user" => Ok((self.resolver.registry().scalar("current_user", Vec::new())?, 1)),
            _ if is_bare && name == "default" => bail!(SYNTAX_ERROR, "DEFAULT is not allowed in this context"),
            _ => match self.find_table(parts, context)? {
                Some((table, level)) => Ok((self.row_of(&table, level)?, 1)),
                None => bail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
            },
        }
    }

    fn missing_table(&self, qualifier: &[Ident]) -> Error {
        let name = qualifier.last().map(ident_name).unwrap_or_default();
        if self.enclosing.iter().any(|enclosing| matches!(enclosing.scope.table(qualifier), Ok(Some(_)))) {
            return error!(UNDEFINED_TABLE, "invalid reference to FROM-clause entry for table \"{name}\"")
                .with_hint("To reference that table, you must mark this subquery with LATERAL.");
        }
        error!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{name}\"")
    }

    fn named_table(&self, name: &ast::ObjectName, context: Context) -> Result<(ScopeTable, Option<usize>)> {
        let qualifier: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        self.find_table(&qualifier, context)?.ok_or_else(|| self.at_name(name, self.missing_table(&qualifier)))
    }

    /// The columns that `table.*` lists.
    pub(crate) fn table_columns(&mut self, name: &ast::ObjectName, context: Context) -> Result<Vec<Named>> {
        let (table, level) = self.named_table(name, context)?;
        let bring_in =
            |column: &Named| Named { name: column.name.clone(), value: self.bring_in(column.value.clone(), level) };
        Ok(table.columns.iter().map(bring_in).collect())
    }

    /// `table.*` as one value.
    pub(super) fn whole_row(&mut self, name: &ast::ObjectName, context: Context) -> Result<Typed> {
        let (table, level) = self.named_table(name, context)?;
        self.row_of(&table, level)
    }

    fn row_of(&mut self, table: &ScopeTable, level: Option<usize>) -> Result<Typed> {
        let mut row = match &*table.columns {
            [only] if table.is_scalar => only.value.clone(),
            columns => record(columns.to_vec())?,
        };
        if let Some(presence) = &table.presence {
            row.expr = plan::case(vec![(presence.clone(), row.expr)], None);
        }
        Ok(self.bring_in(row, level))
    }

    pub(super) fn access(&mut self, root: &ast::Expr, accesses: &[AccessExpr], context: Context) -> Result<Typed> {
        let mut parts = match root {
            ast::Expr::Identifier(first) => vec![first.clone()],
            ast::Expr::CompoundIdentifier(parts) => parts.clone(),
            _ => {
                let value = self.bind(root, context)?;
                return self.follow(value, &accesses.iter().map(Step::from).collect::<Vec<_>>(), context);
            }
        };
        let mut accesses = accesses;
        while let [AccessExpr::Dot(ast::Expr::Identifier(part)), rest @ ..] = accesses {
            parts.push(part.clone());
            accesses = rest;
        }
        self.name(&parts, accesses, context)
    }

    fn follow(&mut self, mut value: Typed, mut steps: &[Step], context: Context) -> Result<Typed> {
        self.nested(steps.len(), |_| Ok(()))?;
        while let Some(step) = steps.first() {
            let mut taken = 1;
            value = match step {
                Step::Field(_) if matches!(value.ty, Type::Json | Type::Jsonb) => {
                    return self.json_path(value, steps, context);
                }
                Step::Field(field) => functions::field(value, &ident_name(field))?,
                Step::Position(position) => {
                    functions::subscript(value, vec![Subscript::Index(self.bind(position, context)?)])?
                }
                Step::Subscript(_) => {
                    let mut subscripts = Vec::new();
                    while let Some(Step::Subscript(subscript)) = steps.get(subscripts.len()) {
                        subscripts.push(self.subscript(subscript, context)?);
                    }
                    taken = subscripts.len();
                    functions::subscript(value, subscripts)?
                }
            };
            steps = &steps[taken..];
        }
        Ok(value)
    }

    fn subscript(&mut self, subscript: &ast::Subscript, context: Context) -> Result<Subscript> {
        let mut bound = |bound: &Option<ast::Expr>| bound.as_ref().map(|bound| self.bind(bound, context)).transpose();
        Ok(match subscript {
            ast::Subscript::Slice { lower_bound, upper_bound, stride: None } => {
                Subscript::Slice(bound(lower_bound)?, bound(upper_bound)?)
            }
            ast::Subscript::Slice { .. } => bail!(SYNTAX_ERROR, "syntax error at or near \":\""),
            ast::Subscript::Index { index } => Subscript::Index(self.bind(index, context)?),
        })
    }

    /// ClickHouse's `document.a.b[1]`, which gives text. Keys keep their case, and positions count from 1.
    fn json_path(&mut self, mut value: Typed, steps: &[Step], context: Context) -> Result<Typed> {
        for (index, step) in steps.iter().enumerate() {
            let key = match step {
                Step::Field(field) => Typed::text(&field.value),
                Step::Subscript(ast::Subscript::Index { index }) => {
                    functions::operator("-", [self.bind(index, context)?, Typed::int4(1)])?
                }
                _ => bail!(FEATURE_NOT_SUPPORTED, "a JSON path takes only keys and single subscripts"),
            };
            value = functions::operator(if index + 1 == steps.len() { "->>" } else { "->" }, [value, key])?;
        }
        Ok(value)
    }
}

fn has_fields(ty: &Type) -> bool {
    matches!(ty, Type::Json | Type::Jsonb | Type::Record(_))
}

/// A row value whose fields have these names.
pub(super) fn record(fields: Vec<Named>) -> Result<Typed> {
    let ty = Type::record(fields.iter().map(|field| (field.name.clone(), field.value.ty.clone())));
    Ok(Typed::new(functions::row(fields.into_iter().map(|field| field.value).collect())?.expr, ty))
}

/// Notes where a column was named, for the error if it turns out not to be grouped.
fn locate(mut value: Typed, ident: &Ident) -> Typed {
    if let Expr::Column(column) = &mut value.expr {
        let start = datafusion::common::Location { line: ident.span.start.line, column: ident.span.start.column };
        column.spans = Spans(vec![Span::new(start, start)]);
    }
    value
}

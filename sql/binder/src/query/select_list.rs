//! The select list, with its wildcards expanded.

use drumlin_types::{Result, bail};
use sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions};

use crate::expr::{Context, fields_of};
use crate::names::column_name;
use crate::scope::Named;
use crate::{Binder, ident_name};

/// PostgreSQL's limit, on which clients rely.
const RESULT_COLUMNS_MAX: usize = 1664;

/// The keys of GROUP BY and ORDER BY count too.
pub(super) fn check_target_count(count: usize) -> Result<()> {
    if count > RESULT_COLUMNS_MAX {
        bail!(TOO_MANY_COLUMNS, "target lists can have at most {RESULT_COLUMNS_MAX} entries");
    }
    Ok(())
}

impl Binder<'_> {
    /// The result columns, each with the expression that it was written as.
    pub(crate) fn select_list<'q>(
        &mut self,
        written: &'q [SelectItem],
        context: Context,
    ) -> Result<Vec<(Named, Option<&'q ast::Expr>)>> {
        let mut items = Vec::with_capacity(written.len());
        for item in written {
            let (expr, name) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, column_name(expr)),
                SelectItem::ExprWithAlias { expr, alias } => (expr, ident_name(alias)),
                SelectItem::ExprWithAliases { .. } => bail!(SYNTAX_ERROR, "a result column takes one alias"),
                SelectItem::Wildcard(options) => {
                    items.extend(self.wildcard(None, options, context)?.into_iter().map(|column| (column, None)));
                    continue;
                }
                SelectItem::QualifiedWildcard(kind, options) => {
                    items.extend(self.wildcard(Some(kind), options, context)?.into_iter().map(|column| (column, None)));
                    continue;
                }
            };
            items.push((Named { name, value: self.bind(expr, context)? }, Some(expr)));
        }
        check_target_count(items.len())?;
        Ok(items)
    }

    fn wildcard(
        &mut self,
        qualifier: Option<&SelectItemQualifiedWildcardKind>,
        options: &WildcardAdditionalOptions,
        context: Context,
    ) -> Result<Vec<Named>> {
        let WildcardAdditionalOptions {
            wildcard_token,
            opt_except,
            opt_ilike: None,
            opt_exclude: None,
            opt_replace: None,
            opt_rename: None,
            opt_alias: None,
        } = options
        else {
            bail!(FEATURE_NOT_SUPPORTED, "\"*{options}\" is not supported");
        };
        let mut columns = match qualifier {
            Some(SelectItemQualifiedWildcardKind::ObjectName(table)) => self.table_columns(table, context)?,
            Some(SelectItemQualifiedWildcardKind::Expr(row)) => fields_of(&self.bind(row, context)?)?,
            None if context.scope.columns.is_empty() => {
                let error = drumlin_types::error!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid");
                return Err(self.at(wildcard_token.0.span.start, error));
            }
            None => context.scope.all_columns().cloned().collect(),
        };
        for excepted in
            opt_except.iter().flat_map(|list| std::iter::once(&list.first_element).chain(&list.additional_elements))
        {
            let (name, count) = (ident_name(excepted), columns.len());
            columns.retain(|column| column.name != name);
            if columns.len() == count {
                bail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist");
            }
        }
        Ok(columns)
    }
}

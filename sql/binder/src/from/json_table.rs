//! `JSON_TABLE`: a row for each match of a path, and a column for each path from there.

use arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use drumlin_functions::{self as functions, Typed};
use drumlin_types::{CastContext, Result, Type, bail};
use sqlparser::ast::{self, JsonTableColumn, JsonTableColumnErrorHandling};

use crate::expr::{Clause, Context, PathQuery};
use crate::plan::{self, Operation, OperationKind};
use crate::query::Output;
use crate::scope::{Named, Scope, ScopeTable};
use crate::{Binder, Dialect, bind_type, ident_name};

impl Binder<'_> {
    pub(super) fn json_table(
        &mut self,
        document: &ast::Expr,
        path: &ast::ValueWithSpan,
        columns: &[JsonTableColumn],
    ) -> Result<(LogicalPlan, ScopeTable)> {
        let document = self.bind(document, Context::new(&Scope::default(), Clause::plain("functions in FROM")))?;
        let document = self.cast(document, &Type::Jsonb, CastContext::Explicit)?;
        let output = self.json_rows(plan::one_row(), document, path, columns, false)?;
        let Output { plan, items } = self.materialize(output)?;
        Ok((plan, ScopeTable::new("json_table".to_owned(), items)))
    }

    #[recursive::recursive]
    fn json_rows(
        &mut self,
        input: LogicalPlan,
        document: Typed,
        path: &ast::ValueWithSpan,
        columns: &[JsonTableColumn],
        keep_empty: bool,
    ) -> Result<Output> {
        if columns.iter().filter(|column| matches!(column, JsonTableColumn::Nested(_))).count() > 1 {
            bail!(FEATURE_NOT_SUPPORTED, "JSON_TABLE supports only one NESTED PATH in each list of columns");
        }
        let lists =
            self.resolver.registry().set_returning("json_table_rows", [document, self.literal(&path.value)?])?;
        let added = vec![self.new_field("item", Type::Jsonb.arrow()), self.new_field("ordinality", DataType::Int64)];
        let (item, number) = (Typed::new(plan::column(&added[0]), Type::Jsonb), plan::column(&added[1]));
        let lists = lists.into_iter().map(|(_, list)| list.expr).collect();
        let mut plan =
            Operation::plan(OperationKind::Expand { ordinality: true, keep_empty }, lists, Some(input), added)?;
        let mut items = Vec::new();
        for column in columns {
            match column {
                JsonTableColumn::ForOrdinality(name) => {
                    let value = Typed::new(number.clone(), Type::BigInt).cast_to(&Type::Integer)?;
                    items.push(Named { name: ident_name(name), value });
                }
                JsonTableColumn::Named(column) => {
                    items.push(Named { name: ident_name(&column.name), value: self.json_column(&item, column)? });
                }
                JsonTableColumn::Nested(nested) => {
                    let inner = self.json_rows(plan, item.clone(), &nested.path, &nested.columns, true)?;
                    plan = inner.plan;
                    items.extend(inner.items);
                }
            }
        }
        Ok(Output { plan, items })
    }

    fn json_column(&mut self, item: &Typed, column: &ast::JsonTableNamedColumn) -> Result<Typed> {
        let (ty, path) = (bind_type(&column.r#type, Dialect::Postgres)?.ty, self.literal(&column.path.value)?);
        let query = match ty {
            _ if column.exists => PathQuery::Exists,
            Type::Json | Type::Jsonb => PathQuery::Query,
            Type::Array(_) => bail!(FEATURE_NOT_SUPPORTED, "JSON_TABLE does not support columns of array types"),
            _ => PathQuery::Value,
        };
        let value = query.answer(item.clone(), path.clone(), Some(&ty))?;
        match (&column.on_empty, &column.on_error) {
            (None | Some(JsonTableColumnErrorHandling::Null), None | Some(JsonTableColumnErrorHandling::Null)) => {
                Ok(value)
            }
            (Some(JsonTableColumnErrorHandling::Default(default)), None | Some(JsonTableColumnErrorHandling::Null)) => {
                let is_empty = !PathQuery::Exists.answer(item.clone(), path, None)?.expr;
                let default = functions::cast(self.literal(&default.value)?, &ty, CastContext::Assignment)?;
                Ok(Typed::new(plan::case(vec![(is_empty, default.expr)], Some(value.expr)), ty))
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "JSON_TABLE supports only NULL or DEFAULT ON EMPTY, and NULL ON ERROR"),
        }
    }
}

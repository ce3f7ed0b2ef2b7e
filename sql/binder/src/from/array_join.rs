//! ClickHouse's `[LEFT] ARRAY JOIN`.

use arrow::datatypes::DataType;
use drumlin_functions::Typed;
use drumlin_types::{Result, bail};
use sqlparser::ast::{self, TableFactor};

use crate::expr::{Clause, Context, function_name};
use crate::plan::{self, Operation, OperationKind};
use crate::scope::Named;
use crate::{Binder, Rows, ident_name};

impl Binder<'_> {
    /// Repeats each row for the items of an array, which sqlparser has read as a table. Without an alias the item
    /// takes the array's place. `keep_empty` gives an empty array one item, of its type's default.
    pub(super) fn array_join_clause(&mut self, rows: Rows, array: &TableFactor, keep_empty: bool) -> Result<Rows> {
        let Rows { plan, mut scope } = rows;
        let context = Context::new(&scope, Clause::plain("ARRAY JOIN"));
        let (array, alias) = match array {
            TableFactor::Table { name, alias, args: None, .. } => {
                let parts = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
                (self.bind(&ast::Expr::CompoundIdentifier(parts), context)?, alias)
            }
            TableFactor::Table { name, alias: alias @ Some(_), args: Some(arguments), .. } => {
                let arguments = self.arguments(&arguments.args, context)?;
                (self.resolver.registry().scalar(&function_name(name)?, arguments)?, alias)
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "ARRAY JOIN takes a column, or a function call with an alias"),
        };
        let Some((_, list)) = self.resolver.registry().set_returning("arrayJoin", [array.clone()])?.pop() else {
            bail!(DATATYPE_MISMATCH, "ARRAY JOIN takes an array");
        };
        self.learn_parameter_types(&list.expr)?;
        let added = vec![self.new_field("item", list.ty.arrow()), self.new_field("ordinality", DataType::Int64)];
        let mut item = Typed::new(plan::column(&added[0]), list.ty);
        if keep_empty {
            let default = (plan::column(&added[1]).is_null(), Typed::zero_of(item.ty.clone())?.expr);
            item.expr = plan::case(vec![default], Some(item.expr));
        }
        match alias {
            Some(alias) => scope.columns.push([Named { name: ident_name(&alias.name), value: item }].into()),
            None => {
                let replaced = |column: &Named| Named {
                    name: column.name.clone(),
                    value: if column.value == array { item.clone() } else { column.value.clone() },
                };
                for columns in scope.columns.iter_mut().chain(scope.tables.iter_mut().map(|table| &mut table.columns)) {
                    *columns = columns.iter().map(replaced).collect();
                }
            }
        }
        let kind = OperationKind::Expand { ordinality: true, keep_empty };
        Ok(Rows { plan: Operation::plan(kind, vec![list.expr], Some(plan), added)?, scope })
    }
}

//! Functions in FROM.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_functions::{self as functions, Arguments, Kind, Typed};
use drumlin_types::{CastContext, Result, Type, bail, error};
use sqlparser::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::{FromStart, aliased};
use crate::expr::{Clause, Context, fields_of, function_name};
use crate::plan::{self, Operation, OperationKind};
use crate::scope::{Named, Scope, ScopeTable};
use crate::{Binder, Column, Constant, Dialect, Rows, bind_type, ident_name};

const CLAUSE: Clause = Clause::plain("functions in FROM");

/// The parser's name for `ROWS FROM (f(), g())`.
const ROWS_FROM: &str = "rows from";

/// The result columns of one call.
enum Results {
    /// Each value is a list, typed by its items.
    Set(Vec<Named>),
    One(Vec<Named>),
}

impl Binder<'_> {
    pub(super) fn function_item(
        &mut self,
        name: &ast::ObjectName,
        arguments: &[FunctionArg],
        with_ordinality: bool,
        alias: Option<&ast::TableAlias>,
        start: FromStart,
    ) -> Result<Rows> {
        let bind = |binder: &mut Self| {
            let name = function_name(name)?;
            if !binder.resolver.is_table_function(&name) {
                return binder.laterally(start, |binder| binder.function_rows(name, arguments, with_ordinality, alias));
            }
            if with_ordinality {
                bail!(FEATURE_NOT_SUPPORTED, "{name}() does not support WITH ORDINALITY");
            }
            let constants =
                arguments.iter().map(|argument| binder.constant_argument(argument)).collect::<Result<Vec<_>>>()?;
            let table = binder.resolver.table_function(&name, &constants, binder.view.as_ref())?;
            let (plan, table) = binder.scan_table(table, name)?;
            aliased(plan, table, alias)
        };
        bind(self).map_err(|error| self.at_name(name, error))
    }

    /// An argument of `file()` or its kin, which must be known now because it decides the columns.
    fn constant_argument(&mut self, argument: &FunctionArg) -> Result<Constant> {
        let (name, value) = match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            })) => (Some(left.to_string().to_ascii_lowercase()), &**right),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
            | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
                (Some(ident_name(name)), value)
            }
            _ => bail!(SYNTAX_ERROR, "syntax error at or near \"*\""),
        };
        let value = match value {
            ast::Expr::Identifier(word) => Typed::text(&word.value),
            _ => self.bind(value, Context::new(&Scope::default(), CLAUSE))?.or_text()?,
        };
        match value.expr {
            Expr::Literal(constant, _) => Ok(Constant { name, value: constant, ty: value.ty }),
            _ => bail!(FEATURE_NOT_SUPPORTED, "the arguments of a table function must be literals"),
        }
    }

    fn function_rows(
        &mut self,
        name: String,
        written: &[FunctionArg],
        with_ordinality: bool,
        alias: Option<&ast::TableAlias>,
    ) -> Result<Rows> {
        let definitions = column_definitions(alias)?;
        let (plan, mut columns) = if name == ROWS_FROM {
            let results = written.iter().map(|call| self.rows_from_item(call)).collect::<Result<_>>()?;
            self.expand_results(results, with_ordinality)?
        } else {
            let arguments = self.arguments(written, Context::new(&Scope::default(), CLAUSE))?;
            match self.series(&name, &arguments, with_ordinality)? {
                Some(series) => series,
                None => {
                    let results = self.results(&name, arguments, &definitions)?;
                    self.expand_results(vec![results], with_ordinality)?
                }
            }
        };
        // The single result of a function takes the table's name, unless the function names it.
        let is_scalar = columns.len() == 1 + usize::from(with_ordinality) && definitions.is_empty();
        if let (true, Some(alias)) = (is_scalar && (columns[0].name == name || name == ROWS_FROM), alias) {
            columns[0].name = ident_name(&alias.name);
        }
        let table = ScopeTable { is_scalar, ..ScopeTable::new(name, columns) };
        match alias {
            Some(alias) if !definitions.is_empty() => {
                aliased(plan, ScopeTable { name: ident_name(&alias.name), ..table }, None)
            }
            _ => aliased(plan, table, alias),
        }
    }

    fn rows_from_item(&mut self, call: &FunctionArg) -> Result<Results> {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Function(ast::Function {
            name,
            args: FunctionArguments::List(list),
            ..
        }))) = call
        else {
            bail!(SYNTAX_ERROR, "ROWS FROM takes function calls");
        };
        let arguments = self.arguments(&list.args, Context::new(&Scope::default(), CLAUSE))?;
        self.results(&function_name(name)?, arguments, &[])
    }

    fn results(&mut self, name: &str, arguments: Arguments, definitions: &[Column]) -> Result<Results> {
        let registry = self.resolver.registry();
        let named = |(name, value)| Named { name, value };
        let results = match registry.kind(name) {
            _ if !definitions.is_empty() => json_records(name, arguments, definitions)?,
            Some(Kind::SetReturning) => {
                Results::Set(registry.set_returning(name, arguments)?.into_iter().map(named).collect())
            }
            Some(Kind::Scalar) | None => {
                Results::One(vec![named((name.to_owned(), registry.scalar(name, arguments)?))])
            }
            Some(_) => bail!(GROUPING_ERROR, "aggregate functions are not allowed in functions in FROM"),
        };
        let (Results::Set(columns) | Results::One(columns)) = &results;
        columns.iter().try_for_each(|column| self.learn_parameter_types(&column.value.expr))?;
        Ok(results)
    }

    /// The rows of some calls, side by side. A result that is a row gives a column for each field.
    fn expand_results(&mut self, calls: Vec<Results>, with_ordinality: bool) -> Result<(LogicalPlan, Vec<Named>)> {
        let (mut lists, mut items, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for results in calls {
            let (is_set, results) = match results {
                Results::Set(results) => (true, results),
                Results::One(results) => (false, results),
            };
            let is_alone = results.len() == 1;
            for Named { name, value } in results {
                let item = self.new_field(&name, value.ty.arrow());
                let column = Typed::new(plan::column(&item), value.ty.clone());
                lists.push(if is_set { value.expr } else { functions::scalar("array", [value])?.expr });
                items.push(item);
                match column.ty {
                    Type::Record(_) if is_alone => columns.extend(fields_of(&column)?),
                    _ => columns.push(Named { name, value: column }),
                }
            }
        }
        if with_ordinality {
            let ordinality = self.new_field("ordinality", DataType::Int64);
            columns.push(Named::of(&Column::new("ordinality", Type::BigInt), &ordinality));
            items.push(ordinality);
        }
        let kind = OperationKind::Expand { ordinality: with_ordinality, keep_empty: false };
        let output =
            crate::query::Output { plan: Operation::plan(kind, lists, Some(plan::one_row()), items)?, items: columns };
        let output = self.materialize(output)?;
        Ok((output.plan, output.items))
    }

    /// `numbers` and `generate_series` over integers, which stream instead of making a list.
    fn series(
        &mut self,
        name: &str,
        arguments: &Arguments,
        with_ordinality: bool,
    ) -> Result<Option<(LogicalPlan, Vec<Named>)>> {
        let values = &arguments.positional[..];
        let is_outer =
            |value: &Typed| plan::contains(&value.expr, &mut |part| matches!(part, Expr::OuterReferenceColumn(..)));
        let is_integer =
            |value: &Typed| matches!(value.ty, Type::SmallInt | Type::Integer | Type::BigInt) && !is_outer(value);
        let mut big = |value: &Typed| self.cast(value.clone(), &Type::BigInt, CastContext::Assignment);
        let (column, bounds) = match (name, values) {
            _ if with_ordinality || !arguments.named.is_empty() => return Ok(None),
            ("numbers" | "numbers_mt", [.., count]) if values.len() <= 2 => {
                let first = if let [first, _] = values { big(first)? } else { Typed::int8(0) };
                let after = functions::operator("+", [first.clone(), big(count)?])?;
                let last = functions::operator("-", [after, Typed::int8(1)])?;
                (Column::new("number", Type::UInt64), [first, last, Typed::int8(1)])
            }
            ("generate_series", [first, last, step @ ..]) if step.len() <= 1 && values.iter().all(is_integer) => {
                let ty = if values.iter().any(|value| value.ty == Type::BigInt) { Type::BigInt } else { Type::Integer };
                (Column::new(name, ty), [big(first)?, big(last)?, big(step.first().unwrap_or(&Typed::int8(1)))?])
            }
            _ => return Ok(None),
        };
        let field = self.new_field(&column.name, column.ty.arrow());
        let named = Named::of(&column, &field);
        let kind = OperationKind::Series { in_order: name == "generate_series" };
        Ok(Some((Operation::plan(kind, bounds.map(|bound| bound.expr).into(), None, vec![field])?, vec![named])))
    }
}

/// The typed columns of `AS t(a int, b text)`.
fn column_definitions(alias: Option<&ast::TableAlias>) -> Result<Vec<Column>> {
    let columns = alias.iter().flat_map(|alias| &alias.columns);
    let typed = columns.filter_map(|column| Some((ident_name(&column.name), column.data_type.as_ref()?)));
    typed.map(|(name, data_type)| Ok(Column::new(name, bind_type(data_type, Dialect::Postgres)?.ty))).collect()
}

/// `json_to_record` and its kin, whose result type the query spells out.
fn json_records(name: &str, mut arguments: Arguments, definitions: &[Column]) -> Result<Results> {
    let (json, is_set) = match name {
        "json_to_record" | "json_to_recordset" => (Type::Json, name.ends_with("set")),
        "jsonb_to_record" | "jsonb_to_recordset" => (Type::Jsonb, name.ends_with("set")),
        _ => bail!(SYNTAX_ERROR, "a column definition list is only allowed for functions returning \"record\""),
    };
    let document = arguments.positional.pop().filter(|_| arguments.positional.is_empty());
    let document = document.ok_or_else(|| error!(UNDEFINED_FUNCTION, "function {name} takes one argument"))?;
    let row = Type::record(definitions.iter().map(|column| (column.name.clone(), column.ty.clone())));
    let arguments = [Typed::null_of(row), functions::cast(document, &json, CastContext::Implicit)?];
    let populate = name.replace("_to_", "_populate_");
    let named = |(name, value)| Named { name, value };
    Ok(if is_set {
        Results::Set(
            functions::Registry::builtin().set_returning(&populate, arguments)?.into_iter().map(named).collect(),
        )
    } else {
        Results::One(vec![named((name.to_owned(), functions::scalar(&populate, arguments)?))])
    })
}

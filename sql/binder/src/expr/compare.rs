//! Operators and tests, over single values and over rows.

use datafusion::logical_expr::{Expr, lit};
use drumlin_functions::{self as functions, Quantifier, Subscript, Typed};
use drumlin_types::{Result, Type, bail};
use sqlparser::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::{Context, boolean, negate_if, operator_symbol};
use crate::scope::Named;
use crate::{Binder, plan};

pub(super) fn all(conditions: Vec<Expr>) -> Typed {
    boolean(plan::all_of(conditions).unwrap_or_else(|| lit(true)))
}

pub(super) fn any(conditions: Vec<Expr>) -> Typed {
    boolean(plan::any_of(conditions).unwrap_or_else(|| lit(false)))
}

pub(super) fn unparenthesized(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The arguments of `ROW(...)`.
fn row_arguments(expr: &ast::Expr) -> Option<&[FunctionArg]> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    let [name] = &name.0[..] else { return None };
    name.as_ident().filter(|name| name.quote_style.is_none() && name.value.eq_ignore_ascii_case("row"))?;
    Some(&list.args)
}

/// Whether `expr` spells a row out, so that it is compared field by field.
pub(super) fn is_row(expr: &ast::Expr) -> bool {
    let expr = unparenthesized(expr);
    matches!(expr, ast::Expr::Tuple(_)) || row_arguments(expr).is_some()
}

/// The fields of a row value.
pub(crate) fn fields_of(row: &Typed) -> Result<Vec<Named>> {
    let Type::Record(fields) = &row.ty else { bail!(WRONG_OBJECT_TYPE, "type {} is not composite", row.ty.name()) };
    let field = |(field, position): (&drumlin_types::RecordField, i32)| {
        let value = functions::subscript(row.clone(), vec![Subscript::Index(Typed::int4(position))])?;
        Ok(Named { name: field.name.clone(), value })
    };
    fields.iter().zip(1..).map(field).collect()
}

/// `IS [NOT] NULL`. A row is null if all its fields are, and not null if none is.
pub(super) fn null_test(value: Typed, negated: bool) -> Result<Typed> {
    let test = |expr: Expr| if negated { expr.is_not_null() } else { expr.is_null() };
    if !matches!(value.ty, Type::Record(_)) {
        return Ok(boolean(test(value.expr)));
    }
    Ok(all(fields_of(&value)?.into_iter().map(|field| test(field.value.expr)).collect()))
}

/// Compares two rows, or two single values.
pub(super) fn compare_rows(left: Vec<Typed>, symbol: &str, right: Vec<Typed>) -> Result<Typed> {
    check_same_width(&left, &right)?;
    let compare = |symbol: &str, left: Typed, right: Typed| {
        let result = functions::operator(symbol, [left, right])?;
        if result.ty != Type::Bool {
            bail!(DATATYPE_MISMATCH, "row comparison operator must yield type boolean, not type {}", result.ty.name());
        }
        Ok(result.expr)
    };
    let mut pairs = left.into_iter().zip(right);
    let each = |pairs: &mut dyn Iterator<Item = (Typed, Typed)>| -> Result<Vec<Expr>> {
        pairs.map(|(left, right)| compare(symbol, left, right)).collect()
    };
    match symbol {
        "<>" => Ok(any(each(&mut pairs)?)),
        _ if symbol == "=" || pairs.len() == 1 => Ok(all(each(&mut pairs)?)),
        "<" | "<=" | ">" | ">=" => {
            // The first pair that is not equal decides, also if it is unknown.
            let Some((left, right)) = pairs.next_back() else { return Ok(all(Vec::new())) };
            let last = compare(symbol, left, right)?;
            let mut bound = None;
            let mut branches = Vec::new();
            for (left, right) in pairs {
                // This follows from the rest, and is what an index can use.
                if bound.is_none() {
                    bound = Some(compare(&format!("{}=", &symbol[..1]), left.clone(), right.clone())?);
                }
                let differs = compare("=", left.clone(), right.clone())?.is_not_true();
                branches.push((differs, compare(&symbol[..1], left, right)?));
            }
            Ok(all(bound.into_iter().chain([plan::case(branches, Some(last))]).collect()))
        }
        _ => bail!(FEATURE_NOT_SUPPORTED, "could not determine interpretation of row comparison operator {symbol}"),
    }
}

fn check_same_width(left: &[Typed], right: &[Typed]) -> Result<()> {
    if left.len() != right.len() {
        bail!(SYNTAX_ERROR, "unequal number of entries in row expressions");
    }
    if left.is_empty() {
        bail!(FEATURE_NOT_SUPPORTED, "cannot compare rows of zero length");
    }
    Ok(())
}

impl Binder<'_> {
    /// The fields of a row constructor or the columns of a subquery. Any other value is a row of one.
    pub(crate) fn bind_fields(&mut self, expr: &ast::Expr, context: Context) -> Result<Vec<Typed>> {
        let expr = unparenthesized(expr);
        if let Some(arguments) = row_arguments(expr) {
            return self.row_fields(arguments, context);
        }
        match expr {
            ast::Expr::Subquery(query) => self.row_subquery(query, context),
            ast::Expr::Tuple(items) => {
                let mut fields = Vec::new();
                for item in items {
                    match item {
                        ast::Expr::QualifiedWildcard(table, _) => {
                            fields.extend(values(self.table_columns(table, context)?))
                        }
                        _ => fields.push(self.bind(item, context)?),
                    }
                }
                Ok(fields)
            }
            _ => Ok(vec![self.bind(expr, context)?]),
        }
    }

    pub(super) fn row_fields(&mut self, arguments: &[FunctionArg], context: Context) -> Result<Vec<Typed>> {
        let mut fields = Vec::new();
        for argument in arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(item)) => fields.push(self.bind(item, context)?),
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                    fields.extend(values(self.table_columns(table, context)?));
                }
                _ => bail!(SYNTAX_ERROR, "syntax error at or near \"{argument}\""),
            }
        }
        Ok(fields)
    }

    /// Any binary operator.
    pub(super) fn compare(
        &mut self,
        left: &ast::Expr,
        symbol: &str,
        right: &ast::Expr,
        context: Context,
    ) -> Result<Typed> {
        if is_row(left) && (is_row(right) || matches!(unparenthesized(right), ast::Expr::Subquery(_))) {
            return compare_rows(self.bind_fields(left, context)?, symbol, self.bind_fields(right, context)?);
        }
        let operands = self.bind_operands(symbol, [left, right], context)?;
        self.collated_call(symbol, &operands)?.map_or_else(|| self.resolver.registry().scalar(symbol, operands), Ok)
    }

    pub(super) fn distinct_test(
        &mut self,
        left: &ast::Expr,
        right: &ast::Expr,
        negated: bool,
        context: Context,
    ) -> Result<Typed> {
        if !(is_row(left) && is_row(right)) {
            return functions::is_distinct_from(self.bind(left, context)?, self.bind(right, context)?, negated);
        }
        let (left, right) = (self.bind_fields(left, context)?, self.bind_fields(right, context)?);
        check_same_width(&left, &right)?;
        let differs = |(left, right)| Ok(functions::is_distinct_from(left, right, false)?.expr);
        Ok(negate_if(negated, any(left.into_iter().zip(right).map(differs).collect::<Result<_>>()?)))
    }

    pub(super) fn between(
        &mut self,
        operand: &ast::Expr,
        negated: bool,
        low: &ast::Expr,
        high: &ast::Expr,
        context: Context,
    ) -> Result<Typed> {
        let (low, is_symmetric) = match low {
            ast::Expr::Prefixed { prefix, value } if prefix.value == "SYMMETRIC" => (&**value, true),
            _ => (low, false),
        };
        let as_rows = is_row(operand) && is_row(low) && is_row(high);
        let [value, low, high] = match as_rows {
            true => {
                [self.bind_fields(operand, context)?, self.bind_fields(low, context)?, self.bind_fields(high, context)?]
            }
            false => {
                functions::unpack(self.bind_operands("<=", [operand, low, high], context)?)?.map(|value| vec![value])
            }
        };
        let (to_low, to_high) = if negated { ("<", ">") } else { (">=", "<=") };
        let test = |value: Vec<Typed>, low, high| -> Result<Typed> {
            let bounds = vec![compare_rows(value.clone(), to_low, low)?.expr, compare_rows(value, to_high, high)?.expr];
            Ok(if negated { any(bounds) } else { all(bounds) })
        };
        if !is_symmetric {
            return test(value, low, high);
        }
        let orders = vec![test(value.clone(), low.clone(), high.clone())?.expr, test(value, high, low)?.expr];
        Ok(if negated { all(orders) } else { any(orders) })
    }

    pub(super) fn in_list(
        &mut self,
        operand: &ast::Expr,
        list: &[ast::Expr],
        negated: bool,
        context: Context,
    ) -> Result<Typed> {
        if !(is_row(operand) && list.iter().all(is_row)) {
            let mut values = self.bind_operands("=", std::iter::once(operand).chain(list), context)?;
            return functions::in_list(values.remove(0), values, negated);
        }
        let row = self.bind_fields(operand, context)?;
        let matches = |candidate| Ok(compare_rows(row.clone(), "=", self.bind_fields(candidate, context)?)?.expr);
        Ok(negate_if(negated, any(list.iter().map(matches).collect::<Result<_>>()?)))
    }

    /// `left op ANY (...)` and `ALL`, over a subquery or an array.
    pub(super) fn quantified(
        &mut self,
        left: &ast::Expr,
        op: &BinaryOperator,
        quantifier: Quantifier,
        right: &ast::Expr,
        context: Context,
    ) -> Result<Typed> {
        let symbol = operator_symbol(op)?;
        match unparenthesized(right) {
            ast::Expr::Subquery(query) => self.quantified_subquery(left, &symbol, quantifier, query, context),
            _ => functions::quantified(self.bind(left, context)?, &symbol, quantifier, self.bind(right, context)?),
        }
    }
}

pub(super) fn values(columns: Vec<Named>) -> impl Iterator<Item = Typed> {
    columns.into_iter().map(|column| column.value)
}

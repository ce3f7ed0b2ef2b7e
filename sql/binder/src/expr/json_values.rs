//! ClickHouse's `document.a.b` gives text, which is read as a number or a boolean where only that makes sense.

use datafusion::logical_expr::Expr;
use drumlin_functions::{self as functions, AggregateCall, Typed};
use drumlin_types::{CastContext, Result, Type};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::Context;
use super::compare::unparenthesized;
use crate::Binder;

/// PostgreSQL's `->>` binds to the same call, and keeps PostgreSQL's rules.
fn is_path(written: &ast::Expr, value: &Typed) -> bool {
    matches!(unparenthesized(written), ast::Expr::CompoundIdentifier(_) | ast::Expr::CompoundFieldAccess { .. })
        && matches!(&value.expr, Expr::ScalarFunction(call) if call.name() == "->>")
}

impl Binder<'_> {
    /// The operands of `symbol`, or values that are compared by it.
    pub(super) fn bind_operands<'e>(
        &mut self,
        symbol: &str,
        written: impl IntoIterator<Item = &'e ast::Expr> + Clone,
        context: Context,
    ) -> Result<Vec<Typed>> {
        let values = self.bind_all(written.clone(), context)?;
        let has = |is_it: fn(&Type) -> bool| values.iter().any(|value| is_it(&value.ty));
        let ty = match symbol {
            "+" | "-" | "*" | "/" | "%" => Type::NUMERIC,
            "=" | "<>" | "<" | "<=" | ">" | ">=" if has(Type::is_number) => Type::NUMERIC,
            "=" | "<>" if has(|ty| *ty == Type::Bool) => Type::Bool,
            _ => return Ok(values),
        };
        let read = |(written, value)| match is_path(written, &value) {
            true => functions::cast(value, &ty, CastContext::Explicit),
            false => Ok(value),
        };
        written.into_iter().zip(values).map(read).collect()
    }

    /// An aggregate that takes no text, such as `sum`, takes a path as a number.
    pub(super) fn resolve_aggregate(
        &self,
        name: &str,
        written: &[FunctionArg],
        mut call: AggregateCall,
    ) -> Result<Typed> {
        let registry = self.resolver.registry();
        if let ([FunctionArg::Unnamed(FunctionArgExpr::Expr(first)), ..], [value, ..]) = (written, &call.args[..])
            && is_path(first, value)
            && registry.aggregate(name, call.clone()).is_err()
        {
            call.args[0] = functions::cast(value.clone(), &Type::NUMERIC, CastContext::Explicit)?;
        }
        registry.aggregate(name, call)
    }
}

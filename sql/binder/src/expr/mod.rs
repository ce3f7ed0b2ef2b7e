//! Expressions. This file dispatches; the others bind one family of forms each.

mod call;
mod cast;
mod collation;
mod column;
mod compare;
mod json_values;
mod literal;
mod special;
mod sql_json;
mod subquery;
mod tokens;
mod window;

use std::cell::RefCell;

use datafusion::logical_expr::{Case, Expr};
use drumlin_functions::{self as functions, Quantifier, Typed};
use drumlin_types::{Result, Type, bail};
use sqlparser::ast::{self, BinaryOperator, UnaryOperator};

pub(crate) use call::function_name;
pub(crate) use compare::fields_of;
pub(crate) use sql_json::PathQuery;
pub(crate) use subquery::is_subquery;
pub(crate) use window::{check_window_definitions, direction};

use crate::Binder;
use crate::plan::{self, Computed};
use crate::scope::{Named, Scope};

/// An expression written with no more parts than this cannot grow large.
const SMALL_EXPRESSION_PARTS: usize = 12;

/// A place in a statement, and what may stand there.
#[derive(Clone, Copy)]
pub(crate) struct Clause {
    pub name: &'static str,
    pub aggregates: bool,
    pub windows: bool,
    pub set_returning: bool,
    pub subqueries: bool,
}

impl Clause {
    pub const SELECT: Self = Self { aggregates: true, windows: true, set_returning: true, ..Self::plain("SELECT") };

    pub const fn plain(name: &'static str) -> Self {
        Self { name, aggregates: false, windows: false, set_returning: false, subqueries: true }
    }
}

/// What an expression is bound against.
#[derive(Clone, Copy)]
pub(crate) struct Context<'c> {
    pub scope: &'c Scope,
    pub clause: Clause,
    pub windows: &'c [ast::NamedWindowDefinition],
    /// Collects the arrays that ClickHouse's `arrayJoin` spreads over the rows of FROM.
    pub array_joins: Option<&'c RefCell<Vec<Computed>>>,
    /// The subqueries so far, where GROUP BY or DISTINCT must recognize them.
    pub subqueries: Option<&'c RefCell<Vec<(ast::Expr, Typed)>>>,
    /// The parameters of the lambdas around the expression, innermost last.
    pub lambda_parameters: &'c [Named],
}

impl<'c> Context<'c> {
    pub fn new(scope: &'c Scope, clause: Clause) -> Self {
        Self { scope, clause, windows: &[], array_joins: None, subqueries: None, lambda_parameters: &[] }
    }

    pub fn with_clause(self, clause: Clause) -> Self {
        Self { clause, ..self }
    }

    /// Inside a construct that evaluates its parts only when needed.
    fn conditional(self, name: &'static str) -> Self {
        if self.clause.set_returning {
            self.with_clause(Clause { name, set_returning: false, ..self.clause })
        } else {
            self
        }
    }
}

pub(crate) fn boolean(expr: Expr) -> Typed {
    Typed::new(expr, Type::Bool)
}

fn negate_if(negated: bool, value: Typed) -> Typed {
    if negated { boolean(!value.expr) } else { value }
}

impl Binder<'_> {
    #[recursive::recursive]
    pub(crate) fn bind(&mut self, expr: &ast::Expr, context: Context) -> Result<Typed> {
        let (untyped_before, expressions_before) = (self.untyped_mentions, self.expressions);
        self.expressions += 1;
        let is_beside_collated = std::mem::take(&mut self.is_ascii_collated);
        let bound = self.nested(1, |binder| {
            let value = binder.bind_form(expr, context)?;
            binder.is_ascii_collated =
                is_beside_collated || binder.is_ascii_collated && collation::is_collatable(&value.ty);
            if binder.expressions - expressions_before > SMALL_EXPRESSION_PARTS {
                binder.check_size(|limit| plan::expr_size(&value.expr, limit))?;
            }
            if binder.untyped_mentions > untyped_before && value.ty != Type::Unknown {
                binder.untyped_mentions = untyped_before;
                binder.learn_parameter_types(&value.expr)?;
            }
            Ok(value)
        });
        bound.map_err(|error| self.at_expr(expr, error))
    }

    pub(crate) fn bind_all<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
        context: Context,
    ) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.bind(expr, context)).collect()
    }

    /// Binds the boolean argument of `construct`.
    pub(crate) fn bind_condition(&mut self, expr: &ast::Expr, context: Context, construct: &str) -> Result<Expr> {
        let value = self.bind(expr, context)?;
        self.require(value, &Type::Bool, construct).map_err(|error| self.at_start(expr, error))
    }

    fn bind_form(&mut self, expr: &ast::Expr, context: Context) -> Result<Typed> {
        use ast::Expr as Form;
        match expr {
            Form::Nested(inner) => self.bind(inner, context),
            Form::Identifier(ident) => self.name(std::slice::from_ref(ident), &[], context),
            Form::CompoundIdentifier(parts) => self.name(parts, &[], context),
            Form::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, context),
            Form::QualifiedWildcard(name, _) => self.whole_row(name, context),
            Form::Value(value) => self.literal(&value.value),
            Form::TypedString(typed) => self.typed_string(typed),
            Form::Interval(interval) => self.interval(interval, context),
            Form::Array(array) if array.named => functions::array(self.bind_all(&array.elem, context)?),
            // Without the keyword it is ClickHouse's, whose arrays may be ragged.
            Form::Array(array) => functions::scalar("array", self.bind_all(&array.elem, context)?),
            Form::Tuple(_) => functions::row(self.bind_fields(expr, context)?),
            Form::Cast { kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, format: None } => {
                self.explicit_cast(expr, data_type, context)
            }
            Form::BinaryOp { left, op, right } => self.binary(expr, left, op, right, context),
            Form::UnaryOp { op, expr } => self.unary(*op, expr, context),
            Form::IsTrue(operand) => self.truth_test(operand, Expr::is_true, "IS TRUE", context),
            Form::IsNotTrue(operand) => self.truth_test(operand, Expr::is_not_true, "IS NOT TRUE", context),
            Form::IsFalse(operand) => self.truth_test(operand, Expr::is_false, "IS FALSE", context),
            Form::IsNotFalse(operand) => self.truth_test(operand, Expr::is_not_false, "IS NOT FALSE", context),
            Form::IsUnknown(operand) => self.truth_test(operand, Expr::is_null, "IS UNKNOWN", context),
            Form::IsNotUnknown(operand) => self.truth_test(operand, Expr::is_not_null, "IS NOT UNKNOWN", context),
            Form::IsNull(operand) => compare::null_test(self.bind(operand, context)?, false),
            Form::IsNotNull(operand) => compare::null_test(self.bind(operand, context)?, true),
            Form::IsDistinctFrom(left, right) => self.distinct_test(left, right, false, context),
            Form::IsNotDistinctFrom(left, right) => self.distinct_test(left, right, true, context),
            Form::Between { expr, negated, low, high } => self.between(expr, *negated, low, high, context),
            Form::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                self.in_list(expr, list, *negated, context)
            }
            Form::In { expr: operand, target: ast::InTarget::Subquery(query), negated, .. } => {
                self.same_subquery(expr, context, |binder| {
                    Ok(negate_if(*negated, binder.quantified_subquery(operand, "=", Quantifier::Any, query, context)?))
                })
            }
            Form::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, compare_op, Quantifier::Any, right, context)
            }
            Form::AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, Quantifier::All, right, context)
            }
            Form::Exists { subquery, negated } => {
                self.same_subquery(expr, context, |binder| Ok(negate_if(*negated, binder.exists(subquery, context)?)))
            }
            Form::Subquery(query) => self.same_subquery(expr, context, |binder| binder.scalar_subquery(query, context)),
            Form::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), context.conditional("CASE"))
            }
            Form::Function(function) => self.call(function, context),
            _ => self.special_form(expr, context),
        }
    }

    fn binary(
        &mut self,
        whole: &ast::Expr,
        left: &ast::Expr,
        op: &BinaryOperator,
        right: &ast::Expr,
        context: Context,
    ) -> Result<Typed> {
        match op {
            BinaryOperator::And | BinaryOperator::Or => self.junction(whole, op, context),
            BinaryOperator::Overlaps => {
                let mut bounds = self.bind_fields(left, context)?;
                bounds.extend(self.bind_fields(right, context)?);
                self.resolver.registry().scalar("overlaps", bounds)
            }
            _ => self.compare(left, &operator_symbol(op)?, right, context),
        }
    }

    /// A chain of ANDs or of ORs, however long.
    fn junction(&mut self, chain: &ast::Expr, op: &BinaryOperator, context: Context) -> Result<Typed> {
        let construct = if *op == BinaryOperator::And { "AND" } else { "OR" };
        let mut operands = Vec::new();
        let mut pending = vec![chain];
        while let Some(next) = pending.pop() {
            match next {
                ast::Expr::BinaryOp { left, op: inner, right } if inner == op => pending.extend([&**right, &**left]),
                _ => operands.push(self.bind_condition(next, context, construct)?),
            }
        }
        Ok(if *op == BinaryOperator::And { compare::all(operands) } else { compare::any(operands) })
    }

    fn unary(&mut self, op: UnaryOperator, operand: &ast::Expr, context: Context) -> Result<Typed> {
        match (op, operand) {
            (UnaryOperator::Not, _) => Ok(boolean(!self.bind_condition(operand, context, "NOT")?)),
            // The sign belongs to the number: -2147483648 is an integer.
            (
                UnaryOperator::Minus,
                ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }),
            ) => literal::number(&format!("-{digits}")),
            _ => {
                let operand = self.bind(operand, context)?;
                self.resolver.registry().scalar(&op.to_string(), [operand])
            }
        }
    }

    fn truth_test(
        &mut self,
        operand: &ast::Expr,
        test: fn(Expr) -> Expr,
        construct: &str,
        context: Context,
    ) -> Result<Typed> {
        Ok(boolean(test(self.bind_condition(operand, context, construct)?)))
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
        context: Context,
    ) -> Result<Typed> {
        let conditions = branches.iter().map(|branch| &branch.condition);
        let (operand, tests) = match operand {
            None => {
                (None, conditions.map(|when| self.bind_condition(when, context, "CASE/WHEN")).collect::<Result<_>>()?)
            }
            Some(operand) => {
                let operand = self.apart_from_collation(|binder| binder.bind(operand, context))?;
                let operand = self.settle(operand)?;
                let candidates = self.apart_from_collation(|binder| binder.bind_all(conditions, context))?;
                self.case_tests(operand, candidates)?
            }
        };
        // PostgreSQL looks at ELSE first when it chooses the type.
        let results =
            self.bind_all(otherwise.into_iter().chain(branches.iter().map(|branch| &branch.result)), context)?;
        let (mut results, ty) = self.unify("CASE", results)?;
        let otherwise = otherwise.map(|_| Box::new(results.remove(0)));
        let branches = tests.into_iter().zip(results).map(|(when, then)| (Box::new(when), Box::new(then))).collect();
        Ok(Typed::new(Expr::Case(Case::new(operand.map(Box::new), branches, otherwise)), ty))
    }

    /// The tests of `CASE operand WHEN ...`: comparisons, or else the operand and what it is matched against.
    fn case_tests(&mut self, operand: Typed, candidates: Vec<Typed>) -> Result<(Option<Expr>, Vec<Expr>)> {
        let has_branches = |part: &Expr| matches!(part, Expr::Case(_));
        if !plan::contains(&operand.expr, &mut |part| part.is_volatile_node() || has_branches(part)) {
            let equals = |candidate| Ok(functions::operator("=", [operand.clone(), candidate])?.expr);
            return Ok((None, candidates.into_iter().map(equals).collect::<Result<_>>()?));
        }
        // A volatile operand must be computed once, and copies of nested ones would multiply.
        let (values, ty) = self.unify("CASE", std::iter::once(operand).chain(candidates).collect())?;
        let mut keys = values.into_iter().map(|value| functions::key(Typed::new(value, ty.clone())));
        Ok((keys.next().transpose()?, keys.collect::<Result<_>>()?))
    }
}

fn operator_symbol(op: &BinaryOperator) -> Result<String> {
    Ok(match op {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        BinaryOperator::And | BinaryOperator::Or | BinaryOperator::Xor | BinaryOperator::Assignment => {
            bail!(SYNTAX_ERROR, "syntax error at or near \"{op}\"")
        }
        _ => op.to_string(),
    })
}

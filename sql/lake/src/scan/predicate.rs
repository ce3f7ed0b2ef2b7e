//! The part of a query's filter that statistics can answer. Files, partitions, row groups and pages all prune by it.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Operator};

use super::Monotonic;

/// Only "can it be TRUE" is asked, so NOT has been pushed into the tests.
#[derive(Clone, Debug)]
pub(crate) enum Predicate {
    /// Says nothing about which rows match.
    Unknown,
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    Test {
        column: usize,
        test: Test,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Test {
    IsNull,
    IsNotNull,
    In(Vec<ScalarValue>),
    /// Any comparison but equality.
    Compare(Operator, ScalarValue),
    /// A comparison of a function of the column, such as its date.
    Through(Arc<Monotonic>, Box<Test>),
}

/// What is known of one column's values in a set of rows. The bounds need not be values that occur.
#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    pub min: Option<ScalarValue>,
    pub max: Option<ScalarValue>,
    pub may_have_nulls: bool,
    pub may_have_values: bool,
}

impl Bounds {
    pub const UNKNOWN: Self = Self { min: None, max: None, may_have_nulls: true, may_have_values: true };

    pub fn exactly(value: ScalarValue) -> Self {
        let is_null = value.is_null();
        Self { min: Some(value.clone()), max: Some(value), may_have_nulls: is_null, may_have_values: !is_null }
    }

    pub fn may_pass(&self, test: &Test) -> bool {
        use Ordering::{Equal, Greater, Less};
        let compare = |bound: &Option<ScalarValue>, value: &ScalarValue| {
            bound.as_ref().filter(|bound| !bound.is_null() && is_prunable(bound))?.partial_cmp(value)
        };
        let (min, max) = (|value| compare(&self.min, value), |value| compare(&self.max, value));
        match test {
            Test::IsNull => self.may_have_nulls,
            _ if !self.may_have_values => false,
            Test::IsNotNull => true,
            Test::Through(function, test) => {
                let apply =
                    |bound: &Option<ScalarValue>| function.apply(bound.as_ref().filter(|bound| is_prunable(bound))?);
                Self { min: apply(&self.min), max: apply(&self.max), ..*self }.may_pass(test)
            }
            Test::In(values) => values.iter().any(|value| min(value) != Some(Greater) && max(value) != Some(Less)),
            Test::Compare(operator, value) => !matches!(
                (operator, min(value), max(value)),
                (Operator::Lt, Some(Greater | Equal), _)
                    | (Operator::LtEq, Some(Greater), _)
                    | (Operator::Gt, _, Some(Less | Equal))
                    | (Operator::GtEq, _, Some(Less))
                    | (Operator::NotEq, Some(Equal), Some(Equal))
            ),
        }
    }
}

/// Bounds of floats leave out NaN, which is the greatest value here; other types have no order in statistics.
fn is_prunable(value: &ScalarValue) -> bool {
    let data_type = value.data_type();
    !data_type.is_floating() && !data_type.is_nested() && !matches!(data_type, DataType::Interval(_))
}

/// The table's columns, and the session in which functions of them run.
pub(super) struct Operands<'a> {
    pub schema: &'a Schema,
    pub session: &'a dyn Session,
}

impl Predicate {
    pub(super) fn new(filter: &Expr, operands: &Operands) -> Self {
        Self::translate(filter, false, operands).unwrap_or(Self::Unknown)
    }

    #[recursive::recursive]
    fn translate(filter: &Expr, negated: bool, operands: &Operands) -> Option<Self> {
        let test = |operand: &Expr, mut test| {
            let name = match (operand.try_as_col(), &test) {
                (Some(column), _) => &column.name,
                (None, Test::In(_) | Test::Compare(..)) => {
                    let (name, function) = Monotonic::of(operand, operands.schema, operands.session)?;
                    test = Test::Through(Arc::new(function), Box::new(test));
                    name
                }
                (None, _) => return None,
            };
            Some(Self::Test { column: operands.schema.index_of(name).ok()?, test })
        };
        let literal = |operand: &Expr| operand.as_literal().filter(|value| !value.is_null()).cloned();
        let compare = |operand: &Expr, operator: Operator, value: &Expr, negated: bool| match if negated {
            operator.negate()?
        } else {
            operator
        } {
            Operator::Eq => test(operand, Test::In(vec![literal(value)?])),
            operator @ (Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) => {
                test(operand, Test::Compare(operator, literal(value)?))
            }
            _ => None,
        };
        let join = |is_and: bool, parts: Vec<Option<Self>>| {
            let parts = parts.into_iter().map(|part| part.unwrap_or(Self::Unknown)).collect();
            Some(if is_and { Self::And(parts) } else { Self::Or(parts) })
        };
        match filter {
            Expr::Not(inner) => Self::translate(inner, !negated, operands),
            Expr::Column(_) => test(filter, Test::In(vec![ScalarValue::from(!negated)])),
            Expr::IsNull(operand) => test(operand, if negated { Test::IsNotNull } else { Test::IsNull }),
            Expr::IsNotNull(operand) => test(operand, if negated { Test::IsNull } else { Test::IsNotNull }),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let sides = [left, right].map(|side| Self::translate(side, negated, operands));
                join((*op == Operator::And) != negated, sides.into())
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                compare(left, *op, right, negated).or_else(|| compare(right, op.swap()?, left, negated))
            }
            Expr::Between(Between { expr, negated: is_outside, low, high }) => {
                let negated = negated != *is_outside;
                let ends = [(Operator::GtEq, low), (Operator::LtEq, high)];
                join(!negated, ends.map(|(operator, end)| compare(expr, operator, end, negated)).into())
            }
            Expr::InList(list) if list.negated == negated => {
                test(&list.expr, Test::In(list.list.iter().map(literal).collect::<Option<_>>()?))
            }
            Expr::InList(list) => {
                join(true, list.list.iter().map(|value| compare(&list.expr, Operator::Eq, value, true)).collect())
            }
            _ => None,
        }
    }

    /// Whether this says all that its filter does. Such a filter cannot fail, so it may run in any order.
    #[recursive::recursive]
    pub fn is_exact(&self) -> bool {
        match self {
            Self::Unknown | Self::Test { test: Test::Through(..), .. } => false,
            Self::And(parts) | Self::Or(parts) => parts.iter().all(Self::is_exact),
            Self::Test { .. } => true,
        }
    }

    /// Whether any rows could be ruled out, which is when statistics are worth reading.
    pub fn can_prune(&self) -> bool {
        !self.may_match(&|_, _| false)
    }

    #[recursive::recursive]
    pub fn may_match(&self, may_pass: &dyn Fn(usize, &Test) -> bool) -> bool {
        match self {
            Self::Unknown => true,
            Self::And(parts) => parts.iter().all(|part| part.may_match(may_pass)),
            Self::Or(parts) => parts.iter().any(|part| part.may_match(may_pass)),
            Self::Test { column, test } => may_pass(*column, test),
        }
    }
}

//! Subqueries, as functions of the outer values that they use.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Column, DFSchema, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use drumlin_types::Result;

use super::{field, is_volatile, plan_size, replace};

/// A plan that sees the arguments of its call as [`outer_reference`]s. The planner replaces every call.
#[derive(Debug)]
pub struct Subquery {
    pub kind: SubqueryKind,
    pub plan: Arc<LogicalPlan>,
    /// One for each argument.
    pub parameters: Vec<FieldRef>,
    /// See [`plan_size`].
    pub(super) size: usize,
    signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubqueryKind {
    /// The value of the only column in the only row, or NULL without a row.
    Scalar,
    Exists,
    /// Whether the one argument is among the values of the only column. The plan has no parameters.
    In,
    /// All rows, for a lateral join.
    Rows,
}

/// The value of a subquery's parameter.
pub fn outer_reference(parameter: &FieldRef) -> Expr {
    Expr::OuterReferenceColumn(Arc::clone(parameter), Column::new_unqualified(parameter.name()))
}

/// A subquery's parameters, each with the outer expression that supplies it.
#[derive(Clone, Debug, Default)]
pub struct Captures(pub Vec<(FieldRef, Expr)>);

impl Captures {
    pub fn of(subquery: &Subquery, arguments: &[Expr]) -> Self {
        Self(subquery.parameters.iter().cloned().zip(arguments.iter().cloned()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a parameter, unless it is there, and gives its value inside the subquery.
    pub fn add(&mut self, parameter: &FieldRef, outer: Expr) -> Expr {
        if !self.0.iter().any(|(known, _)| known == parameter) {
            self.0.push((Arc::clone(parameter), outer));
        }
        outer_reference(parameter)
    }

    /// An expression of the subquery, as the query outside would say it.
    pub fn resolve(&self, inner: Expr) -> Result<Expr> {
        replace(inner, &mut |part| {
            let Expr::OuterReferenceColumn(parameter, _) = part else { return Ok(None) };
            Ok(self.0.iter().find(|(known, _)| known == parameter).map(|(_, outer)| outer.clone()))
        })
    }

    /// Moves `expr` into the subquery. The columns of `outside` that it uses become parameters.
    pub fn enclose(&mut self, expr: Expr, outside: &DFSchema) -> Result<Expr> {
        replace(expr, &mut |part| {
            Ok(match part {
                Expr::OuterReferenceColumn(parameter, _) => Some(self.add(parameter, part.clone())),
                Expr::Column(column) => outside.fields().find(&column.name).map(|(_, outer)| {
                    self.add(&field(format!("outer {}", outer.name()), outer.data_type().clone()), part.clone())
                }),
                _ => None,
            })
        })
    }

    pub fn call(self, kind: SubqueryKind, plan: LogicalPlan) -> Expr {
        let (parameters, arguments) = self.0.into_iter().unzip();
        Subquery::call(kind, plan, parameters, arguments)
    }
}

impl Subquery {
    pub fn call(kind: SubqueryKind, plan: LogicalPlan, parameters: Vec<FieldRef>, arguments: Vec<Expr>) -> Expr {
        // Without parameters it runs once, however volatile it is.
        let varies = !parameters.is_empty() && is_volatile(&plan);
        let volatility = if varies { Volatility::Volatile } else { Volatility::Stable };
        let signature =
            if arguments.is_empty() { Signature::nullary(volatility) } else { Signature::variadic_any(volatility) };
        let size = plan_size(&plan, usize::MAX);
        ScalarUDF::new_from_impl(Self { kind, plan: Arc::new(plan), parameters, size, signature }).call(arguments)
    }

    /// The subquery that `expr` calls, and the arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        match expr {
            Expr::ScalarFunction(call) => Some((call.func.inner().downcast_ref()?, &call.args)),
            _ => None,
        }
    }

    pub fn result_type(&self) -> DataType {
        match (self.kind, self.plan.schema().fields().first()) {
            (SubqueryKind::Scalar, Some(only)) => only.data_type().clone(),
            _ => DataType::Boolean,
        }
    }
}

impl PartialEq for Subquery {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.plan, &other.plan)
    }
}

impl Eq for Subquery {}

impl Hash for Subquery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.plan).hash(state);
    }
}

impl ScalarUDFImpl for Subquery {
    fn name(&self) -> &str {
        match self.kind {
            SubqueryKind::Exists => "exists_subquery",
            SubqueryKind::In => "in_subquery",
            SubqueryKind::Scalar | SubqueryKind::Rows => "subquery",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.result_type())
    }

    fn invoke_with_args(&self, _arguments: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        internal_err!("a subquery was left unplanned")
    }
}

//! One run of a write: its parameters, and the means to compute its plans and expressions.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use drumlin_planner::QueryPlanner;
use drumlin_types::{Result, Type};

use super::slot::{Slots, batch_with};
use crate::scope::Scope;

pub(super) struct Run {
    pub scope: Arc<Scope>,
    pub slots: Arc<Slots>,
    parameters: Vec<ScalarValue>,
    /// Made on first use, since a row of plain values needs none.
    planner: OnceLock<QueryPlanner>,
}

impl Run {
    pub fn new(scope: Arc<Scope>, parameters: &[ScalarValue]) -> Arc<Self> {
        Arc::new(Self { scope, slots: Arc::default(), parameters: parameters.to_vec(), planner: OnceLock::new() })
    }

    /// The same run over another version of the tables.
    pub fn within(&self, scope: Scope) -> Self {
        Self {
            scope: Arc::new(scope),
            slots: self.slots.clone(),
            parameters: self.parameters.clone(),
            planner: OnceLock::new(),
        }
    }

    pub fn planner(&self) -> &QueryPlanner {
        self.planner.get_or_init(|| self.scope.planner_with(|config| config.with_extension(self.slots.clone())))
    }

    pub async fn plan(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        // Boxed, here and elsewhere, to keep small the future that a single-row write allocates and moves.
        Box::pin(self.planner().plan(plan, &self.parameters)).await
    }

    pub async fn stream(&self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        self.planner().execute(self.plan(plan).await?)
    }

    /// The value of an expression without columns or subqueries.
    pub fn value(&self, expr: &Expr) -> Result<ScalarValue> {
        let known = match expr {
            Expr::Literal(value, _) => Some(value),
            Expr::Placeholder(placeholder) => {
                let number = placeholder.id.strip_prefix('$').and_then(|number| number.parse::<usize>().ok());
                number.and_then(|number| self.parameters.get(number.checked_sub(1)?))
            }
            // The commonest default of all, and not worth making a planner for.
            Expr::ScalarFunction(call) if call.name() == "now" && call.args.is_empty() => {
                let DataType::Timestamp(_, zone) = Type::TIMESTAMPTZ.arrow() else { return self.evaluate(expr) };
                return Ok(ScalarValue::TimestampMicrosecond(Some(self.scope.transaction_time), zone));
            }
            _ => None,
        };
        known.cloned().map_or_else(|| self.evaluate(expr), Ok)
    }

    fn evaluate(&self, expr: &Expr) -> Result<ScalarValue> {
        self.planner().evaluate(expr, &self.parameters)
    }

    /// Compiles an expression without subqueries, for rows with the columns of `schema`.
    pub fn compile(&self, expr: &Expr, schema: &Schema) -> Result<Compiled> {
        let inputs = inputs_of(expr, schema)?;
        Ok(match (expr, inputs.as_slice()) {
            (Expr::Column(_), &[input]) => Compiled::Column(input),
            (_, []) if !expr.is_volatile() => Compiled::Constant(self.value(expr)?),
            _ => {
                let fields = inputs.iter().map(|&input| schema.field(input).clone().with_nullable(true));
                let schema = Arc::new(Schema::new(fields.collect::<Vec<Field>>()));
                Compiled::Computed { expr: self.planner().expr(expr, &schema, &self.parameters)?, inputs, schema }
            }
        })
    }
}

/// The positions in `schema` of the columns that `expr` reads, in order.
pub(super) fn inputs_of(expr: &Expr, schema: &Schema) -> Result<Vec<usize>> {
    let positions = expr.column_refs().into_iter().map(|column| schema.index_of(&column.name));
    let mut positions = positions.collect::<Result<Vec<_>, _>>()?;
    positions.sort_unstable();
    Ok(positions)
}

pub(super) enum Compiled {
    Constant(ScalarValue),
    Column(usize),
    Computed { expr: Arc<dyn PhysicalExpr>, inputs: Vec<usize>, schema: SchemaRef },
}

impl Compiled {
    /// Columns may be dictionary arrays. Only those that a computation reads are expanded.
    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Constant(value) => Ok(value.to_array_of_size(rows)?),
            Self::Column(input) => Ok(columns[*input].clone()),
            Self::Computed { expr, inputs, schema } => {
                let arrays = inputs.iter().map(|&input| expand(&columns[input])).collect::<Result<_>>()?;
                Ok(expr.evaluate(&batch_with(schema.clone(), arrays, rows)?)?.into_array(rows)?)
            }
        }
    }
}

/// The plain form of what may be a dictionary array.
pub(super) fn expand(array: &ArrayRef) -> Result<ArrayRef> {
    match array.as_any_dictionary_opt() {
        Some(dictionary) => Ok(take(dictionary.values(), dictionary.keys(), None)?),
        None => Ok(array.clone()),
    }
}

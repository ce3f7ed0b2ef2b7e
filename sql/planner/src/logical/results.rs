//! The expressions that stand for subqueries that have run.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{Result as PlanResult, ScalarValue};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, InListExpr};
use drumlin_binder::plan::{self, Subquery, SubqueryKind};
use drumlin_types::{Error, Result, bail};

use crate::planning::Planning;

/// The most values of an IN subquery that become a list of literals, which indexes can use.
const LISTED_VALUES_MAX: usize = 4096;
/// What a hash set takes for each value, beyond the value.
const SET_ENTRY_BYTES: usize = 16;

pub(super) enum Outcome {
    Value(Expr),
    List(Vec<Expr>),
    Set(ScalarUDF),
}

impl Outcome {
    pub async fn of(subquery: &Subquery, planning: &Planning) -> Result<Self> {
        let values = match planning.run_subquery(subquery, &[]).await {
            Ok(rows) => Arc::clone(rows.column(0)),
            // The query may never come to need the value.
            Err(error) if is_about_data(&error) => return Ok(Self::Value(raise(error, subquery.result_type()))),
            Err(error) => return Err(error),
        };
        let literal = |row| Ok(lit(ScalarValue::try_from_array(&values, row)?));
        Ok(match (subquery.kind, values.len()) {
            (SubqueryKind::In, 0) => Self::Value(lit(false)),
            (SubqueryKind::In, count @ ..=LISTED_VALUES_MAX) => {
                Self::List((0..count).map(literal).collect::<Result<_>>()?)
            }
            (SubqueryKind::In, _) => Self::Set(ScalarUDF::new_from_impl(InSet::new(values, planning)?)),
            _ => Self::Value(literal(0)?),
        })
    }

    /// `probe` is the left side of IN.
    pub fn expr(&self, probe: Option<&Expr>) -> Result<Expr> {
        Ok(match (self, probe) {
            (Self::Value(value), _) => value.clone(),
            (Self::List(values), Some(probe)) => probe.clone().in_list(values.clone(), false),
            (Self::Set(set), Some(probe)) => set.call(vec![probe.clone()]),
            (_, None) => bail!(INTERNAL_ERROR, "IN has no left side"),
        })
    }
}

/// Whether the error is of the classes cardinality violation and data exception.
fn is_about_data(error: &Error) -> bool {
    ["21", "22"].iter().any(|class| error.state.code().starts_with(class))
}

/// An expression that fails if it is evaluated for any row.
pub(super) fn raise(error: Error, data_type: DataType) -> Expr {
    ScalarUDF::new_from_impl(Raise { error, data_type, signature: Signature::nullary(Volatility::Stable) })
        .call(Vec::new())
}

#[derive(Debug, PartialEq, Eq)]
struct Raise {
    error: Error,
    data_type: DataType,
    signature: Signature,
}

impl Hash for Raise {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.error.message.hash(state);
    }
}

impl ScalarUDFImpl for Raise {
    fn name(&self) -> &str {
        "raise"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> PlanResult<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        match call.number_rows {
            0 => Ok(ColumnarValue::Array(arrow::array::new_empty_array(&self.data_type))),
            _ => Err(self.error.clone().into()),
        }
    }
}

/// IN over a hashed set of values.
#[derive(Debug)]
struct InSet {
    lookup: InListExpr,
    schema: SchemaRef,
    signature: Signature,
    _memory: MemoryReservation,
}

impl InSet {
    fn new(values: ArrayRef, planning: &Planning) -> Result<Self> {
        let memory = MemoryConsumer::new("IN subquery").register(planning.session.task.memory_pool());
        memory.try_grow(values.get_array_memory_size() + values.len() * SET_ENTRY_BYTES)?;
        let schema = Arc::new(Schema::new([plan::field("value", values.data_type().clone())]));
        let lookup = InListExpr::try_new_from_array(Arc::new(Column::new("value", 0)), values, false, &schema)?;
        Ok(Self { lookup, schema, signature: Signature::any(1, Volatility::Stable), _memory: memory })
    }
}

impl PartialEq for InSet {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for InSet {}

impl Hash for InSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl ScalarUDFImpl for InSet {
    fn name(&self) -> &str {
        "in_subquery"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> PlanResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let probes = call.args.iter().map(|probe| probe.to_array(call.number_rows)).collect::<PlanResult<_>>()?;
        self.lookup.evaluate(&RecordBatch::try_new(Arc::clone(&self.schema), probes)?)
    }
}

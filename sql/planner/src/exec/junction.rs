//! AND and OR whose right side fails only on rows that the left side leaves undecided.
//!
//! Queries rely on `x <> 0 AND y / x > 1`. DataFusion evaluates both sides for all rows, which is fastest when it works,
//! so that is tried first.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{and_kleene, or_kleene};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};
use drumlin_types::Result;

/// Replaces each AND and OR in `expr` whose right side calls a function.
pub(crate) fn guard_junctions(expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
    let guarded = expr.transform_up(|part| {
        let Some(binary) =
            part.downcast_ref::<BinaryExpr>().filter(|binary| matches!(binary.op(), Operator::And | Operator::Or))
        else {
            return Ok(Transformed::no(part));
        };
        if !binary.right().exists(|part| Ok(part.is::<ScalarFunctionExpr>()))? {
            return Ok(Transformed::no(part));
        }
        let sides = [Arc::clone(binary.left()), Arc::clone(binary.right())];
        Ok(Transformed::yes(Arc::new(Junction { is_or: *binary.op() == Operator::Or, sides })))
    })?;
    Ok(guarded.data)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Junction {
    is_or: bool,
    sides: [PhysicalExprRef; 2],
}

impl fmt::Display for Junction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "({} {} {})", self.sides[0], if self.is_or { "OR" } else { "AND" }, self.sides[1])
    }
}

impl PhysicalExpr for Junction {
    fn data_type(&self, _schema: &Schema) -> PlanResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _schema: &Schema) -> PlanResult<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> PlanResult<ColumnarValue> {
        let [left, right] = &self.sides;
        let left = left.evaluate(batch)?.into_array(batch.num_rows())?;
        let left = left.as_boolean();
        let mut undecided = if self.is_or { !left.values() } else { left.values().clone() };
        if let Some(nulls) = arrow::array::Array::nulls(left) {
            undecided = &undecided | &!nulls.inner();
        }
        // Picking the undecided rows out costs a copy, which pays when they are few.
        let are_many = undecided.count_set_bits() * 2 > batch.num_rows();
        let for_all_rows = (are_many && !datafusion::physical_expr_common::physical_expr::is_volatile(right))
            .then(|| right.evaluate(batch));
        let right = match for_all_rows {
            Some(Ok(values)) => values,
            _ => right.evaluate_selection(batch, &BooleanArray::new(undecided, None))?,
        };
        let right = right.into_array(batch.num_rows())?;
        let combine = if self.is_or { or_kleene } else { and_kleene };
        Ok(ColumnarValue::Array(Arc::new(combine(left, right.as_boolean())?)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.sides.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PhysicalExprRef>) -> PlanResult<PhysicalExprRef> {
        Ok(Arc::new(Self { is_or: self.is_or, sides: [Arc::clone(&children[0]), Arc::clone(&children[1])] }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

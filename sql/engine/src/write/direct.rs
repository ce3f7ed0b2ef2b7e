//! Runs simple plans over a few rows without planning them, which would cost many times the work itself.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_binder::plan::{Subquery, any_expr, any_node};
use drumlin_types::Result;
use futures::TryStreamExt;

use super::run::Run;
use super::slot::{SlotId, batch_of};

/// Whether a plan only filters and computes over the rows of one table.
pub(super) fn is_direct(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, TableScan};
    !any_node(plan, &mut |node| !matches!(node, Filter(_) | Projection(_) | TableScan(_)))
        && !any_expr(plan, &mut |expr| Subquery::of(expr).is_some())
}

impl Run {
    /// The result of a plan that [`is_direct`], if its table held `input`. `None` if that has no rows.
    pub fn apply(&self, plan: &LogicalPlan, input: RecordBatch) -> Result<Option<RecordBatch>> {
        let [below] = plan.inputs()[..] else { return Ok(Some(input).filter(|input| input.num_rows() > 0)) };
        let Some(batch) = self.apply(below, input)? else { return Ok(None) };
        let evaluate =
            |expr: &Expr| self.compile(expr, below.schema().as_arrow())?.evaluate(batch.columns(), batch.num_rows());
        let columns = plan.expressions().iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        Ok(match plan {
            LogicalPlan::Filter(_) => {
                Some(filter_record_batch(&batch, columns[0].as_boolean())?).filter(|kept| kept.num_rows() > 0)
            }
            _ => Some(batch_of(columns, batch.num_rows())?),
        })
    }

    /// The result of any plan that reads `slot`, if that held `input`.
    pub async fn over_slot(
        &self,
        plan: &LogicalPlan,
        slot: SlotId,
        input: Vec<RecordBatch>,
    ) -> Result<Vec<RecordBatch>> {
        if is_direct(plan) {
            return input.into_iter().filter_map(|batch| self.apply(plan, batch).transpose()).collect();
        }
        self.slots.fill(slot, input);
        Ok(self.stream(plan).await?.try_collect().await?)
    }
}

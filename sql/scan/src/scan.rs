//! What one scan reads: a snapshot of a table, and the conditions on its rows.

use std::fmt;
use std::sync::Arc;

use datafusion::common::DataFusionError;
use datafusion::physical_expr::PhysicalExprRef;
use drumlin_part::{Filter, PruneReport, Segment, SegmentFilter, TableLayout, Test};
use drumlin_store::TableData;
use itertools::Itertools;

use crate::columns::Columns;
use crate::error::{Result, store_error};
use crate::{ScanContext, TableScanInfo, filter};

pub(crate) struct Scan {
    pub table: Arc<TableScanInfo>,
    pub context: Arc<ScanContext>,
    /// Keeps the parts' files alive.
    pub data: Arc<TableData>,
    pub columns: Columns,
    pub conditions: Vec<PhysicalExprRef>,
    pub filter: Arc<Filter>,
}

impl Scan {
    pub fn new(
        table: Arc<TableScanInfo>,
        context: Arc<ScanContext>,
        mut columns: Columns,
        conditions: Vec<PhysicalExprRef>,
    ) -> Result<Self> {
        let data = context.tables.table_data(table.id).map_err(|error| DataFusionError::from(store_error(error)))?;
        if context.use_pushdown {
            columns.add_paths(data.parts().iter().map(|stored| &*stored.part));
        }
        let translate = if context.use_pushdown { filter::translate } else { filter::translate_plainly };
        let filter = Arc::new(translate(&conditions, &columns)?);
        Ok(Self { table, context, data, columns, conditions, filter })
    }

    pub fn layout(&self) -> &Arc<TableLayout> {
        &self.columns.layout
    }

    pub fn prune(&self, segment: &Arc<Segment>, filter: &Filter) -> Result<SegmentFilter> {
        Ok(SegmentFilter::new(segment, self.layout(), filter, self.context.use_indexes)?)
    }

    /// A guess that costs nothing, good enough to order the sides of a join.
    pub fn estimated_rows(&self) -> usize {
        (self.data.live_rows() as f64 * selectivity(&self.filter)).ceil() as usize
    }

    /// The granules that each index keeps, as EXPLAIN shows them.
    pub fn describe_pruning(&self) -> Result<String> {
        let mut report = PruneReport::default();
        for segment in self.data.parts().iter().flat_map(|stored| stored.part.segments()) {
            self.prune(segment, &self.filter)?.report(&mut report);
        }
        let total = report.granules;
        let kept = report.steps.last().map_or(total, |step| step.kept);
        let steps = report.steps.iter().map(|step| format!("{} {}/{total}", step.name, step.kept)).join(", ");
        Ok(format!("parts={}, granules={kept}/{total}, indexes=[{steps}]", self.data.parts().len()))
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Scan").field("table", &self.table.name).field("filter", &self.filter).finish_non_exhaustive()
    }
}

fn selectivity(filter: &Filter) -> f64 {
    match filter {
        Filter::And(filters) => filters.iter().map(selectivity).product(),
        Filter::Or(filters) => filters.iter().map(selectivity).sum::<f64>().min(1.0),
        Filter::Column { test, negated, .. } => {
            let share = match test {
                Test::In(values) => (0.05 * values.len() as f64).min(0.5),
                Test::IsNull | Test::Text(_) => 0.05,
                _ => 0.3,
            };
            if *negated { 1.0 - share } else { share }
        }
        Filter::Rows { .. } => 0.5,
    }
}

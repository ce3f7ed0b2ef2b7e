//! Where rows come from: tables and VALUES.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::catalog::{ScanArgs, Session};
use datafusion::common::ScalarValue;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{TableScan, Values};
use drumlin_types::Result;

use super::estimate::Estimate;
use super::reach::Reach;
use super::{Flow, Needed, no_rows};
use crate::exec::{HeldRows, ScanFilter, batch_of};
use crate::planning::{Mode, Planning};

impl Planning {
    pub(super) async fn scan(&self, scan: &TableScan, needed: &Needed<'_>, fetch: Option<usize>) -> Result<Flow> {
        let table = source_as_provider(&scan.source)?;
        let projection = needed.positions(table.schema().fields());
        let arguments =
            ScanArgs::default().with_projection(Some(&projection)).with_filters(Some(&scan.filters)).with_limit(fetch);
        let plan = table.scan_with_args(&*self.session, arguments).await?.into_inner();
        let table_rows = table.statistics().and_then(|statistics| statistics.num_rows.get_value().copied());
        let estimate = Estimate::of_scan(&plan, table_rows, self.weighs_joins)?;
        let is_filtered = self.weighs_joins && self.session.options.use_optimizer && fetch.is_none();
        let filtered = is_filtered.then(|| ScanFilter::attach(&plan, self.session.config_options())).transpose()?;
        let (plan, reach) =
            filtered.flatten().map_or((plan, Reach::default()), |(plan, it)| (plan, Reach::of_scan(&it)));
        Ok(Flow { plan, estimate, reach, is_ordered: false })
    }

    pub(super) fn values(&self, values: &Values, needed: &Needed) -> Result<Flow> {
        let fields = values.schema.fields();
        let is_constant = || values.values.iter().flatten().all(|cell| cell.as_literal().is_some());
        if self.mode == Mode::Explain && !is_constant() {
            return Ok(no_rows(fields, needed));
        }
        let mut rows = HeldRows::new(Arc::clone(values.schema.inner()), &self.session.task);
        for chunk in values.values.chunks(self.session.batch_rows()) {
            // Row by row, which is the order in which sequences are expected to advance.
            let mut columns = vec![Vec::with_capacity(chunk.len()); fields.len()];
            for row in chunk {
                for (column, cell) in columns.iter_mut().zip(row) {
                    column.push(self.session.evaluate(cell)?);
                }
            }
            let columns = columns.into_iter().map(ScalarValue::iter_to_array).collect::<Result<_, _>>()?;
            rows.push(batch_of(values.schema.inner(), columns, chunk.len())?)?;
        }
        Ok(held(Arc::new(rows), fields, needed))
    }
}

/// Reads rows in memory, whose columns go by the names of `fields`.
pub(super) fn held(rows: Arc<HeldRows>, fields: &[FieldRef], needed: &Needed) -> Flow {
    let count = rows.row_count() as f64;
    Flow::new(rows.scan(needed.positions(fields).into_iter().map(Some).collect(), needed.schema(fields)), count)
}

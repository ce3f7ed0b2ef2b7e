//! What the planner may ask about a scan before it runs. The answers are guesses from a few granules.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::physical_plan::ExecutionPlan;
use drumlin_part::{ColumnId, Filter};
use parking_lot::Mutex;

use crate::error::Result;
use crate::exec::ScanExec;
use crate::scan::Scan;
use crate::vector::Vector;
use crate::work::{Cursor, Work};

const SAMPLED_SEGMENTS_MAX: usize = 6;
const SAMPLED_GRANULES: usize = 4;
/// A dictionary with more entries than this share of its segment's rows is taken to grow with the table.
const GROWING_DICTIONARY_SHARE: f64 = 0.02;

/// Whatever goes wrong here gives no answer, and is left for the scan itself to report.
pub struct ScanStatistics {
    scan: Arc<Scan>,
    distinct: Mutex<HashMap<ColumnId, Option<f64>>>,
}

impl ScanStatistics {
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        Some(Self { scan: plan.downcast_ref::<ScanExec>()?.scan.clone(), distinct: Mutex::default() })
    }

    pub fn table_rows(&self) -> f64 {
        self.scan.data.live_rows() as f64
    }

    /// How many rows pass the scan's conditions.
    pub fn matching_rows(&self) -> Option<f64> {
        let share = if self.scan.conditions.is_empty() { 1.0 } else { self.matching_share().ok()?? };
        Some(share * self.table_rows())
    }

    /// How many values of the column differ, in the whole table.
    pub fn distinct_values(&self, column: &str) -> Option<f64> {
        let (position, field) = self.scan.columns.schema.column_with_name(column)?;
        let id = self.scan.columns.id(position)?;
        let count = || match field.data_type() {
            data_type if data_type.is_integer() || *data_type == DataType::Date32 => self.span(id),
            _ => self.dictionary_entries(id),
        };
        *self.distinct.lock().entry(id).or_insert_with(|| count().ok()?)
    }

    fn matching_share(&self) -> Result<Option<f64>> {
        let work = Arc::new(Work::new(self.scan.clone(), self.scan.filter.clone()));
        let segments: Vec<_> = (0..work.units()).filter_map(|unit| Some((unit, work.segment(unit)?))).collect();
        let granules_each = SAMPLED_GRANULES.div_ceil(segments.len().max(1));
        let (mut cursor, mut matching, mut rows) = (Cursor::new(work.clone()), 0.0, 0.0);
        for (unit, segment) in spread(&segments, SAMPLED_SEGMENTS_MAX) {
            let kept = work.kept(*unit)?;
            // Half a row stands for those that the sample missed.
            let (mut found, mut sampled) = (0.5, 0.0_f64);
            for place in spread(kept, granules_each) {
                found += cursor.select(*place)?.map_or(0.0, |granule| granule.rows() as f64);
                sampled += 1.0;
            }
            matching += found * kept.len() as f64 / sampled.max(1.0);
            rows += f64::from(segment.rows());
        }
        Ok((rows > 0.0).then(|| (matching / rows).min(1.0)))
    }

    /// The count of integers from the least value to the greatest.
    fn span(&self, id: ColumnId) -> Result<Option<f64>> {
        let segments: Vec<_> = self.scan.data.parts().iter().flat_map(|stored| stored.part.segments()).collect();
        let ends = segments.first().into_iter().chain(segments.last());
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for segment in spread(&segments, SAMPLED_SEGMENTS_MAX).chain(ends) {
            let Some(bounds) = segment.bounds(self.scan.layout(), id)? else { return Ok(None) };
            let integers = |values: &ArrayRef| cast(values, &DataType::Int64);
            least = least.min(min(integers(&bounds.min)?.as_primitive::<Int64Type>()).unwrap_or(least));
            greatest = greatest.max(max(integers(&bounds.max)?.as_primitive::<Int64Type>()).unwrap_or(greatest));
        }
        Ok((least <= greatest).then(|| greatest.abs_diff(least) as f64 + 1.0))
    }

    fn dictionary_entries(&self, id: ColumnId) -> Result<Option<f64>> {
        let work = Arc::new(Work::new(self.scan.clone(), Arc::new(Filter::And(Vec::new()))));
        let sizes = (0..work.units()).filter_map(|unit| Some((work.segment(unit)?.rows(), unit)));
        let Some((rows, unit)) = sizes.max() else { return Ok(None) };
        let mut cursor = Cursor::new(work.clone());
        let Some(place) = spread(work.kept(unit)?, 1).next() else { return Ok(None) };
        let Some(mut granule) = cursor.select(*place)? else { return Ok(None) };
        granule.keep_first(1);
        let entries = match granule.column(id)? {
            Vector::Coded { entries, .. } => entries.len() as f64,
            // A column that is constant for a whole granule changes about once in a granule at most.
            Vector::Constant(_) => work.kept(unit)?.len() as f64,
            Vector::Plain(_) => return Ok(None),
        };
        let share = entries / f64::from(rows);
        Ok(Some(if share > GROWING_DICTIONARY_SHARE { share * self.table_rows() } else { entries }))
    }
}

/// Up to `count` items, from the middles of equal stretches.
fn spread<T>(items: &[T], count: usize) -> impl Iterator<Item = &T> {
    let count = count.min(items.len());
    (0..count).map(move |stretch| &items[(2 * stretch + 1) * items.len() / (2 * count)])
}

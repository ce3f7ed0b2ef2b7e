//! A function that rises in steps with one column, such as the hour of a time. Where it has the same value at both
//! bounds of a granule, that is the value of every row, and the column is not read.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::kernels::cmp::eq;
use datafusion::physical_expr::PhysicalExprRef;
use drumlin_part::{Bounds, ColumnId, MonotonicMap, Segment, Side};

use crate::error::Result;
use crate::granule::Granule;
use crate::order::{Order, OrderedFormula};
use crate::scan::Scan;

pub(crate) struct Steps {
    scan: Arc<Scan>,
    column: ColumnId,
    map: Arc<OrderedFormula>,
    /// The segment in use, and the value in each of its granules: NULL where there may be several.
    known: Option<(Arc<Segment>, Option<ArrayRef>)>,
}

impl Steps {
    pub fn new(expr: &PhysicalExprRef, scan: &Arc<Scan>) -> Result<Option<Self>> {
        // Of other types, equal values may still differ, as 0 and -0 do.
        let data_type = expr.data_type(&scan.columns.schema)?;
        if !scan.context.use_indexes || !(data_type.is_temporal() || data_type.is_integer()) {
            return Ok(None);
        }
        let Some(Order { column, map: Some(map) }) = Order::of(expr, &scan.columns)? else { return Ok(None) };
        Ok(Some(Self { scan: scan.clone(), column, map, known: None }))
    }

    /// The one value of all rows, if the bounds tell it.
    pub fn value(&mut self, granule: &Granule) -> Result<Option<ArrayRef>> {
        let Some((segment, number)) = granule.place() else { return Ok(None) };
        if self.known.as_ref().is_none_or(|(known, _)| !Arc::ptr_eq(known, segment)) {
            let bounds = segment.bounds(self.scan.layout(), self.column)?;
            // A bound may belong to a row that the query never uses, so failing on it is no error.
            self.known = Some((segment.clone(), bounds.and_then(|bounds| self.values(&bounds).ok())));
        }
        let values = self.known.as_ref().and_then(|(_, values)| values.as_ref());
        Ok(values.filter(|values| values.is_valid(number)).map(|values| values.slice(number, 1)))
    }

    fn values(&self, bounds: &Bounds) -> Result<ArrayRef> {
        let least = self.map.map_bounds(&bounds.min, Side::Lower)?;
        let are_equal = eq(&least, &self.map.map_bounds(&bounds.max, Side::Upper)?)?;
        let varies = are_equal.iter().zip(&bounds.nulls).map(|(equal, &nulls)| Some(equal != Some(true) || nulls > 0));
        Ok(arrow::compute::nullif(&least, &varies.collect())?)
    }
}

//! A condition outside WHERE, such as that of a FILTER or a CASE, tested as WHERE is: by indexes and on encoded data.

use std::sync::Arc;

use arrow::array::BooleanArray;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use drumlin_part::{Filter, Segment, SegmentFilter, Test, Verdict};

use crate::error::Result;
use crate::filter::translate;
use crate::granule::Granule;
use crate::scan::Scan;
use crate::vector::Vector;

pub(crate) struct Condition {
    scan: Arc<Scan>,
    filter: Filter,
    bound: Option<Bound>,
}

/// The filter for the segment in use.
struct Bound {
    segment: Arc<Segment>,
    rows_seen: usize,
    filter: Option<SegmentFilter>,
}

/// Binding a filter to a segment costs about as much as testing this many decoded rows.
const BOUND_ROWS_MIN: usize = 1024;

impl Condition {
    /// `None` unless storage knows every test in it, so that none can fail.
    pub fn new(expr: &PhysicalExprRef, scan: &Arc<Scan>) -> Result<Option<Self>> {
        if collect_columns(expr).iter().any(|column| scan.columns.id(column.index()).is_none()) {
            return Ok(None);
        }
        let filter = translate(std::slice::from_ref(expr), &scan.columns)?;
        let is_unknown = |test: Option<&Test>| matches!(test, None | Some(Test::Opaque(_) | Test::Mapped { .. }));
        Ok((!has_test(&filter, &is_unknown)).then(|| Self { scan: scan.clone(), filter, bound: None }))
    }

    pub fn searches_text(&self) -> bool {
        has_test(&self.filter, &|test| matches!(test, Some(Test::Text(_))))
    }

    /// Whether it is true for each selected row. `None` where the rows are better decoded and tested.
    pub fn test(&mut self, granule: &mut Granule) -> Result<Option<Vector>> {
        let Some((segment, number)) = granule.place() else { return Ok(None) };
        self.bound.take_if(|bound| !Arc::ptr_eq(&bound.segment, segment));
        let bound = self.bound.get_or_insert_with(|| Bound { segment: segment.clone(), rows_seen: 0, filter: None });
        bound.rows_seen += granule.rows();
        if bound.filter.is_none() && bound.rows_seen >= BOUND_ROWS_MIN.min(segment.rows() as usize / 8) {
            bound.filter = Some(self.scan.prune(segment, &self.filter)?);
        }
        let Some(filter) = &bound.filter else { return Ok(None) };
        Ok(match filter.verdicts()[number] {
            Verdict::Some => granule.test(filter)?.map(|passed| Vector::Plain(Arc::new(BooleanArray::from(passed)))),
            verdict => Some(Vector::Constant(Arc::new(BooleanArray::from(vec![verdict == Verdict::All])))),
        })
    }
}

/// `is_wanted` gets `None` for a test of several columns.
#[recursive::recursive]
fn has_test(filter: &Filter, is_wanted: &dyn Fn(Option<&Test>) -> bool) -> bool {
    match filter {
        Filter::And(filters) | Filter::Or(filters) => filters.iter().any(|filter| has_test(filter, is_wanted)),
        Filter::Column { test, .. } => is_wanted(Some(test)),
        Filter::Rows { .. } => is_wanted(None),
    }
}

//! Filters: what they mean (`plain`), what bounds say of them (`ranges`), their form on encoded data (`encoded`), and
//! all of that applied to a segment (`prune`, `select`).

mod encoded;
mod plain;
mod prune;
mod ranges;
mod select;
mod tree;

use std::fmt::Debug;
use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use drumlin_text::TextQuery;

pub(crate) use plain::select as select_values;
pub use prune::{PruneReport, PruneStep, SegmentFilter};

use crate::order::{canonical, comparator};
use crate::rows::take_rows;
use crate::{ColumnId, Result};

/// Selects rows. Only whether it is TRUE matters, so NOT lives in the leaves.
#[derive(Clone, Debug)]
pub enum Filter {
    /// With no children, every row.
    And(Vec<Filter>),
    /// With no children, no row.
    Or(Vec<Filter>),
    /// The rows where the test is TRUE or, if `negated`, where it is FALSE.
    Column {
        column: ColumnId,
        test: Test,
        negated: bool,
    },
    Rows {
        columns: Vec<ColumnId>,
        test: Arc<dyn RowTest>,
    },
}

/// A test of one column. On a NULL it is unknown, except for `IsNull` and `Opaque`.
#[derive(Clone, Debug)]
pub enum Test {
    IsNull,
    /// The ends are one row of the column's type, and not NULL.
    Range {
        low: Bound<ArrayRef>,
        high: Bound<ArrayRef>,
    },
    /// Values of the column's type. With a NULL among them, the test is never FALSE.
    In(ArrayRef),
    Text(Arc<TextQuery>),
    /// The test of a function's result.
    Mapped {
        map: Arc<dyn MonotonicMap>,
        test: Box<Test>,
    },
    /// Runs once for each dictionary entry; if that fails, on the selected rows.
    Opaque(Arc<dyn RowTest>),
}

/// A deterministic test of each row, where NULL means unknown.
pub trait RowTest: Debug + Send + Sync {
    fn test(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanArray>;

    /// For a test of one list: values of which the list must hold at least one for the test to be TRUE. They have the
    /// type of its elements. A Bloom filter on the column can then rule out granules.
    fn required_elements(&self) -> Option<ArrayRef> {
        None
    }
}

/// A function whose results have bounds that follow from those of its argument. It gives NULL exactly for NULL.
pub trait MonotonicMap: Debug + Send + Sync {
    fn map(&self, values: &ArrayRef) -> Result<ArrayRef>;

    /// For each bound of the argument, the same bound of the result. The default suits a function that never decreases.
    fn map_bounds(&self, bounds: &ArrayRef, _side: Side) -> Result<ArrayRef> {
        self.map(bounds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Lower,
    Upper,
}

/// How many of a granule's rows a filter selects, as far as is known. AND takes the lesser, and OR the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    None,
    Some,
    All,
}

impl Filter {
    /// Ascending and distinct.
    pub fn columns(&self) -> Vec<ColumnId> {
        let (mut columns, mut pending) = (vec![], vec![self]);
        while let Some(filter) = pending.pop() {
            match filter {
                Self::And(children) | Self::Or(children) => pending.extend(children),
                Self::Column { column, .. } => columns.push(*column),
                Self::Rows { columns: several, .. } => columns.extend(several),
            }
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

impl Test {
    /// An `In` whose values are sorted here once, rather than for each segment.
    pub fn one_of(values: &ArrayRef) -> Result<Self> {
        sorted_distinct(values).map(Self::In)
    }
}

/// A NULL comes last.
fn sorted_distinct(values: &ArrayRef) -> Result<ArrayRef> {
    let values = canonical(values);
    let compare = comparator(&values, &values)?;
    if (1..values.len()).all(|row| compare(row - 1, row).is_lt()) {
        return Ok(values);
    }
    let mut order: Vec<u32> = (0..values.len() as u32).collect();
    order.sort_unstable_by(|&a, &b| compare(a as usize, b as usize));
    order.dedup_by(|a, b| compare(*a as usize, *b as usize).is_eq());
    take_rows(&values, order)
}

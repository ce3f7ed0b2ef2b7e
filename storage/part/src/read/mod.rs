//! Open parts, and reading their rows.

mod ahead;
mod column;
mod lookup;
mod pages;
mod part;
mod reader;
mod segment;
mod values;

pub(crate) use column::{StoredColumn, TextBlocks};
pub use part::Part;
pub use reader::{ReadCounters, SegmentReader};
pub use segment::Segment;
pub(crate) use values::select_nulls;
pub use values::{Bounds, Dictionary, Runs, Selection, Values};

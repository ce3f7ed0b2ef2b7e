//! Filters on decoded values. This defines what every faster path must answer.

use std::cmp::Ordering;
use std::ops::Bound;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use recursive::recursive;

use super::tree::{Leaf, Node};
use crate::order::{comparator, partition_point};
use crate::rows::take_rows;
use crate::{ColumnId, Error, Filter, Result, RowTest, Rows, Selection, TableLayout, Test, Verdict};

impl Filter {
    /// Which of the rows are selected.
    pub fn evaluate(&self, layout: &TableLayout, rows: &Rows) -> Result<BooleanBuffer> {
        let mut leaves = vec![];
        let mut root = Node::new(self, &mut leaves)?;
        root.put_cheapest_first(&|leaf| leaves[leaf].plain_cost());
        root.select(BooleanBuffer::new_set(rows.len()), &|_| Verdict::Some, &mut |leaf, among| {
            leaves[leaf].select_decoded(among, &mut |column, selection| match selection.rows() {
                None => rows.column(layout, column),
                Some(selected) => take_rows(&rows.column(layout, column)?, selected.to_vec()),
            })
        })
    }
}

impl Leaf {
    pub fn select_decoded(
        &self,
        among: &BooleanBuffer,
        read: &mut dyn FnMut(ColumnId, &Selection) -> Result<ArrayRef>,
    ) -> Result<BooleanBuffer> {
        let selection = Selection::from_mask(among);
        let matches = match self {
            Self::Column { column, test, negated } => select(test, *negated, &read(*column, &selection)?)?,
            Self::Rows { columns, test } => {
                let arrays = columns.iter().map(|&column| read(column, &selection)).collect::<Result<Vec<_>>>()?;
                where_is(&run(&**test, &arrays, selection.len(among.len()))?, true)
            }
        };
        Ok(selection.spread(matches, among.len()))
    }
}

/// The values for which the normalized test is TRUE or, if `negated`, FALSE.
#[recursive]
pub fn select(test: &Test, negated: bool, values: &ArrayRef) -> Result<BooleanBuffer> {
    let answer = |bits: BooleanBuffer| BooleanArray::new(bits, values.logical_nulls());
    let answers = match test {
        Test::IsNull => arrow::compute::is_null(values)?,
        Test::Range { low, high } => {
            let (low, high) = (End::low(values, low)?, End::high(values, high)?);
            answer(BooleanBuffer::collect_bool(values.len(), |row| low.admits(row) && high.admits(row)))
        }
        Test::In(list) => {
            let compare = comparator(list, values)?;
            answer(BooleanBuffer::collect_bool(values.len(), |row| {
                let at = partition_point(list.len(), |member| compare(member, row).is_lt());
                at < list.len() && compare(at, row).is_eq()
            }))
        }
        Test::Text(query) => {
            query.matches(values.as_string_view_opt().ok_or_else(|| Error::Invalid("a text query needs text".into()))?)
        }
        Test::Mapped { map, test } => return select(test, negated, &map.map(values)?),
        Test::Opaque(test) => run(&**test, std::slice::from_ref(values), values.len())?,
    };
    Ok(where_is(&answers, !negated))
}

fn run(test: &dyn RowTest, columns: &[ArrayRef], rows: usize) -> Result<BooleanArray> {
    let answers = test.test(columns, rows)?;
    if answers.len() != rows {
        return Err(Error::Invalid(format!("{test:?} gave {} answers for {rows} rows", answers.len())));
    }
    Ok(answers)
}

fn where_is(answers: &BooleanArray, wanted: bool) -> BooleanBuffer {
    let bits = if wanted { answers.values().clone() } else { !answers.values() };
    answers.nulls().map_or_else(|| bits.clone(), |nulls| &bits & nulls.inner())
}

/// One end of a range, ready to be compared with the rows of an array.
pub struct End {
    compare: Option<arrow::array::DynComparator>,
    inside: Ordering,
    is_included: bool,
}

impl End {
    pub fn low(values: &ArrayRef, end: &Bound<ArrayRef>) -> Result<Self> {
        Self::new(values, end, Ordering::Greater)
    }

    pub fn high(values: &ArrayRef, end: &Bound<ArrayRef>) -> Result<Self> {
        Self::new(values, end, Ordering::Less)
    }

    fn new(values: &ArrayRef, end: &Bound<ArrayRef>, inside: Ordering) -> Result<Self> {
        let compare = match end {
            Bound::Included(end) | Bound::Excluded(end) => Some(comparator(values, end)?),
            Bound::Unbounded => None,
        };
        Ok(Self { compare, inside, is_included: matches!(end, Bound::Included(_)) })
    }

    pub fn is_unbounded(&self) -> bool {
        self.compare.is_none()
    }

    /// Whether a row lies on the range's side of this end.
    pub fn admits(&self, row: usize) -> bool {
        self.compare.as_ref().is_none_or(|compare| match compare(row, 0) {
            Ordering::Equal => self.is_included,
            side => side == self.inside,
        })
    }
}

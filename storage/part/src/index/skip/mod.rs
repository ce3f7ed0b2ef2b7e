//! Skip indexes: a summary of each group of `granularity` granules, by which a filter rules groups out.
//!
//! The extent has one block for each column of the index. A `minmax` index needs none, since every stored column has
//! its bounds.

mod bloom;
mod keys;
mod value_set;

use arrow::array::{Array, ArrayRef};

use self::bloom::BloomFilters;
use self::keys::KeySource;
use self::value_set::ValueSets;
use crate::cache::Item;
use crate::file::{Blocks, EncodedExtent};
use crate::{ColumnId, Index, IndexKind, Result, Segment, Test, Verdict};

pub fn is_skip_index(kind: &IndexKind) -> bool {
    matches!(kind, IndexKind::Set { .. }) || KeySource::of(kind).is_some()
}

/// `columns` hold the index's columns, for all rows of a segment in their order.
pub fn build(index: &Index, columns: &[ArrayRef], granule_rows: usize) -> Result<EncodedExtent> {
    let group_rows = granule_rows.saturating_mul(index.granularity.max(1));
    let block = |column: &ArrayRef| {
        let starts = (0..column.len()).step_by(group_rows);
        let groups = starts.map(|start| column.slice(start, group_rows.min(column.len() - start)));
        match index.kind {
            IndexKind::Set { values_max } => ValueSets::encode(groups, column.data_type(), values_max),
            _ => BloomFilters::encode(groups, &index.kind),
        }
    };
    EncodedExtent::new(columns.iter().map(block).collect::<Result<_>>()?, &())
}

/// A test of one column, in the terms of one skip index.
pub struct Probe<'a> {
    index: &'a Index,
    block: u32,
    question: Question<'a>,
}

enum Question<'a> {
    Values { test: &'a Test, negated: bool },
    Keys(keys::Wanted),
}

impl<'a> Probe<'a> {
    /// `None` if the index can say nothing about the test, which is normalized.
    pub fn new(index: &'a Index, column: ColumnId, test: &'a Test, negated: bool) -> Result<Option<Self>> {
        let Some(block) = index.columns.iter().position(|&indexed| indexed == column) else { return Ok(None) };
        let question = match KeySource::of(&index.kind) {
            Some(source) if !negated => source.wanted_by(test)?.map(Question::Keys),
            _ => matches!(index.kind, IndexKind::Set { .. }).then_some(Question::Values { test, negated }),
        };
        Ok(question.map(|question| Self { index, block: block as u32, question }))
    }

    /// One verdict for each of `granules`, which ascend.
    pub fn verdicts(&self, segment: &Segment, granules: &[usize]) -> Result<Vec<Verdict>> {
        let Some(entry) = segment.index_entry(self.index).filter(|_| !granules.is_empty()) else {
            return Ok(vec![Verdict::Some; granules.len()]);
        };
        let (file, granularity) = (&segment.file, self.index.granularity.max(1));
        let load = || Ok((file.read_head::<()>(&entry.extent)?.0, 2 * entry.extent.head.len as usize));
        let blocks: &Blocks = &*file.cache.get(file.key(entry.extent.start, Item::Head), load)?;
        let group_count = segment.granules().div_ceil(granularity);
        let by_group = granules.chunk_by(|left, right| left / granularity == right / granularity);
        let groups: Vec<usize> = by_group.clone().map(|granules| granules[0] / granularity).collect();
        let verdicts = match &self.question {
            Question::Values { test, negated } => {
                let sets = file.block(blocks, self.block, |bytes| ValueSets::decode(&bytes, group_count))?;
                sets.verdicts(test, *negated, &groups)?
            }
            Question::Keys(wanted) => {
                let filters = file.block(blocks, self.block, |bytes| BloomFilters::decode(bytes, group_count))?;
                let may_hold = |&group: &usize| wanted.is_met(|key| filters.may_hold(group, key));
                groups.iter().map(|group| if may_hold(group) { Verdict::Some } else { Verdict::None }).collect()
            }
        };
        Ok(by_group
            .zip(verdicts)
            .flat_map(|(granules, verdict)| std::iter::repeat_n(verdict, granules.len()))
            .collect())
    }
}

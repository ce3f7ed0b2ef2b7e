//! Finding the matching rows of one granule.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

use super::encoded::Encoded;
use super::prune::BoundLeaf;
use crate::{Error, Result, SegmentFilter, SegmentReader, Selection, Verdict};

impl SegmentFilter {
    pub(crate) fn select(&self, reader: &mut SegmentReader, granule: usize, among: Selection) -> Result<Selection> {
        match self.verdicts[granule] {
            Verdict::None => Ok(Selection::Rows(vec![])),
            Verdict::All => Ok(among),
            Verdict::Some => Ok(Selection::from_mask(&self.mask(reader, granule, &among)?)),
        }
    }

    /// A bit for each row of the granule.
    pub(crate) fn mask(&self, reader: &mut SegmentReader, granule: usize, among: &Selection) -> Result<BooleanBuffer> {
        if !Arc::ptr_eq(reader.segment(), &self.segment) {
            return Err(Error::Invalid("the filter was made for another segment".into()));
        }
        let rows = self.segment.granule_rows(granule);
        match self.verdicts[granule] {
            Verdict::None => Ok(BooleanBuffer::new_unset(rows)),
            Verdict::All => Ok(among.to_mask(rows)),
            Verdict::Some => {
                let verdict = |leaf: usize| self.leaves[leaf].verdicts[granule];
                let mut select = |leaf: usize, among: &BooleanBuffer| self.leaves[leaf].select(reader, granule, among);
                self.root.select(among.to_mask(rows), &verdict, &mut select)
            }
        }
    }
}

impl BoundLeaf {
    fn select(&self, reader: &mut SegmentReader, granule: usize, among: &BooleanBuffer) -> Result<BooleanBuffer> {
        let (Some(encoded), Some(column)) = (&self.encoded, self.leaf.column()) else {
            return self.leaf.select_decoded(among, &mut |column, rows| reader.read_array(column, granule, rows));
        };
        let selected = reader.with_pages(column, granule, |pages| {
            let (matches, inverted) = match encoded {
                Encoded::Codes(set) => return pages.matches(granule, set, among),
                Encoded::Nulls { inverted } => {
                    let present = pages.present(granule)?.unwrap_or_else(|| BooleanBuffer::new_set(among.len()));
                    return Ok(if *inverted { present } else { !&present });
                }
                Encoded::Integers { set, inverted } => (pages.matches(granule, set, among)?, *inverted),
                Encoded::Text { search, inverted, .. } => {
                    (pages.column.file.check_text(search.select(granule, among))?, *inverted)
                }
            };
            let matches = if inverted { !&matches } else { matches };
            Ok(pages.present(granule)?.map_or_else(|| matches.clone(), |present| &matches & &present))
        })?;
        if let Encoded::Text { blocks, .. } = encoded {
            reader.count(granule, blocks.take_bytes());
        }
        selected.ok_or_else(|| Error::Invalid("an encoded test has no column".into()))
    }
}

//! A text column that has outgrown its dictionary is taken apart as its rows arrive, and only its codes are sorted.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, NullBufferBuilder};
use arrow::buffer::NullBuffer;
use drumlin_text::{DraftedText, TextDraft, TextWriter, Tokenizer};

use super::column::{ColumnJob, EncodedColumn};
use super::summary::TextBounds;
use crate::encoding::flat;
use crate::format::Summary;
use crate::rows::gather_nulls;
use crate::{Cancel, Result};

/// Bounds are kept for each run of this many rows, as they arrive.
const BOUNDED_ROWS: usize = 1024;

pub struct TextBuffer {
    draft: TextDraft,
    nulls: NullBufferBuilder,
    bounds: Vec<Option<TextBounds>>,
}

pub struct DraftedColumn {
    text: DraftedText,
    nulls: Option<NullBuffer>,
    bounds: Vec<Option<TextBounds>>,
}

impl TextBuffer {
    /// `first` are arrays of text.
    pub fn new(first: &[ArrayRef], index: Option<&Tokenizer>, cancel: &Cancel) -> Result<Self> {
        let mut writer = TextWriter::new(index.cloned());
        first.iter().try_for_each(|values| writer.push(values.as_string_view()))?;
        let draft = writer.into_draft(&|| cancel.check().is_err())?;
        let mut buffer = Self { draft, nulls: NullBufferBuilder::new(0), bounds: vec![] };
        first.iter().for_each(|values| buffer.summarize(&flat::as_bytes(values)));
        Ok(buffer)
    }

    pub fn push(&mut self, values: &ArrayRef) {
        self.summarize(&flat::as_bytes(values));
        self.draft.push(values.as_string_view());
    }

    pub fn bytes(&self) -> usize {
        self.draft.memory_bytes()
    }

    pub fn finish(mut self) -> Result<DraftedColumn> {
        Ok(DraftedColumn { text: self.draft.close()?, nulls: self.nulls.finish(), bounds: self.bounds })
    }

    fn summarize(&mut self, values: &BinaryViewArray) {
        let (first, mut done) = (self.nulls.len(), 0);
        while done < values.len() {
            let (run, offset) = ((first + done) / BOUNDED_ROWS, (first + done) % BOUNDED_ROWS);
            let len = (BOUNDED_ROWS - offset).min(values.len() - done);
            self.bounds.resize(run + 1, None);
            let own = TextBounds::of(&values.slice(done, len));
            self.bounds[run] = TextBounds::enclosing(self.bounds[run].iter().chain(&own));
            done += len;
        }
        match values.nulls() {
            Some(nulls) => self.nulls.append_buffer(nulls),
            None => self.nulls.append_n_non_nulls(values.len()),
        }
    }
}

impl ColumnJob<'_> {
    /// A granule's bounds enclose those of the runs that it draws on.
    pub fn drafted_text(&self, column: &DraftedColumn) -> Result<EncodedColumn> {
        let (mut summary, mut is_used) = (Summary::of_strings(), vec![false; column.bounds.len()]);
        for rows in self.granules() {
            let rows = rows?;
            rows.iter().for_each(|&row| is_used[row as usize / BOUNDED_ROWS] = true);
            let used = column
                .bounds
                .iter()
                .zip(&mut is_used)
                .filter_map(|(bounds, is_used)| if std::mem::take(is_used) { bounds.as_ref() } else { None });
            let nulls = gather_nulls(column.nulls.as_ref(), rows).map_or(0, |nulls| nulls.null_count());
            summary.push_enclosed(TextBounds::enclosing(used), rows.len(), nulls);
        }
        let blocks = column.text.write(self.order, self.granule_rows, &|| self.cancel.check().is_err())?;
        EncodedColumn::of_text(blocks, summary, None)
    }
}

//! Encodes a text column from rows that other segments have already taken apart.

use arrow::array::{Array, StringViewArray};
use arrow::buffer::NullBuffer;
use drumlin_text::EncodedRows;

use super::column::{ColumnJob, EncodedColumn};
use super::summary::TextBounds;
use crate::Result;
use crate::encoding::flat;
use crate::format::Summary;

pub enum TextRows {
    Encoded(EncodedRows),
    Plain(StringViewArray),
}

/// Rows of one granule of a source.
pub struct TextPiece {
    pub rows: TextRows,
    pub nulls: Option<NullBuffer>,
    pub bounds: Option<TextBounds>,
}

impl TextPiece {
    pub fn plain(values: StringViewArray) -> Self {
        let bounds = TextBounds::of(&flat::as_bytes(&values));
        Self { nulls: values.nulls().cloned(), rows: TextRows::Plain(values), bounds }
    }

    fn len(&self) -> usize {
        match &self.rows {
            TextRows::Encoded(rows) => rows.len(),
            TextRows::Plain(rows) => rows.len(),
        }
    }
}

impl ColumnJob<'_> {
    /// The job's order counts through the pieces. A granule's bounds enclose those of the pieces that it draws on.
    pub fn carry_text(&self, pieces: &[TextPiece]) -> Result<EncodedColumn> {
        let mut starts = vec![0];
        pieces.iter().for_each(|piece| starts.push(starts[starts.len() - 1] + piece.len()));
        let (mut writer, mut summary) = (self.text_writer(), Summary::of_strings());
        for rows in self.granules() {
            let rows = rows?;
            let (mut nulls, mut with_values) = (0, vec![]);
            for run in rows.chunk_by(|a, b| a + 1 == *b) {
                let (mut at, end) = (run[0] as usize, run[0] as usize + run.len());
                while at < end {
                    let index = starts.partition_point(|&start| start <= at) - 1;
                    let (piece, first, len) = (&pieces[index], at - starts[index], end.min(starts[index + 1]) - at);
                    match &piece.rows {
                        TextRows::Encoded(rows) => writer.push_encoded(rows, first..first + len)?,
                        TextRows::Plain(rows) => writer.push(&rows.slice(first, len))?,
                    }
                    let absent = piece.nulls.as_ref().map_or(0, |nulls| nulls.slice(first, len).null_count());
                    with_values.extend((absent < len).then_some(index));
                    (nulls, at) = (nulls + absent, at + len);
                }
            }
            with_values.sort_unstable();
            with_values.dedup();
            let bounds = with_values.iter().filter_map(|&index| pieces[index].bounds.as_ref());
            summary.push_enclosed(TextBounds::enclosing(bounds), rows.len(), nulls);
        }
        self.finish_text(writer, summary, None)
    }
}

//! Text that has no dictionary is taken apart in the order in which it arrives, and only its codes are sorted.

use arrow::array::{Array, NullBufferBuilder, StringViewArray};
use arrow::buffer::NullBuffer;
use drumlin_text::{DraftedText, EncodedRows, TextDraft, TextWriter, Tokenizer};

use super::buffer::append_nulls;
use super::column::{ColumnJob, EncodedColumn};
use super::summary::TextBounds;
use crate::encoding::flat;
use crate::format::Summary;
use crate::rows::gather_nulls;
use crate::{Cancel, Result};

/// Values that arrive are bounded this many at a time.
const RUN_ROWS: usize = 1024;

pub enum TextPiece {
    Values(StringViewArray),
    /// Rows of one granule of a stored column, their NULLs, and the granule's bounds.
    Stored(EncodedRows, Option<NullBuffer>, TextBounds),
}

pub struct TextBuffer {
    draft: TextDraft,
    arrivals: Arrivals,
}

pub struct DraftedColumn {
    text: DraftedText,
    nulls: Option<NullBuffer>,
    runs: Vec<Run>,
}

struct Arrivals {
    nulls: NullBufferBuilder,
    runs: Vec<Run>,
}

/// Rows that arrived together.
struct Run {
    end: usize,
    bounds: Option<TextBounds>,
}

impl Arrivals {
    fn push_values(&mut self, values: &StringViewArray) {
        for start in (0..values.len()).step_by(RUN_ROWS) {
            let run = values.slice(start, RUN_ROWS.min(values.len() - start));
            self.push(run.len(), run.nulls(), TextBounds::of(&flat::as_bytes(&run)));
        }
    }

    fn push(&mut self, rows: usize, nulls: Option<&NullBuffer>, bounds: Option<TextBounds>) {
        append_nulls(&mut self.nulls, nulls, rows);
        let has_values = nulls.is_none_or(|nulls| nulls.null_count() < rows);
        self.runs.push(Run { end: self.nulls.len(), bounds: bounds.filter(|_| has_values) });
    }
}

impl TextBuffer {
    /// The `first` rows decide the column's form.
    pub fn new(first: Vec<TextPiece>, index: Option<&Tokenizer>, cancel: &Cancel) -> Result<Self> {
        let mut writer = TextWriter::new(index.cloned());
        let mut arrivals = Arrivals { nulls: NullBufferBuilder::new(0), runs: vec![] };
        for piece in first {
            match piece {
                TextPiece::Values(values) => {
                    arrivals.push_values(&values);
                    writer.push(values);
                }
                TextPiece::Stored(rows, nulls, bounds) => {
                    arrivals.push(rows.len(), nulls.as_ref(), Some(bounds));
                    writer.push_encoded(rows);
                }
            }
        }
        Ok(Self { draft: writer.into_draft(&|| cancel.check().is_err())?, arrivals })
    }

    pub fn push(&mut self, values: &StringViewArray) {
        self.arrivals.push_values(values);
        self.draft.push(values);
    }

    pub fn bytes(&self) -> usize {
        self.draft.memory_bytes()
    }

    pub fn finish(self) -> Result<DraftedColumn> {
        let Arrivals { mut nulls, runs } = self.arrivals;
        Ok(DraftedColumn { text: self.draft.close()?, nulls: nulls.finish(), runs })
    }
}

impl ColumnJob<'_> {
    /// A granule's bounds enclose those of the runs that it draws on.
    pub fn drafted_text(&self, column: &DraftedColumn) -> Result<EncodedColumn> {
        let (runs, mut summary) = (&column.runs, Summary::of_strings());
        let (mut used, mut last_granule) = (vec![], vec![usize::MAX; runs.len()]);
        for (granule, rows) in self.granules().enumerate() {
            let (rows, mut current) = (rows?, 0..0);
            for row in rows.iter().map(|&row| row as usize) {
                if !current.contains(&row) {
                    let run = runs.partition_point(|run| run.end <= row);
                    current = run.checked_sub(1).map_or(0, |previous| runs[previous].end)..runs[run].end;
                    if std::mem::replace(&mut last_granule[run], granule) != granule {
                        used.extend(runs[run].bounds.as_ref());
                    }
                }
            }
            let nulls = gather_nulls(column.nulls.as_ref(), rows).map_or(0, |nulls| nulls.null_count());
            summary.push_enclosed(TextBounds::enclosing(used.drain(..)), rows.len(), nulls);
        }
        self.finish_text(&column.text, self.order, summary, None)
    }
}

//! Gathers rows, as values or as they are stored, until there are enough to choose a form.

use std::ops::Range;

use arrow::array::{Array, StringViewArray};

use super::batch::Batch;
use super::carry::Sources;
use super::{TextBlocks, TextDraft};
use crate::column::rows::PAGE_ROWS;
use crate::{EncodedRows, Error, Result, Tokenizer};

/// The form is chosen on about this many rows, in runs spread over the inputs, or on this many bytes.
const SAMPLE_ROWS: usize = 16 * 1024;
const SAMPLE_RUN_ROWS: usize = 256;
const SAMPLE_BYTES_MAX: usize = 1 << 20;

/// Writes one text column of one segment. It holds its inputs until it is finished, or turned into a draft.
pub struct TextWriter {
    index: Option<Tokenizer>,
    inputs: Vec<Input>,
    sources: Sources,
    rows: usize,
    text_bytes: usize,
}

enum Input {
    Values(Box<StringViewArray>),
    Stored { source: usize, rows: Range<usize> },
}

impl Input {
    fn len(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Stored { rows, .. } => rows.len(),
        }
    }
}

impl TextWriter {
    pub fn new(index: Option<Tokenizer>) -> Self {
        Self { index, inputs: Vec::new(), sources: Sources::default(), rows: 0, text_bytes: 0 }
    }

    pub fn push(&mut self, values: &StringViewArray) -> Result<()> {
        self.text_bytes += values.total_buffer_bytes_used();
        self.push_input(Input::Values(Box::new(values.clone())))
    }

    /// Adds the rows `range` of `rows`. If they are in the form that this column gets, only their codes are mapped.
    pub fn push_encoded(&mut self, rows: &EncodedRows, range: Range<usize>) -> Result<()> {
        let source = self.sources.number_of(&rows.column)?;
        rows.rows[range].chunk_by(|row, next| row + 1 == *next).try_for_each(|run| {
            self.push_input(Input::Stored { source, rows: run[0] as usize..run[0] as usize + run.len() })
        })
    }

    /// Writes the rows in the order in which they came, as [`DraftedText::write`](super::DraftedText::write) does.
    pub fn finish(self, granule_rows: usize, is_canceled: &dyn Fn() -> bool) -> Result<TextBlocks> {
        let order: Vec<u32> = (0..self.rows as u32).collect();
        self.into_draft(is_canceled)?.close()?.write(&order, granule_rows, is_canceled)
    }

    /// Chooses the form by the rows so far.
    pub fn into_draft(mut self, is_canceled: &dyn Fn() -> bool) -> Result<TextDraft> {
        let mut text = TextDraft::new(&self.sample()?, self.index);
        let (sources, mut unchecked_rows, mut scratch) = (&mut self.sources, 0, Vec::new());
        for input in self.inputs {
            unchecked_rows += input.len();
            if unchecked_rows >= PAGE_ROWS && is_canceled() {
                return Err(Error::Canceled);
            }
            unchecked_rows %= PAGE_ROWS;
            match input {
                Input::Values(values) => text.push(&values),
                Input::Stored { source, rows } if sources.cursor(source).column.form() == text.draft.form => {
                    text.flush();
                    sources.copy_facts(source, rows.clone(), &mut text.facts)?;
                    sources.copy_codes(source, rows, &mut text.draft)?;
                }
                Input::Stored { source, rows } => {
                    text.facts.push_nulls(sources.nulls(source, rows.clone()).as_ref(), rows.len());
                    for row in rows {
                        text.push_value(sources.cursor(source).value(row, &mut scratch)?);
                    }
                }
            }
        }
        text.flush();
        sources.settle(&mut text.draft);
        if text.draft.is_sound() { Ok(text) } else { Err(Error::Corrupt("templates and variables do not agree")) }
    }

    fn push_input(&mut self, input: Input) -> Result<()> {
        self.rows += input.len();
        self.inputs.push(input);
        u32::try_from(self.rows).map(drop).map_err(|_| Error::TooLarge("a segment"))
    }

    fn sample(&mut self) -> Result<Batch> {
        let period = SAMPLE_RUN_ROWS * self.rows.div_ceil(SAMPLE_ROWS).max(self.text_bytes.div_ceil(SAMPLE_BYTES_MAX));
        let (mut sample, mut first_row, mut scratch) = (Batch::default(), 0, Vec::new());
        for input in &self.inputs {
            let mut row = 0;
            while row < input.len() && sample.text.len() < 2 * SAMPLE_BYTES_MAX {
                let phase = (first_row + row) % period;
                if phase >= SAMPLE_RUN_ROWS {
                    row += period - phase;
                    continue;
                }
                let value = match input {
                    Input::Values(values) if values.is_null(row) => &[],
                    Input::Values(values) => values.value(row).as_bytes(),
                    Input::Stored { source, rows } => {
                        self.sources.cursor(*source).value(rows.start + row, &mut scratch)?
                    }
                };
                sample.push(&value[..value.len().min(SAMPLE_BYTES_MAX)]);
                row += 1;
            }
            first_row += input.len();
        }
        Ok(sample)
    }
}

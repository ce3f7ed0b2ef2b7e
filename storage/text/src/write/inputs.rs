//! Gathers rows, as values or as they are stored, until there are enough to choose a form.

use arrow::array::{Array, StringViewArray};

use super::TextDraft;
use super::batch::Batch;
use super::carry::Carrier;
use crate::{EncodedRows, Error, Result, Tokenizer};

/// The form is chosen on about this many rows, in runs spread over the inputs, or on this many bytes.
const SAMPLE_ROWS: usize = 16 * 1024;
const SAMPLE_RUN_ROWS: usize = 256;
const SAMPLE_BYTES_MAX: usize = 1 << 20;

/// Starts one text column of one segment. It holds its inputs until it is turned into a draft.
pub struct TextWriter {
    index: Option<Tokenizer>,
    inputs: Vec<Input>,
}

enum Input {
    Values(StringViewArray),
    Stored(EncodedRows),
}

impl Input {
    fn len(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Stored(rows) => rows.len(),
        }
    }

    fn text_bytes(&self) -> usize {
        if let Self::Values(values) = self { values.total_buffer_bytes_used() } else { 0 }
    }
}

impl TextWriter {
    pub fn new(index: Option<Tokenizer>) -> Self {
        Self { index, inputs: Vec::new() }
    }

    pub fn push(&mut self, values: StringViewArray) {
        self.inputs.push(Input::Values(values));
    }

    /// If the rows are in the form that this column gets, only their codes are mapped. That is fastest when the rows
    /// of each stored column come together.
    pub fn push_encoded(&mut self, rows: EncodedRows) {
        self.inputs.push(Input::Stored(rows));
    }

    /// Chooses the form by the rows so far. It asks `is_canceled` before each input.
    pub fn into_draft(self, is_canceled: &dyn Fn() -> bool) -> Result<TextDraft> {
        let (mut text, mut open) = (TextDraft::new(&self.sample()?, self.index), None);
        for input in self.inputs {
            match input {
                _ if is_canceled() => return Err(Error::Canceled),
                Input::Values(values) => text.push(&values),
                Input::Stored(EncodedRows { column, rows }) => {
                    for run in rows.chunk_by(|row, next| row + 1 == *next) {
                        let first = run[0] as usize;
                        Carrier::of(&mut open, &column).carry(first..first + run.len(), &mut text)?;
                    }
                }
            }
        }
        text.flush();
        if text.draft.is_sound() { Ok(text) } else { Err(Error::Corrupt("templates and variables do not agree")) }
    }

    fn sample(&self) -> Result<Batch> {
        let total = |measure: fn(&Input) -> usize| self.inputs.iter().map(measure).sum::<usize>();
        let share = total(Input::len).div_ceil(SAMPLE_ROWS).max(total(Input::text_bytes).div_ceil(SAMPLE_BYTES_MAX));
        let (mut sample, mut first_row, mut scratch, mut open) = (Batch::default(), 0, Vec::new(), None);
        for input in &self.inputs {
            let mut row = 0;
            while row < input.len() && sample.text.len() < 2 * SAMPLE_BYTES_MAX {
                let phase = (first_row + row) % (share * SAMPLE_RUN_ROWS);
                if phase >= SAMPLE_RUN_ROWS {
                    row += share * SAMPLE_RUN_ROWS - phase;
                    continue;
                }
                let value: &[u8] = match input {
                    Input::Values(values) if values.is_null(row) => &[],
                    Input::Values(values) => values.value(row).as_bytes(),
                    Input::Stored(EncodedRows { column, rows }) => {
                        Carrier::of(&mut open, column).cursor.value(rows[row] as usize, &mut scratch)?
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

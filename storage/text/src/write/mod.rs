//! Writing a column: choose the form on a sample, draft it in memory, and write the blocks.

mod batch;
mod carry;
mod draft;
mod generalize;
mod interner;
mod postings;
mod prose;
mod split;

use std::ops::Range;

use arrow::array::{Array, StringViewArray};

use self::batch::Batch;
use self::carry::Sources;
use self::draft::{Draft, SYMBOLS};
use self::generalize::generalize;
use self::interner::Interner;
use self::prose::Vocabulary;
use crate::bits::count_bytes;
use crate::column::codec::BlockWriter;
use crate::column::dictionary::DictionaryLayout;
use crate::column::index::granules_per_zone;
use crate::column::prose::ProseLayout;
use crate::column::rows::{CodeLayout, PAGE_ROWS, RowFacts, RowLayout};
use crate::column::{Form, Header, KINDS, TEMPLATES};
use crate::{EncodedRows, Error, Result, Tokenizer};

/// The form is chosen on about this many rows, in runs spread over the segment, or on this many bytes.
const SAMPLE_ROWS: usize = 16 * 1024;
const SAMPLE_RUN_ROWS: usize = 256;
const SAMPLE_BYTES_MAX: usize = 4 << 20;

/// A form must bring the sample down to this share of its weight in a form that is faster to search or to read.
const WEIGHT_PERCENT_MAX: usize = 85;

/// Writes one text column of one segment. It holds its inputs until [`finish`](Self::finish), which does the work.
pub struct TextWriter {
    granule_rows: usize,
    index: Option<Tokenizer>,
    inputs: Vec<Input>,
    sources: Sources,
    rows: usize,
    text_bytes: usize,
}

/// The stored form of a column. Block `i` must come back from [`BlockSource`](crate::BlockSource) as number `i`.
pub struct TextBlocks {
    pub blocks: Vec<Vec<u8>>,
    /// How much of the blocks is the text index.
    pub index_bytes: usize,
}

enum Input {
    Values(Box<StringViewArray>),
    Stored { source: usize, rows: Range<usize> },
}

impl TextWriter {
    /// Every granule but the last has `granule_rows` rows.
    pub fn new(granule_rows: usize, index: Option<Tokenizer>) -> Self {
        let granule_rows = granule_rows.clamp(1, u32::MAX as usize);
        Self { granule_rows, index, inputs: Vec::new(), sources: Sources::default(), rows: 0, text_bytes: 0 }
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

    /// Asks `is_canceled` every millisecond or so.
    pub fn finish(mut self, is_canceled: &dyn Fn() -> bool) -> Result<TextBlocks> {
        let check = || if is_canceled() { Err(Error::Canceled) } else { Ok(()) };
        let form = self.choose_form()?;
        let (draft, facts) = self.draft(form, &check)?;
        let mut draft = generalize(draft);
        draft.entries.iter_mut().for_each(Interner::close);
        check()?;
        self.write_blocks(draft, facts, &check)
    }

    fn push_input(&mut self, input: Input) -> Result<()> {
        self.rows += input.len();
        self.inputs.push(input);
        u32::try_from(self.rows).map(drop).map_err(|_| Error::TooLarge("a segment"))
    }

    fn choose_form(&mut self) -> Result<Form> {
        // The tokens of other tokenizers could straddle two entries.
        if self.index.as_ref().is_some_and(|tokenizer| *tokenizer != Tokenizer::SplitByNonAlpha) {
            return Ok(Form::Plain);
        }
        let (sample, is_indexed) = (self.sample()?, self.index.is_some());
        let weigh = |form| {
            let mut draft = Draft::new(form);
            draft.push_values(&sample);
            (form, generalize(draft).weight(is_indexed))
        };
        // Prose saves the room of postings, and without an index there are none.
        let others = [Form::Templates].into_iter().chain(is_indexed.then_some(Form::Prose)).map(weigh);
        let better = |best: (Form, usize), other: (Form, usize)| {
            if other.1 * 100 < best.1 * WEIGHT_PERCENT_MAX { other } else { best }
        };
        Ok(others.fold(weigh(Form::Plain), better).0)
    }

    fn sample(&mut self) -> Result<Batch> {
        let period = SAMPLE_RUN_ROWS * self.rows.div_ceil(SAMPLE_ROWS).max(self.text_bytes.div_ceil(SAMPLE_BYTES_MAX));
        let (mut sample, mut first_row, mut scratch) = (Batch::default(), 0, Vec::new());
        for input in &self.inputs {
            let mut row = 0;
            while row < input.len() && sample.text.len() < SAMPLE_BYTES_MAX {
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

    /// A NULL is drafted as an empty value.
    fn draft(&mut self, form: Form, check: &dyn Fn() -> Result<()>) -> Result<(Draft, RowFacts)> {
        let (mut draft, mut facts, mut sources) =
            (Draft::new(form), RowFacts::new(), std::mem::take(&mut self.sources));
        if form == Form::Plain {
            draft.entries[TEMPLATES].reserve_text(self.text_bytes);
        }
        let (mut batch, mut scratch, mut unchecked_rows) = (Batch::default(), Vec::new(), 0);
        let flush = |batch: &mut Batch, sources: &mut Sources, draft: &mut Draft, facts: &mut RowFacts| {
            sources.settle(draft);
            draft.push_values(batch);
            measure(batch, facts);
            batch.clear();
            check()
        };
        for input in std::mem::take(&mut self.inputs) {
            match input {
                Input::Values(values) => {
                    facts.push_nulls(values.nulls(), values.len());
                    for value in values.iter() {
                        batch.push(value.unwrap_or_default().as_bytes());
                        if batch.is_full() {
                            flush(&mut batch, &mut sources, &mut draft, &mut facts)?;
                        }
                    }
                }
                Input::Stored { source, rows } if sources.cursor(source).column.form() == form => {
                    unchecked_rows += rows.len();
                    if !batch.spans.is_empty() || unchecked_rows > PAGE_ROWS {
                        flush(&mut batch, &mut sources, &mut draft, &mut facts)?;
                        unchecked_rows = 0;
                    }
                    sources.copy_facts(source, rows.clone(), &mut facts)?;
                    sources.copy_codes(source, rows, &mut draft)?;
                }
                Input::Stored { source, rows } => {
                    facts.push_nulls(sources.nulls(source, rows.clone()).as_ref(), rows.len());
                    for row in rows {
                        batch.push(sources.cursor(source).value(row, &mut scratch)?);
                        if batch.is_full() {
                            flush(&mut batch, &mut sources, &mut draft, &mut facts)?;
                        }
                    }
                }
            }
        }
        flush(&mut batch, &mut sources, &mut draft, &mut facts)?;
        match (0..KINDS).all(|kind| draft.code_counts(kind, PAGE_ROWS).iter().sum::<usize>() == draft.codes[kind].len())
        {
            true => Ok((draft, facts)),
            false => Err(Error::Corrupt("templates and variables do not agree")),
        }
    }

    fn write_blocks(self, draft: Draft, facts: RowFacts, check: &dyn Fn() -> Result<()>) -> Result<TextBlocks> {
        let mut out = BlockWriter::new(check)?;
        let zone_rows = self.granule_rows * granules_per_zone(self.rows, self.granule_rows);
        let mut zones = self.index.as_ref().map(|_| postings::zones_of_entries(&draft, zone_rows));
        let (codes, entries) = if draft.form == Form::Prose {
            let vocabulary = Vocabulary::of(&draft);
            zones = zones.map(|zones| {
                let zones_of = |codes: &Vec<u32>| codes.iter().map(|&code| zones[SYMBOLS][code as usize]).collect();
                vocabulary.members.each_ref().map(zones_of)
            });
            let layout =
                ProseLayout::write(&mut out, &draft.symbol_counts, &draft.codes[SYMBOLS], &vocabulary.symbols)?;
            (CodeLayout::Prose(layout), vocabulary.entries(&draft))
        } else {
            let shapes = (draft.form == Form::Templates).then_some(&draft.shapes[..]);
            let counts = |kind| draft.code_counts(kind, PAGE_ROWS);
            (CodeLayout::write(&mut out, &draft.codes, shapes, counts)?, draft.entries)
        };
        drop(draft.codes);
        let rows = RowLayout::write(&mut out, codes, facts)?;
        let [first, second, third] = entries.each_ref().map(|entries| {
            let total_bytes = entries.text().len() + entries.len();
            DictionaryLayout::write(&mut out, entries.len(), total_bytes, false, |code| entries.get(code as u32))
        });
        let dictionaries = [first?, second?, third?];
        let first_index_block = out.block_number() as usize;
        let index = self.index.zip(zones);
        let index = index.map(|(tokenizer, zones)| postings::write_index(&mut out, &entries, zones, tokenizer));
        let header = Header { granule_rows: self.granule_rows as u32, rows, dictionaries, index: index.transpose()? };
        let blocks = out.finish(header.encode()?);
        Ok(TextBlocks { index_bytes: blocks[first_index_block..].iter().map(Vec::len).sum(), blocks })
    }
}

impl Input {
    fn len(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Stored { rows, .. } => rows.len(),
        }
    }
}

fn measure(values: &Batch, facts: &mut RowFacts) {
    let continuations = |text: &[u8]| count_bytes(text, |byte| byte & 0xC0 == 0x80);
    let is_ascii = continuations(&values.text) == 0;
    for span in &values.spans {
        let chars = span.len() - if is_ascii { 0 } else { continuations(&values.text[span.clone()]) };
        facts.push_lengths(span.len() as u32, chars as u32);
    }
}

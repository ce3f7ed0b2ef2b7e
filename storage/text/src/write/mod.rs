//! Writing a column: choose the form on a sample, draft it in memory, and write the blocks.

mod draft;
mod generalize;
mod interner;
mod postings;
mod split;

use std::ops::Range;

use arrow::array::{Array, NullBufferBuilder, StringViewArray};
use arrow::buffer::NullBuffer;
use foldhash::HashMap;

use self::draft::{Draft, UNMAPPED};
use crate::column::codec::BlockWriter;
use crate::column::cursor::Cursor;
use crate::column::dictionary::DictionaryLayout;
use crate::column::rows::{RowData, RowLayout};
use crate::column::{Column, Header, KINDS, TEMPLATES};
use crate::tokenizer::FIRST_MARKER;
use crate::{EncodedRows, Error, Result, Tokenizer};

/// The form is chosen on about this many rows, in runs spread over the segment.
const SAMPLE_ROWS: usize = 16 * 1024;
const SAMPLE_RUN_ROWS: usize = 256;

/// Templates must bring the sample down to this share of its plain weight, since plain text is faster to read.
const TEMPLATE_WEIGHT_PERCENT_MAX: usize = 85;

/// A draft takes about this much for each row, besides its text.
const DRAFT_BYTES_PER_ROW: usize = 64;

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
    Values(StringViewArray),
    Encoded(EncodedRows, Range<usize>),
}

impl TextWriter {
    /// Every granule but the last has `granule_rows` rows.
    pub fn new(granule_rows: usize, index: Option<Tokenizer>) -> Self {
        let granule_rows = granule_rows.clamp(1, u32::MAX as usize);
        Self { granule_rows, index, inputs: Vec::new(), sources: Sources::default(), rows: 0, text_bytes: 0 }
    }

    pub fn push(&mut self, values: &StringViewArray) -> Result<()> {
        self.text_bytes += values.total_buffer_bytes_used();
        self.push_input(Input::Values(values.clone()))
    }

    /// Adds the rows `range` of `rows`. If they are in the form that this column gets, only their codes are mapped.
    pub fn push_encoded(&mut self, rows: &EncodedRows, range: Range<usize>) -> Result<()> {
        self.push_input(Input::Encoded(rows.clone(), range))
    }

    /// An estimate of the most memory that [`finish`](Self::finish) needs.
    pub fn memory_bytes(&self) -> usize {
        self.text_bytes + DRAFT_BYTES_PER_ROW * self.rows
    }

    pub fn finish(mut self) -> Result<TextBlocks> {
        let mut draft = Draft::new(self.is_best_plain()?);
        if draft.is_plain {
            draft.entries[TEMPLATES].reserve_text(self.text_bytes);
        }
        let mut nulls = NullBufferBuilder::new(self.rows);
        for input in self.inputs {
            input.append_to(&mut draft, &mut nulls, &mut self.sources)?;
        }
        drop(self.sources);
        write_blocks(&generalize::generalize(draft), nulls.finish(), self.granule_rows, self.index)
    }

    fn push_input(&mut self, input: Input) -> Result<()> {
        self.rows += input.len();
        self.inputs.push(input);
        u32::try_from(self.rows).map(drop).map_err(|_| Error::TooLarge("a segment"))
    }

    fn is_best_plain(&mut self) -> Result<bool> {
        // The tokens of other tokenizers could straddle a slot.
        if self.index.as_ref().is_some_and(|tokenizer| *tokenizer != Tokenizer::SplitByNonAlpha) {
            return Ok(true);
        }
        let (mut plain, mut templated) = (Draft::new(true), Draft::new(false));
        let period = SAMPLE_RUN_ROWS * self.rows.div_ceil(SAMPLE_ROWS);
        let (mut first_row, mut scratch) = (0, Vec::new());
        for input in &self.inputs {
            for row in (0..input.len()).filter(|row| (first_row + row) % period < SAMPLE_RUN_ROWS) {
                let value = match input {
                    Input::Values(values) if values.is_null(row) => &[],
                    Input::Values(values) => values.value(row).as_bytes(),
                    Input::Encoded(encoded, range) => {
                        let cursor = &mut self.sources.of(&encoded.column)?.cursor;
                        cursor.value(encoded.rows[range.start + row] as usize, &mut scratch)?
                    }
                };
                plain.push_entry(TEMPLATES, value);
            }
            first_row += input.len();
        }
        templated.push_values(plain.codes[TEMPLATES].iter().map(|&code| plain.entries[TEMPLATES].get(code)));
        Ok(generalize::generalize(templated).weight() * 100 >= plain.weight() * TEMPLATE_WEIGHT_PERCENT_MAX)
    }
}

impl Input {
    fn len(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Encoded(_, range) => range.len(),
        }
    }

    /// A NULL is drafted as an empty value.
    fn append_to(self, draft: &mut Draft, nulls: &mut NullBufferBuilder, sources: &mut Sources) -> Result<()> {
        match self {
            Self::Values(values) => {
                draft.push_values(values.iter().map(|value| value.unwrap_or_default().as_bytes()));
                match values.nulls() {
                    Some(own) => nulls.append_buffer(own),
                    None => nulls.append_n_non_nulls(values.len()),
                }
                Ok(())
            }
            Self::Encoded(encoded, range) => sources.of(&encoded.column)?.copy(&encoded.rows[range], draft, nulls),
        }
    }
}

/// The columns that a merge reads from.
#[derive(Default)]
struct Sources(HashMap<usize, Source>);

struct Source {
    cursor: Cursor,
    nulls: Option<NullBuffer>,
    /// The code in the draft of each of the source's entries.
    mapped: [Vec<u32>; KINDS],
}

impl Sources {
    fn of(&mut self, column: &Column) -> Result<&mut Source> {
        use std::collections::hash_map::Entry;
        Ok(match self.0.entry(column.identity()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(absent) => absent.insert(Source {
                cursor: Cursor::new(column),
                nulls: column.nulls(0..column.row_count())?,
                mapped: column.header.dictionaries.each_ref().map(|layout| vec![UNMAPPED; layout.entries as usize]),
            }),
        })
    }
}

impl Source {
    fn copy(&mut self, rows: &[u32], draft: &mut Draft, nulls: &mut NullBufferBuilder) -> Result<()> {
        let rows = rows.iter().map(|&row| row as usize);
        rows.clone().for_each(|row| nulls.append(self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))));
        if self.cursor.column.is_plain() != draft.is_plain {
            let (mut text, mut starts) = (Vec::new(), vec![0]);
            for row in rows {
                self.cursor.append(row, &mut text)?;
                starts.push(text.len());
            }
            draft.push_values(starts.windows(2).map(|bounds| &text[bounds[0]..bounds[1]]));
            return Ok(());
        }
        for row in rows {
            self.cursor.for_each_code(row, |entries, kind, code| {
                let mapped = &mut self.mapped[kind][code as usize];
                draft.push_mapped(kind, mapped, || entries.get(code))?;
                Ok(if kind == TEMPLATES { draft.shape(*mapped) } else { [0; KINDS] })
            })?;
        }
        Ok(())
    }
}

fn write_blocks(
    draft: &Draft,
    nulls: Option<NullBuffer>,
    granule_rows: usize,
    index: Option<Tokenizer>,
) -> Result<TextBlocks> {
    let mut out = BlockWriter::new()?;
    let byte_lengths = draft.sum_by_row(|entry| count_bytes(entry, |byte| byte < FIRST_MARKER));
    let is_continuation = |byte: u8| byte & 0xC0 == 0x80;
    let char_lengths = (draft.entries.iter().any(|entries| count_bytes(entries.text(), is_continuation) > 0))
        .then(|| draft.sum_by_row(|entry| count_bytes(entry, |byte| byte < FIRST_MARKER && byte & 0xC0 != 0x80)));
    let data = RowData {
        codes: &draft.codes,
        shapes: (!draft.is_plain).then_some(&draft.shapes),
        byte_lengths: &byte_lengths,
        char_lengths: char_lengths.as_deref(),
        nulls: nulls.as_ref(),
    };
    let rows = RowLayout::write(&mut out, &data)?;
    let [templates, words, numbers] = draft.entries.each_ref().map(|entries| {
        let total_bytes = entries.text().len() + entries.len();
        DictionaryLayout::write(&mut out, entries.len(), total_bytes, false, |code| entries.get(code as u32))
    });
    let dictionaries = [templates?, words?, numbers?];
    let first_index_block = out.block_number() as usize;
    let index = index.map(|tokenizer| postings::write_index(&mut out, draft, tokenizer, granule_rows)).transpose()?;
    let blocks = out.finish(Header { granule_rows: granule_rows as u32, rows, dictionaries, index }.encode()?);
    Ok(TextBlocks { index_bytes: blocks[first_index_block..].iter().map(Vec::len).sum(), blocks })
}

#[inline]
fn count_bytes(text: &[u8], test: impl Fn(u8) -> bool + Copy) -> usize {
    // Counting in a byte lets the compiler use its widest vectors.
    text.chunks(128).map(|chunk| usize::from(chunk.iter().map(|&byte| u8::from(test(byte))).sum::<u8>())).sum()
}

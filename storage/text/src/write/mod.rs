//! Writing a column: choose the form on a sample, draft it in memory, arrange the rows, and write the blocks.

mod arrange;
mod batch;
mod carry;
mod draft;
mod generalize;
mod inputs;
mod interner;
mod postings;
mod split;

use arrow::array::{Array, StringViewArray};

use self::arrange::Arranger;
use self::batch::Batch;
use self::draft::Draft;
use self::generalize::generalize;
pub use self::inputs::TextWriter;
use self::interner::Interner;
use crate::bits::count_bytes;
use crate::column::codec::BlockWriter;
use crate::column::dictionary::DictionaryLayout;
use crate::column::index::granules_per_zone;
use crate::column::rows::{CodeLayout, RowFacts, RowLayout};
use crate::column::{Form, Header, Kind, TEMPLATES, WORDS};
use crate::{Error, Result, Tokenizer};

/// A form must bring the sample down to this share of its weight in a form that is faster to search or to read.
const WEIGHT_PERCENT_MAX: usize = 85;

/// Takes values apart as they arrive, so that a load need not hold their text until it knows their order.
pub struct TextDraft {
    draft: Draft,
    facts: RowFacts,
    index: Option<Tokenizer>,
    /// Values that are not in the draft yet.
    batch: Batch,
}

/// The rows of a [`TextDraft`], from which any number of columns can be written.
pub struct DraftedText {
    arranger: Arranger,
    facts: RowFacts,
    index: Option<Tokenizer>,
}

/// The stored form of a column. Block `i` must come back from [`BlockSource`](crate::BlockSource) as number `i`.
pub struct TextBlocks {
    pub blocks: Vec<Vec<u8>>,
    /// How much of the blocks is the text index.
    pub index_bytes: usize,
}

impl TextDraft {
    fn new(sample: &Batch, index: Option<Tokenizer>) -> Self {
        let draft = Draft::new(choose_form(sample, index.as_ref()));
        Self { draft, facts: RowFacts::new(), index, batch: Batch::default() }
    }

    /// A NULL is drafted as an empty value.
    pub fn push(&mut self, values: &StringViewArray) {
        self.facts.push_nulls(values.nulls(), values.len());
        values.iter().for_each(|value| self.push_value(value.unwrap_or_default().as_bytes()));
        self.flush();
    }

    /// What it holds, and an estimate of what building its index will take.
    pub fn memory_bytes(&self) -> usize {
        // A posting takes eight bytes, and each byte of text starts an n-gram.
        let index_bytes_per_byte = match self.index {
            Some(Tokenizer::Ngrams(_)) => 8,
            Some(_) => 2,
            None => 0,
        };
        let text_bytes: usize = self.draft.entries.iter().map(|entries| entries.text().len()).sum();
        self.draft.memory_bytes() + self.facts.memory_bytes() + index_bytes_per_byte * text_bytes
    }

    pub fn close(mut self) -> Result<DraftedText> {
        generalize(&mut self.draft);
        self.draft.entries.iter_mut().for_each(Interner::close);
        Ok(DraftedText { arranger: Arranger::new(self.draft)?, facts: self.facts, index: self.index })
    }

    #[inline]
    fn push_value(&mut self, value: &[u8]) {
        self.batch.push(value);
        if self.batch.is_full() {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.batch.spans.is_empty() {
            return;
        }
        self.draft.push_values(&self.batch);
        let continuations = |text: &[u8]| count_bytes(text, |byte| byte & 0xC0 == 0x80);
        let is_ascii = continuations(&self.batch.text) == 0;
        for span in &self.batch.spans {
            let chars = span.len() - if is_ascii { 0 } else { continuations(&self.batch.text[span.clone()]) };
            self.facts.push_lengths(span.len() as u32, chars as u32);
        }
        self.batch.clear();
    }
}

impl DraftedText {
    /// The column of the rows `order`. Every granule but the last has `granule_rows` rows. It asks `is_canceled`
    /// every few milliseconds.
    pub fn write(&self, order: &[u32], granule_rows: usize, is_canceled: &dyn Fn() -> bool) -> Result<TextBlocks> {
        let check = || if is_canceled() { Err(Error::Canceled) } else { Ok(()) };
        let (mut out, granule_rows) = (BlockWriter::new(&check)?, granule_rows.clamp(1, u32::MAX as usize));
        let zone_rows = granule_rows * granules_per_zone(order.len(), granule_rows);
        let (codes, lists) = self.arranger.write(&mut out, order, zone_rows)?;
        let rows = RowLayout::write(&mut out, codes, &self.facts, order)?;
        let [first, second, third] = lists.each_ref().map(|list| {
            let entry = |code: usize| list.interner.get(list.members[code].code);
            let total_bytes = (0..list.members.len()).map(|code| entry(code).len() + 1).sum();
            DictionaryLayout::write(&mut out, list.members.len(), total_bytes, false, entry)
        });
        let dictionaries = [first?, second?, third?];
        let first_index_block = out.block_number() as usize;
        let mut write_uses = |kind: Kind| self.arranger.write_uses(&mut out, kind, order, &lists[kind].members);
        let has_uses = self.index.is_some() && matches!(rows.codes, CodeLayout::Templates { .. });
        let uses = if has_uses { Some([write_uses(TEMPLATES)?, write_uses(WORDS)?]) } else { None };
        let index = self.index.clone().map(|tokenizer| match rows.codes {
            CodeLayout::Prose(_) => postings::write_symbol_index(&mut out, lists),
            _ => postings::write_index(&mut out, lists, tokenizer),
        });
        let header = Header { granule_rows: granule_rows as u32, rows, dictionaries, index: index.transpose()?, uses };
        let blocks = out.finish(header.encode()?);
        Ok(TextBlocks { index_bytes: blocks[first_index_block..].iter().map(Vec::len).sum(), blocks })
    }
}

fn choose_form(sample: &Batch, index: Option<&Tokenizer>) -> Form {
    // The tokens of other tokenizers could straddle two entries.
    if index.is_some_and(|tokenizer| *tokenizer != Tokenizer::SplitByNonAlpha) {
        return Form::Plain;
    }
    let weigh = |form| {
        let mut draft = Draft::new(form);
        draft.push_values(sample);
        generalize(&mut draft);
        (form, draft.weight(index.is_some()))
    };
    // Prose saves the room of postings, and without an index there are none.
    let others = [Form::Templates].into_iter().chain(index.map(|_| Form::Prose)).map(weigh);
    let better = |best: (Form, usize), other: (Form, usize)| {
        if other.1 * 100 < best.1 * WEIGHT_PERCENT_MAX { other } else { best }
    };
    others.fold(weigh(Form::Plain), better).0
}

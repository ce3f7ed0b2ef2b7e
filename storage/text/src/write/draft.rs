//! A column in memory, before it is written.

use super::batch::Batch;
use super::interner::Interner;
use super::split::Pieces;
use crate::column::rows::Shape;
use crate::column::{Form, KINDS, Kind, NUMBER_SLOT, NUMBERS, TEMPLATES, WORD_SLOT, WORDS, kind_of_slot};

/// Until prose is written, all of its symbols are of this kind.
pub(super) const SYMBOLS: Kind = 0;

pub(super) struct Draft {
    pub form: Form,
    pub entries: [Interner; KINDS],
    pub codes: [Vec<u32>; KINDS],
    /// For each template. Empty in the other forms.
    pub shapes: Vec<Shape>,
    /// For each row of prose.
    pub symbol_counts: Vec<u32>,
    pieces: Pieces,
}

impl Draft {
    pub fn new(form: Form) -> Self {
        let (entries, codes, pieces) = Default::default();
        Self { form, entries, codes, shapes: Vec::new(), symbol_counts: Vec::new(), pieces }
    }

    pub fn push_values(&mut self, values: &Batch) {
        match self.form {
            Form::Plain => self.entries[TEMPLATES].intern_all(&values.text, &values.spans, &mut self.codes[TEMPLATES]),
            Form::Prose => {
                let spans = self.pieces.find_symbols(values, &mut self.symbol_counts);
                self.entries[SYMBOLS].intern_all(&values.text, spans, &mut self.codes[SYMBOLS]);
            }
            Form::Templates => {
                self.pieces.find_variables(values);
                for (kind, text) in
                    [(TEMPLATES, &self.pieces.templates), (WORDS, &values.text), (NUMBERS, &values.text)]
                {
                    self.entries[kind].intern_all(text, &self.pieces.spans[kind], &mut self.codes[kind]);
                }
                self.add_shapes();
            }
        }
    }

    /// Appends the code of `entry` to its stream, and returns it.
    pub fn push_entry(&mut self, kind: Kind, entry: &[u8]) -> u32 {
        let code = self.entries[kind].intern(entry);
        self.codes[kind].push(code);
        self.add_shapes();
        code
    }

    /// Must follow the addition of templates.
    #[inline]
    pub fn add_shapes(&mut self) {
        while self.form == Form::Templates && self.shapes.len() < self.entries[TEMPLATES].len() {
            let (template, mut shape) = (self.entries[TEMPLATES].get(self.shapes.len() as u32), [1, 0, 0]);
            memchr::memchr2_iter(WORD_SLOT, NUMBER_SLOT, template)
                .for_each(|at| shape[kind_of_slot(template[at])] += 1);
            self.shapes.push(shape);
        }
    }

    /// How many codes of `kind` each run of `rows` rows has.
    pub fn code_counts(&self, kind: Kind, rows: usize) -> Vec<usize> {
        let templates = self.codes[TEMPLATES].chunks(rows);
        match (self.form, kind) {
            (Form::Prose, SYMBOLS) => {
                self.symbol_counts.chunks(rows).map(|counts| counts.iter().map(|&count| count as usize).sum()).collect()
            }
            (_, TEMPLATES) => templates.map(<[u32]>::len).collect(),
            (Form::Templates, _) => {
                let slots: Vec<u32> = self.shapes.iter().map(|shape| shape[kind]).collect();
                templates.map(|codes| codes.iter().map(|&code| slots[code as usize] as usize).sum()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// A rough measure of the stored size, to compare forms of the same values.
    pub fn weight(&self, is_indexed: bool) -> usize {
        // Compressed, a code takes about the room of four bytes of text, and postings that of the text they index.
        let text_weight = 1 + usize::from(is_indexed);
        (0..KINDS).map(|kind| text_weight * self.entries[kind].text().len() + 4 * self.codes[kind].len()).sum()
    }
}

//! A column in memory, before it is written.

use super::batch::Batch;
use super::interner::Interner;
use super::split::Pieces;
use crate::bits::count_bytes;
use crate::column::rows::Shape;
use crate::column::{Form, KINDS, Kind, NUMBER_SLOT, NUMBERS, TEMPLATES, WORD_SLOT, WORDS};

/// Until prose is written, all of its symbols are of this kind.
pub(super) const SYMBOLS: Kind = 0;

const FAST_GROWTH_CODES_MAX: usize = 4 << 20;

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
                let codes = &mut self.codes[SYMBOLS];
                if codes.capacity() - codes.len() < spans.len() {
                    // Doubling would touch half as much fresh memory again.
                    codes.reserve(3 * codes.len().min(FAST_GROWTH_CODES_MAX));
                }
                self.entries[SYMBOLS].intern_all(&values.text, spans, codes);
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

    /// Must follow the addition of templates.
    #[inline]
    pub fn add_shapes(&mut self) {
        while self.form == Form::Templates && self.shapes.len() < self.entries[TEMPLATES].len() {
            self.shapes.push(shape_of(self.entries[TEMPLATES].get(self.shapes.len() as u32)));
        }
    }

    /// For each row, how many variables of `kind` its template takes.
    pub fn slot_counts(&self, kind: Kind) -> impl ExactSizeIterator<Item = u32> {
        self.codes[TEMPLATES].iter().map(move |&code| self.shapes[code as usize][kind])
    }

    /// Whether there is a variable for each slot, which carrying rows from a damaged column can undo.
    pub fn is_sound(&self) -> bool {
        let is_filled =
            |kind: Kind| self.slot_counts(kind).map(u64::from).sum::<u64>() == self.codes[kind].len() as u64;
        self.form != Form::Templates || (is_filled(WORDS) && is_filled(NUMBERS))
    }

    pub fn memory_bytes(&self) -> usize {
        let codes: usize = self.codes.iter().chain([&self.symbol_counts]).map(Vec::capacity).sum();
        self.entries.iter().map(Interner::memory_bytes).sum::<usize>() + 4 * codes + size_of_val(&self.shapes[..])
    }

    /// A rough measure of what the second half of the rows adds to the stored size, to compare forms of the same
    /// values. The first half stands for the many rows that a segment has beyond its sample.
    pub fn weight(&self, is_indexed: bool) -> usize {
        // Compressed, a code takes about the room of four bytes of text, and postings that of the text they index.
        let weigh = |(entries, codes): (&Interner, &Vec<u32>)| {
            let (mut added_bytes, (earlier, later)) = (vec![0; entries.len()], codes.split_at(codes.len() / 2));
            later.iter().for_each(|&code| added_bytes[code as usize] = entries.span(code).len());
            earlier.iter().for_each(|&code| added_bytes[code as usize] = 0);
            (1 + usize::from(is_indexed)) * added_bytes.iter().sum::<usize>() + 4 * later.len()
        };
        self.entries.iter().zip(&self.codes).map(weigh).sum()
    }
}

pub(super) fn shape_of(template: &[u8]) -> Shape {
    [
        1,
        count_bytes(template, |byte| byte == WORD_SLOT) as u32,
        count_bytes(template, |byte| byte == NUMBER_SLOT) as u32,
    ]
}

//! A column in memory, before it is written.

use super::interner::Interner;
use super::split::split;
use crate::column::rows::Shape;
use crate::column::{KINDS, Kind, NUMBER_SLOT, TEMPLATES, WORD_SLOT, kind_of_slot};

/// Marks an entry that has no code in the draft yet.
pub(super) const UNMAPPED: u32 = u32::MAX;

/// How many rows are split before their entries are looked up together.
const BATCH_ROWS: usize = 128;

#[derive(Default)]
pub(super) struct Draft {
    pub is_plain: bool,
    pub entries: [Interner; KINDS],
    pub codes: [Vec<u32>; KINDS],
    /// For each template. Empty in the plain form.
    pub shapes: Vec<Shape>,
}

impl Draft {
    pub fn new(is_plain: bool) -> Self {
        Self { is_plain, ..Self::default() }
    }

    pub fn push_values<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) {
        let mut values = values.peekable();
        let mut batch: [Vec<&[u8]>; KINDS] = Default::default();
        let (mut templates, mut template_ends) = (Vec::new(), Vec::new());
        while values.peek().is_some() {
            for value in values.by_ref().take(BATCH_ROWS) {
                if self.is_plain {
                    batch[TEMPLATES].push(value);
                } else {
                    split(value, &mut templates, &mut batch);
                    template_ends.push(templates.len());
                }
            }
            let mut start = 0;
            let built = template_ends.drain(..).map(|end| &templates[std::mem::replace(&mut start, end)..end]);
            self.entries[TEMPLATES].intern_all(&built.collect::<Vec<_>>(), &mut self.codes[TEMPLATES]);
            templates.clear();
            for (kind, entries) in batch.iter_mut().enumerate() {
                self.entries[kind].intern_all(entries, &mut self.codes[kind]);
                entries.clear();
            }
            self.add_shapes();
        }
    }

    /// Appends the code of `entry` to its stream, and returns it.
    pub fn push_entry(&mut self, kind: Kind, entry: &[u8]) -> u32 {
        let code = self.entries[kind].intern(entry);
        self.codes[kind].push(code);
        self.add_shapes();
        code
    }

    #[inline]
    fn add_shapes(&mut self) {
        while !self.is_plain && self.shapes.len() < self.entries[TEMPLATES].len() {
            let (template, mut shape) = (self.entries[TEMPLATES].get(self.shapes.len() as u32), [1, 0, 0]);
            memchr::memchr2_iter(WORD_SLOT, NUMBER_SLOT, template)
                .for_each(|at| shape[kind_of_slot(template[at])] += 1);
            self.shapes.push(shape);
        }
    }

    /// Appends an entry of another dictionary. `mapped` remembers its code here, so that it is looked up only once.
    #[inline]
    pub fn push_mapped<'a, E>(
        &mut self,
        kind: Kind,
        mapped: &mut u32,
        entry: impl FnOnce() -> Result<&'a [u8], E>,
    ) -> Result<(), E> {
        match *mapped {
            UNMAPPED => *mapped = self.push_entry(kind, entry()?),
            code => self.codes[kind].push(code),
        }
        Ok(())
    }

    #[inline]
    pub fn shape(&self, template: u32) -> Shape {
        self.shapes.get(template as usize).copied().unwrap_or([1, 0, 0])
    }

    /// For each row, the sum of `measure` over its entries.
    pub fn sum_by_row(&self, measure: fn(&[u8]) -> usize) -> Vec<u32> {
        let mut sums = vec![0u32; self.codes[TEMPLATES].len()];
        for kind in 0..KINDS {
            let measures: Vec<u32> = self.entries[kind].iter().map(|entry| measure(entry) as u32).collect();
            // Running totals make each row's share a difference, with no loop of unpredictable length.
            let mut totals = Vec::with_capacity(self.codes[kind].len() + 1);
            let (mut total, mut start) = (0u32, 0);
            totals.push(total);
            totals.extend(self.codes[kind].iter().map(|&code| {
                total = total.wrapping_add(measures[code as usize]);
                total
            }));
            for (sum, &template) in sums.iter_mut().zip(&self.codes[TEMPLATES]) {
                let end = start + self.shape(template)[kind] as usize;
                *sum += totals[end].wrapping_sub(totals[start]);
                start = end;
            }
        }
        sums
    }

    /// A rough measure of the stored size, to compare two forms of the same values.
    pub fn weight(&self) -> usize {
        // A code takes about as much room as four bytes of text do once they are compressed.
        (0..KINDS).map(|kind| self.entries[kind].text().len() + 4 * self.codes[kind].len()).sum()
    }
}

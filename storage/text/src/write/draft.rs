//! A column in memory, before it is written.

use super::interner::Interner;
use super::split::next_variable;
use crate::column::rows::Shape;
use crate::column::{KINDS, Kind, NUMBER_SLOT, TEMPLATES, WORD_SLOT, WORDS, kind_of_slot};

/// Marks an entry that has no code in the draft yet.
pub(super) const UNMAPPED: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Draft {
    pub is_plain: bool,
    pub entries: [Interner; KINDS],
    pub codes: [Vec<u32>; KINDS],
    /// For each template. Empty in the plain form.
    pub shapes: Vec<Shape>,
    template: Vec<u8>,
}

impl Draft {
    pub fn new(is_plain: bool) -> Self {
        Self { is_plain, ..Self::default() }
    }

    #[inline]
    pub fn push_value(&mut self, value: &[u8]) {
        if self.is_plain {
            self.push_entry(TEMPLATES, value);
            return;
        }
        let mut template = std::mem::take(&mut self.template);
        template.clear();
        let mut done = 0;
        while let Some((variable, kind)) = next_variable(value, done) {
            template.extend_from_slice(&value[done..variable.start]);
            template.push(if kind == WORDS { WORD_SLOT } else { NUMBER_SLOT });
            done = variable.end;
            self.push_entry(kind, &value[variable]);
        }
        template.extend_from_slice(&value[done..]);
        self.push_entry(TEMPLATES, &template);
        self.template = template;
    }

    /// Appends the code of `entry` to its stream, and returns it.
    #[inline]
    pub fn push_entry(&mut self, kind: Kind, entry: &[u8]) -> u32 {
        let code = self.entries[kind].intern(entry);
        self.codes[kind].push(code);
        if kind == TEMPLATES && !self.is_plain && code as usize == self.shapes.len() {
            let mut shape = [1, 0, 0];
            memchr::memchr2_iter(WORD_SLOT, NUMBER_SLOT, entry).for_each(|slot| shape[kind_of_slot(entry[slot])] += 1);
            self.shapes.push(shape);
        }
        code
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

//! Decides from which sorted run each next row comes, by reading the keys alone.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};

use super::source::{LiveRows, read_arrays};
use crate::curve::CurveScale;
use crate::order::gallop;
use crate::{Cancel, KeyElement, MergeInput, Result, TableLayout, comparable_keys};

const WINDOW_ROWS: usize = 8192;
const PREFIX_BYTES: usize = 16;

/// The next `rows` live rows of a run.
pub struct Step {
    pub run: u32,
    pub rows: u32,
}

pub struct MergeOrder<'a> {
    keys: KeyReader<'a>,
    /// The runs that have rows left. The top one has the least key.
    heap: BinaryHeap<Head<'a>>,
}

struct KeyReader<'a> {
    layout: &'a Arc<TableLayout>,
    scales: &'a [CurveScale],
    cancel: &'a Cancel,
}

struct Head<'a> {
    /// The first bytes of the next key, which settle most comparisons.
    prefix: u128,
    is_whole_key: bool,
    run: u32,
    window: Box<Window<'a>>,
}

struct Window<'a> {
    live: LiveRows<'a>,
    keys: arrow::row::Rows,
    next: usize,
}

impl Head<'_> {
    fn key(&self, ahead: usize) -> &[u8] {
        self.window.keys.row(self.window.next + ahead).data()
    }

    fn update_prefix(&mut self) {
        let (key, mut prefix) = (self.key(0), [0; PREFIX_BYTES]);
        prefix.iter_mut().zip(key).for_each(|(slot, byte)| *slot = *byte);
        (self.is_whole_key, self.prefix) = (key.len() <= PREFIX_BYTES, u128::from_be_bytes(prefix));
    }
}

impl Ord for Head<'_> {
    /// Reversed, since the heap gives its greatest.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // No key is a prefix of another, so equal prefixes of whole keys mean equal keys.
        let by_rest = || if self.is_whole_key { Ordering::Equal } else { other.key(0).cmp(self.key(0)) };
        other.prefix.cmp(&self.prefix).then_with(by_rest).then(other.run.cmp(&self.run))
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}

impl KeyReader<'_> {
    /// The keys of the next rows. `None` after the last.
    fn read(&self, live: &mut LiveRows) -> Result<Option<arrow::row::Rows>> {
        self.cancel.check()?;
        let slices = live.take(WINDOW_ROWS);
        if slices.is_empty() {
            return Ok(None);
        }
        let (mut columns, mut scales) = (Vec::<ArrayRef>::new(), self.scales.iter());
        for element in &self.layout.key {
            let arrays = element.columns().iter().map(|&id| read_arrays(self.layout, &slices, id));
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            match element {
                KeyElement::Curve { curve, .. } if let Some(scale) = scales.next() => {
                    columns.push(Arc::new(UInt64Array::from(scale.positions(*curve, &arrays)?)));
                }
                _ => columns.extend(arrays),
            }
        }
        if columns.is_empty() {
            // Without a key all rows are equal, and the runs follow one another.
            columns.push(Arc::new(UInt64Array::from(vec![0; slices.iter().map(|slice| slice.rows).sum()])));
        }
        comparable_keys(&columns).map(Some)
    }
}

impl<'a> MergeOrder<'a> {
    pub fn new(
        layout: &'a Arc<TableLayout>,
        scales: &'a [CurveScale],
        runs: &'a [MergeInput],
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let mut order = Self { keys: KeyReader { layout, scales, cancel }, heap: BinaryHeap::new() };
        for (input, run) in runs.iter().zip(0..) {
            let mut live = LiveRows::new(input);
            if let Some(keys) = order.keys.read(&mut live)? {
                let mut head =
                    Head { prefix: 0, is_whole_key: true, run, window: Box::new(Window { live, keys, next: 0 }) };
                head.update_prefix();
                order.heap.push(head);
            }
        }
        Ok(order)
    }

    /// Steps that add up to `rows`, or to all that are left.
    pub fn next_steps(&mut self, mut rows: usize) -> Result<Vec<Step>> {
        let mut steps: Vec<Step> = vec![];
        while rows > 0
            && let Some(top) = self.heap.peek()
        {
            // A run that gives two rows in turn is likely to give many.
            let limit = rows.min(top.window.keys.num_rows() - top.window.next);
            let count = if steps.last().is_some_and(|step| step.run == top.run) { self.lead_of(top, limit) } else { 1 };
            match steps.last_mut() {
                Some(step) if step.run == top.run => step.rows += count as u32,
                _ => steps.push(Step { run: top.run, rows: count as u32 }),
            }
            rows -= count;
            self.advance_top(count)?;
        }
        Ok(steps)
    }

    /// How many of the top run's next `limit` rows come before any other run's.
    fn lead_of(&self, top: &Head, limit: usize) -> usize {
        let Some(rival) = self.heap.iter().filter(|head| head.run != top.run).max() else { return limit };
        gallop(limit, |ahead| (top.key(ahead), top.run) < (rival.key(0), rival.run))
    }

    fn advance_top(&mut self, rows: usize) -> Result<()> {
        let Some(mut top) = self.heap.peek_mut() else { return Ok(()) };
        top.window.next += rows;
        if top.window.next == top.window.keys.num_rows() {
            match self.keys.read(&mut top.window.live) {
                Ok(Some(keys)) => (top.window.keys, top.window.next) = (keys, 0),
                // Also after a failure: the heap compares the run that it gets back, and this one has no next key.
                ended => {
                    PeekMut::pop(top);
                    return ended.map(drop);
                }
            }
        }
        top.update_prefix();
        Ok(())
    }
}

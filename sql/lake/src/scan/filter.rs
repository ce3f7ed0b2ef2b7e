//! Runs a query's conditions on the columns that a reader has decoded.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, concat, take};
use arrow::datatypes::Int32Type;
use drumlin_types::Result;

/// Some rows of some columns. A text column may be a dictionary array.
#[derive(Default)]
pub(crate) struct Frame {
    pub rows: usize,
    pub columns: BTreeMap<usize, ArrayRef>,
}

impl Frame {
    /// Rows that are only counted, in frames that are not too large for an operator that adds columns to them.
    pub fn without_columns(rows: usize) -> impl Iterator<Item = Self> {
        const FRAME_ROWS: usize = 64 << 10;
        (0..rows).step_by(FRAME_ROWS).map(move |start| Self { rows: FRAME_ROWS.min(rows - start), ..Self::default() })
    }

    fn keep(&mut self, mask: BooleanBuffer) -> Result<()> {
        let filter = FilterBuilder::new(&BooleanArray::new(mask, None)).optimize().build();
        self.rows = filter.count();
        for array in self.columns.values_mut() {
            *array = filter.filter(array)?;
        }
        Ok(())
    }
}

pub(crate) fn expand_dictionary(array: &ArrayRef) -> Result<ArrayRef> {
    match array.as_dictionary_opt::<Int32Type>() {
        Some(dictionary) => Ok(take(dictionary.values(), dictionary.keys(), None)?),
        None => Ok(Arc::clone(array)),
    }
}

/// Gets one array for each of a condition's columns, and their length.
pub(crate) type RowTest = dyn Fn(Vec<ArrayRef>, usize) -> Result<BooleanArray> + Send + Sync;

/// One of the tests that a row must pass.
#[derive(Clone)]
pub(crate) struct Condition {
    pub columns: Vec<usize>,
    /// Others must run after the conditions written before them, which may guard them.
    pub cannot_fail: bool,
    pub test: Arc<RowTest>,
}

/// Runs one condition on the frames of one row group, once for each entry where its column is a dictionary.
pub(crate) struct Evaluator {
    pub condition: Condition,
    verdicts: Option<Verdicts>,
}

struct Verdicts {
    dictionary: ArrayRef,
    /// One for each entry, and last for NULL. Absent if the test failed, maybe on an entry that no selected row has.
    passes: Option<Vec<bool>>,
}

impl Evaluator {
    pub fn new(condition: Condition) -> Self {
        Self { condition, verdicts: None }
    }

    pub fn mask(&mut self, frame: &Frame) -> Result<BooleanBuffer> {
        let arrays: Vec<&ArrayRef> = self.condition.columns.iter().map(|column| &frame.columns[column]).collect();
        if let [array] = arrays[..]
            && let Some(dictionary) = array.as_dictionary_opt::<Int32Type>()
            && let Some(mask) = self.mask_by_entry(dictionary)
        {
            return Ok(mask);
        }
        self.test(arrays.into_iter().map(expand_dictionary).collect::<Result<_>>()?, frame.rows)
    }

    fn test(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let verdicts = (self.condition.test)(arrays, rows)?;
        Ok(verdicts.nulls().map_or_else(|| verdicts.values().clone(), |nulls| verdicts.values() & nulls.inner()))
    }

    fn mask_by_entry(&mut self, array: &DictionaryArray<Int32Type>) -> Option<BooleanBuffer> {
        let dictionary = array.values();
        if !self.verdicts.as_ref().is_some_and(|known| known.dictionary.to_data().ptr_eq(&dictionary.to_data())) {
            let entries = concat(&[dictionary, &new_null_array(dictionary.data_type(), 1)]).ok()?;
            let passes = self.test(vec![entries], dictionary.len() + 1).ok().map(|mask| mask.iter().collect());
            self.verdicts = Some(Verdicts { dictionary: Arc::clone(dictionary), passes });
        }
        let (&null_passes, passes) = self.verdicts.as_ref()?.passes.as_ref()?.split_last()?;
        let keys = array.keys().values();
        let mask = BooleanBuffer::collect_bool(keys.len(), |row| passes.get(keys[row] as usize) == Some(&true));
        Some(match array.nulls() {
            None => mask,
            Some(nulls) if null_passes => &mask | &!nulls.inner(),
            Some(nulls) => &mask & nulls.inner(),
        })
    }
}

/// Keeps the rows that pass every condition. Each condition sees only the rows that passed those before it.
pub(crate) fn filter_frame(frame: &mut Frame, evaluators: &mut [Evaluator]) -> Result<()> {
    for evaluator in evaluators {
        if frame.rows > 0 {
            frame.keep(evaluator.mask(frame)?)?;
        }
    }
    Ok(())
}

//! What goes into a Bloom filter, and what a test looks for in it.

use std::ops::Bound;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{filter, is_not_null};
use drumlin_text::Tokenizer;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::encoding::flat;
use crate::order::{canonical, comparator};
use crate::{IndexKind, Result, Test};

/// The hash of a value or of a token.
pub type Key = u64;

/// Turns values into keys. A list has the keys of its elements.
pub struct KeySource {
    /// Without one, the whole value is the key.
    tokenizer: Option<Tokenizer>,
    seed: u64,
}

/// Ways to pass a test. Each way needs one key from each of its lists.
pub struct Wanted(Vec<Vec<Vec<Key>>>);

impl Wanted {
    pub fn is_met(&self, holds: impl Fn(Key) -> bool) -> bool {
        self.0.iter().any(|way| way.iter().all(|keys| keys.iter().copied().any(&holds)))
    }
}

impl KeySource {
    /// `None` unless the index is one of the Bloom filters.
    pub fn of(kind: &IndexKind) -> Option<Self> {
        let (tokenizer, seed) = match *kind {
            IndexKind::BloomFilter { .. } => (None, 0),
            IndexKind::TokenBloomFilter { seed, .. } => (Some(Tokenizer::SplitByNonAlpha), seed),
            IndexKind::NgramBloomFilter { n, seed, .. } => (Some(Tokenizer::Ngrams(n)), seed),
            _ => return None,
        };
        Some(Self { tokenizer, seed })
    }

    /// Calls `visit` with each key of each value, with repeats. A NULL has none.
    pub fn for_each_key(&self, values: &ArrayRef, mut visit: impl FnMut(Key)) -> Result<()> {
        let values = elements(values)?;
        match (&self.tokenizer, values.as_string_view_opt()) {
            (Some(tokenizer), Some(texts)) => {
                texts.iter().flatten().for_each(|text| tokenizer.for_each_token(text, |token| visit(self.key(token))));
            }
            _ => flat::as_bytes(&flat::flatten(&canonical(&values))?).iter().flatten().for_each(|v| visit(self.key(v))),
        }
        Ok(())
    }

    /// `None` if a value could pass `test` whatever its keys are.
    pub fn wanted_by(&self, test: &Test) -> Result<Option<Wanted>> {
        let ways = match (test, &self.tokenizer) {
            (Test::In(values), _) => self.holding_one_of(values)?,
            (Test::Range { low: Bound::Included(low), high: Bound::Included(high) }, _)
                if comparator(low, high)?(0, 0).is_eq() =>
            {
                self.holding_one_of(low)?
            }
            (Test::Text(query), Some(tokenizer)) => {
                let keys = |tokens: &Vec<String>| tokens.iter().map(|token| self.key(token)).collect();
                vec![query.required_tokens(tokenizer).iter().map(keys).collect()]
            }
            (Test::Opaque(test), _) if let Some(elements) = test.required_elements() => {
                self.holding_one_of(&elements)?
            }
            _ => return Ok(None),
        };
        Ok((!ways.iter().any(Vec::is_empty)).then_some(Wanted(ways)))
    }

    /// One way for each of `values`, which needs all of its keys.
    fn holding_one_of(&self, values: &ArrayRef) -> Result<Vec<Vec<Vec<Key>>>> {
        let way = |row| {
            let mut needed = vec![];
            self.for_each_key(&values.slice(row, 1), |key| needed.push(vec![key])).map(|()| needed)
        };
        (0..values.len()).map(way).collect()
    }

    fn key(&self, bytes: impl AsRef<[u8]>) -> Key {
        xxh3_64_with_seed(bytes.as_ref(), self.seed)
    }
}

/// The elements of lists, at any depth. Other values are themselves.
fn elements(values: &ArrayRef) -> Result<ArrayRef> {
    let mut values = values.clone();
    while values.as_list_opt::<i32>().is_some() {
        // A NULL list may span elements, which are not its own.
        let lists = filter(&values, &is_not_null(&values)?)?;
        let lists = lists.as_list::<i32>();
        let (start, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
        values = lists.values().slice(start, end - start);
    }
    Ok(values)
}

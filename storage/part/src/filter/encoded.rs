//! A test, translated into the form in which one segment stores its column.

use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use drumlin_text::{TextQuery, TextSearch, Tokenizer};

use super::plain::{self, End};
use super::tree::Cost;
use crate::encoding::bits;
use crate::encoding::ordinal::{Number, to_ordinals};
use crate::encoding::set::IntegerSet;
use crate::format::Form;
use crate::order::{comparator, gallop, partition_point};
use crate::read::{StoredColumn, TextBlocks};
use crate::{Dictionary, Result, Test};

/// A longer list of strings is compared with decoded values, since each would take a search of every segment.
const SEARCHED_VALUES_MAX: usize = 100;

pub enum Encoded {
    /// The rows that are NULL or, if `inverted`, those that are not.
    Nulls {
        inverted: bool,
    },
    /// The rows that are not NULL, and whose ordinal or code is in the set or, if `inverted`, is not.
    Integers {
        set: IntegerSet,
        inverted: bool,
    },
    /// The rows whose code is in the set, which may hold that of NULL.
    Codes(IntegerSet),
    Text {
        search: TextSearch,
        blocks: Arc<TextBlocks>,
        inverted: bool,
    },
}

impl Encoded {
    /// `None` where the values must be decoded. `rows` is how many the test may have to look at.
    pub fn new(
        column: &StoredColumn,
        test: &Test,
        negated: bool,
        rows: usize,
        use_indexes: bool,
    ) -> Result<Option<Self>> {
        let integers = |set| Self::Integers { set, inverted: negated };
        if let Test::IsNull = test {
            return Ok(Some(Self::Nulls { inverted: negated }));
        }
        Ok(match column.head().form {
            Form::Numbers => ordinal_set(column, test).map(integers),
            Form::Strings => None,
            Form::Text => match text_query(test) {
                None => None,
                Some(query) => {
                    let (reader, blocks) = column.text()?;
                    Some(Self::Text { search: reader.search(&query, use_indexes, rows), blocks, inverted: negated })
                }
            },
            Form::Coded { .. } => match column.dictionary()? {
                None => None,
                Some(dictionary) => match search_dictionary(&dictionary, test)? {
                    Some(set) => Some(integers(set)),
                    None if dictionary.len() > rows => None,
                    // An entry may belong to no row that the query tests, so failing on it is no error.
                    None => plain::select(test, negated, dictionary.values()).ok().map(|passes| {
                        Self::Codes(IntegerSet::from_sorted(
                            bits::positions(&passes).into_iter().map(i64::from).collect(),
                        ))
                    }),
                },
            },
        })
    }

    pub fn cost(&self) -> Cost {
        match self {
            Self::Nulls { .. }
            | Self::Integers { set: IntegerSet::Range { .. }, .. }
            | Self::Codes(IntegerSet::Range { .. }) => Cost::IntegerRange,
            Self::Integers { .. } | Self::Codes(_) => Cost::IntegerLookup,
            Self::Text { .. } => Cost::TextSearch,
        }
    }
}

fn ordinal_set(column: &StoredColumn, test: &Test) -> Option<IntegerSet> {
    let number = Number::of(&column.data_type)?;
    let ordinals = |values: &ArrayRef| to_ordinals(values).filter(|_| *values.data_type() == column.data_type);
    let equal = |end: &ArrayRef| Some(number.equal_ordinals(*ordinals(end)?.first()?));
    match test {
        Test::Range { low, high } => {
            let low = match low {
                Bound::Included(end) => Some(equal(end)?.0),
                Bound::Excluded(end) => equal(end)?.1.checked_add(1),
                Bound::Unbounded => Some(i64::MIN),
            };
            let high = match high {
                Bound::Included(end) => Some(equal(end)?.1),
                Bound::Excluded(end) => equal(end)?.0.checked_sub(1),
                Bound::Unbounded => Some(i64::MAX),
            };
            Some(low.zip(high).map_or(IntegerSet::EMPTY, |(low, high)| IntegerSet::Range { low, high }))
        }
        Test::In(list) => {
            let members = ordinals(list)?.into_iter().map(|ordinal| number.equal_ordinals(ordinal));
            Some(IntegerSet::from_sorted(members.flat_map(|(low, high)| low..=high).collect()))
        }
        _ => None,
    }
}

/// The codes that pass, for the tests that a binary search of the dictionary answers.
fn search_dictionary(dictionary: &Dictionary, test: &Test) -> Result<Option<IntegerSet>> {
    let entries = dictionary.values();
    let len = entries.len() - entries.logical_null_count();
    let range = |start: usize, end: usize| IntegerSet::Range { low: start as i64, high: end as i64 - 1 };
    Ok(match test {
        Test::Range { low, high } => {
            let (low, high) = (End::low(entries, low)?, End::high(entries, high)?);
            Some(range(partition_point(len, |code| !low.admits(code)), partition_point(len, |code| high.admits(code))))
        }
        Test::In(list) => {
            let compare = comparator(entries, list)?;
            let (mut codes, mut code) = (vec![], 0);
            for member in 0..list.len() {
                code += gallop(len - code, |ahead| compare(code + ahead, member).is_lt());
                if code < len && compare(code, member).is_eq() {
                    codes.push(code as i64);
                }
            }
            Some(IntegerSet::from_sorted(codes))
        }
        Test::Text(query) => match (query.required_prefix(), entries.as_string_view_opt()) {
            (Some((prefix, true)), Some(entries)) => {
                let start = partition_point(len, |code| entries.value(code) < prefix.as_str());
                Some(range(
                    start,
                    partition_point(len, |code| code < start || entries.value(code).starts_with(&prefix)),
                ))
            }
            _ => None,
        },
        _ => None,
    })
}

fn text_query(test: &Test) -> Option<TextQuery> {
    let values = match test {
        Test::Text(query) => return Some(TextQuery::clone(query)),
        Test::In(list) => list,
        Test::Range { low: Bound::Included(low), high: Bound::Included(high) } if low == high => low,
        _ => return None,
    };
    match &values.as_string_view_opt()?.iter().flatten().collect::<Vec<_>>()[..] {
        [only] => Some(TextQuery::equals(only)),
        // To the array tokenizer a whole value is a token, unless it is empty.
        several if several.len() > SEARCHED_VALUES_MAX || several.contains(&"") => None,
        several => Some(TextQuery::any_tokens(several.iter().map(|&value| value.into()).collect(), Tokenizer::Array)),
    }
}

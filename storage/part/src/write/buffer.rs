//! Gathers the values of one column, and chooses their form.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, NullBufferBuilder, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Int32Type};
use hashbrown::HashSet;

use super::data::{ColumnData, Content};
use super::drafted::TextPiece;
use super::interner::{Interner, NULL_CODE};
use super::sort::sort_strings;
use crate::Result;
use crate::encoding::flat;
use crate::encoding::ordinal::{Number, from_ordinals};
use crate::rows::{concat_arrays, conform, take_rows};

/// A dictionary this small is kept even if few values repeat.
const SMALL_DICTIONARY_BYTES: usize = 64 << 10;
/// A text query reads a whole dictionary, so a larger one gives way to the column's text index.
const INDEXED_DICTIONARY_BYTES_MAX: usize = 1 << 20;
const INDEXED_ROWS_PER_ENTRY_MIN: usize = 16;
const UNMAPPED: u32 = u32::MAX;

pub struct ColumnBuffer {
    data_type: DataType,
    has_text_index: bool,
    state: State,
}

enum State {
    Numbers { number: Number, ordinals: Vec<i64>, nulls: NullBufferBuilder },
    Coded(Box<Coded>),
    Flat(FlatChunks),
}

struct Coded {
    interner: Interner,
    codes: Vec<u32>,
    foreign: Option<Foreign>,
}

/// The dictionary in which rows last arrived, and our codes for those of its entries that rows have used.
struct Foreign {
    identity: ArrayRef,
    entries: BinaryViewArray,
    codes: Vec<u32>,
}

#[derive(Default)]
struct FlatChunks {
    chunks: Vec<ArrayRef>,
    /// The addresses of the buffers that `bytes` counts. Chunks often share them.
    buffers: HashSet<usize>,
    bytes: usize,
}

impl FlatChunks {
    fn push(&mut self, flat: ArrayRef) {
        self.bytes += flat.len() * size_of::<u128>();
        for buffer in flat::as_bytes(&flat).data_buffers() {
            if self.buffers.insert(buffer.data_ptr().as_ptr().addr()) {
                self.bytes += buffer.capacity().max(buffer.len());
            }
        }
        self.chunks.push(flat);
    }
}

impl Coded {
    fn push_flat(&mut self, values: &BinaryViewArray) -> Option<()> {
        let (views, mut previous) = (values.views(), None);
        self.codes.reserve(values.len());
        for (row, &view) in views.iter().enumerate() {
            let code = match previous {
                Some((same, code)) if same == view && values.is_valid(row) => code,
                _ => self.interner.intern(values, row)?,
            };
            previous = (code != NULL_CODE).then_some((view, code));
            self.codes.push(code);
        }
        Some(())
    }

    /// Hashes each entry of the foreign dictionary at most once.
    fn push_foreign(&mut self, keys: &[u32], nulls: Option<&NullBuffer>) -> Option<()> {
        let (foreign, start) = (self.foreign.as_mut()?, self.codes.len());
        let known = |&key: &u32| foreign.codes.get(key as usize).copied().unwrap_or(UNMAPPED);
        self.codes.extend(keys.iter().map(known));
        let codes = &mut self.codes[start..];
        for row in nulls.map(|nulls| !nulls.inner()).iter().flat_map(|absent| absent.set_indices()) {
            codes[row] = self.interner.null();
        }
        if crate::encoding::bits::largest(codes) == UNMAPPED {
            for (code, &key) in codes.iter_mut().zip(keys).filter(|(code, _)| **code == UNMAPPED) {
                if foreign.codes[key as usize] == UNMAPPED {
                    foreign.codes[key as usize] = self.interner.intern(&foreign.entries, key as usize)?;
                }
                *code = foreign.codes[key as usize];
            }
        }
        Some(())
    }

    fn expand(&self, rows: usize, data_type: &DataType) -> Result<ArrayRef> {
        take_rows(&flat::from_bytes(self.interner.entries(), data_type)?, self.codes[..rows].to_vec())
    }

    fn sorted(mut self, data_type: &DataType) -> Result<Content> {
        let entries = self.interner.entries();
        let mut order = sort_strings(&entries);
        order.extend(self.interner.has_null().then_some(NULL_CODE));
        let mut ranks = vec![0; entries.len()];
        order.iter().zip(0..).for_each(|(&code, rank)| ranks[code as usize] = rank);
        self.codes.iter_mut().for_each(|code| *code = ranks[*code as usize]);
        Ok(Content::Coded { codes: self.codes, entries: take_rows(&flat::from_bytes(entries, data_type)?, order)? })
    }
}

impl ColumnBuffer {
    pub fn new(data_type: &DataType, has_text_index: bool, rows_expected: usize) -> Self {
        let state = match Number::of(data_type) {
            Some(number) => {
                State::Numbers { number, ordinals: Vec::with_capacity(rows_expected), nulls: NullBufferBuilder::new(0) }
            }
            None => {
                let codes = Vec::with_capacity(rows_expected);
                State::Coded(Box::new(Coded { interner: Interner::new(), codes, foreign: None }))
            }
        };
        Self { data_type: data_type.clone(), has_text_index, state }
    }

    pub fn bytes(&self) -> usize {
        match &self.state {
            State::Numbers { ordinals, .. } => size_of_val(&ordinals[..]),
            State::Coded(coded) => size_of_val(&coded.codes[..]) + coded.interner.memory_bytes(),
            State::Flat(flat) => flat.bytes,
        }
    }

    /// The rows of a text column that has outgrown its dictionary.
    pub fn overflowed_text(&self) -> Option<Vec<TextPiece>> {
        let State::Flat(flat) = &self.state else { return None };
        flat.chunks.iter().map(|chunk| Some(TextPiece::Values(chunk.as_string_view_opt()?.clone()))).collect()
    }

    /// `array` has the column's type, or is a dictionary array of it.
    pub fn push(&mut self, array: ArrayRef) -> Result<()> {
        if let Some(dictionary) = array.as_dictionary_opt::<Int32Type>() {
            let keys = dictionary.keys();
            return self.push_coded(bytemuck::cast_slice(keys.values()), keys.nulls(), dictionary.values());
        }
        let array = conform(array, &self.data_type)?;
        if let State::Numbers { number, ordinals, nulls } = &mut self.state {
            if number.append_ordinals(&array, ordinals) {
                append_nulls(nulls, array.nulls(), array.len());
                return Ok(());
            }
            self.switch_to_flat(0)?;
        }
        let values = flat::flatten(&array)?;
        if let State::Coded(coded) = &mut self.state {
            let rows = coded.codes.len();
            if coded.push_flat(&flat::as_bytes(&values)).is_none() {
                self.switch_to_flat(rows)?;
            }
        }
        if let State::Flat(chunks) = &mut self.state {
            chunks.push(values);
        }
        Ok(())
    }

    /// Adds rows that are keys into `entries`, which have the column's type.
    pub fn push_coded(&mut self, keys: &[u32], nulls: Option<&NullBuffer>, entries: &ArrayRef) -> Result<()> {
        if let State::Coded(coded) = &mut self.state {
            if coded.foreign.as_ref().is_none_or(|foreign| !Arc::ptr_eq(&foreign.identity, entries)) {
                let flat = flat::as_bytes(&flat::flatten(&conform(entries.clone(), &self.data_type)?)?);
                let codes = vec![UNMAPPED; entries.len()];
                coded.foreign = Some(Foreign { identity: entries.clone(), entries: flat, codes });
            }
            let rows = coded.codes.len();
            if coded.push_foreign(keys, nulls).is_some() {
                return Ok(());
            }
            self.switch_to_flat(rows)?;
        }
        self.push(take(entries, &UInt32Array::new(keys.to_vec().into(), nulls.cloned()), None)?)
    }

    pub fn push_ordinals(&mut self, values: Vec<i64>, absent: Option<NullBuffer>) -> Result<()> {
        let State::Numbers { ordinals, nulls, .. } = &mut self.state else {
            return self.push(from_ordinals(values, absent, &self.data_type)?);
        };
        ordinals.extend_from_slice(&values);
        append_nulls(nulls, absent.as_ref(), values.len());
        Ok(())
    }

    /// Keeps all numbers, or the first `coded_rows` codes.
    fn switch_to_flat(&mut self, coded_rows: usize) -> Result<()> {
        let values = match &mut self.state {
            State::Numbers { ordinals, nulls, .. } => {
                flat::flatten(&from_ordinals(std::mem::take(ordinals), nulls.finish(), &self.data_type)?)?
            }
            State::Coded(coded) => coded.expand(coded_rows, &self.data_type)?,
            State::Flat(_) => return Ok(()),
        };
        let mut chunks = FlatChunks::default();
        chunks.push(values);
        self.state = State::Flat(chunks);
        Ok(())
    }

    pub fn finish(self) -> Result<ColumnData> {
        let content = match self.state {
            State::Numbers { number, ordinals, nulls } => Content::Numbers { number, ordinals, nulls: nulls.build() },
            State::Coded(coded) => {
                let (rows, entries, bytes) = (coded.codes.len(), coded.interner.len(), coded.interner.value_bytes());
                let dictionary_pays = match self.has_text_index {
                    true => entries * INDEXED_ROWS_PER_ENTRY_MIN <= rows && bytes <= INDEXED_DICTIONARY_BYTES_MAX,
                    false => entries * 2 <= rows || bytes <= SMALL_DICTIONARY_BYTES,
                };
                match dictionary_pays {
                    true => coded.sorted(&self.data_type)?,
                    false => Content::Flat(coded.expand(rows, &self.data_type)?),
                }
            }
            State::Flat(flat) => Content::Flat(concat_arrays(&flat.chunks, &self.data_type)?),
        };
        Ok(ColumnData { data_type: self.data_type, content })
    }
}

pub fn append_nulls(builder: &mut NullBufferBuilder, nulls: Option<&NullBuffer>, rows: usize) {
    match nulls {
        Some(nulls) => builder.append_buffer(nulls),
        None => builder.append_n_non_nulls(rows),
    }
}

//! One column of one segment: its head, and the structures that all of its granules share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, BinaryViewArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use drumlin_text::{BlockSource, TextReader};

use crate::cache::Item;
use crate::encoding::{Cursor, Decoded, Malformed, flat, ordinal, strings};
use crate::file::{Blocks, PartFile};
use crate::format::{ColumnHead, Extent, Extremes, Form, KEY_ZONES, Summary};
use crate::index::presence::Presence;
use crate::{Bounds, Dictionary, Result, Segment};

/// How much larger a head is in memory than on disk, roughly.
const HEAD_EXPANSION: usize = 4;
const DICTIONARY_ENTRIES_MAX: u32 = 1 << 24;

#[derive(Clone)]
pub struct StoredColumn {
    pub file: Arc<PartFile>,
    pub data_type: DataType,
    head: Arc<(Blocks, ColumnHead)>,
}

impl StoredColumn {
    pub fn open(segment: &Segment, extent: &Extent, data_type: &DataType) -> Result<Self> {
        let file = segment.file.clone();
        let head = file.cache.get(file.key(extent.start, Item::Head), || {
            let (blocks, head): (Blocks, ColumnHead) = file.read_head(extent)?;
            if !fits(&head, segment, data_type) {
                return Err(file.damaged("a column does not fit its segment"));
            }
            Ok(((blocks, head), extent.head.len as usize * HEAD_EXPANSION))
        })?;
        Ok(Self { file, data_type: data_type.clone(), head })
    }

    pub fn head(&self) -> &ColumnHead {
        &self.head.1
    }

    pub fn blocks(&self) -> &Blocks {
        &self.head.0
    }

    pub fn dictionary(&self) -> Result<Option<Arc<Dictionary>>> {
        let Form::Coded { entries, has_null, dictionary_block, .. } = self.head().form else { return Ok(None) };
        let decode = |bytes: Vec<u8>| {
            let nulls = has_null.then(|| (0..entries).map(|code| code + 1 < entries).collect());
            let flat = self.flat_array(strings::decode(Cursor(&bytes), entries as usize, None, nulls)?)?;
            let values = flat::unflatten(flat.clone(), &self.data_type)?;
            let copy_bytes = if flat::is_own_form(&self.data_type) { 0 } else { values.get_array_memory_size() };
            let bytes = flat.get_array_memory_size() + copy_bytes;
            Ok((Dictionary { values, flat }, bytes))
        };
        self.file.block(self.blocks(), dictionary_block, decode).map(Some)
    }

    pub fn presence(&self) -> Result<Option<Arc<Presence>>> {
        let Form::Coded { entries, presence_block: Some(block), .. } = self.head().form else { return Ok(None) };
        let granules = self.head().pages.len();
        self.file.block(self.blocks(), block, |bytes| Presence::decode(&bytes, entries as usize, granules)).map(Some)
    }

    pub fn flat_array(&self, bytes: BinaryViewArray) -> Decoded<ArrayRef> {
        flat::from_bytes(bytes, &self.data_type).map_err(|_| Malformed("text is not UTF-8"))
    }

    pub fn bounds(&self) -> Result<Arc<Bounds>> {
        self.cached_bounds(Item::Bounds, &self.head().granules)
    }

    /// The bounds of the primary index's zones.
    pub fn key_bounds(&self) -> Result<Option<Arc<Bounds>>> {
        self.head().key_zones.as_ref().map(|zones| self.cached_bounds(Item::KeyBounds, zones)).transpose()
    }

    fn cached_bounds(&self, item: Item, summary: &Summary) -> Result<Arc<Bounds>> {
        self.file.cache.get(self.file.key(self.blocks().extent, item), || {
            let bounds = self.decode_bounds(summary)?;
            let bytes = bounds.min.get_array_memory_size() + bounds.max.get_array_memory_size() + 8 * bounds.rows.len();
            Ok((bounds, bytes))
        })
    }

    fn decode_bounds(&self, summary: &Summary) -> Result<Bounds> {
        let typed = |bytes| self.file.check(flat::unflatten(self.file.check(self.flat_array(bytes))?, &self.data_type));
        let (min, max, exact) = match &summary.extremes {
            Extremes::Integers(pairs) => {
                let has_values: NullBuffer = summary.nulls.iter().zip(&summary.rows).map(|(a, b)| a < b).collect();
                let dictionary = self.dictionary()?;
                let decode = |integers: Vec<i64>| match &dictionary {
                    None => ordinal::from_ordinals(integers, Some(has_values.clone()), &self.data_type),
                    Some(dictionary) => {
                        let codes = integers.iter().map(|&code| code as u32).collect();
                        let entries = take(&dictionary.flat, &UInt32Array::new(codes, Some(has_values.clone())), None)?;
                        // A copy, so that the bounds do not keep the whole dictionary in memory.
                        typed(flat::as_bytes(&entries).gc())
                    }
                };
                let (min, max) = pairs.iter().copied().unzip();
                (decode(min)?, decode(max)?, true)
            }
            Extremes::Strings { min, max, exact } => {
                let decode = |values: &[Option<Vec<u8>>]| typed(values.iter().map(Option::as_deref).collect());
                (decode(min)?, decode(max)?, *exact)
            }
        };
        Ok(Bounds { min, max, rows: summary.rows.clone(), nulls: summary.nulls.clone(), exact })
    }

    pub fn text(&self) -> Result<(TextReader, Arc<TextBlocks>)> {
        let source = Arc::new(TextBlocks { column: self.clone(), bytes: AtomicU64::new(0) });
        Ok((self.file.check_text(TextReader::open(source.clone()))?, source))
    }
}

/// Checks once what the readers of pages then rely on.
fn fits(head: &ColumnHead, segment: &Segment, data_type: &DataType) -> bool {
    let granules = segment.granules();
    let extremes_fit = |summary: &Summary| match (&summary.extremes, head.form) {
        (Extremes::Integers(_), Form::Numbers) => ordinal::Number::of(data_type).is_some(),
        (Extremes::Integers(pairs), Form::Coded { entries, .. }) => {
            let codes = 0..i64::from(entries);
            entries <= DICTIONARY_ENTRIES_MAX
                && pairs.iter().all(|(min, max)| codes.contains(min) && codes.contains(max))
        }
        (Extremes::Strings { .. }, Form::Strings) => true,
        (Extremes::Strings { .. }, Form::Text) => *data_type == DataType::Utf8View,
        _ => false,
    };
    head.granules.has_len(granules)
        && extremes_fit(&head.granules)
        && head.granules.rows.iter().enumerate().all(|(granule, &rows)| rows as usize == segment.granule_rows(granule))
        && head.key_zones.as_ref().is_none_or(|zones| zones.has_len(granules * KEY_ZONES) && extremes_fit(zones))
        && (head.pages.len() == granules || matches!(head.form, Form::Text))
}

/// Serves the blocks of a text column, and counts their bytes.
pub struct TextBlocks {
    column: StoredColumn,
    bytes: AtomicU64,
}

impl TextBlocks {
    /// The bytes served since the last call.
    pub fn take_bytes(&self) -> u64 {
        self.bytes.swap(0, Ordering::Relaxed)
    }
}

impl BlockSource for TextBlocks {
    fn will_load(&self, blocks: &mut dyn Iterator<Item = u32>) {
        if self.column.file.is_cold() {
            self.column.file.will_read(self.column.blocks(), blocks);
        }
    }

    fn load(
        &self,
        block: u32,
        decode: &dyn Fn(&[u8]) -> drumlin_text::Result<(drumlin_text::Decoded, usize)>,
    ) -> drumlin_text::Result<drumlin_text::Decoded> {
        let (file, blocks) = (&self.column.file, self.column.blocks());
        self.bytes.fetch_add(blocks.len_of(block), Ordering::Relaxed);
        let mut load = || {
            let bytes = file.read_block(blocks, block)?;
            file.warm_if_cold(blocks);
            file.check_text(decode(&bytes))
        };
        let decoded = file.cache.get_any(file.key(blocks.extent, Item::Block(block)), &mut load);
        decoded.map_err(|error| drumlin_text::Error::Source(Box::new(error)))
    }
}

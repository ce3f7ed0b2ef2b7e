//! The stored form of a text column within one segment.
//!
//! A value is a **template** with a slot for each of its **variables**:
//!
//! ```text
//! Renamed part all_7_9_1 in 0.25 sec     template  Renamed part <word> in <number> sec
//!                                        word      all_7_9_1
//!                                        number    0.25
//! ```
//!
//! Templates, words and numbers are the three [`Kind`]s. Each has a dictionary of **entries**, numbered in order of
//! first appearance, and a stream of **codes** into it. Numbers are kept apart so that a search for a word never
//! reads them. In the **plain** form, for text without recurring templates, each value is a template without slots.
//! Such text takes the [`prose`] form instead if it has an index, since postings for whole values would be large.
//!
//! Only separators touch a slot, so every token lies within one entry. That lets the index post tokens by entry and
//! not by row.
//!
//! Block 0 is the [`Header`], which gives the numbers of all other blocks. `dictionary`, `rows`, `index` and `uses` each
//! hold the writer and the reader of their blocks.

pub(crate) mod codec;
pub(crate) mod cursor;
pub(crate) mod dictionary;
mod fill;
pub(crate) mod index;
pub(crate) mod prose;
pub(crate) mod rows;
pub(crate) mod uses;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::dictionary::DictionaryLayout;
use self::index::IndexLayout;
use self::prose::ProseLayout;
use self::rows::{CodeLayout, RowLayout};
use self::uses::UsesLayout;
use crate::{Error, Result};

/// Ends each entry in a dictionary page.
pub(crate) const ENTRY_END: u8 = 0xFF;
pub(crate) const WORD_SLOT: u8 = 0xFE;
/// The slot of a variable made of hexadecimal digits and punctuation.
pub(crate) const NUMBER_SLOT: u8 = 0xFD;

const FORMAT_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    Templates,
    Prose,
}

/// Indexes the arrays that hold something for each kind of entry.
pub(crate) type Kind = usize;
pub(crate) const TEMPLATES: Kind = 0;
pub(crate) const WORDS: Kind = 1;
pub(crate) const NUMBERS: Kind = 2;
pub(crate) const KINDS: usize = 3;
/// The kinds before this have lists of their uses. Most numbers are used once, and the zones of the index find those.
pub(crate) const LISTED_KINDS: usize = NUMBERS;

pub(crate) fn kind_of_slot(marker: u8) -> Kind {
    if marker == WORD_SLOT { WORDS } else { NUMBERS }
}

/// Calls `visit` with each piece of fixed text in `template`, and the kind of the slot after it, if any.
#[inline]
pub(crate) fn for_each_piece<E>(
    template: &[u8],
    mut visit: impl FnMut(&[u8], Option<Kind>) -> Result<(), E>,
) -> Result<(), E> {
    let mut start = 0;
    for slot in memchr::memchr2_iter(WORD_SLOT, NUMBER_SLOT, template) {
        visit(&template[start..slot], Some(kind_of_slot(template[slot])))?;
        start = slot + 1;
    }
    visit(&template[start..], None)
}

/// A block in the form in which it is used and cached.
pub type Decoded = Arc<dyn Any + Send + Sync>;

/// Decodes a block, and gives the size of the result in bytes. It loads no other block.
pub type Decode<'a> = &'a dyn Fn(&[u8]) -> Result<(Decoded, usize)>;

/// Where a column's blocks are kept.
pub trait BlockSource: Send + Sync {
    /// Returns the decoded block: from a cache, or by passing its verified bytes to `decode`.
    fn load(&self, block: u32, decode: Decode) -> Result<Decoded>;

    /// A hint that these blocks will be loaded next.
    fn will_load(&self, _blocks: &mut dyn Iterator<Item = u32>) {}
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub granule_rows: u32,
    pub rows: RowLayout,
    pub dictionaries: [DictionaryLayout; KINDS],
    pub index: Option<IndexLayout>,
    /// For templates with an index.
    pub uses: Option<[UsesLayout; LISTED_KINDS]>,
}

impl Header {
    pub fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_extend(self, vec![FORMAT_VERSION]).map_err(|error| Error::Source(error.to_string().into()))
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let [FORMAT_VERSION, body @ ..] = bytes else { return Err(Error::Corrupt("unknown format version")) };
        let header: Self = postcard::from_bytes(body).map_err(|_| Error::Corrupt("unreadable header"))?;
        let is_sound = header.granule_rows > 0
            && header.rows.is_sound()
            && header.dictionaries.iter().all(DictionaryLayout::is_sound)
            && header.dictionaries.iter().try_fold(0u32, |sum, layout| sum.checked_add(layout.entries)).is_some()
            && header.index.as_ref().is_none_or(IndexLayout::is_sound)
            && header.uses.iter().flatten().all(UsesLayout::is_sound);
        if is_sound { Ok(header) } else { Err(Error::Corrupt("inconsistent header")) }
    }
}

/// An open column. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Column {
    source: Arc<dyn BlockSource>,
    pub header: Arc<Header>,
}

impl Column {
    pub fn open(source: Arc<dyn BlockSource>) -> Result<Self> {
        let header = load(&*source, 0, |bytes| Ok((Header::decode(bytes)?, 4 * bytes.len())))?;
        Ok(Self { source, header })
    }

    /// The block that lies `offset` after block `first`.
    pub fn load<T: Any + Send + Sync>(
        &self,
        first: u32,
        offset: usize,
        decode: impl Fn(&[u8]) -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let block = u32::try_from(first as usize + offset).map_err(|_| Error::Corrupt("block number out of range"))?;
        load(&*self.source, block, decode)
    }

    /// A hint for [`load`](Self::load), with its first two arguments for each block.
    pub fn will_load(&self, blocks: impl IntoIterator<Item = (u32, usize)>) {
        self.source.will_load(&mut blocks.into_iter().map(|(first, offset)| first.wrapping_add(offset as u32)));
    }

    /// Identifies the column for as long as it stays open.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.header) as usize
    }

    #[inline]
    pub fn form(&self) -> Form {
        match self.header.rows.codes {
            CodeLayout::Plain { .. } => Form::Plain,
            CodeLayout::Templates { .. } => Form::Templates,
            CodeLayout::Prose(_) => Form::Prose,
        }
    }

    pub fn prose(&self) -> Option<&ProseLayout> {
        if let CodeLayout::Prose(layout) = &self.header.rows.codes { Some(layout) } else { None }
    }

    /// The number that the first entry of each kind has among those of all kinds.
    #[inline]
    pub fn first_entries(&self) -> [u32; KINDS] {
        let [first, second, _] = &self.header.dictionaries;
        [0, first.entries, first.entries + second.entries]
    }

    pub fn row_count(&self) -> usize {
        self.header.rows.count as usize
    }

    /// The rows of `granule`. Fails unless `rows`, which ascend, are positions within it.
    pub fn granule_range(&self, granule: usize, rows: Option<&[u32]>) -> Result<Range<usize>> {
        let granule_rows = self.header.granule_rows as usize;
        let start = granule.saturating_mul(granule_rows);
        let range = start..self.row_count().min(start.saturating_add(granule_rows));
        let last = rows.and_then(<[u32]>::last).map_or(0, |&last| last as usize);
        if last < range.len() { Ok(range) } else { Err(Error::Corrupt("fewer rows than its segment")) }
    }
}

fn load<T: Any + Send + Sync>(
    source: &dyn BlockSource,
    block: u32,
    decode: impl Fn(&[u8]) -> Result<(T, usize)>,
) -> Result<Arc<T>> {
    let decoded = source.load(block, &|bytes| {
        let (value, size_bytes) = decode(bytes)?;
        Ok((Arc::new(value), size_bytes + size_of::<T>()))
    })?;
    decoded.downcast().map_err(|_| Error::Corrupt("one block has two uses"))
}

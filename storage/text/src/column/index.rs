//! The text index: for each token, the dictionary entries that hold it and the zones in which they are used.
//!
//! Entries are numbered across the three dictionaries, templates first. A zone is a granule, or a run of granules
//! where a segment has more than 128. The tokens are a dictionary in [`token_order`], and each of its pages has a block of
//! postings. Most tokens have a few entries, kept in that block as gaps. A longer list is a roaring bitmap in a block
//! of its own.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::Column;
use super::codec::{BlockReader, BlockWriter};
use super::dictionary::DictionaryLayout;
use crate::query::Needle;
use crate::{Error, Result, Tokenizer};

/// A list this long becomes a bitmap. Below it, a bitmap's two bytes an entry and its block would outweigh gaps.
const BITMAP_ENTRIES_MIN: usize = 2048;

/// A set of zones.
pub(crate) type Zones = u128;

/// A set with this many zones is stored as its bits, and a smaller one as a list.
const ZONE_BITS_MIN: usize = size_of::<Zones>();

/// Tokens without a digit come first. They are few and most searches are for them, so they should share few pages, and
/// not lie scattered among the identifiers.
pub(crate) fn token_order(token: &[u8]) -> (bool, &[u8]) {
    (token.iter().any(u8::is_ascii_digit), token)
}

/// How many granules make a zone.
pub(crate) fn granules_per_zone(rows: usize, granule_rows: usize) -> usize {
    rows.div_ceil(granule_rows).div_ceil(Zones::BITS as usize).max(1)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct IndexLayout {
    pub tokenizer: Tokenizer,
    tokens: DictionaryLayout,
    /// For each page of tokens, its first token and the block of its postings.
    pages: Vec<(Vec<u8>, u32)>,
}

/// One token, ready to be written.
pub(crate) struct Posting<'a> {
    pub token: &'a [u8],
    pub zones: Zones,
    /// Ascending, and never empty.
    pub entries: &'a [u32],
}

/// Where a needle occurs.
#[derive(Default)]
pub(crate) struct Occurrences {
    pub zones: Zones,
    pub entries: RoaringBitmap,
}

impl IndexLayout {
    /// `postings` are in [`token_order`].
    pub fn write(out: &mut BlockWriter, tokenizer: Tokenizer, postings: &[Posting]) -> Result<Self> {
        let total_bytes = postings.iter().map(|posting| posting.token.len() + 1).sum();
        let tokens = DictionaryLayout::write(out, postings.len(), total_bytes, true, |code| postings[code].token)?;
        let pages = (0..tokens.page_count()).map(|page| {
            let postings = &postings[tokens.codes_of(page)];
            Ok((postings[0].token.to_vec(), PostingPage::write(out, postings)?))
        });
        Ok(Self { tokenizer, pages: pages.collect::<Result<_>>()?, tokens })
    }

    pub(super) fn is_sound(&self) -> bool {
        self.tokens.is_sound() && self.pages.len() == self.tokens.page_count()
    }

    /// Where any of `needles` occurs. Each lies within a token.
    pub fn find(&self, column: &Column, needles: &[Needle]) -> Result<Occurrences> {
        let (mut found, mut listed) = (Occurrences::default(), Vec::new());
        let mut add = |page: usize, place: usize| -> Result<()> {
            let postings = self.postings(column, page)?;
            let (zones, entries) = postings.get(place)?;
            found.zones |= zones;
            match entries {
                Stored::List(entries) => listed.extend_from_slice(entries),
                Stored::Bitmap(block) => found.entries |= &*load_bitmap(column, block)?,
            }
            Ok(())
        };
        for needle in needles {
            let Some(token) = needle.as_token().map(str::as_bytes) else {
                for page in 0..self.pages.len() {
                    self.tokens.for_each_holder(column, page, needle, &mut |place, _| add(page, place))?;
                }
                continue;
            };
            let compare = |other: &[u8]| token_order(other).cmp(&token_order(token));
            if let Some(page) = self.pages.partition_point(|(first, _)| compare(first).is_le()).checked_sub(1)
                && let Some(place) = self.tokens.page(column, page)?.position(compare)
            {
                add(page, place)?;
            }
        }
        listed.sort_unstable();
        listed.dedup();
        found.entries |= RoaringBitmap::from_sorted_iter(listed).map_err(|error| Error::Source(error.into()))?;
        Ok(found)
    }

    fn postings(&self, column: &Column, page: usize) -> Result<Arc<PostingPage>> {
        column.load(self.pages[page].1, 0, |bytes| {
            let postings = PostingPage::decode(bytes, self.tokens.codes_of(page).len())?;
            let size_bytes = 20 * postings.zones.len() + 4 * postings.entries.len();
            Ok((postings, size_bytes))
        })
    }
}

fn load_bitmap(column: &Column, block: u32) -> Result<Arc<RoaringBitmap>> {
    column.load(block, 0, |bytes| {
        let bytes = BlockReader(bytes).bytes()?;
        let bitmap = RoaringBitmap::deserialize_from(&bytes[..]).map_err(|_| Error::Corrupt("an unreadable bitmap"))?;
        Ok((bitmap, bytes.len()))
    })
}

enum Stored<'a> {
    List(&'a [u32]),
    Bitmap(u32),
}

/// The postings of one page of tokens.
///
/// Layout, with one value for each token in the first three lists: the number of zones; the length of the list, or
/// zero for a bitmap; the first entry, or the bitmap's block; the gaps of all lists; the bytes of all zone sets.
struct PostingPage {
    zones: Vec<Zones>,
    /// Where each token's values lie in `entries`. A bitmap has one value there, its block, and an empty range.
    ranges: Vec<Range<u32>>,
    entries: Vec<u32>,
}

impl PostingPage {
    /// Returns the page's block.
    fn write(out: &mut BlockWriter, postings: &[Posting]) -> Result<u32> {
        let (mut zone_counts, mut lengths, mut firsts) = (Vec::new(), Vec::new(), Vec::new());
        let (mut gaps, mut zone_bytes) = (Vec::new(), Vec::new());
        for Posting { zones, entries, .. } in postings {
            let zone_count = (zones.count_ones() as usize).min(ZONE_BITS_MIN);
            zone_counts.push(zone_count as u32);
            if zone_count == ZONE_BITS_MIN {
                zone_bytes.extend(zones.to_le_bytes());
            } else {
                let lower_cleared = std::iter::successors(Some(*zones), |rest| Some(rest & rest.wrapping_sub(1)));
                zone_bytes.extend(lower_cleared.take(zone_count).map(|rest| rest.trailing_zeros() as u8));
            }
            if entries.len() >= BITMAP_ENTRIES_MIN {
                lengths.push(0);
                firsts.push(write_bitmap(out, entries)?);
            } else {
                lengths.push(entries.len() as u32);
                firsts.push(entries[0]);
                gaps.extend(entries.windows(2).map(|pair| pair[1] - pair[0]));
            }
        }
        for list in [zone_counts, lengths, firsts, gaps] {
            out.put_integers(&list)?;
        }
        out.put_bytes(&zone_bytes)?;
        let block = out.block_number();
        out.end_block()?;
        Ok(block)
    }

    fn decode(bytes: &[u8], tokens: usize) -> Result<Self> {
        let mut block = BlockReader(bytes);
        let (zone_counts, lengths, firsts) =
            (block.integers(tokens)?, block.integers(tokens)?, block.integers(tokens)?);
        let gaps = block.integers(lengths.iter().map(|&length| length.saturating_sub(1) as usize).sum())?;
        let (mut ranges, mut entries) = (Vec::with_capacity(tokens), Vec::with_capacity(tokens + gaps.len()));
        let mut gaps = gaps.into_iter();
        for (length, mut entry) in lengths.into_iter().zip(firsts) {
            ranges.push(entries.len() as u32..entries.len() as u32 + length);
            entries.push(entry);
            for gap in gaps.by_ref().take(length.saturating_sub(1) as usize) {
                entry = entry.wrapping_add(gap);
                entries.push(entry);
            }
        }
        let zone_bytes = block.bytes()?;
        let mut zone_bytes = &zone_bytes[..];
        let zones = zone_counts.into_iter().map(|count| {
            let stored = zone_bytes.split_off(..count as usize).ok_or(Error::Corrupt("zones are missing"))?;
            let listed = || stored.iter().fold(0, |zones, &zone| zones | Zones::wrapping_shl(1, zone.into()));
            Ok(stored.try_into().map_or_else(|_| listed(), Zones::from_le_bytes))
        });
        Ok(Self { zones: zones.collect::<Result<_>>()?, ranges, entries })
    }

    fn get(&self, place: usize) -> Result<(Zones, Stored<'_>)> {
        let range = self.ranges.get(place).ok_or(Error::Corrupt("a token has no postings"))?;
        let entries = match &self.entries[range.start as usize..range.end as usize] {
            [] => Stored::Bitmap(self.entries[range.start as usize]),
            list => Stored::List(list),
        };
        Ok((self.zones[place], entries))
    }
}

/// Returns the bitmap's block.
fn write_bitmap(out: &mut BlockWriter, entries: &[u32]) -> Result<u32> {
    let mut bitmap = RoaringBitmap::from_sorted_iter(entries.iter().copied()).map_err(|e| Error::Source(e.into()))?;
    bitmap.optimize();
    let mut bytes = Vec::with_capacity(bitmap.serialized_size());
    bitmap.serialize_into(&mut bytes).map_err(|error| Error::Source(error.into()))?;
    out.put_bytes(&bytes)?;
    let block = out.block_number();
    out.end_block()?;
    Ok(block)
}

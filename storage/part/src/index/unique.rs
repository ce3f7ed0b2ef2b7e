//! Finds the rows of a segment that may hold a key.
//!
//! Each row has an entry: 32 bits of its key's hash, then its number. The entries are sorted and cut into blocks, and
//! the head holds each block's first entry and length.

use arrow::array::{Array, ArrayRef};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cache::Item;
use crate::encoding::integers::{self, Integers};
use crate::encoding::{Cursor, flat};
use crate::file::{Blocks, EncodedExtent};
use crate::format::Extent;
use crate::order::canonical;
use crate::{Result, Segment};

const BLOCK_ENTRIES: usize = 2048;

/// The first hash and the number of entries of each block.
type Head = Vec<(u32, u16)>;

fn hashes(columns: &[ArrayRef]) -> Result<Vec<u32>> {
    let mut hashes = vec![0; columns.first().map_or(0, |column| column.len())];
    for column in columns {
        let values = flat::as_bytes(&flat::flatten(&canonical(column))?);
        for (hash, value) in hashes.iter_mut().zip(&values) {
            *hash = xxh3_64_with_seed(value.unwrap_or_default(), *hash);
        }
    }
    Ok(hashes.into_iter().map(|hash| hash as u32).collect())
}

pub fn sorted_hashes(keys: &[ArrayRef]) -> Result<Vec<u32>> {
    let mut hashes = hashes(keys)?;
    hashes.sort_unstable();
    hashes.dedup();
    Ok(hashes)
}

pub fn build(columns: &[ArrayRef]) -> Result<EncodedExtent> {
    let has_key = |&(row, _): &(usize, u32)| columns.iter().all(|column| column.is_valid(row));
    let entry = |(row, hash): (usize, u32)| u64::from(hash) << 32 | row as u64;
    let mut entries: Vec<u64> = hashes(columns)?.into_iter().enumerate().filter(has_key).map(entry).collect();
    entries.sort_unstable();
    let (mut head, mut blocks): (Head, _) = (vec![], vec![]);
    for entries in entries.chunks(BLOCK_ENTRIES) {
        let mut block = vec![];
        integers::encode(&entries.iter().map(|entry| (entry >> 32) as i64).collect::<Vec<_>>(), &mut block);
        integers::encode(&entries.iter().map(|&entry| i64::from(entry as u32)).collect::<Vec<_>>(), &mut block);
        head.push(((entries[0] >> 32) as u32, entries.len() as u16));
        blocks.push(block);
    }
    EncodedExtent::new(blocks, &head)
}

/// The rows of the part, ascending, whose key has one of the hashes.
pub fn find(segment: &Segment, extent: &Extent, sorted_hashes: &[u32]) -> Result<Vec<u32>> {
    let file = &segment.file;
    let load = || Ok((file.read_head::<Head>(extent)?, 2 * extent.head.len as usize));
    let (blocks, head): &(Blocks, Head) = &*file.cache.get(file.key(extent.start, Item::Head), load)?;
    let mut rows = vec![];
    for &hash in sorted_hashes {
        // Entries with one hash may span blocks.
        let first_block = head.partition_point(|&(first, _)| first < hash).saturating_sub(1);
        for (block, &(_, len)) in head.iter().enumerate().skip(first_block).take_while(|(_, (first, _))| *first <= hash)
        {
            let entries = file.block(blocks, block as u32, |bytes| {
                let mut cursor = Cursor(&bytes);
                let mut next = || Ok(Integers::parse(&mut cursor, len.into())?.decode::<u32>());
                Ok(((next()?, next()?), usize::from(len) * 8))
            })?;
            let (hashes, offsets) = &*entries;
            let equal =
                (hashes.partition_point(|&other| other < hash)..hashes.len()).take_while(|&at| hashes[at] == hash);
            rows.extend(equal.map(|at| segment.first_row.saturating_add(offsets[at])));
        }
    }
    rows.sort_unstable();
    Ok(rows)
}

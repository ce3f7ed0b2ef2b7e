//! A sequence of byte strings, compressed in chunks so that one value costs one chunk. The reader knows their number.
//!
//! ```text
//! lengths: integers, then for each chunk: values: varint, stored bytes: varint, the bytes
//! ```
//! A chunk that is shorter than its values is compressed with zstd.

use std::cell::RefCell;

use arrow::array::{Array, BinaryViewArray, make_view};
use arrow::buffer::{Buffer, NullBuffer};
use zstd::bulk::{Compressor, Decompressor};

use super::integers::{self, Integers};
use super::{Cursor, Decoded, Malformed, put_varint};

const CHUNK_BYTES: usize = 64 << 10;
const COMPRESS_BYTES_MIN: usize = 256;
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(ZSTD_LEVEL).ok());
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// A NULL is stored as an empty string.
pub fn encode(values: &BinaryViewArray, out: &mut Vec<u8>) {
    let lengths: Vec<i64> = values.iter().map(|value| value.map_or(0, |value| value.len() as i64)).collect();
    integers::encode(&lengths, out);
    let (mut chunk, mut count) = (vec![], 0);
    for (row, value) in values.iter().enumerate() {
        chunk.extend_from_slice(value.unwrap_or_default());
        count += 1;
        if chunk.len() >= CHUNK_BYTES || row + 1 == values.len() {
            let compressed = compress(&chunk);
            let stored = compressed.as_ref().unwrap_or(&chunk);
            put_varint(out, std::mem::take(&mut count));
            put_varint(out, stored.len() as u64);
            out.extend_from_slice(stored);
            chunk.clear();
        }
    }
}

/// `None` where the gain would not repay decompressing.
fn compress(bytes: &[u8]) -> Option<Vec<u8>> {
    if bytes.len() < COMPRESS_BYTES_MIN {
        return None;
    }
    let compressed = COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(bytes).ok())?;
    (compressed.len() < bytes.len() / 8 * 7).then_some(compressed)
}

fn expand(stored: &[u8], len: usize) -> Decoded<Vec<u8>> {
    if stored.len() == len {
        return Ok(stored.to_vec());
    }
    let bytes = DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(stored, len));
    bytes.ok().filter(|bytes| bytes.len() == len).ok_or(Malformed("a chunk does not decompress"))
}

/// The values at `rows`, which ascend; all values for `None`. `nulls` describes the result.
pub fn decode(
    mut cursor: Cursor,
    len: usize,
    rows: Option<&[u32]>,
    nulls: Option<NullBuffer>,
) -> Decoded<BinaryViewArray> {
    let lengths: Vec<u32> = Integers::parse(&mut cursor, len)?.decode();
    let wanted = rows.map_or(len, <[u32]>::len);
    let next_row = |done: usize| rows.map_or(done, |rows| rows.get(done).map_or(len, |&row| row as usize));
    let (mut views, mut buffers, mut first) = (Vec::with_capacity(wanted), vec![], 0);
    while views.len() < wanted {
        let end = first + cursor.count(len - first)?;
        let stored_len = cursor.count(usize::MAX)?;
        let stored = cursor.take(stored_len)?;
        if next_row(views.len()) < end {
            let total = lengths[first..end].iter().map(|&length| length as usize).sum::<usize>();
            u32::try_from(total).map_err(|_| Malformed("a chunk is too long"))?;
            let (bytes, mut offset) = (expand(stored, total)?, 0);
            for (row, &length) in (first..).zip(&lengths[first..end]) {
                if row == next_row(views.len()) {
                    views.push(make_view(&bytes[offset..][..length as usize], buffers.len() as u32, offset as u32));
                }
                offset += length as usize;
            }
            buffers.push(Buffer::from_vec(bytes));
        }
        first = end;
    }
    BinaryViewArray::try_new(views.into(), buffers, nulls).map_err(|_| Malformed("strings are malformed"))
}

//! What blocks are made of: varints, compressed byte strings, and lists of integers.

use std::cell::RefCell;

use zstd::bulk::{Compressor, Decompressor};

use crate::{Error, Result};

const ZSTD_LEVEL: i32 = 1;

/// Fewer bytes than this are not worth a compressor's set-up.
const COMPRESSED_BYTES_MIN: usize = 64;

/// No byte string is longer, which also keeps every offset in 31 bits.
const STRING_BYTES_MAX: usize = i32::MAX as usize;

/// zstd's best case is a four-byte block that stands for 128 KiB. A greater claim is damage.
const EXPANSION_MAX: usize = 32 * 1024;

const CUT_SHORT: Error = Error::Corrupt("a block is cut short");

/// Builds blocks one after another.
pub(crate) struct BlockWriter<'a> {
    /// Fails once the work is canceled.
    pub check: &'a dyn Fn() -> Result<()>,
    blocks: Vec<Vec<u8>>,
    open: Vec<u8>,
    compressor: Compressor<'static>,
    compressed: Vec<u8>,
}

impl<'a> BlockWriter<'a> {
    /// Block 0 is left for the header.
    pub fn new(check: &'a dyn Fn() -> Result<()>) -> Result<Self> {
        let compressor = Compressor::new(ZSTD_LEVEL).map_err(|error| Error::Source(error.into()))?;
        Ok(Self { check, blocks: vec![Vec::new()], open: Vec::new(), compressor, compressed: Vec::new() })
    }

    /// The number of the block being written.
    pub fn block_number(&self) -> u32 {
        self.blocks.len() as u32
    }

    pub fn end_block(&mut self) -> Result<()> {
        self.blocks.push(self.open.clone());
        self.open.clear();
        (self.check)()
    }

    pub fn finish(mut self, header: Vec<u8>) -> Vec<Vec<u8>> {
        self.blocks[0] = header;
        self.blocks
    }

    pub fn put_varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.open.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.open.push(value as u8);
    }

    /// Layout: length, stored length, stored bytes. They are a zstd frame unless the two lengths are equal.
    pub fn put_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() > STRING_BYTES_MAX {
            return Err(Error::TooLarge("a page of values"));
        }
        let mut compressed = std::mem::take(&mut self.compressed);
        compressed.clear();
        if bytes.len() >= COMPRESSED_BYTES_MIN {
            compressed.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
            self.compressor.compress_to_buffer(bytes, &mut compressed).map_err(|error| Error::Source(error.into()))?;
        }
        let is_smaller = !compressed.is_empty() && compressed.len() < bytes.len() - bytes.len() / 32;
        let stored = if is_smaller { &compressed } else { bytes };
        self.put_varint(bytes.len());
        self.put_varint(stored.len());
        self.open.extend_from_slice(stored);
        self.compressed = compressed;
        Ok(())
    }

    /// Bytes as they are, which must end the block.
    pub fn put_rest(&mut self, bytes: &[u8]) {
        self.open.extend_from_slice(bytes);
    }

    /// Layout: the number of bytes in the greatest value, then one byte string for each byte position. Apart, the
    /// skewed high bytes get an entropy code of their own.
    pub fn put_integers(&mut self, values: &[u32]) -> Result<()> {
        let all_bits = values.iter().fold(1, |bits, value| bits | value);
        let planes = all_bits.ilog2() / 8 + 1;
        self.put_varint(planes as usize);
        for plane in 0..planes {
            self.put_bytes(&values.iter().map(|value| (value >> (8 * plane)) as u8).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

/// Reads what a [`BlockWriter`] put in one block.
pub(crate) struct BlockReader<'a>(pub &'a [u8]);

impl BlockReader<'_> {
    pub fn varint(&mut self) -> Result<u32> {
        let mut value = 0;
        for shift in (0..u32::BITS).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(CUT_SHORT)?;
            value |= u32::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::Corrupt("a number is too long"))
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let (length, stored_length) = (self.varint()? as usize, self.varint()? as usize);
        let stored = self.0.split_off(..stored_length).ok_or(CUT_SHORT)?;
        if length == stored_length {
            return Ok(stored.to_vec());
        }
        if length > STRING_BYTES_MAX.min(stored_length * EXPANSION_MAX) {
            return Err(Error::Corrupt("an impossible length"));
        }
        thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
        let mut bytes = Vec::with_capacity(length);
        match DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress_to_buffer(stored, &mut bytes)) {
            Ok(written) if written == length => Ok(bytes),
            _ => Err(Error::Corrupt("a page does not decompress")),
        }
    }

    /// Reads a list that must hold `count` values.
    pub fn integers(&mut self, count: usize) -> Result<Vec<u32>> {
        let planes = self.varint()?;
        let mut values = Vec::new();
        for plane in 0..planes.clamp(1, 4) {
            let bytes = self.bytes()?;
            if bytes.len() != count {
                return Err(Error::Corrupt("a list has the wrong length"));
            }
            values.resize(count, 0);
            values.iter_mut().zip(bytes).for_each(|(value, byte)| *value |= u32::from(byte) << (8 * plane));
        }
        Ok(values)
    }
}

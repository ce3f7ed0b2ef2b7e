//! The bytes of a row group, for the decoder: a local file is read page by page, and a remote one was fetched ahead.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::execution::memory_pool::MemoryReservation;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use crate::storage::read_file;

/// Enough for most page headers, which are all that is read as a stream.
const HEADER_BUFFER_BYTES: usize = 1 << 10;

pub(super) enum Chunks {
    Local { file: Arc<File>, size: u64 },
    Fetched { pieces: Vec<(u64, Bytes)>, _memory: MemoryReservation },
}

/// The rest of the piece that holds the byte at `offset`.
fn piece_from(pieces: &[(u64, Bytes)], offset: u64) -> Result<Bytes> {
    let before = &pieces[..pieces.partition_point(|(start, _)| *start <= offset)];
    match before.last() {
        Some((start, bytes)) if offset - start <= bytes.len() as u64 => Ok(bytes.slice((offset - start) as usize..)),
        _ => Err(out_of_bounds()),
    }
}

fn out_of_bounds() -> ParquetError {
    ParquetError::EOF("a page lies outside its column".to_owned())
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        match self {
            Self::Local { size, .. } => *size,
            Self::Fetched { pieces, .. } => pieces.last().map_or(0, |(start, bytes)| start + bytes.len() as u64),
        }
    }
}

impl ChunkReader for Chunks {
    type T = Box<dyn Read>;

    fn get_read(&self, offset: u64) -> Result<Self::T> {
        Ok(match self {
            Self::Local { file, .. } => {
                Box::new(BufReader::with_capacity(HEADER_BUFFER_BYTES, Cursor { file: Arc::clone(file), offset }))
            }
            Self::Fetched { pieces, .. } => Box::new(piece_from(pieces, offset)?.reader()),
        })
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes> {
        let end = offset.checked_add(length as u64).filter(|end| *end <= self.len()).ok_or_else(out_of_bounds)?;
        match self {
            Self::Local { file, .. } => Ok(read_file(file, offset..end)?),
            Self::Fetched { pieces, .. } => {
                let rest = piece_from(pieces, offset)?;
                if length <= rest.len() { Ok(rest.slice(..length)) } else { Err(out_of_bounds()) }
            }
        }
    }
}

/// Reads without moving the file's own offset, which all threads share.
struct Cursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let bytes = self.file.read_at(buffer, self.offset)?;
        self.offset += bytes as u64;
        Ok(bytes)
    }
}

//! Seeded tests that compare the stored column and the compiled queries with plain models.

mod column;
mod model;
mod queries;

use std::sync::Arc;

use arrow::array::StringViewArray;
use parking_lot::Mutex;

use crate::{BlockSource, Decode, Decoded, Error, Result, TextReader, TextWriter, Tokenizer};

/// Blocks in memory, each decoded once.
struct MemoryBlocks(Vec<(Vec<u8>, Mutex<Option<Decoded>>)>);

impl BlockSource for MemoryBlocks {
    fn load(&self, block: u32, decode: Decode) -> Result<Decoded> {
        let (bytes, cached) = self.0.get(block as usize).ok_or(Error::Corrupt("no such block"))?;
        let mut cached = cached.lock();
        if cached.is_none() {
            *cached = Some(decode(bytes)?.0);
        }
        Ok(cached.clone().unwrap())
    }
}

fn source_of(blocks: &[Vec<u8>]) -> Arc<MemoryBlocks> {
    Arc::new(MemoryBlocks(blocks.iter().map(|bytes| (bytes.clone(), Mutex::new(None))).collect()))
}

fn open(blocks: &[Vec<u8>]) -> Result<TextReader> {
    TextReader::open(source_of(blocks))
}

fn write(values: &[Option<String>], granule_rows: usize, index: Option<Tokenizer>) -> Vec<Vec<u8>> {
    let mut writer = TextWriter::new(index);
    for batch in values.chunks(777) {
        writer.push(batch.iter().map(Option::as_deref).collect::<StringViewArray>());
    }
    finish(writer, values.len(), granule_rows).unwrap()
}

fn finish(writer: TextWriter, rows: usize, granule_rows: usize) -> Result<Vec<Vec<u8>>> {
    let order: Vec<u32> = (0..rows as u32).collect();
    Ok(writer.into_draft(&|| false)?.close()?.write(&order, granule_rows, &|| false)?.blocks)
}

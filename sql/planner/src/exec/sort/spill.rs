//! A sorted run in a temporary file, as an Arrow stream.

use std::fs::File;

use arrow::datatypes::Schema;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::RefCountedTempFile;
use drumlin_types::{Error, Result};
use futures::{StreamExt, TryStreamExt};

use super::block::block_bytes;
use crate::exec::Batches;

pub(super) struct SpilledRun {
    file: RefCountedTempFile,
    pub bytes: usize,
    pub block_bytes_max: usize,
}

impl SpilledRun {
    pub async fn write(mut blocks: Batches, schema: &Schema, context: &TaskContext) -> Result<Self> {
        let file = context.runtime_env().disk_manager.create_tmp_file("a sort")?;
        let mut writer = StreamWriter::try_new_buffered(File::options().write(true).open(file.path())?, schema)?;
        let mut run = Self { file, bytes: 0, block_bytes_max: 0 };
        while let Some(block) = blocks.try_next().await? {
            let bytes = block_bytes(&block);
            run.bytes += bytes;
            run.block_bytes_max = run.block_bytes_max.max(bytes);
            writer.write(&block)?;
        }
        writer.finish()?;
        writer.flush()?;
        Ok(run)
    }

    /// The file loses its name now, and its space when the stream is dropped.
    pub fn read(self) -> Result<Batches> {
        let blocks = StreamReader::try_new_buffered(File::open(self.file.path())?, None)?;
        Ok(futures::stream::iter(blocks).map_err(Error::from).boxed())
    }
}

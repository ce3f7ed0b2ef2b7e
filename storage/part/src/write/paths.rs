//! Encodes the frequent paths of a column of documents.

use arrow::datatypes::DataType;

use super::column::{ColumnJob, EncodedColumn};
use super::{ColumnBuffer, ColumnData};
use crate::rows::sample_rows;
use crate::{DocumentFormat, DocumentPath, Result};

/// A smaller segment is read quickly enough from its documents.
const SEGMENT_ROWS_MIN: usize = 512;
const SAMPLE_ROWS: u64 = 1024;
/// The values of this many paths are in memory at once.
const PATHS_PER_PASS: usize = 16;
const BATCH_ROWS: usize = 8192;

impl ColumnJob<'_> {
    pub fn paths(
        &self,
        documents: &ColumnData,
        format: &dyn DocumentFormat,
    ) -> Result<Vec<(DocumentPath, EncodedColumn)>> {
        let rows = self.order.len();
        if rows < SEGMENT_ROWS_MIN {
            return Ok(vec![]);
        }
        let sample = sample_rows(rows as u64, SAMPLE_ROWS).map(|row| self.order[row as usize]);
        let paths = format.frequent_paths(&documents.array(&sample.collect::<Vec<_>>())?);
        let in_order = ColumnJob { order: &(0..rows as u32).collect::<Vec<_>>(), ..*self };
        let mut encoded = vec![];
        for paths in paths.chunks(PATHS_PER_PASS) {
            let mut buffers: Vec<_> =
                paths.iter().map(|_| ColumnBuffer::new(&DataType::Utf8View, false, rows)).collect();
            for batch in self.order.chunks(BATCH_ROWS) {
                self.cancel.check()?;
                let values = format.extract(&documents.array(batch)?, paths)?;
                buffers.iter_mut().zip(values).try_for_each(|(buffer, values)| buffer.push(values))?;
            }
            for (path, buffer) in paths.iter().zip(buffers) {
                encoded.push((path.clone(), in_order.encode(&buffer.finish()?)?));
            }
        }
        Ok(encoded)
    }
}

//! COPY TO STDOUT. Batches are encoded on the query threads, a few ahead of the socket.

use std::sync::Arc;

use drumlin_types::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::encode::Encoder;
use super::options::{Options, Syntax};
use crate::Rows;
use crate::scope::Scope;
use crate::write::writer::thread_error;

/// Clients expect one message per row: `ends` holds the offset in `bytes` at which each ends.
pub struct CopyChunk {
    pub bytes: Vec<u8>,
    pub ends: Vec<usize>,
}

/// A COPY whose data waits to be read. Dropping it stops the query.
pub struct CopyOut {
    encoder: Arc<Encoder>,
    chunks: BoxStream<'static, Result<CopyChunk>>,
    /// Emptied once it is sent.
    header: Vec<u8>,
    has_ended: bool,
    rows: u64,
}

impl CopyOut {
    pub(super) fn new(scope: &Scope, rows: Rows, options: Options) -> Result<Self> {
        let encoder = Encoder::new(rows.columns().clone(), options, scope.format());
        // Dropping the rows first would record the statement as abandoned.
        let encoder = Arc::new(encoder.inspect_err(|error| scope.activity.fail(error))?);
        let batches = stream::try_unfold(rows, |mut rows| async { Ok(rows.next().await?.map(|batch| (batch, rows))) });
        let (shared, runtime) = (encoder.clone(), scope.server.runtime.clone());
        let encoding = batches.map_ok(move |batch| {
            let encoder = shared.clone();
            let encoded = runtime.spawn(async move { encoder.encode(&batch) });
            async { encoded.await.map_err(thread_error)? }
        });
        let chunks = encoding.try_buffered(scope.threads() + 1).boxed();
        Ok(Self { header: encoder.header()?, encoder, chunks, has_ended: false, rows: 0 })
    }

    pub fn is_binary(&self) -> bool {
        self.encoder.options.syntax == Syntax::Binary
    }

    pub fn column_count(&self) -> usize {
        self.encoder.columns.len()
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<CopyChunk>> {
        if !self.is_binary() && !self.header.is_empty() {
            return Ok(Some(message(std::mem::take(&mut self.header))));
        }
        while !self.has_ended {
            let mut chunk = match self.chunks.try_next().await? {
                Some(chunk) => {
                    self.rows += chunk.ends.len() as u64;
                    chunk
                }
                None => {
                    self.has_ended = true;
                    message(self.encoder.trailer().to_vec())
                }
            };
            if chunk.bytes.is_empty() {
                continue;
            }
            // Drivers expect the binary header in one message with the first row, where PostgreSQL puts it.
            chunk.ends.iter_mut().for_each(|end| *end += self.header.len());
            chunk.bytes.splice(..0, self.header.drain(..));
            return Ok(Some(chunk));
        }
        Ok(None)
    }

    pub fn tag(&self) -> String {
        format!("COPY {}", self.rows)
    }
}

fn message(bytes: Vec<u8>) -> CopyChunk {
    CopyChunk { ends: vec![bytes.len()], bytes }
}

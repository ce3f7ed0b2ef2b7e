//! A file read from start to end, decompressed.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Buf, Bytes};
use drumlin_types::{Error, Result, error};
use flate2::read::MultiGzDecoder;
use tokio::runtime::Handle;

use crate::format::Compression;
use crate::storage::{Object, OpenObject, Storage};

/// Each piece of a remote file is a request of its own, which can be retried, and signed with fresh keys.
const PIECE_BYTES: u64 = 8 << 20;
const MAGIC_BYTES: u64 = 4;

/// Reading blocks, so it belongs on a blocking thread.
pub struct InputFile {
    pub(crate) location: String,
    decoder: Box<dyn Read + Send>,
    /// How many of the stored bytes have been taken.
    position: Arc<AtomicU64>,
}

impl InputFile {
    /// Opens a file on the server.
    pub async fn local(path: &str) -> Result<Self> {
        Self::open(&Storage::local().object(path, 0), None).await
    }

    pub(crate) async fn open(object: &Object, compression: Option<Compression>) -> Result<Self> {
        let object = object.open().await?;
        let compression = match compression {
            Some(compression) => compression,
            None => Compression::of_content(&object.read(0..object.size.min(MAGIC_BYTES)).await?),
        };
        let (location, position) = (object.location.clone(), Arc::default());
        let stored =
            Pieces { object, runtime: Handle::current(), piece: Bytes::new(), position: Arc::clone(&position) };
        let decoder: Box<dyn Read + Send> = match compression {
            Compression::None => Box::new(stored),
            // It reads the header when it is made.
            Compression::Gzip => Box::new(blocking(move || Ok(MultiGzDecoder::new(stored))).await?),
            Compression::Zstd => Box::new(zstd::Decoder::new(stored)?),
        };
        Ok(Self { location, decoder, position })
    }

    /// Appends up to `bytes` bytes, and says whether the file may have more.
    pub fn read_more(&mut self, bytes: usize, buffer: &mut Vec<u8>) -> Result<bool> {
        buffer.reserve(bytes);
        match self.decoder.by_ref().take(bytes as u64).read_to_end(buffer) {
            Ok(read) => Ok(read == bytes),
            Err(cause) if cause.get_ref().is_some_and(|cause| cause.is::<Error>()) => Err(cause.into()),
            Err(cause) => Err(error!(DATA_CORRUPTED, "file \"{}\" cannot be decompressed: {cause}", self.location)),
        }
    }

    pub(crate) fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }
}

/// Runs work that blocks on a thread meant for it.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| error!(INTERNAL_ERROR, "work on a file failed: {cause}"))?
}

struct Pieces {
    object: OpenObject,
    runtime: Handle,
    piece: Bytes,
    position: Arc<AtomicU64>,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() {
            let start = self.position.load(Relaxed);
            let fetch = self.object.read(start..self.object.size.min(start + PIECE_BYTES));
            self.piece = self.runtime.block_on(fetch).map_err(io::Error::other)?;
        }
        let bytes = (&mut self.piece).reader().read(buffer)?;
        self.position.fetch_add(bytes as u64, Relaxed);
        Ok(bytes)
    }
}

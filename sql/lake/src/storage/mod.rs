//! Where bytes come from: the server's own files, and S3.

mod http;
mod listing;
mod s3;

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use drumlin_types::{Error, Result, bail, error};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::GetRange;

pub(crate) use http::{describe_causes, http_client};
pub(crate) use s3::{S3Access, S3Keys, S3Settings};

/// The end of a remote object, fetched when it is opened: all of a small one, and most Parquet footers.
const TAIL_BYTES: u64 = 128 << 10;
/// Ranges this close are fetched by one request.
const GAP_BYTES_MAX: u64 = 256 << 10;
const REQUESTS_PER_READ_MAX: usize = 8;

/// The places that one table may read from.
#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub s3: Option<Arc<dyn S3Access>>,
    pub allows_local_files: bool,
}

/// A file or an S3 object, not yet opened.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    /// As the user or the table's metadata spelled it.
    pub location: String,
    pub size: u64,
    pub storage: Storage,
}

enum Place<'a> {
    Local(&'a str),
    S3(s3::Key),
}

impl Storage {
    pub fn local() -> Self {
        Self { s3: None, allows_local_files: true }
    }

    pub fn s3(access: impl S3Access + 'static) -> Self {
        Self { s3: Some(Arc::new(access)), allows_local_files: false }
    }

    pub fn object(&self, location: impl Into<String>, size: u64) -> Object {
        Object { location: location.into(), size, storage: self.clone() }
    }

    /// The whole of a small object.
    pub async fn read(&self, location: &str) -> Result<Bytes> {
        match self.place(location)? {
            Place::Local(_) => {
                let file = self.object(location, 0).open().await?;
                file.read(0..file.size).await
            }
            Place::S3(key) => Ok(key.get(None, None).await?.bytes),
        }
    }

    fn place<'a>(&self, location: &'a str) -> Result<Place<'a>> {
        match (location.split_once("://"), &self.s3) {
            (Some(("s3" | "s3a" | "s3n", path)), Some(access)) => Ok(Place::S3(s3::Key::new(access, path)?)),
            (Some(("s3" | "s3a" | "s3n", _)), None) => {
                Err(error!(INVALID_PARAMETER_VALUE, "\"{location}\" is not a file on the server")
                    .with_hint("Use s3()."))
            }
            (Some(("file", _)) | None, _) if self.allows_local_files => {
                let path = location.strip_prefix("file://").or(location.strip_prefix("file:"));
                Ok(Place::Local(path.unwrap_or(location)))
            }
            (Some(("file", _)) | None, _) => {
                let error =
                    error!(INSUFFICIENT_PRIVILEGE, "a remote table may not read the server's file \"{location}\"");
                Err(error.with_hint("A catalog may, if it is attached with allow_local_files = 1."))
            }
            (Some((scheme, _)), _) => bail!(FEATURE_NOT_SUPPORTED, "{scheme}:// storage is not supported"),
        }
    }
}

impl Object {
    pub async fn open(&self) -> Result<OpenObject> {
        let location = self.location.clone();
        match self.storage.place(&self.location)? {
            Place::Local(path) => {
                let open = || {
                    // Checked first, since opening a pipe would block.
                    if !std::fs::metadata(path)?.is_file() {
                        return Err(io::Error::other("not a regular file"));
                    }
                    let file = File::open(path)?;
                    Ok(OpenObject { location, size: file.metadata()?.len(), handle: Handle::Local(Arc::new(file)) })
                };
                open().map_err(|cause| file_error(path, cause))
            }
            Place::S3(key) => {
                let range = (self.size > TAIL_BYTES).then_some(GetRange::Suffix(TAIL_BYTES));
                let s3::Fetched { bytes: tail, size, e_tag, endpoint } = key.get(range, None).await?;
                let version = e_tag.as_ref().map(|e_tag| format!("{:?}", (endpoint, &location, e_tag, size)));
                Ok(OpenObject { location, size, handle: Handle::S3 { key, e_tag, version, tail } })
            }
        }
    }
}

/// One version of an object: a replacement is either not seen, or an error.
pub(crate) struct OpenObject {
    pub location: String,
    pub size: u64,
    handle: Handle,
}

enum Handle {
    Local(Arc<File>),
    S3 {
        key: s3::Key,
        e_tag: Option<String>,
        /// Names these contents in a cache. Opening the object has shown that the reader may see them.
        version: Option<String>,
        tail: Bytes,
    },
}

impl OpenObject {
    pub fn local_file(&self) -> Option<&Arc<File>> {
        match &self.handle {
            Handle::Local(file) => Some(file),
            Handle::S3 { .. } => None,
        }
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            bail!(DATA_CORRUPTED, "\"{}\" is cut short: it has no bytes {range:?}", self.location);
        }
        match &self.handle {
            Handle::Local(file) => read_file(file, range).map_err(|cause| file_error(&self.location, cause)),
            Handle::S3 { key, e_tag, tail, .. } => {
                let tail_start = self.size.saturating_sub(tail.len() as u64);
                if range.start >= tail_start {
                    return Ok(tail.slice((range.start - tail_start) as usize..(range.end - tail_start) as usize));
                }
                let bytes = key.get(Some(range.clone().into()), e_tag.as_deref()).await?.bytes;
                if bytes.len() as u64 != range.end - range.start {
                    bail!(IO_ERROR, "the server gave the wrong bytes of \"{}\"", self.location);
                }
                Ok(bytes)
            }
        }
    }

    /// The bytes of each of `ranges`, with its offset, in no order.
    pub async fn read_pieces(
        &self,
        mut ranges: Vec<Range<u64>>,
        cache: Option<&dyn ByteCache>,
    ) -> Result<Vec<(u64, Bytes)>> {
        let cache = match &self.handle {
            Handle::S3 { version, .. } => cache.zip(version.as_deref()),
            Handle::Local(_) => None,
        };
        let name = |version: &str, range: &Range<u64>| format!("{range:?} {version}");
        let mut pieces = Vec::new();
        ranges.retain(|range| {
            let kept = cache.and_then(|(cache, version)| cache.get(&name(version, range)));
            kept.map(|bytes| pieces.push((range.start, bytes))).is_none()
        });
        ranges.sort_by_key(|range| range.start);
        let mut requests = ranges.clone();
        requests.dedup_by(|next, merged| {
            let is_near = next.start <= merged.end.saturating_add(GAP_BYTES_MAX);
            if is_near {
                merged.end = merged.end.max(next.end);
            }
            is_near
        });
        let read = |range: Range<u64>| async move { Ok::<_, Error>((range.start, self.read(range).await?)) };
        let replies: Vec<_> = stream::iter(requests).map(read).buffered(REQUESTS_PER_READ_MAX).try_collect().await?;
        for range in ranges {
            let (start, reply) = &replies[replies.partition_point(|(start, _)| *start <= range.start) - 1];
            let bytes = reply.slice((range.start - start) as usize..(range.end - start) as usize);
            if let Some((cache, version)) = cache {
                // A slice would keep more alive than the cache counts.
                let is_own_buffer = bytes.len() == reply.len() && bytes.len() as u64 > 4 * TAIL_BYTES;
                cache.keep(name(version, &range), if is_own_buffer { bytes.clone() } else { bytes.to_vec().into() });
            }
            pieces.push((range.start, bytes));
        }
        Ok(pieces)
    }
}

/// Keeps pieces of remote objects between statements, within a limit of its own.
pub trait ByteCache: Send + Sync {
    fn get(&self, name: &str) -> Option<Bytes>;
    fn keep(&self, name: String, bytes: Bytes);
}

pub(crate) fn read_file(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
}

fn file_error(path: &str, cause: io::Error) -> Error {
    let mut error = Error::from(cause);
    error.message = format!("could not read file \"{path}\": {}", error.message);
    error
}

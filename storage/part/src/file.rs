//! Checksummed blocks in a part's file: writing them, and reading them through the cache.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::{CacheKey, Item};
use crate::encoding::{Cursor, Decoded, Malformed};
use crate::format::{Checked, Extent, Footer, MAGIC, TRAILER_BYTES, VERSION};
use crate::warm::warm_later;
use crate::{Cache, Disk, Error, FileReader, FileWriter, Resources, Result};

/// Small extents are gathered up to this size, to spare system calls.
const WRITE_BYTES: usize = 256 << 10;

/// Fresh memory for a block costs about as much as reading and checking the block this many times.
const UNCACHED_READS: u8 = 8;

/// A small read that takes this long has gone to the disk,
const DISK_READ_MIN: Duration = Duration::from_micros(40);
const SMALL_READ_BYTES: u64 = 64 << 10;
/// and for this long, others probably will.
const COLD_TIME: Duration = Duration::from_millis(20);

/// A column is warmed at most once in this time.
const WARM_TIME: Duration = Duration::from_secs(30);

fn serialize(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|error| Error::Invalid(error.to_string()))
}

/// An extent in memory. It does not know its place in the file, so extents can be made in parallel.
pub struct EncodedExtent {
    blocks: Vec<Vec<u8>>,
    head: Vec<u8>,
}

impl EncodedExtent {
    pub fn new(blocks: Vec<Vec<u8>>, head: &impl Serialize) -> Result<Self> {
        let directory: Vec<Checked> = blocks.iter().map(|block| Checked::of(block)).collect();
        Ok(Self { head: serialize(&(directory, head))?, blocks })
    }
}

/// A file being written.
pub struct NewFile {
    path: PathBuf,
    writer: Box<dyn FileWriter>,
    pending: Vec<u8>,
    len: u64,
}

impl NewFile {
    pub fn create(disk: &dyn Disk, path: PathBuf) -> Result<Self> {
        Ok(Self { writer: disk.create(&path).map_err(Error::io(&path))?, path, pending: vec![], len: 0 })
    }

    pub fn append(&mut self, extent: &EncodedExtent) -> Result<Extent> {
        let start = self.len;
        extent.blocks.iter().try_for_each(|block| self.write(block))?;
        let block_bytes = self.len - start;
        self.write(&extent.head)?;
        Ok(Extent { start, block_bytes, head: Checked::of(&extent.head) })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        self.pending.extend_from_slice(bytes);
        if self.pending.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.append(&self.pending).map_err(Error::io(&self.path))?;
        self.pending.clear();
        Ok(())
    }

    pub fn finish(mut self, footer: &Footer, is_durable: bool) -> Result<PathBuf> {
        let footer = serialize(footer)?;
        let Checked { len, checksum } = Checked::of(&footer);
        self.pending.extend([&footer[..], &len.to_le_bytes(), &checksum, &VERSION.to_le_bytes(), &MAGIC].concat());
        self.flush()?;
        if is_durable {
            self.writer.sync().map_err(Error::io(&self.path))?;
        }
        Ok(self.path)
    }
}

/// Removes the files that it was told of, unless they are kept.
pub struct UnfinishedFiles {
    disk: Arc<dyn Disk>,
    paths: Vec<PathBuf>,
}

impl UnfinishedFiles {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, paths: vec![] }
    }

    pub fn create(&mut self, path: PathBuf) -> Result<NewFile> {
        self.paths.push(path.clone());
        NewFile::create(&*self.disk, path)
    }

    pub fn keep(mut self) {
        self.paths.clear();
    }
}

impl Drop for UnfinishedFiles {
    fn drop(&mut self) {
        for path in &self.paths {
            // A file that stays is a stray, which the store removes when it next starts.
            let _ = self.disk.remove(path);
        }
    }
}

/// An open file.
pub struct PartFile {
    id: u64,
    pub path: PathBuf,
    pub size: u64,
    pub reader: Arc<dyn FileReader>,
    opened: Instant,
    /// In microseconds since it was opened.
    cold_until: AtomicU64,
    pub cache: Arc<Cache>,
}

impl PartFile {
    pub fn open(resources: &Resources, path: &Path) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let reader = resources.disk.open(path).map_err(Error::io(path))?;
        let size = reader.size().map_err(Error::io(path))?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        resources.cache.file_bytes.fetch_add(size, Ordering::Relaxed);
        let (opened, cold_until) = (Instant::now(), AtomicU64::new(0));
        Ok(Self { id, path: path.to_owned(), size, reader, opened, cold_until, cache: resources.cache.clone() })
    }

    pub fn footer(&self) -> Result<Footer> {
        let trailer_start = self.size.saturating_sub(TRAILER_BYTES as u64);
        let trailer = self.read(trailer_start, TRAILER_BYTES as u64)?;
        let (footer, version) = self.check(parse_trailer(Cursor(&trailer)))?;
        if version > VERSION {
            return Err(Error::NewerFormat { path: self.path.clone(), found: version });
        }
        let bytes = self.read_checked(trailer_start.saturating_sub(footer.len), footer)?;
        self.deserialize(&bytes)
    }

    fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        if offset.checked_add(len).is_none_or(|end| end > self.size) {
            return Err(self.damaged("it is too short"));
        }
        let (mut bytes, start) = (vec![0; len as usize], self.opened.elapsed());
        self.reader.read_at(offset, &mut bytes).map_err(Error::io(&self.path))?;
        let end = self.opened.elapsed();
        if len <= SMALL_READ_BYTES && end >= start + DISK_READ_MIN {
            self.cold_until.store((end + COLD_TIME).as_micros() as u64, Ordering::Relaxed);
        }
        Ok(bytes)
    }

    fn read_checked(&self, offset: u64, expected: Checked) -> Result<Vec<u8>> {
        let bytes = self.read(offset, expected.len)?;
        if Checked::of(&bytes).checksum != expected.checksum {
            return Err(self.damaged(format!("wrong checksum for the {} bytes at offset {offset}", expected.len)));
        }
        Ok(bytes)
    }

    fn deserialize<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        postcard::from_bytes(bytes).map_err(|error| self.damaged(error))
    }

    /// Reads an extent's head, past the cache.
    pub fn read_head<T: DeserializeOwned>(&self, extent: &Extent) -> Result<(Blocks, T)> {
        let bytes = self.read_checked(extent.start.saturating_add(extent.block_bytes), extent.head)?;
        let (directory, head): (Vec<Checked>, T) = self.deserialize(&bytes)?;
        let mut end = extent.start;
        let place = |block: Checked| {
            let start = end;
            end = end.saturating_add(block.len);
            (start, block)
        };
        let reads = directory.iter().map(|_| AtomicU8::new(0)).collect();
        let places = directory.into_iter().map(place).collect();
        Ok((Blocks { extent: extent.start, places, reads, warm_until: AtomicU64::new(0) }, head))
    }

    /// Reads a block, past the cache.
    pub fn read_block(&self, blocks: &Blocks, block: u32) -> Result<Vec<u8>> {
        let &(start, checked) = blocks.places.get(block as usize).ok_or_else(|| self.damaged("a block is missing"))?;
        self.read_checked(start, checked)
    }

    /// What `decode` makes of a block, with its size in memory.
    pub fn block<T: Any + Send + Sync>(
        &self,
        blocks: &Blocks,
        block: u32,
        decode: impl Fn(Vec<u8>) -> Decoded<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.cache
            .get(self.key(blocks.extent, Item::Block(block)), || self.check(decode(self.read_block(blocks, block)?)))
    }

    /// A block that is used as it is stored. The next scan will want the blocks of this one, so those are cached. The
    /// next lookup will mostly want others, so a lookup's are cached only once they have been read often.
    pub fn plain_block(&self, blocks: &Blocks, block: u32, is_scanned: bool) -> Result<Arc<Vec<u8>>> {
        let count = |reads: u8| Some(if is_scanned { UNCACHED_READS } else { UNCACHED_READS.min(reads + 1) });
        let reads = blocks.reads.get(block as usize);
        let before = reads.and_then(|reads| reads.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count).ok());
        if !is_scanned && before != Some(UNCACHED_READS) {
            return self.read_block(blocks, block).map(Arc::new);
        }
        self.block(blocks, block, |bytes| Ok((bytes, blocks.len_of(block) as usize)))
    }

    /// Whether reads are going to the disk. If not, asking for blocks ahead is a waste of system calls.
    pub fn is_cold(&self) -> bool {
        (self.opened.elapsed().as_micros() as u64) < self.cold_until.load(Ordering::Relaxed)
    }

    /// To be called after reading some of the `blocks`. If that went to the disk, the others will follow in the background.
    pub fn warm_if_cold(self: &Arc<Self>, blocks: &Blocks) {
        if !self.is_cold() || !self.cache.would_files_fit() {
            return;
        }
        let now = self.opened.elapsed().as_secs();
        let renew = |until: u64| (until <= now).then_some(now + WARM_TIME.as_secs());
        if blocks.warm_until.fetch_update(Ordering::Relaxed, Ordering::Relaxed, renew).is_ok()
            && let Some(&(last, checked)) = blocks.places.last()
        {
            warm_later(self, blocks.extent..last.saturating_add(checked.len).min(self.size));
        }
    }

    /// Has the disk start on those of some blocks that are not cached. Ascending neighbours go in one request.
    pub fn will_read(&self, blocks: &Blocks, wanted: impl Iterator<Item = u32>) {
        let is_missing = |&block: &u32| !self.cache.holds(self.key(blocks.extent, Item::Block(block)));
        let wanted: Vec<u32> = wanted.filter(is_missing).collect();
        for run in wanted.chunk_by(|block, next| next.wrapping_sub(*block) <= 1) {
            let place = |block: u32| blocks.places.get(block as usize);
            if let (Some(&(start, _)), Some(&(last, checked))) = (place(run[0]), place(run[run.len() - 1])) {
                self.reader.will_read(start, last.saturating_add(checked.len).saturating_sub(start));
            }
        }
    }

    pub fn verify(&self, extent: &Extent) -> Result<()> {
        let (blocks, ()) = self.read_head(extent)?;
        (0..blocks.places.len()).try_for_each(|block| self.read_block(&blocks, block as u32).map(drop))
    }

    pub fn key(&self, extent: u64, item: Item) -> CacheKey {
        CacheKey { file: self.id, extent, item }
    }

    pub fn damaged(&self, reason: impl ToString) -> Error {
        Error::damaged(&self.path, reason)
    }

    pub fn check<T>(&self, decoded: Decoded<T>) -> Result<T> {
        decoded.map_err(|Malformed(reason)| self.damaged(reason))
    }

    pub fn check_text<T>(&self, result: drumlin_text::Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            drumlin_text::Error::Corrupt(reason) => self.damaged(reason),
            other => other.into(),
        })
    }
}

impl Drop for PartFile {
    fn drop(&mut self) {
        self.cache.file_bytes.fetch_sub(self.size, Ordering::Relaxed);
        self.cache.forget(self.id);
    }
}

fn parse_trailer(mut trailer: Cursor) -> Decoded<(Checked, u32)> {
    let footer = Checked { len: u64::from_le_bytes(trailer.array()?), checksum: trailer.array()? };
    let version = u32::from_le_bytes(trailer.array()?);
    if trailer.array()? != MAGIC || version == 0 {
        return Err(Malformed("it does not end as a part does"));
    }
    Ok((footer, version))
}

/// Where the blocks of an extent lie.
pub struct Blocks {
    pub extent: u64,
    places: Vec<(u64, Checked)>,
    /// How often each was read past the cache.
    reads: Vec<AtomicU8>,
    /// In seconds since the file was opened.
    warm_until: AtomicU64,
}

impl Blocks {
    pub fn len_of(&self, block: u32) -> u64 {
        self.places.get(block as usize).map_or(0, |(_, checked)| checked.len)
    }
}

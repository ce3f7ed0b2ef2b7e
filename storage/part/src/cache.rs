//! One bounded cache for checked blocks and for what is decoded from them.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::Weighter;

use crate::curve::RecentScales;
use crate::{Error, Result};

/// The cache is sharded, and an entry must fit in one shard. Claiming few entries keeps the shards few and large.
const ENTRIES_ESTIMATE: usize = 256;
const ENTRY_OVERHEAD_BYTES: usize = 128;

pub(crate) type Cached = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey {
    /// Unique among the files that this process has opened.
    pub file: u64,
    /// Where the extent starts in the file.
    pub extent: u64,
    pub item: Item,
}

impl CacheKey {
    /// Two names may share a key, so the entry holds the name too.
    fn named(name: &str) -> Self {
        Self { file: u64::MAX, extent: xxhash_rust::xxh3::xxh3_64(name.as_bytes()), item: Item::Head }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Item {
    Head,
    Block(u32),
    Bounds,
    KeyBounds,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<CacheKey, (Cached, usize)> for ByBytes {
    fn weight(&self, _key: &CacheKey, (_, bytes): &(Cached, usize)) -> u64 {
        (bytes + ENTRY_OVERHEAD_BYTES) as u64
    }
}

pub struct Cache {
    entries: quick_cache::sync::Cache<CacheKey, (Cached, usize), ByBytes>,
    pub(crate) curve_scales: RecentScales,
    /// The size of all open files.
    pub(crate) file_bytes: AtomicU64,
}

impl Cache {
    pub fn new(bytes_max: usize) -> Self {
        let entries = quick_cache::sync::Cache::with_weighter(ENTRIES_ESTIMATE, bytes_max as u64, ByBytes);
        Self { entries, curve_scales: RecentScales::default(), file_bytes: AtomicU64::new(0) }
    }

    pub fn bytes(&self) -> usize {
        self.entries.weight() as usize
    }

    /// Whether the operating system's cache can be expected to hold all files. It has about as much room as this one.
    pub(crate) fn would_files_fit(&self) -> bool {
        self.file_bytes.load(Ordering::Relaxed) <= self.entries.capacity()
    }

    pub(crate) fn holds(&self, key: CacheKey) -> bool {
        self.entries.contains_key(&key)
    }

    /// `load` gives the value and its size. Two threads may both run it: that is rare, and spares them waiting.
    pub(crate) fn get_any(&self, key: CacheKey, load: &mut dyn FnMut() -> Result<(Cached, usize)>) -> Result<Cached> {
        if let Some((value, _)) = self.entries.get(&key) {
            return Ok(value);
        }
        let (value, bytes) = load()?;
        self.entries.insert(key, (value.clone(), bytes));
        Ok(value)
    }

    pub(crate) fn get<T: Any + Send + Sync>(
        &self,
        key: CacheKey,
        mut load: impl FnMut() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let value = self.get_any(key, &mut || load().map(|(value, bytes)| (Arc::new(value) as Cached, bytes)))?;
        value.downcast().map_err(|_| Error::Invalid("a block was read in two ways".into()))
    }

    /// A value that does not come from a part.
    pub fn named<T: Any + Clone>(&self, name: &str) -> Option<T> {
        let (entry, _) = self.entries.get(&CacheKey::named(name))?;
        entry.downcast_ref::<(String, T)>().filter(|(known, _)| known == name).map(|(_, value)| value.clone())
    }

    pub fn keep_named<T: Any + Send + Sync>(&self, name: String, bytes: usize, value: T) {
        let (key, bytes) = (CacheKey::named(&name), bytes + name.len());
        self.entries.insert(key, (Arc::new((name, value)), bytes));
    }

    pub(crate) fn forget(&self, file: u64) {
        self.entries.retain(|key, _| key.file != file);
    }
}

//! sled, the metadata store: the definitions of the SQL layer, and the parts of each table.
//!
//! sled's own flush does not survive a power failure, so the log decides. Each commit is applied to sled as one
//! batch after the log is synced, and a sled folder that is stale, damaged or missing is built again.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::folder::remove_tree;
use crate::state::change::{Change, TableChange};
use crate::{Error, Metadata, Result, SourceId, TableId, Version};

/// Keys start with one of these. Then comes a metadata key, or a table's id and, for a part, the part's id.
const METADATA_PREFIX: u8 = b'm';
const TABLE_PREFIX: u8 = b't';

const CACHE_BYTES: u64 = 8 << 20;

/// sled's file is a few segments long even when it is empty.
const SEGMENT_BYTES: usize = 32 << 10;

pub(super) struct MetadataStore(sled::Db);

impl MetadataStore {
    /// Opens the store, and rebuilds it unless it holds exactly what `version` does.
    pub fn open(folder: &Path, version: &Version) -> Result<Self> {
        let expected = entries(version);
        // sled panics on some kinds of damage.
        let reopened = catch_unwind(AssertUnwindSafe(|| {
            let store = Self::open_folder(folder).ok()?;
            (store.scan(&[]).ok()? == expected).then_some(store)
        }));
        if let Ok(Some(store)) = reopened {
            return Ok(store);
        }
        remove_tree(folder)?;
        let rebuild = || {
            let store = Self::open_folder(folder)?;
            let mut batch = sled::Batch::default();
            expected.into_iter().for_each(|(key, value)| batch.insert(key, value));
            store.0.apply_batch(batch).map(|()| store)
        };
        rebuild().map_err(|error| Error::io(folder)(error.into()))
    }

    fn open_folder(folder: &Path) -> sled::Result<Self> {
        sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).segment_size(SEGMENT_BYTES).open().map(Self)
    }

    fn scan(&self, prefix: &[u8]) -> sled::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let entries = self.0.scan_prefix(prefix);
        entries.map(|entry| entry.map(|(key, value)| (key[prefix.len()..].to_vec(), value.to_vec()))).collect()
    }

    pub fn load(&self) -> sled::Result<Metadata> {
        Ok(self.scan(&[METADATA_PREFIX])?.into_iter().map(|(key, value)| (key, value.into())).collect())
    }

    /// Applies one log record. Buffered rows, deleted rows and counters are the log's alone.
    pub fn apply(&self, changes: &[Change]) -> sled::Result<()> {
        let mut writes: BTreeMap<Vec<u8>, Option<&[u8]>> = BTreeMap::new();
        for change in changes {
            match change {
                Change::SetMetadata { key, value } => drop(writes.insert(metadata_key(key), value.as_deref())),
                Change::ResetTable(table) | Change::DropTable(table) => {
                    let prefix = table_key(*table, None);
                    writes.retain(|key, _| !key.starts_with(&prefix));
                    for key in self.0.scan_prefix(&prefix).keys() {
                        writes.insert(key?.to_vec(), None);
                    }
                    writes.insert(prefix, matches!(change, Change::ResetTable(_)).then_some(&[]));
                }
                Change::Table(table, TableChange::AddPart { id, .. }) => {
                    writes.insert(table_key(*table, Some(*id)), Some(&[]));
                }
                Change::Table(table, TableChange::RemoveSource(id)) => {
                    writes.insert(table_key(*table, Some(*id)), None);
                }
                Change::Table(..) | Change::SetCounter { .. } => {}
            }
        }
        if writes.is_empty() {
            return Ok(());
        }
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.0.apply_batch(batch)
    }
}

fn metadata_key(key: &[u8]) -> Vec<u8> {
    [&[METADATA_PREFIX], key].concat()
}

fn table_key(table: TableId, part: Option<SourceId>) -> Vec<u8> {
    let ids = std::iter::once(table).chain(part).flat_map(u32::to_be_bytes);
    std::iter::once(TABLE_PREFIX).chain(ids).collect()
}

fn entries(version: &Version) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut entries: BTreeMap<_, _> =
        version.metadata.iter().map(|(key, value)| (metadata_key(key), value.to_vec())).collect();
    for (id, table) in version.tables() {
        let parts = table.parts.iter().map(|part| part.id).chain(table.unopened.iter().map(|part| part.id));
        entries.extend(parts.map(Some).chain([None]).map(|part| (table_key(id, part), vec![])));
    }
    entries
}

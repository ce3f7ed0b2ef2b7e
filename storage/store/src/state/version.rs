//! One immutable state of the whole store.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::change::Change;
use super::table::TableData;
use crate::{Error, Result, TableId};

pub type Metadata = BTreeMap<Vec<u8>, Arc<[u8]>>;

/// A commit copies only the shards of the tables that it changes.
const TABLE_SHARDS: usize = 16;

/// Holding a version keeps the files of its parts alive.
#[derive(Clone, Default)]
pub struct Version {
    /// The number of the last log record that it includes.
    pub(crate) sequence: u64,
    pub(crate) metadata: Arc<Metadata>,
    tables: [Arc<BTreeMap<TableId, Arc<TableData>>>; TABLE_SHARDS],
}

/// Where a scan finds its rows.
pub trait TableSnapshots: Send + Sync {
    /// Keep the result for as long as its parts are read. Fails if a part of the table could not be opened.
    fn table_data(&self, id: TableId) -> Result<Arc<TableData>>;
}

impl TableSnapshots for Version {
    fn table_data(&self, id: TableId) -> Result<Arc<TableData>> {
        let table = self.table(id).ok_or(Error::NoSuchTable(id))?;
        table.require_readable()?;
        Ok(table.clone())
    }
}

impl Version {
    /// The same `Arc` until some key changes, so whatever is decoded from it can be cached on `Arc::ptr_eq`.
    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    pub fn table(&self, id: TableId) -> Option<&Arc<TableData>> {
        self.tables[id as usize % TABLE_SHARDS].get(&id)
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableId, &Arc<TableData>)> {
        self.tables.iter().flat_map(|shard| shard.iter().map(|(&id, table)| (id, table)))
    }

    fn shard_mut(&mut self, id: TableId) -> &mut BTreeMap<TableId, Arc<TableData>> {
        Arc::make_mut(&mut self.tables[id as usize % TABLE_SHARDS])
    }

    pub(crate) fn table_mut(&mut self, id: TableId) -> Result<&mut TableData> {
        self.shard_mut(id).get_mut(&id).map(Arc::make_mut).ok_or(Error::NoSuchTable(id))
    }

    pub(crate) fn set_table(&mut self, id: TableId, table: Option<TableData>) {
        match table {
            Some(table) => self.shard_mut(id).insert(id, Arc::new(table)),
            None => self.shard_mut(id).remove(&id),
        };
    }

    /// Counters are not versioned, so their changes are the caller's to apply.
    pub(crate) fn apply(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::SetMetadata { key, value: Some(value) } => {
                Arc::make_mut(&mut self.metadata).insert(key.clone(), value.as_slice().into());
            }
            Change::SetMetadata { key, value: None } => drop(Arc::make_mut(&mut self.metadata).remove(key)),
            Change::SetCounter { .. } => {}
            Change::ResetTable(id) => self.set_table(*id, Some(TableData::default())),
            Change::DropTable(id) => self.set_table(*id, None),
            Change::Table(id, change) => self.table_mut(*id)?.apply(change)?,
        }
        Ok(())
    }

    /// The changes that make this version from nothing.
    pub(crate) fn describe(&self) -> Vec<Change> {
        let entry = |(key, value): (&Vec<u8>, &Arc<[u8]>)| Change::SetMetadata {
            key: key.clone(),
            value: Some(value.to_vec()),
        };
        let mut changes: Vec<_> = self.metadata.iter().map(entry).collect();
        for (id, table) in self.tables() {
            changes.push(Change::ResetTable(id));
            changes.extend(table.describe().into_iter().map(|change| Change::Table(id, change)));
        }
        changes
    }
}

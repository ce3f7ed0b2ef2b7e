//! What a transaction has done and not yet committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use drumlin_part::TableLayout;

use crate::commit::Draft;
use crate::state::change::{Change, TableChange};
use crate::state::table::deleted_count;
use crate::{Error, Result, RowSet, SourceId, TableData, TableId, Version};

/// The id of the buffer that holds a transaction's own small inserts.
pub(super) const OWN_BUFFER: SourceId = SourceId::MAX;

#[derive(Clone, Default)]
pub(crate) struct Changes {
    pub(super) metadata: Arc<BTreeMap<Vec<u8>, MetadataChange>>,
    pub(super) tables: BTreeMap<TableId, Arc<TableChanges>>,
    pub(super) dropped_counters: Vec<u32>,
}

#[derive(Clone)]
pub(super) struct MetadataChange {
    /// What the transaction saw before it first wrote the key.
    pub seen: Option<Arc<[u8]>>,
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Fate {
    #[default]
    Kept,
    Created,
    Truncated,
    Dropped,
}

#[derive(Clone, Default)]
pub(super) struct TableChanges {
    pub fate: Fate,
    /// The rows that it inserted, with those of them that it deleted again.
    pub own: TableData,
    /// The committed rows that it deleted. It holds their locks.
    pub deleted: RowSet,
    /// The layout of its latest small insert.
    pub layout: Option<Arc<TableLayout>>,
}

impl TableChanges {
    fn replacement(&self, id: TableId) -> Option<Change> {
        match self.fate {
            Fate::Kept => None,
            Fate::Created | Fate::Truncated => Some(Change::ResetTable(id)),
            Fate::Dropped => Some(Change::DropTable(id)),
        }
    }

    /// The table as the transaction sees it over `committed`, which is no older than any row that it deleted.
    pub fn overlay(&self, committed: Option<&Arc<TableData>>) -> Result<Option<TableData>> {
        let mut table = match (self.fate, committed) {
            (Fate::Dropped, _) | (Fate::Kept, None) => return Ok(None),
            (Fate::Created | Fate::Truncated, _) => return Ok(Some(self.own.clone())),
            (Fate::Kept, Some(committed)) => TableData::clone(committed),
        };
        table.delete_set(self.deleted.clone())?;
        if !self.own.parts.is_empty() {
            Arc::make_mut(&mut table.parts).extend_from_slice(&self.own.parts);
        }
        table.buffers.extend_from_slice(&self.own.buffers);
        Ok(Some(table))
    }
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        self.metadata.is_empty() && self.tables.is_empty() && self.dropped_counters.is_empty()
    }

    pub(super) fn table_mut(&mut self, id: TableId) -> &mut TableChanges {
        Arc::make_mut(self.tables.entry(id).or_default())
    }

    pub(super) fn metadata_changes(&self) -> impl Iterator<Item = Change> {
        self.metadata.iter().map(|(key, change)| Change::SetMetadata { key: key.clone(), value: change.value.clone() })
    }

    /// Follows the deleted rows to their places in `version`. Returns whether all of them are still there.
    pub(super) fn follow(&mut self, version: &Version) -> bool {
        let mut is_whole = true;
        for (&id, changes) in self.tables.iter_mut().filter(|(_, changes)| !changes.deleted.is_empty()) {
            is_whole &= version.table(id).is_some_and(|table| Arc::make_mut(changes).deleted.follow(table));
        }
        is_whole
    }

    /// Checks that the changes still apply to `version`, the one that they will follow.
    pub fn validate(&mut self, version: &Version) -> Result<()> {
        for (&id, changes) in &self.tables {
            if matches!(changes.fate, Fate::Kept | Fate::Truncated) && version.table(id).is_none() {
                return Err(Error::NoSuchTable(id));
            }
        }
        let is_unchanged = self.metadata.iter().all(|(key, change)| version.metadata.get(key) == change.seen.as_ref());
        if is_unchanged && self.follow(version) { Ok(()) } else { Err(Error::Conflict) }
    }

    /// Adds the validated changes to a log record.
    pub fn record(&self, draft: &mut Draft) -> Result<()> {
        self.metadata_changes().try_for_each(|change| draft.push(change))?;
        draft.dropped_counters.extend(&self.dropped_counters);
        for (&table, changes) in &self.tables {
            changes.replacement(table).map_or(Ok(()), |change| draft.push(change))?;
            for (id, rows) in changes.deleted.iter() {
                let part = draft.version.table(table).and_then(|data| data.part(id));
                let empties_part = part
                    .is_some_and(|stored| deleted_count(&stored.deleted) + rows.len() == u64::from(stored.part.rows()));
                let change = if empties_part {
                    TableChange::RemoveSource(id)
                } else {
                    let mut rows = rows.clone();
                    rows.optimize();
                    TableChange::DeleteRows { id, rows }
                };
                draft.push(Change::Table(table, change))?;
            }
            for part in changes.own.parts.iter().filter(|part| part.live_rows() > 0) {
                TableChange::add_part(part, None).try_for_each(|change| draft.push(Change::Table(table, change)))?;
            }
            for buffer in &changes.own.buffers {
                buffer.live_pieces()?.into_iter().for_each(|rows| draft.append(table, rows));
            }
        }
        Ok(())
    }
}

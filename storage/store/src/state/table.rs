//! The rows of one table in one version.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use drumlin_part::{Disk, Part};
use roaring::RoaringBitmap;

use super::buffer::{Buffer, Buffered};
use super::change::TableChange;
use super::row_set::{Lineage, RowSet};
use crate::{Error, Result, SourceId};

#[derive(Clone, Default)]
pub struct TableData {
    pub(crate) parts: Arc<Vec<StoredPart>>,
    /// Oldest first. Only the last can still grow.
    pub(crate) buffers: Vec<Buffer>,
    /// Empty after recovery, unless a file is damaged.
    pub(crate) unopened: Vec<UnopenedPart>,
}

#[derive(Clone)]
pub struct StoredPart {
    pub id: SourceId,
    pub part: Arc<Part>,
    pub deleted: Option<Arc<RoaringBitmap>>,
    pub(crate) file: Arc<PartFile>,
    pub(crate) lineage: Arc<Lineage>,
}

#[derive(Clone)]
pub(crate) struct UnopenedPart {
    pub id: SourceId,
    pub deleted: Option<Arc<RoaringBitmap>>,
    pub failure: Option<(Arc<PartFile>, Arc<Error>)>,
}

/// Removes a part's file when the last snapshot lets go of it, unless the log still refers to it.
pub(crate) struct PartFile {
    disk: Arc<dyn Disk>,
    pub path: PathBuf,
    is_committed: AtomicBool,
}

impl PartFile {
    pub fn new(disk: Arc<dyn Disk>, path: PathBuf, is_committed: bool) -> Arc<Self> {
        Arc::new(Self { disk, path, is_committed: is_committed.into() })
    }

    pub fn set_committed(&self, is_committed: bool) {
        self.is_committed.store(is_committed, Ordering::Release);
    }
}

impl Drop for PartFile {
    fn drop(&mut self) {
        if !*self.is_committed.get_mut()
            && let Err(error) = self.disk.remove(&self.path)
        {
            tracing::warn!(path = %self.path.display(), %error, "could not remove a part; the next start will");
        }
    }
}

impl StoredPart {
    pub(crate) fn new(id: SourceId, part: Arc<Part>, file: Arc<PartFile>) -> Self {
        Self { id, part, deleted: None, file, lineage: Arc::default() }
    }

    pub fn live_rows(&self) -> u64 {
        u64::from(self.part.rows()) - deleted_count(&self.deleted)
    }
}

pub(crate) fn deleted_count(deleted: &Option<Arc<RoaringBitmap>>) -> u64 {
    deleted.as_ref().map_or(0, |rows| rows.len())
}

/// What parts and buffers have in common.
pub(crate) struct Source<'a> {
    pub deleted: &'a Option<Arc<RoaringBitmap>>,
    pub lineage: &'a Arc<Lineage>,
}

impl TableData {
    /// Oldest first.
    pub fn parts(&self) -> &[StoredPart] {
        &self.parts
    }

    /// The rows that are in no part yet: a few dozen pieces at most, unsorted, with all partitions mixed.
    pub fn buffered(&self) -> impl Iterator<Item = Buffered<'_>> {
        self.buffers.iter().flat_map(Buffer::pieces)
    }

    pub fn live_rows(&self) -> u64 {
        self.parts.iter().map(StoredPart::live_rows).chain(self.buffers.iter().map(Buffer::live_rows)).sum()
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.buffers.iter().map(Buffer::bytes).sum()
    }

    pub(crate) fn require_readable(&self) -> Result<()> {
        match self.unopened.iter().find_map(|part| part.failure.as_ref()) {
            Some((_, error)) => Err(Error::Shared(error.clone())),
            None => Ok(()),
        }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<PartFile>> {
        let unopened = self.unopened.iter().filter_map(|part| part.failure.as_ref().map(|(file, _)| file));
        self.parts.iter().map(|part| &part.file).chain(unopened)
    }

    pub(crate) fn part(&self, id: SourceId) -> Option<&StoredPart> {
        self.parts.iter().find(|part| part.id == id)
    }

    pub(crate) fn buffer(&self, id: SourceId) -> Option<&Buffer> {
        self.buffers.iter().find(|buffer| buffer.id == id)
    }

    pub(crate) fn source(&self, id: SourceId) -> Option<Source<'_>> {
        if let Some(buffer) = self.buffer(id) {
            return Some(Source { deleted: &buffer.deleted, lineage: &buffer.lineage });
        }
        self.part(id).map(|part| Source { deleted: &part.deleted, lineage: &part.lineage })
    }

    pub(crate) fn apply(&mut self, change: &TableChange) -> Result<()> {
        match change {
            TableChange::AddPart { before, opened: Some(part), .. } => {
                let position = self.parts.iter().position(|part| Some(part.id) == *before).unwrap_or(self.parts.len());
                Arc::make_mut(&mut self.parts).insert(position, part.clone());
            }
            TableChange::AddPart { id, before, opened: None } => {
                let position = self.unopened.iter().position(|part| Some(part.id) == *before);
                let part = UnopenedPart { id: *id, deleted: None, failure: None };
                self.unopened.insert(position.unwrap_or(self.unopened.len()), part);
            }
            TableChange::Append { id, rows } => match self.buffers.iter_mut().find(|buffer| buffer.id == *id) {
                Some(buffer) => buffer.append(rows.clone())?,
                None => self.buffers.push(Buffer::new(*id, rows.clone())),
            },
            TableChange::DeleteRows { id, rows } => self.delete_rows(*id, rows)?,
            TableChange::RemoveSource(id) => {
                Arc::make_mut(&mut self.parts).retain(|part| part.id != *id);
                self.buffers.retain(|buffer| buffer.id != *id);
                self.unopened.retain(|part| part.id != *id);
            }
        }
        Ok(())
    }

    pub(crate) fn delete_rows(&mut self, id: SourceId, rows: &RoaringBitmap) -> Result<()> {
        let deleted = if let Some(buffer) = self.buffers.iter_mut().find(|buffer| buffer.id == id) {
            &mut buffer.deleted
        } else if let Some(part) = Arc::make_mut(&mut self.parts).iter_mut().find(|part| part.id == id) {
            &mut part.deleted
        } else if let Some(part) = self.unopened.iter_mut().find(|part| part.id == id) {
            &mut part.deleted
        } else {
            return Err(Error::internal(format!("rows are deleted from part {id}, which is not in the table")));
        };
        *Arc::make_mut(deleted.get_or_insert_default()) |= rows;
        Ok(())
    }

    /// Deletes those of `rows` that this version of the table has.
    pub(crate) fn delete_set(&mut self, mut rows: RowSet) -> Result<()> {
        rows.follow(self);
        rows.iter().try_for_each(|(id, rows)| self.delete_rows(id, rows))
    }

    /// The changes that make this table from an empty one.
    pub(crate) fn describe(&self) -> Vec<TableChange> {
        let mut changes: Vec<_> = self.parts.iter().flat_map(|part| TableChange::add_part(part, None)).collect();
        for part in &self.unopened {
            changes.push(TableChange::AddPart { id: part.id, before: None, opened: None });
            changes.extend(TableChange::delete_rows(part.id, part.deleted.as_deref()));
        }
        for buffer in &self.buffers {
            changes.extend(buffer.pieces().map(|piece| TableChange::Append { id: piece.id, rows: piece.rows.clone() }));
            changes.extend(TableChange::delete_rows(buffer.id, buffer.deleted.as_deref()));
        }
        changes
    }
}

impl fmt::Debug for TableData {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} parts and {} buffers", self.parts.len(), self.buffers.len())
    }
}

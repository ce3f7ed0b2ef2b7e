//! Start-up: the newest whole checkpoint, then the logs after it.
//!
//! Only a torn last record is dropped. Any other gap stops the start before anything is written or removed.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use drumlin_part::{Part, Resources};

use super::folder::{Folder, LogFile};
use super::journal::Journal;
use super::{checkpoint, log};
use crate::counters::Counters;
use crate::state::change::{Change, TableChange};
use crate::state::table::{PartFile, StoredPart};
use crate::{Error, Result, SourceId, Version};

#[derive(Default)]
pub(crate) struct Recovered {
    pub version: Version,
    pub counters: Counters,
    pub next_source: SourceId,
    pub checkpoint_sequence: u64,
    /// Why newer checkpoints were passed over.
    pub skipped: Vec<Error>,
    last_log: PathBuf,
}

/// Makes or recovers the folder, and takes its lock.
pub(crate) fn open(folder: &Folder, resources: &Resources) -> Result<(Recovered, Journal)> {
    if !folder.has_format()? {
        require_unused(folder)?;
    }
    folder.make_private()?;
    let lock = folder.lock()?;
    if !folder.has_format()? {
        folder.create_subfolders()?;
        Journal::initialize(folder, 0, &[])?;
    }
    let mut recovered = read(folder, resources)?;
    for error in &recovered.skipped {
        tracing::warn!(%error, "recovered from the previous checkpoint");
    }

    // A killed server may have written its last record without syncing it, and we are about to act on that record.
    let last_log = &recovered.last_log;
    folder.disk.reopen(last_log).and_then(|mut file| file.sync()).map_err(Error::io(last_log))?;
    folder.sync(&folder.log)?;
    for path in stray_files(folder, &recovered.version)? {
        folder.remove(&path)?;
    }
    folder.empty_scratch()?;
    let journal = Journal::open(folder.clone(), lock, &mut recovered.version, recovered.checkpoint_sequence);
    Ok((recovered, journal))
}

/// Without a format file, the folder may hold no more than an interrupted first start leaves.
fn require_unused(folder: &Folder) -> Result<()> {
    let first_checkpoint = folder.log_path(LogFile::Checkpoint, 0);
    let first_log = folder.log_path(LogFile::Log, 0);
    for subfolder in [&folder.log, &folder.parts, &folder.metadata, &folder.scratch] {
        for path in folder.list(subfolder)? {
            let is_leftover = path.with_extension("checkpoint") == first_checkpoint
                && (path != first_log || folder.read(&path)?.is_empty());
            if !is_leftover {
                let reason = format!("it holds \"{}\" but no format file; choose an empty folder", path.display());
                return Err(Error::folder(&folder.root, reason));
            }
        }
    }
    Ok(())
}

/// Reads the newest state, and changes nothing.
pub(super) fn read(folder: &Folder, resources: &Resources) -> Result<Recovered> {
    let checkpoints = folder.log_files(LogFile::Checkpoint)?;
    let mut recovered = Recovered::default();
    recovered.load_checkpoint(folder, checkpoints.iter().rev().copied())?;

    let mut logs = folder.log_files(LogFile::Log)?.split_off(&recovered.checkpoint_sequence);
    // Every checkpoint has a log, so one that is missing is reported when it is read.
    logs.extend(checkpoints.range(recovered.checkpoint_sequence..));
    let ends = logs.iter().skip(1).copied().map(Some).chain([None]);
    for (&start, end) in logs.iter().zip(ends) {
        recovered.replay(folder, start, end)?;
    }
    recovered.open_parts(folder, resources)?;
    Ok(recovered)
}

impl Recovered {
    fn load_checkpoint(&mut self, folder: &Folder, newest_first: impl Iterator<Item = u64>) -> Result<()> {
        for sequence in newest_first {
            match checkpoint::read(folder, sequence) {
                Ok(changes) => {
                    self.checkpoint_sequence = sequence;
                    return self.apply(sequence, &changes);
                }
                Err(error) => self.skipped.push(error),
            }
        }
        let missing = || Error::folder(&folder.root, "its checkpoints are missing; restore it from a backup");
        Err(self.skipped.drain(..).next().unwrap_or_else(missing))
    }

    /// Applies the log that starts after `start`. A record past `end` was never acknowledged.
    fn replay(&mut self, folder: &Folder, start: u64, end: Option<u64>) -> Result<()> {
        let path = folder.log_path(LogFile::Log, start);
        let bytes = folder.read(&path)?;
        for record in log::read_records(&path, &bytes, start)? {
            if end.is_none_or(|end| record.sequence <= end) {
                let changes: Vec<Change> =
                    postcard::from_bytes(record.body).map_err(|error| Error::damaged(&path, error))?;
                self.apply(record.sequence, &changes).map_err(|error| Error::damaged(&path, error))?;
            }
        }
        if end.is_some_and(|end| self.version.sequence < end) {
            return Err(Error::damaged(&path, format!("record {} is missing", self.version.sequence + 1)));
        }
        self.last_log = path;
        Ok(())
    }

    fn apply(&mut self, sequence: u64, changes: &[Change]) -> Result<()> {
        for change in changes {
            match change {
                Change::SetCounter { id, counter } => self.counters.restore(*id, *counter),
                Change::Table(_, TableChange::AddPart { id, .. } | TableChange::Append { id, .. }) => {
                    self.next_source = self.next_source.max(id.saturating_add(1));
                }
                _ => {}
            }
            self.version.apply(change)?;
        }
        self.version.sequence = sequence;
        Ok(())
    }

    /// A part that cannot be opened makes only its own table unreadable.
    fn open_parts(&mut self, folder: &Folder, resources: &Resources) -> Result<()> {
        let ids: Vec<_> = self.version.tables().map(|(id, _)| id).collect();
        for table_id in ids {
            let table = self.version.table_mut(table_id)?;
            for mut unopened in std::mem::take(&mut table.unopened) {
                let file = PartFile::new(folder.disk.clone(), folder.part_path(table_id, unopened.id), true);
                match Part::open(resources, &file.path) {
                    Ok(part) => Arc::make_mut(&mut table.parts)
                        .push(StoredPart { deleted: unopened.deleted, ..StoredPart::new(unopened.id, part, file) }),
                    Err(error) => {
                        tracing::error!(table = table_id, %error, "a table cannot be read");
                        unopened.failure = Some((file, Arc::new(error.into())));
                        table.unopened.push(unopened);
                    }
                }
            }
        }
        Ok(())
    }
}

/// What an unfinished load, merge or checkpoint left, and replaced parts that were still being read.
pub(super) fn stray_files(folder: &Folder, version: &Version) -> Result<Vec<PathBuf>> {
    let in_use: HashSet<_> = version.tables().flat_map(|(_, table)| table.files()).map(|file| &file.path).collect();
    let parts = folder.list(&folder.parts)?.into_iter().filter(|path| !in_use.contains(path));
    let unfinished = folder.list(&folder.log)?.into_iter().filter(|path| path.extension() == Some("new".as_ref()));
    Ok(parts.chain(unfinished).collect())
}

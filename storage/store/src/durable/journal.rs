//! The writing side of the log, its checkpoints and sled.

use std::fs::File;
use std::sync::Arc;

use super::checkpoint;
use super::folder::{Folder, LogFile};
use super::log::LogWriter;
use super::metadata_store::MetadataStore;
use crate::state::change::Change;
use crate::state::table::PartFile;
use crate::{Error, Result, Version};

pub(crate) struct Journal {
    folder: Folder,
    /// `None` at first and after a failure: the next record then starts a new file.
    log: Option<LogWriter>,
    /// `None` after a failure, until the next checkpoint rebuilds it.
    metadata_store: Option<MetadataStore>,
    /// The newest checkpoint that is known to be whole.
    checkpoint_sequence: u64,
    /// The parts of a record whose write failed. It may yet be on disk, until a new log file supersedes it.
    doubtful_files: Vec<Arc<PartFile>>,
    has_reserve: bool,
    _lock: File,
}

impl Journal {
    /// Brings sled up to `version`, and loads the version's metadata from it.
    pub fn open(folder: Folder, lock: File, version: &mut Version, checkpoint_sequence: u64) -> Self {
        let mut load = || -> Result<_> {
            let store = MetadataStore::open(&folder.metadata, version)?;
            version.metadata = Arc::new(store.load().map_err(|error| Error::io(&folder.metadata)(error.into()))?);
            Ok(store)
        };
        // A server must start on a full disk, or nobody could drop a table to make room.
        let metadata_store =
            load().inspect_err(|error| tracing::warn!(%error, "could not open the metadata store")).ok();
        Self {
            folder,
            log: None,
            metadata_store,
            checkpoint_sequence,
            doubtful_files: vec![],
            has_reserve: false,
            _lock: lock,
        }
    }

    /// Writes a first checkpoint, its empty log and the format file.
    pub fn initialize(folder: &Folder, sequence: u64, changes: &[Change]) -> Result<()> {
        LogWriter::create(folder, sequence)?;
        checkpoint::write(folder, sequence, changes)?;
        folder.write_format()
    }

    /// The length of the current log file's records.
    pub fn log_bytes(&self) -> u64 {
        self.log.as_ref().map_or(0, LogWriter::written_bytes)
    }

    /// Makes the record after `last_sequence` durable. `new_files` are the parts that it adds.
    pub fn append(
        &mut self,
        last_sequence: u64,
        changes: &[Change],
        new_files: &[Arc<PartFile>],
        makes_room: bool,
    ) -> Result<()> {
        let body = postcard::to_stdvec(changes).map_err(Error::internal)?;
        match self.write_record(last_sequence, &body, new_files) {
            Err(Error::Part(error)) if error.is_disk_full() && makes_room && self.folder.release_reserve() => {
                self.has_reserve = false;
                self.write_record(last_sequence, &body, new_files)
            }
            written => written,
        }?;
        if let Some(Err(error)) = self.metadata_store.as_ref().map(|store| store.apply(changes)) {
            tracing::warn!(%error, "could not update the metadata store; it will be rebuilt from the log");
            self.metadata_store = None;
        }
        Ok(())
    }

    fn write_record(&mut self, last_sequence: u64, body: &[u8], new_files: &[Arc<PartFile>]) -> Result<()> {
        let mut log = match self.log.take() {
            Some(log) => log,
            None => self.start_log(last_sequence)?,
        };
        new_files.iter().for_each(|file| file.set_committed(true));
        if let Err(error) = log.append(last_sequence + 1, body) {
            self.doubtful_files.extend_from_slice(new_files);
            self.log = self.start_log(last_sequence).ok();
            return Err(error);
        }
        self.log = Some(log);
        Ok(())
    }

    /// Recovery reads a log only up to where the next one starts, so this also cancels a failed record.
    fn start_log(&mut self, sequence: u64) -> Result<LogWriter> {
        let log = LogWriter::create(&self.folder, sequence)?;
        self.doubtful_files.drain(..).for_each(|file| file.set_committed(false));
        Ok(log)
    }

    /// Writes a checkpoint of the newest version, removes what is older than the one before, and mends what an earlier
    /// failure took away.
    pub fn checkpoint(&mut self, version: &Version, counters: Vec<Change>) -> Result<()> {
        // The log comes first, so that a checkpoint without its log always means a lost file.
        self.log = None;
        self.log = Some(self.start_log(version.sequence)?);
        if version.sequence != self.checkpoint_sequence {
            self.write_checkpoint(version, counters)?;
        }
        if self.metadata_store.is_none() {
            self.metadata_store = Some(MetadataStore::open(&self.folder.metadata, version)?);
        }
        self.keep_reserve();
        Ok(())
    }

    /// Sets room aside for the next record that makes room, as soon as the disk has some.
    pub fn keep_reserve(&mut self) {
        self.has_reserve = self.has_reserve || self.folder.fill_reserve().is_ok();
    }

    fn write_checkpoint(&mut self, version: &Version, counters: Vec<Change>) -> Result<()> {
        let mut changes = version.describe();
        changes.extend(counters);
        checkpoint::write(&self.folder, version.sequence, &changes)?;
        let previous = std::mem::replace(&mut self.checkpoint_sequence, version.sequence);
        for kind in [LogFile::Checkpoint, LogFile::Log] {
            for &sequence in self.folder.log_files(kind)?.range(..previous) {
                self.folder.remove(&self.folder.log_path(kind, sequence))?;
            }
        }
        Ok(())
    }
}

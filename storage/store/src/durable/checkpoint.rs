//! A checkpoint: one record, in the log's own form, whose changes make a whole version from nothing.

use super::folder::{Folder, LogFile};
use super::log::{decode_record, encode_record};
use crate::state::change::Change;
use crate::{Error, Result};

pub(super) fn write(folder: &Folder, sequence: u64, changes: &[Change]) -> Result<()> {
    let body = postcard::to_stdvec(changes).map_err(Error::internal)?;
    folder.replace(&folder.log_path(LogFile::Checkpoint, sequence), &encode_record(sequence, 0, &body))
}

pub(super) fn read(folder: &Folder, sequence: u64) -> Result<Vec<Change>> {
    let path = folder.log_path(LogFile::Checkpoint, sequence);
    let bytes = folder.read(&path)?;
    let record = decode_record(&bytes, 0).filter(|record| record.sequence == sequence);
    let record = record.ok_or_else(|| Error::damaged(&path, "its checksum does not match"))?;
    postcard::from_bytes(record.body).map_err(|error| Error::damaged(&path, error))
}

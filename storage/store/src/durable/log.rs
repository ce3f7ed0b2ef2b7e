//! One file of the commit log.
//!
//! ```text
//! record: sequence u64 | length u64 | body checksum u64 | header checksum u64 | body      (little-endian)
//! ```
//!
//! A record is written and synced before the next is begun, so a crash can tear only the last. The header checksum
//! is seeded with the record's offset, so that a copy of a log inside a row does not look like a record.

use std::path::{Path, PathBuf};

use drumlin_part::FileWriter;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::folder::{Folder, LogFile};
use crate::{Error, Result};

const HEADER_BYTES: usize = 32;

/// The file grows ahead of its records, filled with zeros: syncing bytes that overwrite others costs no write to the
/// file system's journal. The step doubles between these bounds, so that a quiet log stays small.
const GROWTH_BYTES_MIN: u64 = 16 << 10;
const GROWTH_BYTES_MAX: u64 = 1 << 20;

/// Linux caches a large write in large pages, and each later sync then has a whole one to go through.
static ZEROS: [u8; 4096] = [0; 4096];

pub(super) struct LogWriter {
    path: PathBuf,
    file: Box<dyn FileWriter>,
    written_bytes: u64,
    allocated_bytes: u64,
}

impl LogWriter {
    /// Starts the file for the records after `sequence`.
    pub fn create(folder: &Folder, sequence: u64) -> Result<Self> {
        let path = folder.log_path(LogFile::Log, sequence);
        let mut file = folder.disk.create(&path).map_err(Error::io(&path))?;
        file.sync().map_err(Error::io(&path))?;
        folder.sync(&folder.log)?;
        Ok(Self { path, file, written_bytes: 0, allocated_bytes: 0 })
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// After a failure the record may or may not be on disk, and the file must not be written again.
    pub fn append(&mut self, sequence: u64, body: &[u8]) -> Result<()> {
        let record = encode_record(sequence, self.written_bytes, body);
        let end = self.written_bytes + record.len() as u64;
        if end > self.allocated_bytes {
            let grown_bytes = end + end.clamp(GROWTH_BYTES_MIN, GROWTH_BYTES_MAX);
            self.allocated_bytes = grown_bytes.next_multiple_of(ZEROS.len() as u64);
            for offset in (end.next_multiple_of(ZEROS.len() as u64)..self.allocated_bytes).step_by(ZEROS.len()) {
                self.file.write_at(offset, &ZEROS).map_err(Error::io(&self.path))?;
            }
        }
        self.file.write_at(self.written_bytes, &record).map_err(Error::io(&self.path))?;
        self.file.sync().map_err(Error::io(&self.path))?;
        self.written_bytes = end;
        Ok(())
    }
}

pub(super) fn encode_record(sequence: u64, offset: u64, body: &[u8]) -> Vec<u8> {
    let mut record = Vec::with_capacity(HEADER_BYTES + body.len());
    for field in [sequence, body.len() as u64, xxh3_64(body)] {
        record.extend(field.to_le_bytes());
    }
    record.extend(xxh3_64_with_seed(&record, offset).to_le_bytes());
    record.extend(body);
    record
}

pub(super) struct Record<'a> {
    pub sequence: u64,
    pub body: &'a [u8],
}

/// The record at `offset`, if a whole one is there.
pub(super) fn decode_record(bytes: &[u8], offset: usize) -> Option<Record<'_>> {
    let (header, rest) = bytes.get(offset..)?.split_first_chunk::<HEADER_BYTES>()?;
    let (fields, _) = header.as_chunks::<8>();
    let [sequence, length, body_checksum, header_checksum] = std::array::from_fn(|i| u64::from_le_bytes(fields[i]));
    let body = rest.get(..usize::try_from(length).ok()?).filter(|body| !body.is_empty())?;
    let is_whole = header_checksum == xxh3_64_with_seed(&header[..HEADER_BYTES - 8], offset as u64)
        && body_checksum == xxh3_64(body);
    is_whole.then_some(Record { sequence, body })
}

/// The records of a log that starts after `sequence`, without a torn last one.
pub(super) fn read_records<'a>(path: &Path, bytes: &'a [u8], mut sequence: u64) -> Result<Vec<Record<'a>>> {
    let mut records = vec![];
    let mut offset = 0;
    while let Some(record) = decode_record(bytes, offset) {
        sequence += 1;
        if record.sequence != sequence {
            return Err(Error::damaged(path, format!("record {} stands where {sequence} belongs", record.sequence)));
        }
        offset += HEADER_BYTES + record.body.len();
        records.push(record);
    }
    if (offset..bytes.len()).any(|later| decode_record(bytes, later).is_some()) {
        return Err(Error::damaged(path, format!("the record at byte {offset} is unreadable, and others follow it")));
    }
    Ok(records)
}

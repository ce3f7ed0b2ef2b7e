//! Verifies a data folder that no server has open.

use std::path::{Path, PathBuf};

use drumlin_part::Resources;

use super::folder::{Folder, LogFile};
use super::{checkpoint, recovery};
use crate::{Error, Result};

#[derive(Debug, Default)]
pub struct CheckReport {
    pub tables: usize,
    pub parts: usize,
    pub rows: u64,
    pub bytes: u64,
    /// Each names a file.
    pub problems: Vec<Error>,
    /// Left by a crash, and harmless: the next start removes them.
    pub stray_files: Vec<PathBuf>,
}

/// Reads the checkpoints, the log and every block of every part. Fails if a server could not start on the folder.
pub fn check(root: &Path, resources: &Resources) -> Result<CheckReport> {
    let folder = Folder::new(resources.disk.clone(), root)?;
    if !folder.has_format()? {
        return Err(Error::folder(root, "it is not a Drumlin data folder"));
    }
    let _lock = folder.lock()?;
    let recovered = recovery::read(&folder, resources)?;
    let stray_files = recovery::stray_files(&folder, &recovered.version)?;
    let mut report = CheckReport { problems: recovered.skipped, stray_files, ..CheckReport::default() };
    for &older in folder.log_files(LogFile::Checkpoint)?.range(..recovered.checkpoint_sequence) {
        report.problems.extend(checkpoint::read(&folder, older).err());
    }
    for (_, table) in recovered.version.tables() {
        report.tables += 1;
        report.rows += table.live_rows();
        let failures = table.unopened.iter().filter_map(|part| part.failure.as_ref());
        report.problems.extend(failures.map(|(_, error)| Error::Shared(error.clone())));
        for stored in table.parts() {
            report.parts += 1;
            report.bytes += stored.part.bytes();
            report.problems.extend(stored.part.verify().err().map(Error::from));
        }
    }
    Ok(report)
}

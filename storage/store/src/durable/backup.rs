//! Copies one version to a new data folder.

use std::path::Path;

use drumlin_part::Cancel;

use super::folder::{Folder, remove_tree};
use super::journal::Journal;
use crate::state::change::Change;
use crate::{Error, Result, Version};

const COPY_BYTES: u64 = 4 << 20;

/// The format file is written last, so a server refuses a copy that a crash cut short.
pub(crate) fn write(
    source: &Folder,
    target: &Path,
    version: &Version,
    counters: Vec<Change>,
    cancel: &Cancel,
) -> Result<()> {
    let target = Folder::new(source.disk.clone(), target)?;
    if target.root.starts_with(&source.root) {
        return Err(Error::folder(&target.root, "it is inside the data folder"));
    }
    if !target.list(&target.root)?.is_empty() {
        return Err(Error::folder(&target.root, "it is not empty"));
    }
    target.make_private()?;
    let _lock = target.lock()?;
    let mut changes = version.describe();
    changes.extend(counters);
    let written =
        copy_parts(&target, version, cancel).and_then(|()| Journal::initialize(&target, version.sequence, &changes));
    if written.is_err() {
        // The first error is the one to report.
        let _ = remove_tree(&target.root);
    }
    written
}

fn copy_parts(target: &Folder, version: &Version, cancel: &Cancel) -> Result<()> {
    target.create_subfolders()?;
    for (table_id, table) in version.tables() {
        table.require_readable()?;
        for stored in table.parts() {
            // A backup must not pass damage on in silence.
            stored.part.verify()?;
            let (from, to) = (&stored.file.path, &target.part_path(table_id, stored.id));
            let reader = target.disk.open(from).map_err(Error::io(from))?;
            let mut writer = target.disk.create(to).map_err(Error::io(to))?;
            let size = reader.size().map_err(Error::io(from))?;
            let mut block = vec![];
            for offset in (0..size).step_by(COPY_BYTES as usize) {
                cancel.check()?;
                block.resize(COPY_BYTES.min(size - offset) as usize, 0);
                reader.read_at(offset, &mut block).map_err(Error::io(from))?;
                writer.append(&block).map_err(Error::io(to))?;
            }
            writer.sync().map_err(Error::io(to))?;
        }
    }
    target.sync(&target.parts)
}

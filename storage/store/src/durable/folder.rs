//! The names in a data folder, its lock and its format version.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drumlin_part::Disk;

use crate::{Error, Result, SourceId, TableId};

const FORMAT_VERSION: u32 = 1;
const FORMAT_PREFIX: &str = "Drumlin data folder, format ";
const OWNER_ONLY: u32 = 0o700;

/// Enough for a new log file, and the record that drops many tables.
const RESERVE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub(crate) enum LogFile {
    Checkpoint,
    Log,
}

impl LogFile {
    fn suffix(self) -> &'static str {
        match self {
            Self::Checkpoint => ".checkpoint",
            Self::Log => ".log",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Folder {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    pub log: PathBuf,
    pub parts: PathBuf,
    pub metadata: PathBuf,
    pub scratch: PathBuf,
}

impl Folder {
    pub fn new(disk: Arc<dyn Disk>, root: &Path) -> Result<Self> {
        let root = std::path::absolute(root).map_err(Error::io(root))?;
        let [log, parts, metadata, scratch] = ["log", "parts", "metadata", "scratch"].map(|name| root.join(name));
        Ok(Self { disk, root, log, parts, metadata, scratch })
    }

    pub fn part_path(&self, table: TableId, id: SourceId) -> PathBuf {
        self.parts.join(format!("{table}-{id}.part"))
    }

    pub fn part_id(path: &Path) -> Option<SourceId> {
        path.file_name()?.to_str()?.strip_suffix(".part")?.split_once('-')?.1.parse().ok()
    }

    pub fn log_path(&self, kind: LogFile, sequence: u64) -> PathBuf {
        self.log.join(format!("{sequence:016}{}", kind.suffix()))
    }

    /// The sequence numbers of the files of one kind.
    pub fn log_files(&self, kind: LogFile) -> Result<BTreeSet<u64>> {
        let sequence = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(kind.suffix())?.parse().ok();
        Ok(self.list(&self.log)?.iter().filter_map(sequence).collect())
    }

    /// A folder that does not exist counts as empty.
    pub fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        match self.disk.list(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(vec![]),
            listed => listed.map_err(Error::io(folder)),
        }
    }

    pub fn sync(&self, folder: &Path) -> Result<()> {
        self.disk.sync_folder(folder).map_err(Error::io(folder))
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        self.disk.remove(path).map_err(Error::io(path))
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let read = || {
            let file = self.disk.open(path)?;
            let mut bytes = vec![0; file.size()? as usize];
            file.read_at(0, &mut bytes).map(|()| bytes)
        };
        read().map_err(Error::io(path))
    }

    /// After a crash the file is whole, or as it was before.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let temporary = path.with_extension("new");
        let write = || {
            let mut file = self.disk.create(&temporary)?;
            file.append(bytes)?;
            file.sync()?;
            self.disk.rename(&temporary, path)
        };
        if let Err(error) = write() {
            // If this fails too, recovery removes the file.
            let _ = self.disk.remove(&temporary);
            return Err(Error::io(path)(error));
        }
        self.sync(path.parent().unwrap_or(&self.root))
    }

    /// Makes the folder if need be, and closes it to other users.
    pub fn make_private(&self) -> Result<()> {
        let root = &self.root;
        DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(root).map_err(Error::io(root))?;
        fs::set_permissions(root, Permissions::from_mode(OWNER_ONLY)).map_err(Error::io(root))
    }

    /// The lock lasts until the file is closed, which the end of the process also does.
    pub fn lock(&self) -> Result<File> {
        let path = self.root.join("lock");
        let file = File::options().create(true).append(true).open(&path).map_err(Error::io(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(self.root.clone())),
            Err(TryLockError::Error(error)) => Err(Error::io(&path)(error)),
        }
    }

    /// Whether this is a data folder. Fails for one that this release cannot read.
    pub fn has_format(&self) -> Result<bool> {
        let path = self.root.join("format");
        if !self.list(&self.root)?.contains(&path) {
            return Ok(false);
        }
        let text = String::from_utf8(self.read(&path)?).unwrap_or_default();
        match text.strip_prefix(FORMAT_PREFIX).and_then(|version| version.trim().parse::<u32>().ok()) {
            Some(FORMAT_VERSION) => Ok(true),
            Some(found) if found > FORMAT_VERSION => Err(Error::folder(
                &self.root,
                format!("it has format {found}, and this release reads format {FORMAT_VERSION}; upgrade Drumlin"),
            )),
            _ => Err(Error::damaged(&path, "it does not name a format version")),
        }
    }

    pub fn create_subfolders(&self) -> Result<()> {
        for folder in [&self.log, &self.parts] {
            self.disk.create_folder(folder).map_err(Error::io(folder))?;
        }
        self.sync(&self.root)
    }

    /// The last step in making a data folder.
    pub fn write_format(&self) -> Result<()> {
        self.replace(&self.root.join("format"), format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n").as_bytes())?;
        self.root.parent().map_or(Ok(()), |parent| match self.disk.sync_folder(parent) {
            // Whoever made the folder for us in a place that we cannot read has had to sync it.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            synced => synced.map_err(Error::io(parent)),
        })
    }

    /// Sets room aside, unless that is done.
    pub fn fill_reserve(&self) -> Result<()> {
        let path = self.root.join("reserve");
        if self.list(&self.root)?.contains(&path) { Ok(()) } else { self.replace(&path, &vec![0; RESERVE_BYTES]) }
    }

    /// Returns whether there was room to give back.
    pub fn release_reserve(&self) -> bool {
        self.remove(&self.root.join("reserve")).is_ok()
    }

    pub fn empty_scratch(&self) -> Result<()> {
        // The folder itself stays, since a full disk could not make it again.
        fs::create_dir_all(&self.scratch).map_err(Error::io(&self.scratch))?;
        for entry in fs::read_dir(&self.scratch).map_err(Error::io(&self.scratch))? {
            let path = entry.map_err(Error::io(&self.scratch))?.path();
            if path.is_dir() { remove_tree(&path) } else { fs::remove_file(&path).map_err(Error::io(&path)) }?;
        }
        Ok(())
    }
}

/// For the folders that libraries write to, past the [`Disk`].
pub(super) fn remove_tree(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io(folder)(error)),
        _ => Ok(()),
    }
}

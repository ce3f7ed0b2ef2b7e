//! The one interface through which storage touches files, so that a test can fail any call.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub trait Disk: Send + Sync {
    /// Makes an empty file, replacing any that is there.
    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>>;
    /// Opens an existing file for writing, and keeps its content.
    fn reopen(&self, path: &Path) -> io::Result<Box<dyn FileWriter>>;
    fn open(&self, path: &Path) -> io::Result<Arc<dyn FileReader>>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// The full paths of a folder's entries, in no order.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    /// Makes a folder and its missing parents.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;
    /// Makes the creations, removals and renames inside a folder durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
}

pub trait FileWriter: Send {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Overwrites or extends the file, without moving the place where `append` writes.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

pub trait FileReader: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills the whole buffer, or fails.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// A hint that these bytes will be read soon. It does not wait for them.
    fn will_read(&self, _offset: u64, _len: u64) {}
}

/// The machine's own file system.
#[derive(Debug, Default)]
pub struct LocalDisk;

impl Disk for LocalDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        Ok(Box::new(OpenOptions::new().write(true).create(true).truncate(true).open(path)?))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        let mut file = OpenOptions::new().write(true).open(path)?;
        file.seek(SeekFrom::End(0))?;
        Ok(Box::new(file))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn FileReader>> {
        Ok(Arc::new(File::open(path)?))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }
}

impl FileWriter for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

impl FileReader for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn will_read(&self, offset: u64, len: u64) {
        use std::os::fd::AsRawFd;
        // SAFETY: the descriptor is open, and the call takes only integers. A failure loses only the hint.
        unsafe { libc::posix_fadvise(self.as_raw_fd(), offset as _, len as _, libc::POSIX_FADV_WILLNEED) };
    }
}

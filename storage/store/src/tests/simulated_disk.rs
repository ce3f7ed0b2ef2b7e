//! A disk in memory that fails on demand, and that loses or tears what was not synced when the power goes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drumlin_part::{Disk, FileReader, FileWriter};
use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::StdRng;

/// Smaller than a real sector, so that even short records tear.
const SECTOR_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// One call fails, perhaps after doing its work.
    Error,
    /// Writes fail half way, until the disk is repaired.
    Full,
    /// No call has any effect from here on.
    Halt,
}

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

type Names = BTreeMap<PathBuf, Arc<Mutex<File>>>;

#[derive(Default)]
struct State {
    names: Names,
    synced_names: Names,
    calls: usize,
    fault: Option<(usize, Fault)>,
    capacity_bytes: Option<usize>,
}

impl State {
    fn used_bytes(&self) -> usize {
        self.names.values().map(|file| file.lock().bytes.len()).sum()
    }
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

struct Handle {
    disk: SimulatedDisk,
    file: Arc<Mutex<File>>,
}

impl SimulatedDisk {
    /// Calls are counted from 0. Reads are not counted, and do not fail.
    pub fn fail_at(&self, call: usize, fault: Fault) {
        self.0.lock().fault = Some((call, fault));
    }

    /// Shrinks the disk to what its files take now, and `bytes` more.
    pub fn leave_room(&self, bytes: usize) {
        let mut state = self.0.lock();
        state.capacity_bytes = Some(state.used_bytes() + bytes);
    }

    pub fn repair(&self) {
        self.0.lock().fault = None;
    }

    pub fn calls(&self) -> usize {
        self.0.lock().calls
    }

    /// Each name and each sector that was not synced ends up old or new, and a sector may also end up as noise.
    pub fn lose_power(&self, random: &mut StdRng) {
        let mut state = self.0.lock();
        let mut survivors = Names::new();
        for path in state.names.keys().chain(state.synced_names.keys()).collect::<BTreeSet<_>>() {
            let names = if random.random() { &state.names } else { &state.synced_names };
            let Some(file) = names.get(path).map(|file| file.lock()) else { continue };
            let mut bytes = file.bytes.clone();
            bytes.truncate(random.random_range(file.synced.len().min(bytes.len())..=bytes.len()));
            let keeps_all = random.random_ratio(1, 3);
            for (at, byte) in bytes.iter_mut().enumerate().filter(|_| !keeps_all) {
                let old = file.synced.get(at).copied().unwrap_or(0);
                let sector_fate =
                    xxhash_rust::xxh3::xxh3_64_with_seed(&(at / SECTOR_BYTES).to_le_bytes(), state.calls as u64);
                match sector_fate % 3 {
                    0 => *byte = old,
                    1 if *byte != old => *byte = random.random(),
                    _ => {}
                }
            }
            survivors.insert(path.clone(), Arc::new(Mutex::new(File { synced: bytes.clone(), bytes })));
        }
        *state = State { synced_names: survivors.clone(), names: survivors, ..State::default() };
    }

    /// `work` is told whether to do only half.
    fn call<T>(&self, needs_room: bool, work: impl FnOnce(&mut State, bool) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.0.lock();
        let call = state.calls;
        state.calls += 1;
        match state.fault {
            Some((first, Fault::Halt)) if call >= first => Err(ErrorKind::Other.into()),
            Some((first, Fault::Full)) if call >= first && needs_room => {
                work(&mut state, true).and(Err(ErrorKind::StorageFull.into()))
            }
            Some((only, Fault::Error)) if call == only && needs_room => {
                work(&mut state, false).and(Err(ErrorKind::Other.into()))
            }
            Some((only, Fault::Error)) if call == only => Err(ErrorKind::Other.into()),
            _ => work(&mut state, false),
        }
    }

    fn handle(&self, path: &Path) -> io::Result<Handle> {
        let file = self.0.lock().names.get(path).cloned().ok_or(ErrorKind::NotFound)?;
        Ok(Handle { disk: self.clone(), file })
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        self.call(false, |state, _| Ok(state.names.insert(path.to_owned(), Arc::default())))?;
        self.reopen(path)
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        Ok(Box::new(self.handle(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn FileReader>> {
        Ok(Arc::new(self.handle(path)?))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call(false, |state, _| state.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into()))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(false, |state, _| {
            let file = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
            state.names.insert(to.to_owned(), file);
            Ok(())
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.0.lock().names.keys().filter(|path| path.parent() == Some(folder)).cloned().collect())
    }

    fn create_folder(&self, _: &Path) -> io::Result<()> {
        self.call(false, |_, _| Ok(()))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.call(false, |state, _| {
            state.synced_names.retain(|path, _| path.parent() != Some(folder));
            let inside = state.names.iter().filter(|(path, _)| path.parent() == Some(folder));
            state.synced_names.extend(inside.map(|(path, file)| (path.clone(), file.clone())));
            Ok(())
        })
    }
}

impl FileWriter for Handle {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_at(self.size()?, bytes)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let growth = (offset as usize + bytes.len()).saturating_sub(self.size()? as usize);
        self.disk.call(true, |state, is_half| {
            if state.capacity_bytes.is_some_and(|capacity| state.used_bytes() + growth > capacity) {
                return Err(ErrorKind::StorageFull.into());
            }
            let bytes = if is_half { &bytes[..bytes.len() / 2] } else { bytes };
            let (file, end) = (&mut self.file.lock().bytes, offset as usize + bytes.len());
            file.resize(file.len().max(end), 0);
            file[offset as usize..end].copy_from_slice(bytes);
            Ok(())
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        self.disk.call(false, |_, _| {
            let file = &mut *self.file.lock();
            file.synced.clone_from(&file.bytes);
            Ok(())
        })
    }
}

impl FileReader for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.lock().bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let file = self.file.lock();
        buffer.copy_from_slice(
            file.bytes.get(offset as usize..offset as usize + buffer.len()).ok_or(ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }
}

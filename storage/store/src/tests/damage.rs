//! Files that are damaged, stale or missing, and folders that must be refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drumlin_part::LocalDisk;
use tempfile::TempDir;

use super::{Contents, contents, insert, load, numbered, pairs};
use crate::{Counter, Error, Options, Result, Store, check};

fn open(folder: &Path) -> Result<Store> {
    super::open(folder, Arc::new(LocalDisk))
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

fn copy_tree(from: &Path, to: &Path) {
    for file in files(from) {
        let target = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(file, target).unwrap();
    }
}

fn flip(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 0x10;
    fs::write(path, bytes).unwrap();
}

fn add_table(store: &Store, table: u32) {
    let mut transaction = store.begin();
    transaction.create_table(table);
    transaction.put(vec![table as u8], vec![7; 100]);
    load(&mut transaction, table, &numbered(0..20)).unwrap();
    insert(&mut transaction, table, &numbered(20..23)).unwrap();
    transaction.commit_blocking().unwrap();
}

/// A copy of a running store's folder. It has two checkpoints, and three records in the log after the second.
fn crashed_folder() -> (TempDir, Contents) {
    let (live, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    add_table(&open(live.path()).unwrap(), 1);
    let store = open(live.path()).unwrap();
    (2..5).for_each(|table| add_table(&store, table));
    copy_tree(live.path(), copy.path());
    (copy, contents(&store))
}

fn log_file(folder: &TempDir, name: &str) -> PathBuf {
    folder.path().join("log").join(format!("000000000000000{name}"))
}

fn assert_refused(folder: &TempDir, culprit: &Path) {
    let before = files(folder.path());
    let error = open(folder.path()).err().expect("the folder must be refused").to_string();
    assert!(error.contains(culprit.to_str().unwrap()), "{error}");
    assert_eq!(files(folder.path()), before);
}

#[test]
fn the_folder_is_private_and_takes_one_store() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("data");
    let store = open(&folder).unwrap();
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(matches!(open(&folder), Err(Error::InUse(_))));
    store.close().unwrap();
    open(&folder).unwrap();
}

#[test]
fn a_newer_format_and_a_folder_with_foreign_files_are_refused() {
    let (folder, _) = crashed_folder();
    fs::write(folder.path().join("format"), "Drumlin data folder, format 2\n").unwrap();
    assert!(open(folder.path()).err().unwrap().to_string().contains("upgrade"));
    fs::remove_file(folder.path().join("format")).unwrap();
    assert_refused(&folder, folder.path());
}

#[test]
fn sled_is_rebuilt_when_it_is_stale_damaged_or_missing() {
    let (folder, _) = crashed_folder();
    let (sled, stale) = (folder.path().join("metadata"), tempfile::tempdir().unwrap());
    drop(open(folder.path()).unwrap());
    copy_tree(&sled, stale.path());
    add_table(&open(folder.path()).unwrap(), 9);
    let expected = contents(&open(folder.path()).unwrap());

    fs::remove_dir_all(&sled).unwrap();
    assert_eq!(contents(&open(folder.path()).unwrap()), expected);
    fs::remove_dir_all(&sled).unwrap();
    copy_tree(stale.path(), &sled);
    assert_eq!(contents(&open(folder.path()).unwrap()), expected);
    for offset in [0, 5, 25, 60, 200, 500] {
        for name in ["db", "conf", "snap"] {
            let is_named = |file: &&PathBuf| file.file_name().unwrap().to_str().unwrap().starts_with(name);
            for file in files(&sled).iter().filter(is_named) {
                let length = fs::metadata(file).unwrap().len() as usize;
                flip(file, offset % length);
            }
            assert_eq!(contents(&open(folder.path()).unwrap()), expected, "byte {offset} of {name}");
        }
    }
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before() {
    let (folder, expected) = crashed_folder();
    flip(&log_file(&folder, "1.checkpoint"), 40);
    assert_eq!(check(folder.path(), &Options::default().resources).unwrap().problems.len(), 1);
    assert_eq!(contents(&open(folder.path()).unwrap()), expected);
}

#[test]
fn a_damaged_record_before_the_last_stops_the_start() {
    for offset in [0, 10, 30, 50] {
        let (folder, _) = crashed_folder();
        flip(&log_file(&folder, "1.log"), offset);
        assert_refused(&folder, &log_file(&folder, "1.log"));
    }
}

#[test]
fn a_missing_log_or_checkpoint_stops_the_start() {
    let (folder, _) = crashed_folder();
    fs::remove_file(log_file(&folder, "1.log")).unwrap();
    assert_refused(&folder, &log_file(&folder, "1.log"));

    let (folder, _) = crashed_folder();
    fs::remove_file(log_file(&folder, "0.checkpoint")).unwrap();
    fs::remove_file(log_file(&folder, "1.checkpoint")).unwrap();
    assert_refused(&folder, folder.path());
}

#[test]
fn a_flipped_byte_in_a_part_names_the_file_and_spares_other_tables() {
    let (folder, expected) = crashed_folder();
    let part = files(&folder.path().join("parts")).remove(0);
    let name = part.to_str().unwrap();
    for offset in (0..fs::metadata(&part).unwrap().len() as usize).step_by(13) {
        flip(&part, offset);
        let problems = check(folder.path(), &Options::default().resources).unwrap().problems;
        assert!(
            matches!(problems.as_slice(), [only] if only.to_string().contains(name)),
            "byte {offset}: {problems:?}"
        );
        let version = open(folder.path()).unwrap().version();
        match pairs(&version, 1) {
            Ok(found) => assert_eq!(found, expected.tables[&1], "byte {offset}"),
            Err(error) => assert!(error.to_string().contains(name), "byte {offset}: {error}"),
        }
        assert_eq!(pairs(&version, 2).unwrap(), expected.tables[&2]);
        flip(&part, offset);
    }
}

#[tokio::test]
async fn a_backup_opens_with_the_same_rows_and_counters() {
    let ((folder, expected), target) = (crashed_folder(), tempfile::tempdir().unwrap());
    let store = open(folder.path()).unwrap();
    let id = store.allocate_id();
    store.backup(target.path()).await.unwrap();
    assert!(matches!(store.backup(target.path()).await, Err(Error::Folder { .. })));
    let copy = open(target.path()).unwrap();
    assert_eq!(contents(&copy), expected);
    assert!(copy.allocate_id() > id);
}

#[test]
fn a_counter_that_is_forgotten_stays_so_and_ids_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let (ids, counter) = ([store.allocate_id(), store.allocate_id()], Counter { value: 7, is_used: true });
    for id in ids {
        store.update_counter(id, |_| Ok::<_, Error>(counter)).unwrap();
    }
    add_table(&store, 1);
    store.retain_counters(|id| id == ids[0]);
    add_table(&store, 2);
    drop(store);
    let store = open(folder.path()).unwrap();
    assert_eq!(ids.map(|id| store.counter(id)), [Some(counter), None]);
    assert!(store.allocate_id() > ids[1]);
}

//! Snapshots, locks and unique keys, with merges going on beneath them.

use std::pin::pin;
use std::sync::Arc;

use drumlin_part::Disk;
use futures::poll;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::simulated_disk::SimulatedDisk;
use super::{KEY, OneLayout, delete, insert, layout, load, numbered, open, options, pairs, rows};
use crate::{Error, KeyState, Lock, LockMode, Options, Result, Store, TableId, Transaction};

const TABLE: TableId = 1;

/// Keys 0 to 19 in two parts, and 20 to 24 in a buffer.
async fn filled(store: &Store) {
    let mut transaction = store.begin();
    transaction.create_table(TABLE);
    load(&mut transaction, TABLE, &numbered(10..20)).unwrap();
    load(&mut transaction, TABLE, &numbered(0..10)).unwrap();
    insert(&mut transaction, TABLE, &numbered(20..25)).unwrap();
    transaction.commit().await.unwrap();
}

async fn store() -> (Store, SimulatedDisk, TempDir) {
    let (folder, disk) = (tempfile::tempdir().unwrap(), SimulatedDisk::default());
    let store = open(folder.path(), Arc::new(disk.clone())).unwrap();
    filled(&store).await;
    (store, disk, folder)
}

fn keys(transaction: &mut Transaction) -> Vec<i64> {
    pairs(&transaction.view().unwrap(), TABLE).unwrap().into_iter().map(|(key, _)| key).collect()
}

#[tokio::test]
async fn files_go_when_the_last_snapshot_does() {
    let (store, disk, folder) = store().await;
    let part_files = || disk.list(&folder.path().join("parts")).unwrap().len();
    let mut reader = store.begin();
    store.optimize(TABLE, true).await.unwrap();
    assert_eq!(part_files(), 3);
    assert_eq!(keys(&mut reader), (0..25).collect::<Vec<_>>());
    drop(reader);
    assert_eq!(part_files(), 1);
}

#[tokio::test]
async fn a_lock_and_a_delete_follow_their_rows_through_a_flush_and_a_merge() {
    let (store, _, _folder) = store().await;
    let (mut early, mut stale) = (store.begin(), store.begin());
    delete(&mut early, TABLE, |key| key % 2 == 0).await.unwrap();
    store.optimize(TABLE, true).await.unwrap();

    let mut late = store.begin();
    let mut waiting = pin!(delete(&mut late, TABLE, |key| key == 22));
    assert!(poll!(&mut waiting).is_pending());
    early.commit().await.unwrap();
    assert!(matches!(waiting.await, Err(Error::Conflict)));

    assert!(matches!(delete(&mut stale, TABLE, |key| key == 4).await, Err(Error::Conflict)));
    delete(&mut stale, TABLE, |key| key > 4 && key % 2 == 1).await.unwrap();
    stale.commit().await.unwrap();
    assert_eq!(keys(&mut store.begin()), [1, 3]);
}

#[tokio::test]
async fn a_savepoint_gives_back_changes_and_locks() {
    let (store, _, _folder) = store().await;
    let mut transaction = store.begin();
    insert(&mut transaction, TABLE, &[(30, 0), (31, 0)]).unwrap();
    delete(&mut transaction, TABLE, |key| key < 23).await.unwrap();
    let savepoint = transaction.savepoint();
    delete(&mut transaction, TABLE, |key| key != 24).await.unwrap();
    assert_eq!(keys(&mut transaction), [24]);
    transaction.rollback_to(&savepoint);
    assert_eq!(keys(&mut transaction), [23, 24, 30, 31]);

    let mut other = store.begin();
    delete(&mut other, TABLE, |key| key == 23).await.unwrap();
    other.commit().await.unwrap();
    delete(&mut transaction, TABLE, |key| key == 30).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(keys(&mut store.begin()), [24, 31]);
}

#[tokio::test]
async fn a_cycle_through_a_row_and_a_name_is_a_deadlock() {
    let (store, _, _folder) = store().await;
    let (mut first, mut second) = (store.begin(), store.begin());
    delete(&mut first, TABLE, |key| key == 1).await.unwrap();
    second.lock(Lock::Name(vec![1]), LockMode::Exclusive).await.unwrap();
    let mut waiting = pin!(first.lock(Lock::Name(vec![1]), LockMode::Shared));
    assert!(poll!(&mut waiting).is_pending());
    assert!(matches!(delete(&mut second, TABLE, |key| key == 1).await, Err(Error::Deadlock)));
    drop(second);
    waiting.await.unwrap();
}

#[tokio::test]
async fn of_two_changes_to_one_metadata_key_the_second_fails() {
    let (store, _, _folder) = store().await;
    let [mut first, mut second] = [store.begin(), store.begin()];
    first.put(vec![1], vec![1]);
    second.put(vec![1], vec![2]);
    first.commit().await.unwrap();
    assert!(matches!(second.commit().await, Err(Error::Conflict)));
}

async fn claim(transaction: &mut Transaction, keys: &[i64]) -> Vec<&'static str> {
    let mut check = transaction.key_check(TABLE, layout(), vec![KEY]);
    let proposed = rows(&keys.iter().map(|&key| (key, 0)).collect::<Vec<_>>());
    let name = |state| match state {
        KeyState::Free => "free",
        KeyState::Repeated => "repeated",
        KeyState::Taken(_) => "taken",
    };
    transaction.claim_keys(&mut check, &proposed).await.unwrap().0.into_iter().map(name).collect()
}

#[tokio::test]
async fn only_writers_of_the_same_key_wait_for_each_other() {
    let (store, _, _folder) = store().await;
    let (mut first, mut second) = (store.begin(), store.begin());
    delete(&mut first, TABLE, |key| key == 7).await.unwrap();
    assert_eq!(claim(&mut first, &[3, 22, 7, 40, 40]).await, ["taken", "taken", "free", "free", "repeated"]);
    insert(&mut first, TABLE, &[(40, 0)]).unwrap();
    assert_eq!(claim(&mut second, &[41]).await, ["free"]);
    let mut waiting = pin!(claim(&mut second, &[7, 40]));
    assert!(poll!(&mut waiting).is_pending());
    first.commit().await.unwrap();
    assert_eq!(waiting.await, ["free", "taken"]);
}

#[tokio::test]
async fn shown_rows_guard_their_keys_as_claims_do() {
    let (store, _, _folder) = store().await;
    let (mut first, mut second) = (store.begin(), store.begin());
    claim(&mut first, &[40]).await;
    load(&mut first, TABLE, &[(40, 0)]).unwrap();
    first.show_rows().unwrap();
    let savepoint = first.savepoint();
    claim(&mut first, &[41]).await;
    insert(&mut first, TABLE, &[(41, 0)]).unwrap();
    first.show_rows().unwrap();
    assert_eq!(claim(&mut first, &[40, 41]).await, ["taken", "taken"]);
    assert_eq!(claim(&mut second, &[42]).await, ["free"]);

    let mut waiting = pin!(claim(&mut second, &[40, 41]));
    assert!(poll!(&mut waiting).is_pending());
    first.rollback_to(&savepoint);
    assert!(poll!(&mut waiting).is_pending());
    first.commit().await.unwrap();
    assert_eq!(waiting.await, ["taken", "free"]);
}

#[tokio::test]
async fn writers_slow_down_while_merges_are_behind_and_do_not_fail() {
    let (store, _, _folder) = store().await;
    let mut delays = vec![];
    for key in 100..260 {
        let mut transaction = store.begin();
        load(&mut transaction, TABLE, &[(key, 0)]).unwrap();
        delays.push(poll!(pin!(transaction.throttle())).is_pending());
        transaction.commit().await.unwrap();
    }
    assert!(!delays[..149].contains(&true) && delays[155..].contains(&true));

    store.optimize(TABLE, true).await.unwrap();
    let mut transaction = store.begin();
    load(&mut transaction, TABLE, &[(300, 0)]).unwrap();
    assert!(poll!(pin!(transaction.throttle())).is_ready());
    assert_eq!(keys(&mut transaction).len(), 25 + 160 + 1);
}

async fn transfer(store: &Store, accounts: [i64; 2], as_part: bool) -> Result<()> {
    let mut transaction = store.begin();
    for (account, amount) in accounts.into_iter().zip([-1, 1]) {
        transaction.refresh();
        let old = delete(&mut transaction, TABLE, |key| key == account).await?;
        assert_eq!(old.len(), 1);
        let write = if as_part { load } else { insert };
        write(&mut transaction, TABLE, &[(account, old[0].1 + amount)])?;
        tokio::task::yield_now().await;
    }
    transaction.commit().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn transfers_keep_their_total_in_every_snapshot_while_merges_run() {
    let (folder, disk) = (tempfile::tempdir().unwrap(), Arc::new(SimulatedDisk::default()));
    let tiny = Options { buffer_rows_max: 8, log_bytes_max: 4096, ..options(disk.clone()) };
    let store = Store::open(folder.path(), tiny).unwrap();
    store.start_merges(Arc::new(OneLayout)).unwrap();
    filled(&store).await;
    let total: i64 = numbered(0..25).iter().map(|(_, value)| value).sum();

    let writers = (0..6).map(|seed| {
        let store = store.clone();
        tokio::spawn(async move {
            let (mut random, mut moved) = (StdRng::seed_from_u64(seed), [0; 25]);
            for _ in 0..150 {
                let accounts = [0; 2].map(|_| random.random_range(0..25));
                match transfer(&store, accounts, random.random_ratio(1, 4)).await {
                    Ok(()) => {
                        accounts.iter().zip([-1, 1]).for_each(|(&account, amount)| moved[account as usize] += amount)
                    }
                    Err(Error::Conflict | Error::Deadlock) => {}
                    Err(error) => panic!("seed {seed}: {error}"),
                }
                let seen = pairs(&store.version(), TABLE).unwrap();
                assert_eq!((seen.len(), seen.iter().map(|(_, value)| value).sum()), (25, total), "seed {seed}");
            }
            moved
        })
    });
    let moved = futures::future::try_join_all(writers).await.unwrap();
    let balance = |key: i64| key * 10 + moved.iter().map(|moved| moved[key as usize]).sum::<i64>();
    let expected: Vec<_> = (0..25).map(|key| (key, balance(key))).collect();
    assert_eq!(pairs(&store.version(), TABLE).unwrap(), expected);
    drop(store);
    assert_eq!(pairs(&open(folder.path(), disk).unwrap().version(), TABLE).unwrap(), expected);
}

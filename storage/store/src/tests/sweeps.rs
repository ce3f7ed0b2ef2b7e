//! Runs one script over the simulated disk again and again, with a fault at each of its calls in turn.

use std::path::Path;
use std::sync::Arc;

use drumlin_part::Disk;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::simulated_disk::{Fault, SimulatedDisk};
use super::{Contents, contents, delete, insert, load, numbered, open};
use crate::{Result, Store, TableId};

#[derive(Debug, Clone, Copy)]
enum Step {
    Create(TableId),
    Insert(TableId, i64),
    Load(TableId, i64),
    /// Moves the rows with every third key to the other table, in one transaction.
    Move(TableId, TableId),
    Optimize(TableId),
    Checkpoint,
    Truncate(TableId),
    Drop(TableId),
}

const SCRIPT: &[Step] = {
    use Step::{Checkpoint, Create, Drop, Insert, Load, Move, Optimize, Truncate};
    &[
        Create(1),
        Create(2),
        Insert(1, 0),
        Load(1, 100),
        Checkpoint,
        Load(1, 200),
        Move(1, 2),
        Optimize(1),
        Insert(2, 300),
        Checkpoint,
        Move(2, 1),
        Load(2, 400),
        Checkpoint,
        Truncate(2),
        Drop(1),
        Insert(2, 500),
    ]
};

impl Step {
    async fn run(self, store: &Store) -> Result<()> {
        let mut transaction = store.begin();
        match self {
            Self::Create(table) => {
                transaction.create_table(table);
                transaction.put(vec![table as u8], b"definition".to_vec());
            }
            Self::Insert(table, first) => insert(&mut transaction, table, &numbered(first..first + 5))?,
            Self::Load(table, first) => load(&mut transaction, table, &numbered(first..first + 10))?,
            Self::Move(from, to) => {
                let moved = delete(&mut transaction, from, |key| key % 3 == 0).await?;
                insert(&mut transaction, to, &moved)?;
            }
            Self::Optimize(table) => store.optimize(table, true).await?,
            Self::Checkpoint => store.checkpoint().await?,
            Self::Truncate(table) => transaction.truncate_table(table),
            Self::Drop(table) => {
                transaction.drop_table(table);
                transaction.remove(vec![table as u8]);
            }
        }
        transaction.commit().await
    }

    /// The same step on a plain model.
    fn after(self, before: &Contents) -> Contents {
        let mut model = before.clone();
        let tables = &mut model.tables;
        match self {
            Self::Create(table) => {
                tables.insert(table, vec![]);
                model.metadata.insert(vec![table as u8], b"definition".to_vec());
            }
            Self::Insert(table, first) => tables.entry(table).or_default().extend(numbered(first..first + 5)),
            Self::Load(table, first) => tables.entry(table).or_default().extend(numbered(first..first + 10)),
            Self::Move(from, to) => {
                let moved: Vec<_> = tables.entry(from).or_default().extract_if(.., |(key, _)| *key % 3 == 0).collect();
                tables.entry(to).or_default().extend(moved);
            }
            Self::Optimize(_) | Self::Checkpoint => {}
            Self::Truncate(table) => tables.entry(table).or_default().clear(),
            Self::Drop(table) => {
                tables.remove(&table);
                model.metadata.remove(&vec![table as u8]);
            }
        }
        tables.values_mut().for_each(|pairs| pairs.sort());
        model
    }
}

/// Runs the script until a step fails. Returns the states that a recovery may then find.
async fn run_until_failure(folder: &Path, disk: &SimulatedDisk) -> Vec<Contents> {
    let mut model = Contents::default();
    let Ok(store) = open(folder, Arc::new(disk.clone())) else { return vec![model] };
    for step in SCRIPT {
        if step.run(&store).await.is_err() {
            return vec![step.after(&model), model];
        }
        model = step.after(&model);
    }
    vec![model]
}

/// Recovers, and checks that exactly the files of the live parts are left.
fn recover(folder: &Path, disk: &SimulatedDisk, case: &str) -> Contents {
    let store = open(folder, Arc::new(disk.clone())).unwrap_or_else(|error| panic!("{case}: {error}"));
    let parts: usize = store.version().tables().map(|(_, table)| table.parts().len()).sum();
    assert_eq!(disk.list(&folder.join("parts")).unwrap().len(), parts, "{case}");
    contents(&store)
}

async fn calls_of_script() -> usize {
    let (folder, disk) = (tempfile::tempdir().unwrap(), SimulatedDisk::default());
    assert_eq!(run_until_failure(folder.path(), &disk).await.len(), 1);
    disk.calls()
}

#[tokio::test]
async fn a_power_failure_at_any_call_loses_no_acknowledged_commit() {
    for call in 0..=calls_of_script().await {
        let (folder, disk) = (tempfile::tempdir().unwrap(), SimulatedDisk::default());
        disk.fail_at(call, Fault::Halt);
        let allowed = run_until_failure(folder.path(), &disk).await;
        disk.lose_power(&mut StdRng::seed_from_u64(call as u64));
        let found = recover(folder.path(), &disk, &format!("call {call}"));
        assert!(allowed.contains(&found), "call {call}: {found:?} is none of {allowed:?}");
    }
}

#[tokio::test]
async fn a_power_failure_during_the_recovery_from_a_kill_loses_nothing_either() {
    for call in 0..calls_of_script().await {
        let (folder, disk) = (tempfile::tempdir().unwrap(), SimulatedDisk::default());
        disk.fail_at(call, Fault::Halt);
        let mut allowed = run_until_failure(folder.path(), &disk).await;
        disk.fail_at(disk.calls() + call % 11, Fault::Halt);
        if let Ok(store) = open(folder.path(), Arc::new(disk.clone())) {
            // What a restarted server has shown must stay.
            assert!(allowed.contains(&contents(&store)), "call {call}");
            allowed = vec![contents(&store)];
        }
        disk.lose_power(&mut StdRng::seed_from_u64(call as u64));
        assert!(allowed.contains(&recover(folder.path(), &disk, &format!("call {call}"))), "call {call}");
    }
}

#[tokio::test]
async fn a_failed_call_or_a_full_disk_fails_one_step_and_the_store_goes_on() {
    for call in 0..calls_of_script().await {
        for fault in [Fault::Error, Fault::Full] {
            let case = format!("{fault:?} at call {call}");
            let (folder, disk) = (tempfile::tempdir().unwrap(), SimulatedDisk::default());
            disk.fail_at(call, fault);
            let store = open(folder.path(), Arc::new(disk.clone())).unwrap_or_else(|_| {
                disk.repair();
                open(folder.path(), Arc::new(disk.clone())).unwrap()
            });
            let mut model = Contents::default();
            for step in SCRIPT {
                if step.run(&store).await.is_err() {
                    assert_eq!(contents(&store), model, "{case}: a failed {step:?} changed something");
                    disk.repair();
                    step.run(&store).await.unwrap_or_else(|error| panic!("{case}: {step:?}: {error}"));
                }
                model = step.after(&model);
            }
            assert_eq!(contents(&store), model, "{case}");
            disk.fail_at(0, Fault::Halt);
            drop(store);
            disk.lose_power(&mut StdRng::seed_from_u64(call as u64));
            assert_eq!(recover(folder.path(), &disk, &case), model, "{case}");
        }
    }
}

#[tokio::test]
async fn a_disk_without_any_room_still_opens_and_lets_a_table_be_dropped() {
    let (folder, disk) = (tempfile::tempdir().unwrap(), SimulatedDisk::default());
    let store = open(folder.path(), Arc::new(disk.clone())).unwrap();
    for step in [Step::Create(1), Step::Create(2), Step::Load(1, 0), Step::Insert(2, 0)] {
        step.run(&store).await.unwrap();
    }
    disk.leave_room(0);
    while Step::Insert(2, 0).run(&store).await.is_ok() {}
    let before = contents(&store);
    drop(store);

    disk.leave_room(0);
    let store = open(folder.path(), Arc::new(disk.clone())).unwrap();
    assert_eq!(contents(&store), before);
    assert!(Step::Insert(2, 0).run(&store).await.unwrap_err().to_string().contains("storage"));
    Step::Create(3).run(&store).await.unwrap_err();
    Step::Drop(1).run(&store).await.unwrap();
    Step::Insert(2, 0).run(&store).await.unwrap();
    assert_eq!(contents(&store), Step::Insert(2, 0).after(&Step::Drop(1).after(&before)));
}

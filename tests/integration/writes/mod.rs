//! Writes: transactions among concurrent clients, COPY, crashes and damaged files.

mod copy;
mod crashes;
mod damage;
mod isolation;
mod model;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::harness::{Server, binary};

const WAIT_MAX: Duration = Duration::from_secs(120);

#[track_caller]
fn wait_until(mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < WAIT_MAX, "waited in vain");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn files_in(server: &Server, folder: &str) -> BTreeSet<PathBuf> {
    std::fs::read_dir(server.data().join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Runs `drumlin check`, and gives whether it passed and all that it printed.
fn check(server: &Server) -> (bool, String) {
    let output = Command::new(binary()).arg("check").arg("--data").arg(server.data()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Sends SIGTERM, and waits until the server has let go of its folder.
fn stop(server: &mut Server) {
    assert!(Command::new("kill").arg(server.pid().to_string()).status().unwrap().success());
    let lock = std::fs::File::open(server.data().join("lock")).unwrap();
    wait_until(|| lock.try_lock().is_ok());
    lock.unlock().unwrap();
    server.kill();
}

//! `kill -9` at chosen and at random moments.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use postgres::Client;
use postgres::error::SqlState;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{check, files_in, stop, wait_until};
use crate::harness::{Server, Sql, seed};

const LEFT_BY_A_CRASH: &str = "Left by a crash";
const CREATE_LOGS: &str = "CREATE TABLE logs (id Int64, level String, message String, \
    INDEX words message TYPE text(tokenizer = 'splitByNonAlpha')) ENGINE = MergeTree ORDER BY (level, id)";
const SUMMARY: &str = "SELECT count(*), sum(id), sum(length(message)), \
    (SELECT count(*) FROM logs WHERE hasToken(message, 'shard3')) FROM logs";

fn load_logs(rows: u64) -> String {
    format!(
        "INSERT INTO logs SELECT number, 'level' || number % 5, 'request ' || number || ' on shard' || number % 7 \
         FROM numbers({rows})"
    )
}

/// Kills the server as soon as `statement` has begun a new part. Returns whether a file was left unfinished.
fn kill_during(server: &mut Server, statement: &str) -> bool {
    let (before, mut client) = (files_in(server, "parts"), server.connect());
    thread::scope(|scope| {
        let running = scope.spawn(|| client.try_rows(statement));
        wait_until(|| running.is_finished() || !files_in(server, "parts").is_subset(&before));
        server.kill();
    });
    let (is_sound, report) = check(server);
    assert!(is_sound, "{report}");
    report.contains(LEFT_BY_A_CRASH)
}

#[track_caller]
fn assert_no_stray_files(server: &mut Server) {
    stop(server);
    let (is_sound, report) = check(server);
    assert!(is_sound && !report.contains(LEFT_BY_A_CRASH), "{report}");
    assert!(report.contains(&format!(" {} part", files_in(server, "parts").len())), "{report}");
    assert!(files_in(server, "scratch").is_empty());
}

#[test]
fn a_kill_during_a_load_leaves_every_acknowledged_row_and_nothing_else() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run(CREATE_LOGS);
    client.run(&load_logs(20_000));
    client.run("INSERT INTO logs VALUES (-1, 'level0', 'only in the log of shard3')");
    let acknowledged = client.text(SUMMARY);
    assert!(acknowledged.starts_with("20001|199989999|") && acknowledged.ends_with("|2858"), "{acknowledged}");

    let mut uncommitted = server.connect();
    uncommitted.run(&format!("BEGIN; {}; DELETE FROM logs WHERE id < 100", load_logs(10_000)));
    assert!(kill_during(&mut server, &load_logs(1 << 40)));
    server.restart();
    assert_eq!(server.connect().text(SUMMARY), acknowledged);
    assert_no_stray_files(&mut server);
}

#[test]
fn a_kill_during_a_merge_changes_no_row() {
    let mut server = Server::start();
    server.connect().run(CREATE_LOGS);
    // A merge may finish before the kill lands. The next one is larger.
    let has_hit_a_merge = (1..20).any(|round| {
        let mut client = server.connect();
        (0..2).for_each(|_| client.run(&load_logs(20_000 * round)));
        client.run("DELETE FROM logs WHERE id % 10 = 0");
        let acknowledged = client.text(SUMMARY);
        let was_unfinished = kill_during(&mut server, "OPTIMIZE TABLE logs FINAL");
        server.restart();
        assert_eq!(server.connect().text(SUMMARY), acknowledged);
        was_unfinished
    });
    assert!(has_hit_a_merge);
    assert_no_stray_files(&mut server);
}

const ACCOUNTS: i64 = 40;
const OPENING_BALANCE: i64 = 1000;
const BATCH_ROWS: i64 = 100;
const KEPT_BATCHES: i64 = 20;

/// Each of a writer's transactions adds one row to `commits`, numbered from 1, which tells what else it did.
#[derive(Debug, Clone, Copy)]
enum Writer {
    Inserts,
    Transfers,
    /// Loads a batch as a part, and deletes an old one.
    Loads,
    Upserts,
}

const WRITERS: [Writer; 7] = {
    use Writer::{Inserts, Loads, Transfers, Upserts};
    [Inserts, Inserts, Transfers, Transfers, Transfers, Loads, Upserts]
};

impl Writer {
    fn statements(self, writer: usize, number: i64, random: &mut StdRng) -> Vec<String> {
        let note = |details: &str| format!("INSERT INTO commits VALUES ({writer}, {number}{details})");
        let changes = match self {
            Self::Inserts => return vec![note("")],
            Self::Transfers => {
                let [payer, payee, amount] = [0; 3].map(|_| random.random_range(0..ACCOUNTS));
                vec![
                    format!("UPDATE accounts SET balance = balance - {amount} WHERE id = {payer}"),
                    format!("UPDATE accounts SET balance = balance + {amount} WHERE id BETWEEN {payee} AND {payee}"),
                    note(&format!(", {payer}, {payee}, {amount}")),
                ]
            }
            Self::Loads => vec![
                format!("INSERT INTO batches SELECT {number}, number FROM numbers({BATCH_ROWS})"),
                format!("DELETE FROM batches WHERE batch = {}", number - KEPT_BATCHES),
                note(""),
            ],
            Self::Upserts => vec![
                format!("INSERT INTO hits VALUES ({number} % 5, 1) ON CONFLICT (page) DO UPDATE SET n = hits.n + 1"),
                note(""),
            ],
        };
        [vec!["BEGIN".to_owned()], changes, vec!["COMMIT".to_owned()]].concat()
    }

    /// Writes until the server is gone.
    fn run(self, writer: usize, mut client: Client, acknowledged: &AtomicI64, seed: u64) {
        let mut random = StdRng::seed_from_u64(seed);
        loop {
            let statements = self.statements(writer, acknowledged.load(Relaxed) + 1, &mut random);
            match statements.iter().try_for_each(|statement| client.batch_execute(statement)) {
                Ok(()) => drop(acknowledged.fetch_add(1, Relaxed)),
                Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {
                    let _ = client.batch_execute("ROLLBACK");
                }
                Err(error) => return assert!(error.code().is_none(), "{error:?} in {statements:?}"),
            }
        }
    }
}

/// One statement, and so one snapshot. It lists the rules that are broken.
fn broken_rules() -> String {
    let last = |writer: usize| format!("(SELECT count(*) FROM commits WHERE writer = {writer})");
    let (loads, upserts) = (last(5), last(6));
    format!(
        "SELECT 'total' FROM accounts HAVING count(*) <> {ACCOUNTS} OR sum(balance) <> {ACCOUNTS} * {OPENING_BALANCE}
         UNION ALL SELECT 'balance of ' || id FROM (
             SELECT id, {OPENING_BALANCE} - balance AS amount FROM accounts
             UNION ALL SELECT payer, -amount FROM commits UNION ALL SELECT payee, amount FROM commits
         ) moves GROUP BY id HAVING sum(amount) <> 0
         UNION ALL SELECT 'gap of ' || writer FROM commits GROUP BY writer
             HAVING count(*) <> max(number) OR count(DISTINCT number) <> max(number)
         UNION ALL SELECT 'batch ' || batch FROM batches GROUP BY batch
             HAVING count(*) <> {BATCH_ROWS} OR batch > {loads} OR batch <= {loads} - {KEPT_BATCHES}
         UNION ALL SELECT 'batches' FROM batches HAVING count(DISTINCT batch) <> least({loads}, {KEPT_BATCHES})
         UNION ALL SELECT 'hits' FROM hits HAVING coalesce(sum(n), 0) <> {upserts}"
    )
}

/// Runs statements that must give no rows, until the server is gone.
fn repeat(mut client: Client, mut next: impl FnMut() -> String) {
    loop {
        match client.try_rows(&next()) {
            Ok(rows) => assert!(rows.is_empty(), "{rows:?}"),
            Err(error) => return assert!(error.code().is_none(), "{error:?}"),
        }
    }
}

/// `DRUMLIN_TEST_KILLS` sets the number of kills.
#[test]
fn random_kills_lose_no_commit_and_tear_no_transaction() {
    let kills: u32 = std::env::var("DRUMLIN_TEST_KILLS").map_or(8, |text| text.parse().unwrap());
    let seed = seed();
    let mut random = StdRng::seed_from_u64(seed);
    let mut server = Server::start();
    server.connect().run(&format!(
        "CREATE TABLE commits (writer int, number int, payer int, payee int, amount int, PRIMARY KEY (writer, number));
         CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL);
         CREATE TABLE hits (page int PRIMARY KEY, n int);
         CREATE TABLE batches (batch Int64, n Int64) ENGINE = MergeTree ORDER BY n SETTINGS index_granularity = 16;
         INSERT INTO accounts SELECT number, {OPENING_BALANCE} FROM numbers({ACCOUNTS})"
    ));
    let acknowledged = WRITERS.map(|_| AtomicI64::new(0));
    let total = || acknowledged.iter().map(|count| count.load(Relaxed)).sum::<i64>();

    for kill in 0..kills {
        let (before, mut chores) = (total(), StdRng::seed_from_u64(random.random()));
        thread::scope(|scope| {
            let mut threads = vec![];
            for (writer, (kind, acknowledged)) in WRITERS.into_iter().zip(&acknowledged).enumerate() {
                let (client, seed) = (server.connect(), random.random());
                threads.push(scope.spawn(move || kind.run(writer, client, acknowledged, seed)));
            }
            let (reader, merger) = (server.connect(), server.connect());
            threads.push(scope.spawn(|| repeat(reader, broken_rules)));
            threads.push(scope.spawn(|| {
                repeat(merger, || match ["commits", "accounts", "hits", "batches"].get(chores.random_range(0..5)) {
                    Some(table) => format!("OPTIMIZE TABLE {table}{}", if chores.random() { " FINAL" } else { "" }),
                    None => "CHECKPOINT".to_owned(),
                })
            }));
            wait_until(|| total() > before || threads.iter().any(|thread| thread.is_finished()));
            thread::sleep(Duration::from_millis(random.random_range(0..250)));
            server.kill();
        });
        server.restart();
        let mut client = server.connect();
        assert_eq!(client.text(&broken_rules()), "", "seed {seed}, kill {kill}");
        for (writer, acknowledged) in acknowledged.iter().enumerate() {
            let found = client.number(&format!("SELECT count(*) FROM commits WHERE writer = {writer}"));
            // The commit that was under way may have made it.
            let surplus = found - acknowledged.swap(found, Relaxed);
            assert!(matches!(surplus, 0 | 1), "seed {seed}, kill {kill}: writer {writer} is off by {surplus}");
        }
    }
    println!("{kills} kills; commits of each writer: {acknowledged:?}");
    assert_no_stray_files(&mut server);
}

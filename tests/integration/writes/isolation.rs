//! What concurrent clients see of each other, and who waits for whom.

use std::thread;

use postgres::Client;

use super::wait_until;
use crate::harness::{Server, Sql};

const ALL: &str = "SELECT string_agg(id || '=' || n, ' ' ORDER BY id) FROM t";

/// Two clients, and a table whose rows are 1=10 and 2=20.
fn pair() -> (Server, Client, Client) {
    let server = Server::start();
    let (mut first, second) = (server.connect(), server.connect());
    first.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20)");
    (server, first, second)
}

/// The answer as text, or the SQLSTATE.
fn outcome(client: &mut Client, sql: &str) -> String {
    match client.try_rows(sql) {
        Ok(rows) => rows.into_iter().flatten().flatten().collect::<Vec<_>>().join("|"),
        Err(error) => error.code().unwrap().code().to_owned(),
    }
}

/// Whether `sql` has to wait for a lock. It changes nothing.
fn waits(server: &Server, sql: &str) -> bool {
    let mut client = server.connect();
    let outcome = outcome(&mut client, &format!("BEGIN; SET LOCAL lock_timeout = 20; {sql}"));
    client.run("ROLLBACK");
    outcome == "55P03"
}

/// The outcome of `sql`, which must wait until `release` has run.
#[track_caller]
fn after(server: &Server, client: &mut Client, sql: &str, release: impl FnOnce()) -> String {
    let is_waiting = format!("SELECT cardinality(pg_blocking_pids({}))", client.number("SELECT pg_backend_pid()"));
    let mut watcher = server.connect();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| outcome(client, sql));
        wait_until(|| waiting.is_finished() || watcher.number(&is_waiting) > 0);
        assert!(!waiting.is_finished(), "did not wait: {sql}: {:?}", waiting.join());
        release();
        waiting.join().unwrap()
    })
}

#[test]
fn each_level_sees_what_it_should() {
    let (server, mut writer, mut committed) = pair();
    let mut repeatable = server.connect();
    committed.run("BEGIN");
    repeatable.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    // The snapshot is taken by the first statement, not by BEGIN.
    writer.run("UPDATE t SET n = 11 WHERE id = 1");
    assert_eq!(repeatable.text(ALL), "1=11 2=20");

    writer.run("BEGIN; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 30); CREATE TABLE u (a int)");
    assert_eq!(writer.text(ALL), "1=11 3=30");
    assert_eq!(committed.text(ALL), "1=11 2=20");
    assert_eq!(server.connect().refusal("SELECT * FROM u"), "42P01");
    writer.run("COMMIT");
    writer.run("OPTIMIZE TABLE t FINAL");
    assert_eq!(committed.text(ALL), "1=11 3=30");
    assert_eq!(repeatable.text(ALL), "1=11 2=20");

    repeatable.run("UPDATE t SET n = n + 1 WHERE id = 1");
    assert_eq!(repeatable.text(ALL), "1=12 2=20");
    repeatable.run("COMMIT");
    assert_eq!(committed.text(ALL), "1=12 3=30");
    assert_eq!(repeatable.refusal("BEGIN ISOLATION LEVEL SERIALIZABLE"), "0A000");
}

#[test]
fn readers_and_appends_do_not_wait() {
    let (server, mut first, _) = pair();
    first.run("BEGIN; UPDATE t SET n = 0 WHERE id = 1; INSERT INTO t VALUES (3, 30); SELECT * FROM t");
    for sql in [ALL, "INSERT INTO t VALUES (4, 40)", "DELETE FROM t WHERE id = 2", "OPTIMIZE TABLE t FINAL"] {
        assert!(!waits(&server, sql), "{sql}");
    }
    for sql in ["INSERT INTO t VALUES (3, 0)", "DELETE FROM t", "UPDATE t SET id = 3 WHERE id = 2", "TRUNCATE t"] {
        assert!(waits(&server, sql), "{sql}");
    }
    first.run("COMMIT; BEGIN; DROP TABLE t");
    assert_eq!(server.connect().text(ALL), "1=0 2=20 3=30");
}

#[test]
fn a_waiting_write_goes_on_from_what_the_other_left() {
    let (server, mut first, mut second) = pair();
    let add = "UPDATE t SET n = n + 1 WHERE id = 1 RETURNING n";
    let upsert = "INSERT INTO t VALUES (3, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1 RETURNING n";
    let merge = "MERGE INTO t USING (VALUES (1)) v (id) ON t.id = v.id WHEN MATCHED THEN UPDATE SET n = n + 1";
    for (held, end, waiting, answer, table) in [
        (add, "COMMIT", add, "12", "1=12 2=20"),
        (add, "ROLLBACK", add, "11", "1=11 2=20"),
        (add, "COMMIT", merge, "", "1=12 2=20"),
        (add, "COMMIT", "UPDATE t SET n = n * 2", "", "1=22 2=40"),
        (add, "COMMIT", "DELETE FROM t WHERE n = 10 RETURNING id", "", "1=11 2=20"),
        (add, "COMMIT", "DELETE FROM t WHERE id = 1 AND n = 10 RETURNING id", "", "1=11 2=20"),
        (add, "COMMIT", "SELECT n FROM t WHERE id = 1 FOR UPDATE", "11", "1=11 2=20"),
        ("DELETE FROM t WHERE id = 1", "COMMIT", add, "", "2=20"),
        ("DELETE FROM t WHERE id = 1", "COMMIT", "INSERT INTO t VALUES (1, 0)", "", "1=0 2=20"),
        ("DELETE FROM t WHERE id = 1", "ROLLBACK", "INSERT INTO t VALUES (1, 0)", "23505", "1=10 2=20"),
        ("INSERT INTO t VALUES (3, 30)", "COMMIT", "INSERT INTO t VALUES (3, 0)", "23505", "1=10 2=20 3=30"),
        ("INSERT INTO t VALUES (3, 30)", "ROLLBACK", "INSERT INTO t VALUES (3, 0)", "", "1=10 2=20 3=0"),
        ("INSERT INTO t VALUES (3, 30)", "COMMIT", upsert, "31", "1=10 2=20 3=31"),
        ("SAVEPOINT s; DELETE FROM t", "ROLLBACK TO s", add, "11", "1=11 2=20"),
        ("TRUNCATE t", "COMMIT", "INSERT INTO t VALUES (1, 0)", "", "1=0"),
        ("ALTER TABLE t ADD CHECK (n > 0)", "COMMIT", "INSERT INTO t VALUES (3, 0)", "23514", "1=10 2=20"),
        ("INSERT INTO t VALUES (3, 10)", "COMMIT", "ALTER TABLE t ADD UNIQUE (n)", "23505", "1=10 2=20 3=10"),
    ] {
        first.run(&format!("BEGIN; {held}"));
        // Rows move to other parts while they are locked and waited for.
        let release = || {
            server.connect().run("OPTIMIZE TABLE t FINAL");
            first.run(end);
        };
        assert_eq!(after(&server, &mut second, waiting, release), answer, "{held}; {waiting}");
        first.run("ROLLBACK");
        assert_eq!(first.text(ALL), table, "{held}; {waiting}");
        first.run("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20)");
    }
}

#[test]
fn repeatable_read_refuses_a_row_that_changed_behind_its_snapshot() {
    let (server, mut first, mut second) = pair();
    for write in [
        "UPDATE t SET n = 0 WHERE id = 1",
        "DELETE FROM t",
        "SELECT * FROM t FOR UPDATE",
        "INSERT INTO t VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET n = 0",
    ] {
        second.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM t");
        first.run("BEGIN; UPDATE t SET n = n + 1 WHERE id = 1");
        assert_eq!(after(&server, &mut second, write, || first.run("COMMIT")), "40001", "{write}");
        assert_eq!(second.refusal("SELECT 1"), "25P02");
        second.run("ROLLBACK");
    }
    assert_eq!(second.text(ALL), "1=14 2=20");
}

#[test]
fn the_client_that_closes_a_cycle_gets_a_deadlock_and_the_other_goes_on() {
    let (server, mut first, mut second) = pair();
    first.run("CREATE TABLE u (a int)");
    for [one, other] in [
        ["UPDATE t SET n = n + 1 WHERE id = 1", "UPDATE t SET n = n + 1 WHERE id = 2"],
        ["INSERT INTO t VALUES (3, 0)", "INSERT INTO t VALUES (4, 0)"],
        ["DELETE FROM t WHERE id = 3", "LOCK TABLE u"],
    ] {
        first.run(&format!("BEGIN; {one}"));
        second.run(&format!("BEGIN; {other}"));
        assert_eq!(after(&server, &mut first, other, || assert_eq!(second.refusal(one), "40P01")), "");
        first.run("COMMIT");
        second.run("ROLLBACK");
    }
    assert_eq!(first.text(ALL), "1=11 2=21 4=0");
}

#[test]
fn a_lock_goes_with_its_connection_and_a_wait_can_be_canceled() {
    let (server, mut first, mut second) = pair();
    first.run("BEGIN; UPDATE t SET n = 0");
    let token = second.cancel_token();
    let cancel = || token.cancel_query(postgres::NoTls).unwrap();
    assert_eq!(after(&server, &mut second, "DELETE FROM t", cancel), "57014");
    assert_eq!(after(&server, &mut second, "DELETE FROM t WHERE id = 1 RETURNING n", || drop(first)), "10");
}

#[test]
fn locked_rows_can_be_refused_skipped_or_shared() {
    let (server, mut first, mut second) = pair();
    first.run("BEGIN; SELECT * FROM t WHERE id = 1 FOR UPDATE");
    assert_eq!(second.refusal("SELECT * FROM t FOR UPDATE NOWAIT"), "55P03");
    assert_eq!(second.text("SELECT id FROM t ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED"), "2");
    assert!(waits(&server, "SELECT * FROM t FOR SHARE"));
    // A row that is only locked is still there, whatever its holder does next.
    assert!(!waits(&server, "INSERT INTO t VALUES (1, 0) ON CONFLICT DO NOTHING"));

    first.run("COMMIT; BEGIN; SELECT * FROM t FOR SHARE");
    assert!(!waits(&server, "SELECT * FROM t FOR SHARE"));
    assert_eq!(second.text("SELECT id FROM t ORDER BY id FOR SHARE SKIP LOCKED"), "1\n2");
    assert!(waits(&server, "DELETE FROM t WHERE id = 2"));
    first.run("DELETE FROM t WHERE id = 2; COMMIT");
}

#[test]
fn contended_writes_lose_nothing_and_do_not_fail() {
    let (server, mut first, _) = pair();
    first.run("CREATE TABLE jobs (id int PRIMARY KEY, takers int); INSERT INTO jobs SELECT number, 0 FROM numbers(60)");
    let take_job = "UPDATE jobs SET takers = takers + 1 \
        WHERE id = (SELECT id FROM jobs WHERE takers = 0 LIMIT 1 FOR UPDATE SKIP LOCKED)";
    let writes = [
        "UPDATE t SET n = n + 1 WHERE id = 1",
        "BEGIN; UPDATE t SET n = n + 1 WHERE id = 1; COMMIT",
        "UPDATE t SET n = n + 1 WHERE id < 3",
        "INSERT INTO t VALUES (1, 0), (3, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
        "INSERT INTO t VALUES (3, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
        "OPTIMIZE TABLE t FINAL",
        take_job,
        "UPDATE jobs SET takers = takers + 1 \
         FROM (SELECT id FROM jobs WHERE takers = 0 LIMIT 1 FOR UPDATE SKIP LOCKED) next WHERE jobs.id = next.id",
    ];
    thread::scope(|scope| {
        for write in writes {
            let mut client = server.connect();
            scope.spawn(move || (0..30).for_each(|_| client.run(write)));
        }
    });
    assert_eq!(first.text(ALL), "1=130 2=50 3=60");
    assert_eq!(first.text("SELECT takers, count(*) FROM jobs GROUP BY takers"), "1|60");
}

#[test]
fn a_temporary_table_is_its_connections_own_and_does_not_outlive_a_crash() {
    let (mut server, mut first, mut second) = pair();
    first.run("CREATE TEMP TABLE t (id int, n int); INSERT INTO t VALUES (9, 90)");
    assert_eq!((first.text(ALL), second.text(ALL)), ("9=90".to_owned(), "1=10 2=20".to_owned()));
    server.restart();
    let mut client = server.connect();
    assert_eq!(client.text(ALL), "1=10 2=20");
    assert_eq!(client.number("SELECT count(*) FROM system.tables WHERE name = 't'"), 1);
}

#[test]
fn advisory_locks_last_for_their_session_or_transaction() {
    let (server, mut first, mut second) = pair();
    let free =
        "SELECT pg_try_advisory_xact_lock(1), pg_try_advisory_xact_lock(0, 1), pg_try_advisory_xact_lock_shared(2)";
    first.run("BEGIN; SELECT pg_advisory_lock(1), pg_advisory_lock(1), pg_advisory_xact_lock_shared(2)");
    assert_eq!(second.text(free), "f|t|t");
    first.run("SAVEPOINT s; SELECT pg_advisory_xact_lock(0, 1), pg_advisory_xact_lock(2)");
    assert_eq!(second.text(free), "f|f|f");
    first.run("ROLLBACK TO s");
    assert_eq!(second.text(free), "f|t|t");
    first.run("ROLLBACK");
    assert_eq!(first.text("SELECT pg_advisory_unlock(1), pg_advisory_unlock(2)"), "t|f");
    assert!(waits(&server, "SELECT pg_advisory_lock(1)") && !waits(&server, "SELECT pg_advisory_xact_lock(2)"));

    second.run("BEGIN; DELETE FROM t");
    let close_cycle = || assert_eq!(second.refusal("SELECT pg_advisory_lock(1)"), "40P01");
    assert_eq!(after(&server, &mut first, "DELETE FROM t WHERE id = 1 RETURNING n", close_cycle), "10");
    second.run("ROLLBACK");
    assert_eq!(after(&server, &mut second, "SELECT pg_advisory_lock(1)", || drop(first)), "");
    second.run("DISCARD ALL");
    assert_eq!(server.connect().text(free), "t|t|t");
}

//! Memory, large statements, and clients that misbehave.

use std::io::Write;

use postgres::{Client, NoTls};

use crate::harness::{Server, Sql, eventually};
use crate::protocol::{ENDLESS, Wire};

const ENDLESS_ROWS: &str = "SELECT repeat('x', 100), number FROM numbers(1000000000000000)";

fn metric(client: &mut Client, name: &str) -> i64 {
    client.number(&format!("SELECT value FROM system.metrics WHERE metric = '{name}'"))
}

/// Waits until `count` statements run, besides the one that asks.
fn until_running(client: &mut Client, count: i64) {
    eventually(|| (metric(client, "Query") == count + 1).then_some(()));
}

#[test]
fn sorts_and_groupings_spill() {
    let server = Server::start_with(&["--memory-limit", "64MiB", "--threads", "2"]);
    let mut client = server.connect();
    client.run("CREATE TABLE t AS SELECT number::bigint AS n, repeat(md5(number::text), 5) AS s FROM numbers(500000)");
    assert_eq!(
        client.text("SELECT count(*), max(c) FROM (SELECT s, count(*) AS c FROM t GROUP BY s) AS g"),
        "500000|1"
    );
    let last = client.text("SELECT n FROM t ORDER BY s DESC LIMIT 1");
    assert_eq!(client.text("SELECT n FROM t ORDER BY s OFFSET 499999"), last);
    eventually(|| (metric(&mut client, "MemoryTracking") == 0).then_some(()));
    let scratch = format!("{}/scratch/*/*", server.data().display());
    eventually(|| glob::glob(&scratch).unwrap().next().is_none().then_some(()));
}

#[test]
fn what_cannot_spill_fails_alone() {
    let server = Server::start_with(&["--memory-limit", "64MiB"]);
    let (mut client, mut other) = (server.connect(), server.connect());
    other.run("BEGIN; CREATE TABLE t AS SELECT 1 AS n");
    let tokens = format!("SELECT 1 IN ({}1)", "1,".repeat(1_000_000));
    for sql in [
        "SELECT cardinality(array_agg(repeat('x', 1000) || number)) FROM numbers(1000000000)",
        "SELECT length(string_agg(repeat('x', 1000) || number, '')) FROM numbers(1000000000)",
        "SELECT max(repeat(number::text, 10000000)) FROM numbers(8000)",
        "WITH RECURSIVE r(s) AS (SELECT 'x' UNION ALL SELECT s || s FROM r) SELECT max(length(s)) FROM r",
        &tokens,
    ] {
        assert_eq!(client.refusal(sql), "53200", "{sql:.100}");
        eventually(|| (metric(&mut client, "MemoryAllocated") < 64 << 20).then_some(()));
    }
    assert_eq!(other.number("COMMIT; SELECT n FROM t"), 1);
}

#[test]
fn depth_gets_an_answer_or_a_refusal() {
    const DEPTH: usize = 200_000;
    let server = Server::start();
    let mut client = server.connect();
    let nested = |open: &str, middle: &str, close: &str| open.repeat(DEPTH) + middle + &close.repeat(DEPTH);
    for expression in [
        nested("(", "1", ")"),
        nested("abs(", "1", ")"),
        nested("(SELECT ", "1", ")"),
        nested("NOT ", "true", ""),
        nested("", "1", "+1"),
        nested("", "NULL::int", "[]"),
        nested("", "1", "+CASE WHEN a THEN 1 END"),
        nested("", "1", "::int"),
        nested("", "true", " AND true"),
        nested("", "1", " UNION ALL SELECT 1"),
        format!("'{}'::jsonb", nested("[", "", "]")),
        format!("'{}'::json", nested("{\"a\":", "1", "}")),
        format!("'' ~ '{}'", nested("(", "", ")")),
    ] {
        if let Err(error) = client.try_rows(&format!("SELECT {expression}")) {
            let state = error.code().unwrap_or_else(|| panic!("{error} in {expression:.30}")).code();
            assert!(state.starts_with("54") || state == "2201B", "{state} in {expression:.30}");
        }
    }
}

#[test]
fn a_cancel_and_a_login_get_through_while_every_thread_is_busy() {
    let server = Server::start_with(&["--threads", "1"]);
    let mut busy = [(); 4].map(|()| server.connect());
    let tokens = busy.each_ref().map(Client::cancel_token);
    std::thread::scope(|scope| {
        let queries = busy.each_mut().map(|client| scope.spawn(|| client.refusal(ENDLESS)));
        until_running(&mut server.connect(), 4);
        tokens.iter().for_each(|token| token.cancel_query(NoTls).unwrap());
        assert_eq!(queries.map(|query| query.join().unwrap()), ["57014"; 4]);
    });
}

#[test]
fn a_client_that_vanishes_in_a_pipeline_frees_its_query() {
    let server = Server::start();
    let (mut wire, mut client) = (Wire::logged_in(&server), server.connect());
    wire.bind("", ENDLESS).execute("", 0).send("S", &[]).send("X", &[]);
    until_running(&mut client, 1);
    drop(wire);
    eventually(|| (metric(&mut client, "Session") == 1).then_some(()));
}

#[test]
fn a_client_that_stalls_loses_its_session_and_its_locks() {
    let server = Server::start_with(&["--stall-seconds", "1"]);
    server.connect().run("CREATE TABLE t (n int)");
    let mut stalled = [(); 3].map(|()| Wire::logged_in(&server));
    for wire in &mut stalled {
        assert_eq!(wire.query("BEGIN; INSERT INTO t VALUES (1)").ready(), "CCZ(T)");
    }
    let [reader, copier, sender] = &mut stalled;
    reader.query(ENDLESS_ROWS);
    copier.query("COPY t FROM STDIN").send("d", &[b"2\n"]);
    sender.0.write_all(b"Q\0\0\0\x20SELECT").unwrap();
    let mut client = server.connect();
    assert_eq!(client.number("ALTER TABLE t ADD COLUMN m int; SELECT count(*) FROM t"), 0);
    assert_eq!([copier.ready(), sender.ready()], ["GE(08006)", "E(08006)"]);
}

#[test]
fn a_timeout_ends_a_statement_whose_client_neither_reads_nor_sends() {
    let server = Server::start();
    server.connect().run("CREATE TABLE t (n int)");
    for sql in [ENDLESS_ROWS, "COPY t FROM STDIN"] {
        let mut wire = Wire::logged_in(&server);
        wire.query("SET statement_timeout = '1s'").ready();
        wire.query("BEGIN; INSERT INTO t VALUES (1)").ready();
        wire.query(sql);
        server.connect().run("TRUNCATE t");
        assert!(wire.ready().ends_with("E(57014)Z(E)"));
    }
}

#[test]
fn huge_queries_get_an_answer_or_a_refusal() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t AS SELECT i FROM generate_series(1, 5) i; SET statement_timeout = '60s'");
    let list =
        |count: usize, between: &str, item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(between);
    let nested = |depth: usize, before: &str, core: &str, after: &str| {
        [&before.repeat(depth), core, &after.repeat(depth)].concat()
    };
    for rest in [
        format!("WHERE i IN ({})", list(100_000, ",", |n| n.to_string())),
        format!("WHERE {}", list(3000, " OR ", |n| format!("i = {n}"))),
        format!("WHERE {} > 0", list(900, " + ", |_| "i".to_owned())),
        format!("WHERE {} > 0", nested(100, "(SELECT ", "i", ")")),
        list(150, " ", |n| format!("LEFT JOIN t t{n} USING (i)")),
    ] {
        assert_eq!(client.number(&format!("SELECT count(*) FROM t {rest}")), 5);
    }
    for condition in [
        list(200_000, " OR ", |n| format!("i = {n}")),
        nested(200_000, "(", "true", ")"),
        nested(2000, "NOT ", "true", ""),
        nested(40, "(", "(i > 0)", " BETWEEN false AND true)"),
        nested(30, "i > ALL (SELECT i FROM t WHERE ", "true", ")"),
    ] {
        assert_eq!(client.refusal(&format!("SELECT 1 FROM t WHERE {condition}")), "54001");
    }
}

#[test]
fn a_join_that_outgrows_its_memory_is_sorted_and_merged() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("SET max_memory_usage = 100000000");
    let side = "(SELECT i, repeat(i::text, 20) AS filler FROM generate_series(1, 500000) i)";
    let query = format!(
        "SELECT count(*), count(*) FILTER (WHERE a.filler = b.filler) FROM {side} a FULL JOIN {side} b USING (i)"
    );
    assert_eq!(client.text(&query), "500000|500000");
}

#[test]
fn tables_that_are_rolled_back_leave_no_memory_behind() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("SET log_queries = off");
    let columns = (0..50).map(|number| format!("c{number} int")).collect::<Vec<_>>().join(", ");
    let [before, after] = [10, 500].map(|rounds| {
        (0..rounds).for_each(|_| client.run(&format!("BEGIN; CREATE TABLE t ({columns}); ROLLBACK")));
        metric(&mut client, "MemoryAllocated")
    });
    assert!(after - before < 4 << 20, "{before} bytes became {after}");
}

//! Sorts, and the operators built on them, over many times more rows than the memory limit holds.

use crate::harness::{Server, Sql};

/// Gives 60 MB of distinct texts `s`, numbered by `n`.
fn with_texts(flags: &[&str]) -> Server {
    let server = Server::start_with(flags);
    server
        .connect()
        .run("CREATE VIEW t AS SELECT number::bigint AS n, repeat(md5(number::text), 10) AS s FROM numbers(200000)");
    server
}

#[test]
fn every_sorting_operator_works_under_a_small_limit_with_many_threads() {
    let server = Server::start_with(&["--memory-limit", "64MiB", "--threads", "16"]);
    let mut client = server.connect();
    client.run("CREATE TABLE t AS SELECT number::bigint AS n, repeat(md5(number::text), 10) AS s FROM numbers(500000)");
    let last = client.text("SELECT n FROM t ORDER BY s DESC LIMIT 1");
    assert_eq!(client.text("SELECT n FROM t ORDER BY s, n OFFSET 499999"), last);
    assert_eq!(
        client.number("SELECT sum(r) FROM (SELECT rank() OVER (PARTITION BY s ORDER BY n) AS r FROM t) w"),
        500_000
    );
    assert_eq!(client.number("SELECT count(*) FROM t a JOIN t b USING (s)"), 500_000);
    assert_eq!(client.text("SELECT count(*), max(c) FROM (SELECT count(*) AS c FROM t GROUP BY s) g"), "500000|1");
}

#[test]
fn many_sorts_at_once_all_succeed() {
    let server = with_texts(&["--memory-limit", "64MiB"]);
    let last = server.connect().text("SELECT n FROM t ORDER BY s DESC LIMIT 1");
    let mut clients = [(); 6].map(|()| server.connect());
    std::thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| assert_eq!(client.text("SELECT n FROM t ORDER BY s, n OFFSET 199999"), last));
        }
    });
}

#[test]
fn rows_come_in_order_however_little_memory_there_is() {
    let server = with_texts(&[]);
    let mut client = server.connect();
    let mut expected: Vec<(String, i64)> =
        client.query("SELECT left(s, 32), n FROM t", &[]).unwrap().iter().map(|row| (row.get(0), row.get(1))).collect();
    expected.sort_by(|a, b| b.cmp(a));
    let expected: Vec<i64> = expected.into_iter().map(|(_, n)| n).collect();
    // The smaller limit leaves more files than one merge can take.
    for limit in [100_000_000, 1_000_000] {
        client.run(&format!("SET max_memory_usage = {limit}"));
        for (key, rows) in [("s", 200_000), ("ARRAY[s, NULL]", 150_000), ("s", 5000), ("s", 101)] {
            let found = client.query(&format!("SELECT n FROM t ORDER BY {key} DESC LIMIT {rows}"), &[]).unwrap();
            let is_same = found.iter().map(|row| row.get::<_, i64>(0)).eq(expected[..rows].iter().copied());
            assert!(is_same, "{rows} rows by {key} under {limit}");
        }
    }
}

#[test]
fn wide_rows_that_sort_together_are_merged_a_few_at_a_time() {
    let server = Server::start_with(&["--memory-limit", "64MiB"]);
    let rows = "SELECT number AS n, repeat('x', CASE WHEN number % 1000 = 0 THEN 300000 ELSE 1 END) AS s \
                FROM numbers(800000)";
    let sorted = format!("SELECT n, s FROM ({rows}) r ORDER BY n % 1000, n OFFSET 1");
    let totals = server.connect().text(&format!("SELECT count(*), sum(length(s)) FROM ({sorted}) o"));
    assert_eq!(totals, format!("799999|{}", 799 * 300_000 + 799_200));
}

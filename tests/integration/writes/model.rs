//! Random writes give the same answers through a key's index, through a scan, and on a plain map.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Server, Sql};

type Model = BTreeMap<i64, i64>;

/// A statement, and what it returns. `None` if it must fail on the unique key.
fn random_write(random: &mut StdRng, model: &mut Model) -> (String, Option<String>) {
    let [id, other, n] = [0; 3].map(|_| random.random_range(0..24));
    let key = format!("id = {id} AND 'k{}' = tag", id % 3);
    let values = format!("VALUES ({id}, 'k{}', {n})", id % 3);
    let text = |value: Option<i64>| Some(value.map(|value| value.to_string()).unwrap_or_default());
    let stored = model.get(&id).copied();
    match random.random_range(0..7) {
        0 => {
            model.entry(id).or_insert(n);
            (format!("INSERT INTO t {values} RETURNING n + 0"), text(Some(n)).filter(|_| stored.is_none()))
        }
        1 => {
            let sum = *model.entry(id).and_modify(|sum| *sum += n).or_insert(n);
            let update = "DO UPDATE SET n = t.n + excluded.n";
            (format!("INSERT INTO t {values} ON CONFLICT (id, tag) {update} RETURNING n"), text(Some(sum)))
        }
        2 | 3 => {
            let new = stored.filter(|stored| *stored > other).map(|stored| stored - n);
            model.extend(new.map(|new| (id, new)));
            (format!("UPDATE t SET n = n - {n} WHERE n > {other} AND {key} RETURNING n"), text(new))
        }
        4 => {
            let sql = format!("UPDATE t SET id = {other}, tag = 'k{}' WHERE {key} RETURNING old.n * 2", other % 3);
            if stored.is_some() && other != id && model.contains_key(&other) {
                return (sql, None);
            }
            let moved = model.remove(&id);
            model.extend(moved.map(|n| (other, n)));
            (sql, text(moved.map(|n| n * 2)))
        }
        5 => (format!("DELETE FROM t WHERE {key} RETURNING n"), text(model.remove(&id))),
        _ => {
            // More rows than a granule go straight to a part.
            for id in id..id + 6 {
                model.entry(id).or_insert(n);
            }
            let rows = format!("SELECT i, 'k' || i % 3, {n} FROM generate_series({id}, {id} + 5) i");
            (format!("INSERT INTO t {rows} ON CONFLICT DO NOTHING"), text(None))
        }
    }
}

#[test]
fn writes_agree_with_a_plain_map() {
    let mut server = Server::start();
    for (seed, use_indexes) in [(1, "on"), (2, "on"), (3, "off")] {
        let (mut random, mut client) = (StdRng::seed_from_u64(seed), server.connect());
        client.run(&format!(
            "DROP TABLE IF EXISTS t; SET use_indexes = {use_indexes};
             CREATE TABLE t (id bigint, tag varchar(5), n int, UNIQUE (id, tag))
             ENGINE = MergeTree ORDER BY {} SETTINGS index_granularity = 2",
            if seed == 1 { "(id, tag)" } else { "tag" }
        ));
        let mut model = Model::new();
        for _ in 0..60 {
            let before = model.clone();
            client.run("BEGIN");
            for _ in 0..random.random_range(1..8) {
                let (sql, expected) = random_write(&mut random, &mut model);
                match expected {
                    Some(expected) => assert_eq!(client.text(&sql), expected, "seed {seed}: {sql}"),
                    None => {
                        assert_eq!(client.refusal(&format!("SAVEPOINT s; {sql}")), "23505", "seed {seed}: {sql}");
                        client.run("ROLLBACK TO s");
                    }
                }
                if random.random_ratio(1, 12) {
                    client.run("OPTIMIZE TABLE t");
                }
            }
            if random.random_ratio(1, 4) {
                model = before;
                client.run("ROLLBACK");
            } else {
                client.run("COMMIT");
            }
        }
        server.restart();
        let expected: Vec<_> = model.iter().map(|(id, n)| format!("{id}|{n}")).collect();
        assert_eq!(server.connect().text("SELECT id, n FROM t ORDER BY id"), expected.join("\n"), "seed {seed}");
    }
}

//! Roles and grants, on every path to the data, and what sessions may know of each other.

use postgres::{Client, NoTls};

use crate::harness::{Server, Sql};

const DENIED: &str = "42501";

/// A server with a table that only `postgres` may read, and a client of each of `postgres` and `ann`.
fn start() -> (Server, Client, Client) {
    let server = Server::start();
    let mut admin = server.connect();
    admin.run(
        "CREATE TABLE pay (id serial PRIMARY KEY, name text, salary int); \
         INSERT INTO pay (name, salary) VALUES ('a', 10), ('b', 20); CREATE USER ann PASSWORD 'ann'",
    );
    let ann = log_in(&server, "ann");
    (server, admin, ann)
}

/// Each user's password is its name.
fn log_in(server: &Server, user: &str) -> Client {
    server.config().user(user).password(user).connect(NoTls).unwrap()
}

#[track_caller]
fn assert_denied(client: &mut Client, statements: &[&str]) {
    for sql in statements {
        assert_eq!(client.refusal(sql), DENIED, "{sql}");
    }
}

const READS: &[&str] = &[
    "SELECT salary FROM pay",
    "TABLE pay",
    "SELECT pay FROM pay",
    "SELECT row_to_json(p) FROM pay p",
    "SELECT 1 FROM pay WHERE salary > 10",
    "SELECT name FROM pay ORDER BY salary LIMIT 1",
    "SELECT count(*) FROM pay GROUP BY salary",
    "SELECT max(salary) FROM pay",
    "SELECT rank() OVER (ORDER BY salary) FROM pay",
    "SELECT 1 FROM pay a JOIN pay b USING (salary)",
    "SELECT (SELECT max(salary) FROM pay)",
    "SELECT 1 WHERE 10 IN (SELECT salary FROM pay)",
    "SELECT s FROM generate_series(1, 2) g, LATERAL (SELECT salary s FROM pay WHERE id > g LIMIT 1) l",
    "WITH p AS MATERIALIZED (SELECT * FROM pay) SELECT salary FROM p",
    "SELECT salary FROM pay TABLESAMPLE SYSTEM (100)",
    "EXPLAIN SELECT 1 FROM pay WHERE salary = 10",
    "EXPLAIN ANALYZE SELECT salary FROM pay",
    "COPY pay TO STDOUT",
    "COPY pay (salary) TO STDOUT",
    "COPY (SELECT salary FROM pay) TO STDOUT",
    "CREATE TEMP TABLE copied AS SELECT * FROM pay",
    "CREATE TEMP TABLE copied (n int); INSERT INTO copied SELECT salary FROM pay",
    "CREATE TEMP VIEW own AS SELECT * FROM pay; SELECT salary FROM own",
    "DECLARE c CURSOR WITH HOLD FOR SELECT salary FROM pay; FETCH c",
    "SELECT salary FROM pay FOR UPDATE",
];

const CHANGES: &[&str] = &[
    "INSERT INTO pay VALUES (9, 'z', 0)",
    "UPDATE pay SET salary = 0",
    "DELETE FROM pay",
    "MERGE INTO pay USING (SELECT 1 AS n) s ON id = n WHEN MATCHED THEN DELETE",
    "WITH gone AS (DELETE FROM pay RETURNING 1) SELECT count(*) FROM gone",
    "EXPLAIN ANALYZE DELETE FROM pay",
    "COPY pay FROM STDIN",
    "TRUNCATE pay",
    "ALTER TABLE pay DELETE WHERE true",
    "ALTER TABLE pay ADD COLUMN extra int",
    "ALTER TABLE pay RENAME TO mine",
    "ALTER TABLE pay OWNER TO ann",
    "ALTER TABLE pay MODIFY ORDER BY name",
    "CREATE INDEX ON pay (name)",
    "DROP INDEX pay_pkey",
    "COMMENT ON TABLE pay IS 'mine'",
    "OPTIMIZE TABLE pay FINAL",
    "DROP TABLE pay",
    "CREATE OR REPLACE TABLE pay (n int)",
    "SELECT nextval('pay_id_seq')",
    "SELECT setval('pay_id_seq', 1)",
    "ALTER SEQUENCE pay_id_seq RESTART",
    "CREATE TABLE mine (n int)",
    "CREATE SCHEMA mine",
    "CREATE DATABASE mine",
    "DROP SCHEMA public CASCADE",
    "ALTER DATABASE postgres SET search_path = mine",
    "CREATE ROLE friend",
    "ALTER ROLE ann SUPERUSER",
    "ALTER ROLE postgres PASSWORD 'mine'",
    "ALTER ROLE postgres SET search_path = mine",
    "GRANT postgres TO ann",
    "GRANT pg_write_all_data TO ann",
    "SET ROLE postgres",
    "SELECT set_config('role', 'postgres', false)",
    "SET SESSION AUTHORIZATION postgres",
    "REASSIGN OWNED BY postgres TO ann",
    "ALTER DEFAULT PRIVILEGES FOR ROLE postgres GRANT ALL ON TABLES TO ann",
];

#[test]
fn without_a_grant_nothing_is_read_or_changed() {
    let (_server, mut admin, mut ann) = start();
    assert_denied(&mut ann, READS);
    assert_denied(&mut ann, CHANGES);
    assert_denied(&mut ann, &["SELECT count(*) FROM pay", "GRANT SELECT ON pay TO ann", "TABLE pay_id_seq"]);
    assert_denied(&mut ann, &["TABLE pg_authid", "TABLE pg_shadow", "BEGIN; LOCK TABLE pay"]);
    assert_eq!(admin.text("SELECT * FROM pay ORDER BY id"), "1|a|10\n2|b|20");
}

#[test]
fn a_dashboard_user_reads_present_and_future_tables_and_changes_nothing() {
    let (_server, mut admin, mut ann) = start();
    admin.run("GRANT SELECT ON ALL TABLES IN SCHEMA public TO ann");
    admin.run("ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO ann");
    admin.run("CREATE TABLE later AS SELECT 7 AS n");
    assert_eq!(ann.text("SELECT sum(salary), (SELECT n FROM later) FROM pay"), "30|7");
    assert_denied(&mut ann, CHANGES);
    ann.run("GRANT SELECT ON pay TO PUBLIC");
    assert_eq!(admin.text("SELECT has_table_privilege('public', 'pay', 'SELECT')"), "f");
}

#[test]
fn a_grant_on_columns_hides_the_others() {
    let (_server, mut admin, mut ann) = start();
    admin.run("GRANT SELECT (id, name), INSERT (id, name), UPDATE (name) ON pay TO ann");
    assert_eq!(ann.text("SELECT count(*), max(name) FROM pay WHERE id > 0"), "2|b");
    ann.run("INSERT INTO pay (id, name) VALUES (3, 'c'); UPDATE pay SET name = 'd' WHERE id = 3");
    assert_denied(&mut ann, READS);
    assert_denied(
        &mut ann,
        &[
            "UPDATE pay SET salary = 0",
            "UPDATE pay SET name = salary::text",
            "UPDATE pay SET name = 'x' WHERE salary = 10",
            "UPDATE pay SET name = 'x' RETURNING salary",
            "UPDATE pay SET name = 'x' RETURNING *",
            "INSERT INTO pay (id, salary) VALUES (4, 0)",
            "INSERT INTO pay (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET name = pay.salary::text",
            "INSERT INTO pay (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET name = 'x' RETURNING salary",
            "MERGE INTO pay USING (SELECT 10 AS n) s ON salary = n WHEN MATCHED THEN UPDATE SET name = 'x'",
        ],
    );
    let listed = "SELECT string_agg(column_name, ',' ORDER BY ordinal_position) FROM information_schema.columns";
    assert_eq!(ann.text(&format!("{listed} WHERE table_name = 'pay'")), "id,name");
}

#[test]
fn an_error_shows_no_value_that_the_role_cannot_read() {
    let (_server, mut admin, mut ann) = start();
    admin.run("UPDATE pay SET salary = 424242 + id; ALTER TABLE pay ADD CHECK (name <> ''), ADD UNIQUE (name, salary)");
    admin.run("ALTER TABLE pay ALTER name SET NOT NULL; GRANT UPDATE (name) ON pay TO ann");
    for sql in ["UPDATE pay SET name = ''", "UPDATE pay SET name = NULL"] {
        let error = format!("{:?}", ann.try_rows(sql).unwrap_err());
        assert!(error.contains("E235") && !error.contains("42424"), "{error}");
    }
}

#[test]
fn a_view_reads_with_its_owners_privileges_unless_it_says_otherwise() {
    let (_server, mut admin, mut ann) = start();
    admin.run(
        "CREATE VIEW names AS SELECT name FROM pay; CREATE VIEW own WITH (security_invoker) AS SELECT name FROM pay; \
         CREATE VIEW hidden AS SELECT 1; CREATE MATERIALIZED VIEW total AS SELECT sum(salary) FROM pay; \
         GRANT SELECT ON names, own, total TO ann",
    );
    assert_eq!(ann.text("SELECT count(*), (TABLE total) FROM names"), "2|30");
    assert_denied(&mut ann, &["TABLE own", "TABLE hidden", "REFRESH MATERIALIZED VIEW total", "DROP VIEW names"]);
    admin.run("CREATE ROLE nobody; ALTER VIEW names OWNER TO nobody");
    assert_denied(&mut ann, &["TABLE names"]);
}

#[test]
fn a_revoke_reaches_statements_that_are_prepared_already() {
    let (_server, mut admin, mut ann) = start();
    admin.run("CREATE ROLE staff; GRANT SELECT, DELETE ON pay TO staff; GRANT staff TO ann");
    let statements = ["SELECT * FROM pay", "DELETE FROM pay WHERE false"].map(|sql| ann.prepare(sql).unwrap());
    for statement in &statements {
        ann.execute(statement, &[]).unwrap();
    }
    admin.run("REVOKE staff FROM ann");
    for statement in &statements {
        assert_eq!(ann.execute(statement, &[]).unwrap_err().code().unwrap().code(), DENIED);
    }
}

#[test]
fn schemas_and_databases_have_their_own_doors() {
    let (server, mut admin, mut ann) = start();
    admin.run("CREATE SCHEMA vault; CREATE TABLE vault.t (n int); GRANT SELECT ON vault.t TO ann");
    assert_denied(&mut ann, &["TABLE vault.t", "SELECT 'vault.t'::regclass", "DESCRIBE vault.t"]);
    admin.run("GRANT USAGE ON SCHEMA vault TO ann");
    ann.run("TABLE vault.t");
    admin.run("REVOKE CONNECT ON DATABASE postgres FROM PUBLIC");
    let refusal = server.config().user("ann").password("ann").connect(NoTls).err().unwrap();
    assert_eq!(refusal.code().unwrap().code(), DENIED);
}

#[test]
fn files_need_a_role_of_their_own() {
    let (server, mut admin, mut ann) = start();
    std::fs::write(server.folder().join("a.csv"), "n\n1\n").unwrap();
    admin.run("GRANT ALL ON pay TO ann");
    let reads = ["SELECT * FROM file('a.csv')", "DESCRIBE file('a.csv')", "COPY pay (id) FROM 'a.csv' CSV HEADER"];
    assert_denied(&mut ann, &reads);
    admin.run("GRANT pg_read_server_files TO ann");
    assert_eq!(ann.text("SELECT count(*) > 0 FROM file('a.csv')"), "t");
    assert_denied(&mut ann, &["COPY pay TO 'b.csv'"]);
    assert!(!server.folder().join("b.csv").exists());
}

#[test]
fn a_role_that_creates_roles_manages_only_those_and_gives_only_what_it_has() {
    let (_server, mut admin, mut ann) = start();
    admin.run("ALTER ROLE ann CREATEROLE; CREATE ROLE other");
    ann.run("CREATE USER bob; ALTER ROLE bob PASSWORD 'x'; ALTER ROLE ann PASSWORD 'new'");
    assert_denied(
        &mut ann,
        &[
            "ALTER ROLE other LOGIN",
            "DROP ROLE other",
            "GRANT other TO bob",
            "CREATE ROLE boss SUPERUSER",
            "CREATE ROLE boss IN ROLE pg_read_all_data",
            "ALTER ROLE bob CREATEDB",
        ],
    );
    ann.run("DROP ROLE bob");
}

#[test]
fn a_role_is_dropped_once_it_holds_nothing() {
    let (_server, mut admin, _ann) = start();
    admin.run("CREATE ROLE old; ALTER TABLE pay OWNER TO old");
    admin.run("ALTER DEFAULT PRIVILEGES FOR ROLE old GRANT SELECT ON TABLES TO ann");
    assert_eq!(admin.refusal("DROP ROLE old"), "2BP01");
    admin.run("REASSIGN OWNED BY old TO ann; DROP OWNED BY old; DROP ROLE old");
    assert_eq!(admin.text("SELECT tableowner FROM pg_tables WHERE tablename = 'pay'"), "ann");
    assert_eq!(admin.number("SELECT count(*) FROM pg_default_acl"), 0);
}

#[test]
fn a_user_does_not_see_anothers_statements_or_tables() {
    let (_server, mut admin, mut ann) = start();
    admin.run("BEGIN; SELECT 'top' || 'secret', 'marker'");
    let seen = "SELECT (SELECT count(*) FROM pg_stat_activity WHERE query LIKE '%mark' || 'er%'), \
                (SELECT count(*) FROM system.query_log WHERE query LIKE '%mark' || 'er%')";
    assert_eq!(ann.text(seen), "0|0");
    let row = "SELECT query, state, client_addr FROM pg_stat_activity WHERE usename = 'postgres'";
    assert_eq!(ann.text(row), "<insufficient privilege>||");
    for listing in
        ["information_schema.tables WHERE table_name", "system.tables WHERE name", "system.parts WHERE \"table\""]
    {
        assert_eq!(ann.number(&format!("SELECT count(*) FROM {listing} = 'pay'")), 0);
    }
    assert_eq!(ann.text("SELECT last_value FROM pg_sequences"), "");
    admin.run("COMMIT; GRANT pg_monitor TO ann");
    admin.run("BEGIN; ALTER ROLE ann PASSWORD 'marker'");
    assert_eq!(ann.text(seen), "0|1");
    assert!(ann.text(row).ends_with("|idle in transaction|127.0.0.1"));
}

#[test]
fn sessions_are_cancelled_and_ended_by_those_who_may() {
    let (server, mut admin, mut ann) = start();
    admin.run("CREATE USER bob PASSWORD 'bob'");
    let mut bob = log_in(&server, "bob");
    let signal = |verb: &str, user: &str| {
        format!("SELECT pg_{verb}_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'")
    };
    assert_denied(&mut ann, &[&signal("cancel", "bob"), &signal("terminate", "bob")]);
    admin.run("GRANT pg_signal_backend TO ann");
    assert_denied(&mut ann, &[&signal("terminate", "postgres")]);
    std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| bob.refusal("SELECT pg_sleep(600)"));
        while !sleeper.is_finished() {
            assert_eq!(ann.text(&signal("cancel", "bob")), "t");
        }
        assert_eq!(sleeper.join().unwrap(), "57014");
    });
    assert_eq!(ann.text(&signal("terminate", "bob")), "t");
    assert!(bob.try_rows("SELECT 1").is_err());
    assert_eq!(ann.text("SELECT pg_cancel_backend(0)"), "f");
}

#[test]
fn a_revoke_from_the_owner_is_refused() {
    let (_server, mut admin, mut ann) = start();
    admin.run("REVOKE ALL ON pay FROM postgres; ALTER TABLE pay OWNER TO ann; CREATE SCHEMA own AUTHORIZATION ann");
    for sql in [
        "REVOKE DELETE ON pay FROM ann",
        "REVOKE ALL ON ALL TABLES IN SCHEMA public FROM PUBLIC, ann",
        "REVOKE CREATE ON SCHEMA own FROM ann",
        "ALTER DEFAULT PRIVILEGES FOR ROLE ann REVOKE DELETE ON TABLES FROM ann",
    ] {
        assert_eq!([admin.refusal(sql), ann.refusal(sql)], ["0A000"; 2], "{sql}");
    }
    // These take nothing from an owner in PostgreSQL either.
    ann.run("REVOKE GRANT OPTION FOR DELETE ON pay FROM ann; REVOKE SELECT (salary) ON pay FROM ann");
    ann.run("ALTER DEFAULT PRIVILEGES IN SCHEMA own REVOKE DELETE ON TABLES FROM ann");
}

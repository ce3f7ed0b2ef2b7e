//! COPY FROM STDIN and COPY TO STDOUT.

use std::io::{Read, Write};

use postgres::Client;

use crate::harness::{Server, Sql};

/// Sends `data` in messages of `piece_bytes`. A failure is told as its SQLSTATE and its context.
fn copy_in(client: &mut Client, statement: &str, data: &[u8], piece_bytes: usize) -> Result<u64, String> {
    let describe = |error: postgres::Error| {
        let error = error.as_db_error().unwrap();
        format!("{} {}", error.code().code(), error.where_().unwrap_or_default())
    };
    let mut writer = client.copy_in(statement).map_err(describe)?;
    for piece in data.chunks(piece_bytes) {
        // An early error of the server's shows again at the end.
        let _ = writer.write_all(piece).and_then(|()| writer.flush());
    }
    writer.finish().map_err(describe)
}

fn copy_out(client: &mut Client, statement: &str) -> Vec<u8> {
    let mut data = vec![];
    client.copy_out(statement).unwrap().read_to_end(&mut data).unwrap();
    data
}

#[test]
fn options_and_bad_lines_are_read_as_postgresql_reads_them() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0), s text DEFAULT 'd')");
    let cases: &[(&str, &[u8], &str)] = &[
        ("", b"1\ta\\tb\\\\\\x41\\101\n2\t\\N\n3\t\n\\.\n", "1=a\tb\\AA 2=null 3="),
        ("", b"1\ta\r\n2\tb", "1=a 2=b"),
        ("(DELIMITER '|', NULL 'nil', DEFAULT '?')", b"1|nil\n2|?\n3|a\\|b\n", "1=null 2=d 3=a|b"),
        ("CSV", b"1,\"a,\"\"b\"\"\n\"\n2,\n3,\"\"\n", "1=a,\"b\"\n 2=null 3="),
        ("CSV QUOTE '''' ESCAPE '\\'", b"1,'a\\'b'\n", "1=a'b"),
        ("(FORMAT csv, FORCE_NULL (s))", b"1,\"\"\n", "1=null"),
        ("(FORMAT csv, FORCE_NOT_NULL *)", b"1,\n", "1="),
        ("(FORMAT csv, HEADER match)", b"\xef\xbb\xbfid,s\r\n1,a\r\n", "1=a"),
        ("(FORMAT csv, ENCODING 'WIN1252')", b"1,\x80\xe9\n", "1=€é"),
        ("(FORMAT csv, ENCODING 'LATIN1')", b"1,\x80\xe9\n", "1=\u{80}é"),
        ("(FORMAT csv, ON_ERROR ignore)", b"1,a\nx,b\n3,c\n", "1=a 3=c"),
        ("CSV WHERE id <> 0", b"0,a\n1,b\n", "1=b"),
        ("(FORMAT csv, ON_ERROR ignore, REJECT_LIMIT 1)", b"x,a\ny,b\n", "22P02 COPY t, line 2, column id: \"y\""),
        ("(FORMAT csv, HEADER match)", b"s,id\n", "22P04 COPY t, line 1: \"s,id\""),
        ("(FORMAT csv, HEADER match)", b"", "22P04 COPY t, line 1"),
        ("CSV HEADER", b"id,s\n1,a\nx,b\n", "22P02 COPY t, line 3, column id: \"x\""),
        ("CSV", b"1,a\n2\n", "22P04 COPY t, line 2: \"2\""),
        ("CSV", b"1,a,b\n", "22P04 COPY t, line 1: \"1,a,b\""),
        ("CSV", b"1,a\n2,\"b\n", "22P04 COPY t, line 2"),
        ("CSV", b"1,a\n2,\xff\n", "22021 COPY t, line 2: \"2,\u{fffd}\""),
        ("CSV", b"1,a\n,b\n", "23502 COPY t, line 2"),
        ("CSV", b"1,a\n2,b\n0,c\n", "23514 COPY t, line 3"),
        ("CSV", b"1,a\n2,b\n1,c\n", "23505 COPY t, line 3"),
        ("BINARY", b"1,a\n", "22P04 COPY t, line 1"),
    ];
    let loaded = "SELECT string_agg(id || '=' || coalesce(s, 'null'), ' ' ORDER BY id) FROM t";
    for (options, data, expected) in cases {
        for piece_bytes in [1, 100] {
            let outcome = copy_in(&mut client, &format!("COPY t FROM STDIN {options}"), data, piece_bytes);
            // After an error nothing is loaded, so the second half is empty.
            assert_eq!(outcome.err().unwrap_or_default() + &client.text(loaded), *expected, "{options}");
            client.run("DELETE FROM t");
        }
    }
}

#[test]
fn output_has_postgresqls_form() {
    let server = Server::start();
    let mut client = server.connect();
    let query = "COPY (SELECT 1 AS id, E'é\\t\"\\\\' AS s, '' AS empty, NULL AS \"a,b\") TO STDOUT";
    let cases: &[(&str, &[u8])] = &[
        ("", "1\té\\t\"\\\\\t\t\\N\n".as_bytes()),
        ("CSV HEADER", "id,s,empty,\"a,b\"\n1,\"é\t\"\"\\\",\"\",\n".as_bytes()),
        ("(FORMAT csv, FORCE_QUOTE (id), NULL '-', ENCODING 'LATIN1')", b"\"1\",\"\xe9\t\"\"\\\",,-\n"),
    ];
    for (options, expected) in cases {
        assert_eq!(copy_out(&mut client, &format!("{query} {options}")), *expected, "{options}");
    }
}

/// The data spans several chunks, so records are cut at arbitrary places.
#[test]
fn many_rows_survive_a_round_trip_in_every_format() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE source AS SELECT n AS id,
            nullif(repeat(substr(E'a,\"é\\n\\t\\\\.\\r''\\\\N', n % 12, n % 5), n % 9), 'a') AS s,
            (n / 7.0)::numeric(12, 3) AS amount, timestamptz '2024-01-01' + n * interval '1.5 s' AS at,
            ARRAY[n::text, NULL, 'a b'] AS tags, jsonb_build_object('n', n) AS doc, decode(md5(n::text), 'hex') AS raw
         FROM generate_series(1, 12000) n;
         CREATE TABLE target (LIKE source, line serial)",
    );
    let columns = "id, s, amount, at, tags, doc, raw";
    let expected = client.rows("SELECT *, id FROM source ORDER BY id");
    for options in ["", "CSV HEADER", "CSV QUOTE '''' ESCAPE '\\' NULL 'none'", "BINARY"] {
        let data = copy_out(&mut client, &format!("COPY (SELECT * FROM source ORDER BY id) TO STDOUT {options}"));
        let statement = format!("COPY target ({columns}) FROM STDIN {options}");
        assert_eq!(copy_in(&mut client, &statement, &data, 7919), Ok(12000), "{options}");
        assert!(client.rows("SELECT * FROM target ORDER BY id") == expected, "{options}");

        client.run("TRUNCATE target RESTART IDENTITY");
        let cut_short = copy_in(&mut client, &statement, &data[..data.len() - 20], 7919).unwrap_err();
        assert!(cut_short.starts_with("22"), "{options}: {cut_short}");
        assert_eq!(client.number("SELECT count(*) FROM target"), 0);
        client.run("TRUNCATE target RESTART IDENTITY");
    }
}

#[test]
fn a_copy_that_is_abandoned_or_rolled_back_loads_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int PRIMARY KEY)");
    let data: String = (1..=150_000).map(|id| format!("{id}\n")).collect();
    client.copy_in("COPY t FROM STDIN").unwrap().write_all(data.as_bytes()).unwrap();
    client.run("BEGIN");
    assert_eq!(copy_in(&mut client, "COPY t FROM STDIN", data.as_bytes(), 1 << 16), Ok(150_000));
    assert_eq!(client.number("SELECT count(*) FROM t"), 150_000);
    client.run("ROLLBACK");
    let repeated = copy_in(&mut client, "COPY t FROM STDIN", format!("{data}7\n").as_bytes(), 1 << 16);
    assert_eq!(repeated.unwrap_err(), "23505 COPY t, line 150001");
    assert_eq!(client.number("SELECT count(*) FROM t"), 0);
    super::wait_until(|| super::files_in(&server, "parts").is_empty());
}

#[test]
fn a_default_that_reads_other_columns_is_computed_or_refused() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (a Int32, b Int32 DEFAULT a + 1, c Nullable(Int32) DEFAULT a + 2) ENGINE = MergeTree ORDER BY a");
    let statement = "COPY t FROM STDIN (FORMAT csv, DEFAULT '?')";
    assert_eq!(copy_in(&mut client, statement, b"1,?,\n", 100), Ok(1));
    assert!(copy_in(&mut client, statement, b"2,0,?\n", 100).unwrap_err().starts_with("0A000"));
    assert_eq!(client.text("TABLE t"), "1|2|");
}

#[test]
fn many_lines_that_end_in_a_carriage_return_come_in_one_message() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int); SET statement_timeout = '60s'");
    let data = b"1234567\r".repeat(1_000_000);
    assert_eq!(copy_in(&mut client, "COPY t FROM STDIN", &data, data.len()), Ok(1_000_000));
}

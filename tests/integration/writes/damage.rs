//! Damaged files, a disk without room, `drumlin check` and BACKUP.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::{check, files_in, stop};
use crate::harness::{Server, Sql};

const NOTES: &str = "SELECT count(*), sum(id), sum(length(note)), max(note), sum(score) FROM notes";

/// `notes` has one part, and `other` has a row in the log.
fn filled_server() -> Server {
    let server = Server::start();
    server.connect().run(
        "CREATE TABLE notes (id bigint PRIMARY KEY, note text, score float8);
         INSERT INTO notes SELECT n, 'note ' || n * 7919 % 1000, n / 4.0 FROM generate_series(1, 10000) n;
         CREATE TABLE other (id serial, name text);
         INSERT INTO other (name) VALUES ('first')",
    );
    server.connect().run("OPTIMIZE TABLE notes FINAL");
    server
}

fn flip(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 0x04;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_flipped_byte_in_a_part_is_named_and_gives_no_wrong_row() {
    let mut server = filled_server();
    let expected = server.connect().rows(NOTES);
    let part = files_in(&server, "parts").pop_first().unwrap();
    let (name, size) = (part.file_name().unwrap().to_str().unwrap(), fs::metadata(&part).unwrap().len() as usize);
    let mut refusals = 0;
    for offset in (0..8).map(|eighth| size * eighth / 8 + 20).chain([size - 40, size - 1]) {
        server.kill();
        flip(&part, offset);
        let (is_sound, report) = check(&server);
        assert!(!is_sound && report.contains(name), "byte {offset}: {report}");
        server.restart();
        let mut client = server.connect();
        match client.try_rows(NOTES) {
            Ok(rows) => assert_eq!(rows, expected, "byte {offset}"),
            Err(error) => {
                let error = error.as_db_error().unwrap();
                assert!(error.code().code() == "XX001" && error.message().contains(name), "byte {offset}: {error}");
                refusals += 1;
            }
        }
        assert_eq!(client.text("UPDATE other SET id = id RETURNING name"), "first");
        flip(&part, offset);
    }
    assert!(refusals >= 3);

    server.kill();
    fs::remove_file(&part).unwrap();
    server.restart();
    let mut client = server.connect();
    assert_eq!(client.refusal(NOTES), "58030");
    assert_eq!(client.text("TRUNCATE notes; INSERT INTO notes VALUES (1); SELECT count(*) FROM notes"), "1");
}

#[test]
fn a_metadata_store_that_is_missing_or_damaged_is_built_again() {
    let mut server = filled_server();
    let (expected, sled) = (server.connect().rows(NOTES), server.data().join("metadata"));
    let harms: [&dyn Fn(); 3] =
        [&|| fs::remove_dir_all(&sled).unwrap(), &|| fs::write(sled.join("db"), vec![0x5a; 100_000]).unwrap(), &|| {
            fs::write(sled.join("conf"), "").unwrap()
        }];
    for (round, harm) in (2..).zip(harms) {
        server.kill();
        harm();
        server.restart();
        let mut client = server.connect();
        assert_eq!(client.rows(NOTES), expected);
        assert_eq!(client.number("INSERT INTO other (name) VALUES ('more') RETURNING id"), round);
    }
}

#[test]
fn check_counts_what_it_read_and_refuses_a_folder_in_use_or_without_its_log() {
    let mut server = filled_server();
    let (is_sound, report) = check(&server);
    assert!(!is_sound && report.contains("in use"), "{report}");
    stop(&mut server);
    let (is_sound, report) = check(&server);
    assert!(is_sound && report.contains("2 tables: 1 parts, 10001 rows"), "{report}");

    let log = files_in(&server, "log").pop_last().unwrap();
    fs::remove_file(&log).unwrap();
    let (is_sound, report) = check(&server);
    assert!(!is_sound && report.contains(log.to_str().unwrap()), "{report}");
}

/// A limit on the size of files fails writes as a full disk does, and takes no privileges to set.
#[cfg(target_os = "linux")]
#[test]
fn a_write_without_room_fails_and_the_server_goes_on() {
    let mut server = filled_server();
    let limit_files = |bytes: &str| {
        let (process, limit) = (format!("--pid={}", server.pid()), format!("--fsize={bytes}:"));
        assert!(Command::new("prlimit").args([process, limit]).status().unwrap().success());
    };
    let mut client = server.connect();
    let expected = client.rows(NOTES);
    let writes = [
        "INSERT INTO notes SELECT n, md5(n::text) FROM generate_series(10001, 30000) n",
        "INSERT INTO other (name) SELECT md5(n::text) FROM generate_series(1, 3000) n",
    ];
    let parts = files_in(&server, "parts");
    limit_files("20000");
    writes.iter().for_each(|write| assert_eq!(client.refusal(write), "53100"));
    assert_eq!(client.rows(NOTES), expected);
    assert_eq!(files_in(&server, "parts"), parts);

    limit_files("unlimited");
    writes.iter().for_each(|write| client.run(write));
    server.restart();
    assert_eq!(server.connect().text("SELECT count(*), (SELECT count(*) FROM other) FROM notes"), "30000|3001");
}

#[test]
fn a_backup_under_writes_is_one_snapshot_that_a_server_opens() {
    let mut server = filled_server();
    let (mut client, mut writer, is_done) = (server.connect(), server.connect(), AtomicBool::new(false));
    let step = "DELETE FROM notes WHERE id = (SELECT max(id) FROM notes); INSERT INTO other (name) VALUES ('moved')";
    client.run(step);
    let outcomes = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                writer.run(step);
                writer.run("OPTIMIZE TABLE other FINAL");
            }
        });
        let outcomes = ["copy", "copy", "data/inside"].map(|folder| client.try_rows(&format!("BACKUP TO '{folder}'")));
        is_done.store(true, Relaxed);
        outcomes
    });
    assert!(matches!(outcomes, [Ok(_), Err(_), Err(_)]), "{outcomes:?}");
    client.run("DROP TABLE notes");

    server.kill();
    fs::remove_dir_all(server.data()).unwrap();
    fs::rename(server.folder().join("copy"), server.data()).unwrap();
    assert!(check(&server).0);
    server.restart();
    let mut client = server.connect();
    assert_eq!(client.number("SELECT (SELECT count(*) FROM notes) + (SELECT count(*) FROM other)"), 10001);
    client.run(step);
    assert_eq!(client.text("SELECT count(*) > 2, count(*) = count(DISTINCT id) FROM other"), "t|t");
}

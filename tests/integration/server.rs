//! The `drumlin` command, as an operator meets it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use postgres::{Client, NoTls};
use regex::Regex;
use tempfile::TempDir;

use crate::harness::{Server, Sql, binary, eventually};

/// A command whose output, of both kinds, is kept. It is killed when dropped.
struct Run {
    process: Child,
    output: tempfile::NamedTempFile,
}

fn drumlin(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Run {
    let output = tempfile::NamedTempFile::new().unwrap();
    let file = || File::options().append(true).open(output.path()).unwrap();
    let mut command = Command::new(binary());
    command.args(arguments.split(' ')).current_dir(folder).env_clear().envs(variables.iter().copied());
    Run { process: command.stdout(file()).stderr(file()).spawn().unwrap(), output }
}

impl Run {
    fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    /// Waits for the pattern, and gives its group.
    fn printed(&self, pattern: &str) -> String {
        let pattern = Regex::new(pattern).unwrap();
        eventually(|| Some(pattern.captures(&self.output())?[1].to_owned()))
    }

    fn connect(&self, password: &str) -> Result<Client, postgres::Error> {
        let port = self.printed(r"listening on 127\.0\.0\.1:(\d+)\n");
        Client::connect(&format!("postgresql://postgres:{password}@127.0.0.1:{port}/postgres"), NoTls)
    }

    #[track_caller]
    fn ends(mut self, is_success: bool) -> String {
        let status = eventually(|| self.process.try_wait().unwrap());
        assert_eq!(status.success(), is_success, "{}", self.output());
        self.output()
    }

    #[track_caller]
    fn fails_with(self, advice: &str) {
        let output = self.ends(false);
        assert!(output.contains(advice), "{output}");
    }

    fn stop(self) -> String {
        assert!(Command::new("kill").arg(self.process.id().to_string()).status().unwrap().success());
        self.ends(true)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

const SERVE: &str = "serve --port 0";
const GIVEN: &[(&str, &str)] = &[("DRUMLIN_PASSWORD", "given")];

#[test]
fn the_first_password_is_printed_once_and_can_be_reset() {
    let home = TempDir::new().unwrap();
    drumlin(home.path(), "reset-password", &[]).fails_with("not a Drumlin data folder");
    let first = drumlin(home.path(), SERVE, &[]);
    let password = first.printed("psql postgresql://postgres:(.+)@");
    first.connect(&password).unwrap().run("ALTER ROLE postgres VALID UNTIL '2001-01-01'");
    assert_eq!(home.path().join("drumlin-data").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    drumlin(home.path(), "reset-password", &[]).fails_with("in use by another server");
    first.stop();

    drumlin(home.path(), "reset-password --user nobody", &[]).fails_with("does not exist");
    let reset = drumlin(home.path(), "reset-password", &[]).ends(true);
    let new_password = reset.trim().rsplit(' ').next().unwrap();
    let second = drumlin(home.path(), SERVE, GIVEN);
    assert!(second.connect(&password).is_err() && second.connect("given").is_err());
    assert_eq!(second.connect(new_password).unwrap().number("SELECT 1"), 1);
    assert!(!second.stop().contains(new_password));
}

#[test]
fn every_flag_has_a_variable_and_the_flag_wins() {
    let home = TempDir::new().unwrap();
    let help = drumlin(home.path(), "serve --help", &[]).ends(true);
    let flags = Regex::new(r"(?m)^ +--([a-z-]+)").unwrap();
    assert!(flags.find_iter(&help).count() > 10);
    for flag in flags.captures_iter(&help) {
        assert!(help.contains(&format!("env: DRUMLIN_{}=", flag[1].to_uppercase().replace('-', "_"))), "{}", &flag[1]);
    }
    let variables = [GIVEN[0], ("DRUMLIN_PORT", "0"), ("DRUMLIN_DATA", "mine"), ("DRUMLIN_MEMORY_LIMIT", "2GiB")];
    let server = drumlin(home.path(), "serve --memory-limit 0.5GiB", &variables);
    let limit =
        server.connect("given").unwrap().number("SELECT value FROM system.metrics WHERE metric = 'MemoryLimit'");
    assert_eq!(limit, 512 << 20);
    assert!(home.path().join("mine").is_dir() && !server.stop().contains("given"));
}

#[test]
fn a_start_that_fails_says_what_to_do() {
    let home = TempDir::new().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    drumlin(home.path(), &format!("serve --port {port}"), &[]).fails_with("Choose another port with --port");
    drumlin(home.path(), &format!("{SERVE} --metrics-port {port}"), &[]).fails_with("another --metrics-port");
    drumlin(home.path(), "serve --port 0 --memory-limit 4", &[]).fails_with("such as 512MiB");
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);

    fs::write(home.path().join("file"), "").unwrap();
    drumlin(home.path(), "serve --port 0 --data file", &[]).fails_with("Give --data a folder");

    let first = drumlin(home.path(), SERVE, GIVEN);
    let mut client = first.connect("given").unwrap();
    drumlin(home.path(), SERVE, &[]).fails_with("in use by another server");
    assert_eq!(client.number("SELECT 1"), 1);
    first.stop();

    fs::write(home.path().join("drumlin-data/format"), "Drumlin data folder, format 999\n").unwrap();
    drumlin(home.path(), SERVE, &[]).fails_with("upgrade Drumlin");
}

#[test]
fn check_names_a_damaged_part() {
    let mut server = Server::start();
    server.connect().run("CREATE TABLE t AS SELECT number, md5(number::text) FROM numbers(1000)");
    server.connect().run("OPTIMIZE TABLE t FINAL");
    let part = PathBuf::from(server.connect().text("SELECT path FROM system.parts"));
    server.kill();
    assert!(drumlin(server.folder(), "check --data data", &[]).ends(true).contains("1000 rows"));
    let mut bytes = fs::read(&part).unwrap();
    bytes[5000] ^= 1;
    fs::write(&part, bytes).unwrap();
    drumlin(server.folder(), "check --data data", &[]).fails_with(part.file_name().unwrap().to_str().unwrap());
}

#[test]
fn the_log_holds_slow_statements_as_json_without_secrets() {
    let home = TempDir::new().unwrap();
    let server = drumlin(home.path(), "serve --port 0 --log-format json --slow-query-ms 0", GIVEN);
    let mut client = server.connect("given").unwrap();
    client.run("SET log_queries = off");
    client.run("CREATE ROLE reader PASSWORD 'hunter2'");
    let query = "SELECT count(*), '\"\n' FROM numbers(5)";
    client.run(query);
    let output = server.stop();
    let lines = output.lines().filter(|line| line.starts_with('{'));
    let lines: Vec<serde_json::Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let slow = lines.iter().find(|line| line["query"] == query).unwrap();
    assert!(slow["message"] == "slow statement" && slow["result_rows"] == 1 && slow["duration_ms"].is_number());
    assert!(output.contains("CREATE ROLE reader") && !output.contains("hunter2"));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

#[test]
fn metrics_and_health_over_http() {
    let home = TempDir::new().unwrap();
    let server = drumlin(home.path(), "serve --port 0 --metrics-port 0", GIVEN);
    let mut client = server.connect("given").unwrap();
    client.run("CREATE TABLE t AS SELECT * FROM numbers(7)");
    client.refusal("SELECT 1 / 0");
    let address = format!("127.0.0.1:{}", server.printed(r"/health port=(\d+)\n"));
    let ask = |request: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(&address).unwrap(), String::new());
        stream.write_all(format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    };
    let _silent = TcpStream::connect(&address).unwrap();
    assert!(ask("GET /health").ends_with("\r\n\r\nok\n"));
    let metrics = ask("GET /metrics?x=1");
    let expected = ["sessions 1", "tables 1", "failed_statements_total 1", "written_rows_total 7"];
    for line in expected.into_iter().chain(["statement_seconds_bucket{le=\"+Inf\"} 2"]) {
        assert!(metrics.contains(&format!("\ndrumlin_{line}\n")), "{line} in {metrics}");
    }
    for (request, status) in [("GET /", "404"), ("POST /health", "405"), ("\0", "400"), ("HEAD /health", "200")] {
        assert!(ask(request).starts_with(&format!("HTTP/1.1 {status}")), "{request}");
    }
}

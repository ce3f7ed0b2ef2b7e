//! Starts the `drumlin` binary on a free loopback port, and talks to it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use postgres::{Client, Config, NoTls, SimpleQueryMessage};
use regex::Regex;
use tempfile::TempDir;

pub const PASSWORD: &str = "drumlin";
const START_TIME_MAX: Duration = Duration::from_secs(60);

/// A row in PostgreSQL's text form.
pub type Row = Vec<Option<String>>;

/// The seed of the random tests. `DRUMLIN_TEST_SEED` replays a failure, or tries other data.
pub fn seed() -> u64 {
    let seed = std::env::var("DRUMLIN_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    println!("seed {seed}");
    seed
}

/// A running server, killed when dropped. Its working folder is temporary.
pub struct Server {
    process: Child,
    pub port: u16,
    folder: TempDir,
    flags: Vec<String>,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
        let (process, port) = launch(folder.path(), &flags);
        Self { process, port, folder, flags }
    }

    /// Where relative paths in SQL lead.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        // Either fails only when the process is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills the server if it runs, and starts another on the same data.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.port) = launch(self.folder.path(), &self.flags);
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.host("127.0.0.1").port(self.port).user("postgres").password(PASSWORD).dbname("postgres");
        config
    }

    pub fn connect(&self) -> Client {
        self.config().connect(NoTls).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The binary under test: the one just built, unless `DRUMLIN_TEST_BINARY` names another, such as a packaged one.
pub fn binary() -> PathBuf {
    std::env::var_os("DRUMLIN_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_drumlin").into()).into()
}

/// Returns once the server has said which port it has bound.
fn launch(folder: &Path, flags: &[String]) -> (Child, u16) {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"127\.0\.0\.1:(\d+)").unwrap());
    let mut process = Command::new(binary())
        .args(["serve", "--data", "data", "--port", "0"])
        .args(flags)
        .current_dir(folder)
        .env("DRUMLIN_PASSWORD", PASSWORD)
        .env("DRUMLIN_LOG_LEVEL", "error")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let output = BufReader::new(process.stdout.take().unwrap());
    let (sender, ports) = mpsc::channel();
    std::thread::spawn(move || {
        for line in output.lines().map_while(Result::ok) {
            if let Some(found) = ADDRESS.captures(&line) {
                let _ = sender.send(found[1].parse::<u16>().unwrap());
            }
        }
    });
    match ports.recv_timeout(START_TIME_MAX) {
        Ok(port) => (process, port),
        Err(_) => {
            let _ = process.kill();
            panic!("the server did not start: {:?}", process.wait());
        }
    }
}

/// Simple queries, with answers as text.
pub trait Sql {
    fn try_rows(&mut self, sql: &str) -> Result<Vec<Row>, postgres::Error>;

    #[track_caller]
    fn rows(&mut self, sql: &str) -> Vec<Row> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error:?}\nin: {sql}"),
        }
    }

    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// The answer as `psql -At` prints it: `|` between values, a line for each row, nothing for NULL.
    #[track_caller]
    fn text(&mut self, sql: &str) -> String {
        let line = |row: Row| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|");
        self.rows(sql).into_iter().map(line).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    fn number(&mut self, sql: &str) -> i64 {
        self.text(sql).parse().unwrap()
    }

    /// The SQLSTATE with which the statement fails.
    #[track_caller]
    fn refusal(&mut self, sql: &str) -> String {
        self.try_rows(sql).expect_err(sql).code().expect("an error from the server").code().to_owned()
    }
}

impl Sql for Client {
    fn try_rows(&mut self, sql: &str) -> Result<Vec<Row>, postgres::Error> {
        Ok(text_rows(self.simple_query(sql)?))
    }
}

pub fn text_rows(messages: Vec<SimpleQueryMessage>) -> Vec<Row> {
    let row = |message| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|column| row.get(column).map(str::to_owned)).collect()),
        _ => None,
    };
    messages.into_iter().filter_map(row).collect()
}

/// Polls until `probe` gives a value. The deadline only keeps a failing test from hanging.
#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let started = std::time::Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < START_TIME_MAX, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

//! COPY FROM STDIN. The first byte picks the options, and the second the size of the messages.

use std::sync::LazyLock;

use drumlin_engine::{Config, Engine, Outcome, Session, Startup};
use drumlin_types::Result;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::accepted;

const OPTIONS: [&str; 6] = [
    "FORMAT text",
    "FORMAT csv",
    "FORMAT binary",
    "FORMAT text, HEADER match, DELIMITER ',', DEFAULT 'd'",
    "FORMAT csv, HEADER, QUOTE '''', ESCAPE '\\', NULL 'n', FORCE_NULL *",
    "FORMAT csv, ON_ERROR ignore",
];

static SERVER: LazyLock<(Engine, Runtime, TempDir)> = LazyLock::new(|| {
    let (folder, runtime) = (TempDir::new().unwrap(), Runtime::new().unwrap());
    let engine = Engine::open(Config::new(folder.path())).unwrap();
    let mut session = connect(&engine);
    runtime.block_on(run(&mut session, "CREATE TABLE t (a text, b int, c bytea)")).unwrap();
    runtime.block_on(session.sync()).unwrap();
    (engine, runtime, folder)
});

fn connect(engine: &Engine) -> Session {
    let parameters = vec![("user".into(), "postgres".into())];
    engine.connect(Startup { parameters, client_address: None, connections_max: 1 }).unwrap()
}

async fn run(session: &mut Session, sql: &str) -> Result<Outcome> {
    let statement = session.parse(sql)?.remove(0);
    session.run(statement).await
}

pub fn load(bytes: &[u8]) {
    let [options, size, data @ ..] = bytes else { return };
    let (engine, runtime, _) = &*SERVER;
    // Dropping the session rolls the rows back.
    let mut session = connect(engine);
    let sql = format!("COPY t FROM STDIN ({})", OPTIONS[*options as usize % OPTIONS.len()]);
    accepted(runtime.block_on(async {
        let Outcome::CopyIn(mut copy) = run(&mut session, &sql).await.unwrap() else { panic!("no COPY") };
        for message in data.chunks(*size as usize + 1) {
            copy.send(message.to_vec().into()).await?;
        }
        copy.finish().await
    }));
}

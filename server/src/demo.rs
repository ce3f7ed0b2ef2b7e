//! `drumlin demo`: the same query on a Parquet file and on a MergeTree table, all made by SQL that a user could type.

use std::path::Path;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use drumlin_engine::{Config, Engine, Outcome, Session, Startup};
use drumlin_types::{ColumnWriter, Format, Result, error};

use crate::flags::DemoFlags;
use crate::serve::{Server, open_engine, socket_runtime};

/// Of these runs of each query, the fastest is shown.
const RUNS: usize = 3;

/// The log lines for `numbers`. A burst of lines shares its machine and thread, and few lines hold the word "error".
const LOG_LINES: &str = "
SELECT timestamptz '2026-01-01 00:00:00+00' + n * interval '10 milliseconds' AS event_time,
       (ARRAY['m6i.4xlarge', 'm7i.4xlarge', 'm7g.4xlarge', 'c7i.8xlarge', 'r6i.2xlarge'])[(n / 2500 * 7919 % 5 + 1)::int]
           AS instance_type,
       (ARRAY['TCPHandler', 'QueryPipelineEx', 'MergeMutate', 'BgSchPool', 'HTTPHandler', 'SystemLogFlush', 'Fetch'])
           [(n / 14 * 104729 % 1009 % 7 + 1)::int] AS thread_name,
       CASE WHEN kind < 8 THEN 'Error' WHEN kind < 300 THEN 'Debug' ELSE 'Trace' END AS level,
       (ARRAY['executeQuery', 'TCPHandler', 'TCP-Session', 'MemoryTracker', 'ContextAccess', 'DiskLocal'])
           [(n * 7 % 101 * (n % 89) / 1500 + 1)::int] AS logger_name,
       CASE WHEN kind < 8 THEN 'Code ' || n % 700 || ': error while reading part all_' || n % 9973 || '_0, will retry'
            WHEN kind < 300 THEN 'Read ' || n * 31 % 99991 || ' rows in ' || n % 977 || ' ms from table events_' || n % 40
            WHEN kind < 700 THEN 'Selected ' || n % 97 || ' parts by partition key and ' || n % 8191 || ' marks by primary key'
            ELSE 'Peak memory usage for query ' || n / 14 || ' was ' || n * 17 % 4093 || ' KiB'
       END AS message
FROM (SELECT number::bigint AS n, number::bigint * 1103515245 % 2147483647 % 1000 AS kind FROM numbers({rows})) AS lines";

const CREATE_TABLE: &str = "CREATE TABLE logs (
    event_time DateTime64(6, 'UTC'), instance_type LowCardinality(String), thread_name LowCardinality(String),
    level LowCardinality(String), logger_name String, message String,
    INDEX text_idx(message) TYPE text(tokenizer = splitByNonAlpha)
) ENGINE = MergeTree ORDER BY (instance_type, thread_name, toStartOfMinute(event_time))";

const QUERY: &str = "SELECT logger_name, count() AS c FROM {table}
WHERE thread_name = 'TCPHandler' AND instance_type = 'm6i.4xlarge' AND hasToken(message, 'error')
GROUP BY logger_name ORDER BY c DESC, logger_name LIMIT 5";

pub fn demo(flags: DemoFlags) -> Result<()> {
    let runtime = socket_runtime()?;
    let mut server = runtime.block_on(async { Server::bind(&flags.network) })?;
    let folder = tempfile::Builder::new().prefix("drumlin-demo-").tempdir()?;
    let engine = open_engine(Config::new(folder.path().join("data")))?;
    let parquet = folder.path().join("logs.parquet");
    let served = runtime.block_on(async {
        tokio::select! {
            compared = compare(&engine, &parquet, flags.rows) => compared?,
            () = server.stop_signals.received() => return tokio::task::block_in_place(|| engine.shutdown()),
        }
        println!("The table is named logs. Ctrl-C stops the server and deletes the demo's data.");
        server.run(engine).await
    });
    runtime.shutdown_background();
    served
}

async fn compare(engine: &Engine, parquet: &Path, rows: u32) -> Result<()> {
    let parameters = ["user", "database"].map(|name| (name.to_owned(), "postgres".to_owned())).into();
    let session = &mut engine.connect(Startup { parameters, client_address: None, connections_max: 1 })?;
    let path = format!("'{}'", parquet.to_string_lossy().replace('\'', "''"));

    println!("Writing {rows} sample log lines to {path} ...");
    run(session, &format!("COPY ({}) TO {path}", LOG_LINES.replace("{rows}", &rows.to_string()))).await?;
    println!("Loading them into a MergeTree table with a text index ...");
    run(session, CREATE_TABLE).await?;
    let (_, time) = run(session, &format!("INSERT INTO logs SELECT * FROM file({path})")).await?;
    println!("Loaded in {:.1} s.\n\n{};\n", time.as_secs_f64(), QUERY.replace("{table}", "logs"));

    let (file_answer, file_time) = fastest(session, &QUERY.replace("{table}", &format!("file({path})"))).await?;
    let (answer, table_time) = fastest(session, &QUERY.replace("{table}", "logs")).await?;
    if answer != file_answer {
        return Err(error!(INTERNAL_ERROR, "the table and the file gave different answers"));
    }
    let [file_ms, table_ms] = [file_time, table_time].map(|time| time.as_secs_f64() * 1000.0);
    println!("{answer}\nOn the Parquet file:    {file_ms:8.1} ms");
    println!("On the MergeTree table: {table_ms:8.1} ms ({:.1} times as fast)\n", file_ms / table_ms);
    Ok(())
}

async fn fastest(session: &mut Session, sql: &str) -> Result<(String, Duration)> {
    let (answer, mut best) = run(session, sql).await?;
    for _ in 1..RUNS {
        best = best.min(run(session, sql).await?.1);
    }
    Ok((answer, best))
}

/// Gives the rows as lines of text, and the time that they took.
async fn run(session: &mut Session, sql: &str) -> Result<(String, Duration)> {
    let (start, mut text) = (Instant::now(), String::new());
    for statement in session.parse(sql)? {
        if let Outcome::Rows(mut rows) = session.run(statement).await? {
            while let Some(batch) = rows.next().await? {
                text += &lines(&batch, rows.columns(), &session.format())?;
            }
        }
    }
    session.sync().await?;
    Ok((text, start.elapsed()))
}

fn lines(batch: &RecordBatch, columns: &[drumlin_engine::Column], format: &Format) -> Result<String> {
    let mut lines = vec![String::new(); batch.num_rows()];
    for (array, column) in batch.columns().iter().zip(columns) {
        let writer = ColumnWriter::text(array, &column.ty, format)?;
        for (row, line) in lines.iter_mut().enumerate().filter(|(row, _)| !writer.is_null(*row)) {
            let mut value = Vec::new();
            writer.write(row, &mut value);
            *line += &format!("  {:16}", String::from_utf8_lossy(&value));
        }
    }
    Ok(lines.iter().map(|line| format!("{}\n", line.trim_end())).collect())
}

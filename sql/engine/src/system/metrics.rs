//! The server's figures, for `system.metrics` and for Prometheus.

use std::time::Duration;

use drumlin_types::Type;

use super::{LoggedQuery, SystemTable};
use crate::engine::Server;
use crate::watchdog::resident_bytes;

/// The upper bounds of the histogram of statement times, in seconds.
const TIME_BOUNDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, f64::INFINITY];

/// Sums over the statements that have ended since the start.
#[derive(Clone, Default)]
pub(super) struct Totals {
    /// By the first of `TIME_BOUNDS` that they did not exceed.
    statements: [u64; TIME_BOUNDS.len()],
    time: Duration,
    failed: u64,
    slow: u64,
    read_rows: u64,
    read_bytes: u64,
    written_rows: u64,
}

impl Totals {
    pub fn add(&mut self, entry: &LoggedQuery, is_slow: bool) {
        let usage = &entry.usage;
        self.statements[TIME_BOUNDS.partition_point(|bound| *bound < usage.elapsed.as_secs_f64())] += 1;
        self.time += usage.elapsed;
        self.failed += u64::from(entry.error.is_some());
        self.slow += u64::from(is_slow);
        self.read_rows += usage.read_rows;
        self.read_bytes += usage.read_bytes;
        self.written_rows += usage.written_rows;
    }
}

/// Its name in `system.metrics`, its name for Prometheus, its value and its meaning.
type Metric = (&'static str, &'static str, u64, &'static str);

#[rustfmt::skip]
fn metrics(server: &Server, totals: &Totals) -> Vec<Metric> {
    let version = server.store.version();
    let parts = || version.tables().flat_map(|(_, table)| table.parts());
    let running = server.sessions.iter().filter(|session| session.running().is_some()).count();
    let cache_bytes = server.store.resources().cache.bytes();
    vec![
        ("Session", "sessions", server.sessions.len() as u64, "Open sessions."),
        ("Query", "running_statements", running as u64, "Running statements."),
        ("Merge", "running_merges", server.store.merges().len() as u64, "Running merges."),
        ("Tables", "tables", version.tables().count() as u64, "Tables in all databases."),
        ("Parts", "parts", parts().count() as u64, "Parts of all tables."),
        ("PartBytes", "part_bytes", parts().map(|stored| stored.part.bytes()).sum(), "Bytes of those parts on disk."),
        ("MemoryLimit", "memory_limit_bytes", server.memory.process_bytes_max as u64, "The server's memory limit."),
        ("MemoryTracking", "memory_reserved_bytes", server.memory.used() as u64, "Bytes reserved by queries, loads and merges."),
        ("CacheBytes", "cache_bytes", cache_bytes as u64, "Bytes of cached pages, dictionaries and indexes."),
        ("MemoryAllocated", "memory_allocated_bytes", drumlin_heap::used() as u64, "Bytes allocated for any purpose."),
        ("MemoryResident", "memory_resident_bytes", resident_bytes().unwrap_or(0) as u64, "Bytes of the process in RAM."),
        ("Uptime", "uptime_seconds", server.started.elapsed().as_secs(), "Seconds since the start."),
        ("Statements", "statements_total", totals.statements.iter().sum(), "Statements that have ended."),
        ("FailedStatements", "failed_statements_total", totals.failed, "Statements that have failed."),
        ("SlowStatements", "slow_statements_total", totals.slow, "Statements written to the slow-query log."),
        ("ReadRows", "read_rows_total", totals.read_rows, "Rows that statements have read."),
        ("ReadBytes", "read_bytes_total", totals.read_bytes, "Bytes that statements have read."),
        ("WrittenRows", "written_rows_total", totals.written_rows, "Rows that statements have written."),
    ]
}

/// In Prometheus's text format.
pub(crate) fn prometheus_text(server: &Server) -> String {
    let totals = server.query_log.totals();
    let head =
        |name: &str, kind: &str, help: &str| format!("# HELP drumlin_{name} {help}\n# TYPE drumlin_{name} {kind}\n");
    let mut text = String::new();
    for (_, name, value, help) in metrics(server, &totals) {
        text += &head(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        text += &format!("drumlin_{name} {value}\n");
    }
    text += &head("statement_seconds", "histogram", "How long statements have taken.");
    let mut count = 0;
    for (bound, statements) in TIME_BOUNDS.iter().zip(totals.statements) {
        count += statements;
        let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".to_owned() };
        text += &format!("drumlin_statement_seconds_bucket{{le=\"{bound}\"}} {count}\n");
    }
    let seconds = totals.time.as_secs_f64();
    text + &format!("drumlin_statement_seconds_sum {seconds}\ndrumlin_statement_seconds_count {count}\n")
}

pub(super) const METRICS: SystemTable = SystemTable {
    name: "metrics",
    columns: &[("metric", Type::Text), ("value", Type::BigInt), ("description", Type::Text)],
    rows: |scope| {
        let metrics = metrics(&scope.server, &scope.server.query_log.totals()).into_iter();
        Ok(metrics.map(|(name, _, value, description)| vec![name.into(), value.into(), description.into()]).collect())
    },
};

//! What the server is doing, and what it has done.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use drumlin_catalog::{Oid, READ_ALL_STATS};
use drumlin_syntax::truncate_name;
use drumlin_types::{Error, Type};
use parking_lot::Mutex;

use super::metrics::Totals;
use super::{Row, SystemTable};
use crate::activity::Usage;
use crate::scope::Scope;
use crate::settings::DEFINITIONS;

/// The log forgets its oldest statements beyond either limit.
const LOG_ENTRIES_MAX: usize = 10_000;
const LOG_BYTES_MAX: usize = 32 << 20;

/// Longer statements are logged in part.
const TEXT_BYTES_MAX: usize = 100_000;
const TRACED_BYTES_MAX: usize = 8192;

/// Takes text whose secrets are masked.
pub(crate) fn loggable(text: &str) -> Arc<str> {
    truncate_name(text, TEXT_BYTES_MAX).into()
}

#[derive(Clone)]
pub(crate) struct LoggedQuery {
    pub text: Arc<str>,
    pub process_id: i32,
    pub user: Oid,
    pub database: Oid,
    pub started_at: i64,
    pub usage: Usage,
    pub error: Option<Error>,
}

/// Takes every statement that ends.
pub(crate) struct QueryLog {
    slow_time: Option<Duration>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    entries: VecDeque<LoggedQuery>,
    bytes: usize,
    totals: Totals,
}

impl QueryLog {
    pub fn new(slow_time: Option<Duration>) -> Self {
        Self { slow_time, history: Mutex::default() }
    }

    pub(super) fn totals(&self) -> Totals {
        self.history.lock().totals.clone()
    }

    /// A session may keep a statement out of `system.query_log`, but not out of the operator's log and figures.
    pub fn push(&self, mut entry: LoggedQuery, is_kept: bool) {
        entry.error = entry.error.map(|error| Error::new(error.state, truncate_name(&error.message, TEXT_BYTES_MAX)));
        let is_slow = self.slow_time.is_some_and(|slow_time| entry.usage.elapsed >= slow_time);
        entry.trace(is_slow);
        let mut history = self.history.lock();
        history.totals.add(&entry, is_slow);
        if !is_kept {
            return;
        }
        history.bytes += entry.bytes();
        history.entries.push_back(entry);
        while history.entries.len() > LOG_ENTRIES_MAX || history.bytes > LOG_BYTES_MAX {
            history.bytes -= history.entries.pop_front().map_or(0, |oldest| oldest.bytes());
        }
    }
}

impl LoggedQuery {
    fn bytes(&self) -> usize {
        self.text.len() + self.error.as_ref().map_or(0, |error| error.message.len())
    }

    /// Writes it to the server's log, at a level that says whether the operator must act.
    fn trace(&self, is_slow: bool) {
        macro_rules! log {
            ($level:ident, $message:literal) => {
                tracing::$level!(
                    pid = self.process_id,
                    duration_ms = self.usage.elapsed.as_micros() as f64 / 1000.0,
                    read_rows = self.usage.read_rows,
                    written_rows = self.usage.written_rows,
                    result_rows = self.usage.result_rows,
                    memory_bytes = self.usage.peak_memory,
                    sqlstate = self.error.as_ref().map(|error| error.state.code()),
                    error = self.error.as_ref().map(|error| truncate_name(&error.message, TRACED_BYTES_MAX)),
                    query = truncate_name(&self.text, TRACED_BYTES_MAX),
                    $message
                )
            };
        }
        // Insufficient resources, a failure of the system, and an internal error or damage.
        match self.error.as_ref().and_then(|error| error.state.code().get(..2)) {
            Some("53" | "58" | "XX") => log!(error, "statement failed"),
            _ if is_slow => log!(warn, "slow statement"),
            _ => log!(debug, "statement"),
        }
    }

    /// A role sees its own statements, and those of the roles whose privileges it has.
    fn is_visible(&self, scope: &Scope) -> bool {
        scope.authority.acts_as(self.user) || scope.authority.acts_as(READ_ALL_STATS)
    }

    /// The columns that the log and the list of running statements both end with.
    fn common_values(&self, scope: &Scope) -> Row {
        let Usage { read_rows, read_bytes, written_rows, written_bytes, result_rows, peak_memory, .. } = self.usage;
        let database = scope.catalog.database(self.database).map_or("", |database| &database.name);
        let mut row: Row =
            [read_rows, read_bytes, written_rows, written_bytes, result_rows, peak_memory].map(Into::into).into();
        row.extend([
            self.process_id.into(),
            scope.role_name(self.user).into(),
            database.into(),
            self.text.as_ref().into(),
        ]);
        row
    }
}

pub(super) const QUERY_LOG: SystemTable = SystemTable {
    name: "query_log",
    columns: &[
        ("type", Type::Text),
        ("event_time", Type::TIMESTAMPTZ),
        ("event_time_microseconds", Type::TIMESTAMPTZ),
        ("query_start_time", Type::TIMESTAMPTZ),
        ("query_duration_ms", Type::Double),
        ("read_rows", Type::BigInt),
        ("read_bytes", Type::BigInt),
        ("written_rows", Type::BigInt),
        ("written_bytes", Type::BigInt),
        ("result_rows", Type::BigInt),
        ("memory_usage", Type::BigInt),
        ("pid", Type::Integer),
        ("user", Type::Text),
        ("current_database", Type::Text),
        ("query", Type::Text),
        ("sqlstate", Type::Text),
        ("exception", Type::Text),
    ],
    rows: |scope| {
        let row = |entry: &LoggedQuery| {
            let kind = if entry.error.is_some() { "ExceptionWhileProcessing" } else { "QueryFinish" };
            let micros = entry.usage.elapsed.as_micros() as i64;
            let (start, end) = (entry.started_at, entry.started_at + micros);
            let mut row = vec![kind.into(), end.into(), end.into(), start.into(), (micros as f64 / 1000.0).into()];
            row.extend(entry.common_values(scope));
            let (state, message) = entry.error.as_ref().map_or(("", ""), |error| (error.state.code(), &error.message));
            row.extend([state.into(), message.into()]);
            row
        };
        let entries = scope.server.query_log.history.lock().entries.clone();
        Ok(entries.iter().filter(|entry| entry.is_visible(scope)).map(row).collect())
    },
};

pub(super) const PROCESSES: SystemTable = SystemTable {
    name: "processes",
    columns: &[
        ("address", Type::Text),
        ("elapsed", Type::Double),
        ("read_rows", Type::BigInt),
        ("read_bytes", Type::BigInt),
        ("written_rows", Type::BigInt),
        ("written_bytes", Type::BigInt),
        ("result_rows", Type::BigInt),
        ("peak_memory_usage", Type::BigInt),
        ("pid", Type::Integer),
        ("user", Type::Text),
        ("current_database", Type::Text),
        ("query", Type::Text),
    ],
    rows: |scope| {
        let running = scope.server.sessions.iter().filter_map(|session| {
            let entry = Some(session.running()?.report(None)).filter(|entry| entry.is_visible(scope))?;
            let address = session.client_address.map(|address| address.to_string());
            let mut row = vec![address.as_deref().into(), entry.usage.elapsed.as_secs_f64().into()];
            row.extend(entry.common_values(scope));
            Some(row)
        });
        Ok(running.collect())
    },
};

pub(super) const SETTINGS: SystemTable = SystemTable {
    name: "settings",
    columns: &[("name", Type::Text), ("value", Type::Text), ("changed", Type::UInt8), ("description", Type::Text)],
    rows: |scope| {
        let rows = DEFINITIONS.iter().map(|definition| {
            let value = scope.settings.show(&scope.catalog, &definition.name.to_ascii_lowercase()).unwrap_or_default();
            let is_changed = value != definition.default;
            vec![definition.name.into(), value.into(), is_changed.into(), definition.description.into()]
        });
        Ok(rows.collect())
    },
};

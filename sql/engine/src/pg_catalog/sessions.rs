//! What sessions show of themselves in `pg_stat_activity`, `pg_prepared_statements` and `pg_cursors`.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use drumlin_catalog::{READ_ALL_STATS, SIGNAL_BACKEND};
use drumlin_pg_catalog::{LiveTable, Rows, row};
use drumlin_types::{Result, error};
use itertools::Itertools;

use super::Running;
use crate::TransactionStatus;
use crate::activity::{Activity, now_micros};
use crate::engine::Server;
use crate::handle::{SessionHandle, Severity};

/// A prepared statement or a cursor. It is listed for as long as its owner holds it.
pub(crate) enum Listed {
    Statement { parameter_types: Vec<u32>, result_types: Option<Vec<u32>>, is_from_sql: bool },
    Cursor { is_holdable: bool, is_scrollable: bool },
}

struct Entry {
    name: String,
    text: Arc<str>,
    created_at: i64,
    details: Weak<Listed>,
}

/// Times are in microseconds since 1970.
pub(crate) struct Monitor {
    pub server_address: Option<SocketAddr>,
    pub is_encrypted: bool,
    connected_at: i64,
    /// The text and the start of the running statement, or else of the last.
    statement: Option<(Arc<str>, i64)>,
    transaction_started_at: Option<i64>,
    transaction_number: Option<i64>,
    /// The state in which the session waits for its client, and since when.
    waiting: Option<(TransactionStatus, i64)>,
    entries: Vec<Entry>,
}

impl Monitor {
    pub fn new() -> Self {
        Self {
            server_address: None,
            is_encrypted: false,
            connected_at: now_micros(),
            statement: None,
            transaction_started_at: None,
            transaction_number: None,
            waiting: None,
            entries: Vec::new(),
        }
    }

    pub fn note_statement(&mut self, activity: &Activity) {
        (self.statement, self.waiting) = (Some((activity.text.clone(), activity.started_at)), None);
        self.transaction_started_at.get_or_insert(activity.started_at);
    }

    pub fn note_waiting(&mut self, status: TransactionStatus) {
        self.waiting = Some((status, now_micros()));
    }

    pub fn note_transaction_end(&mut self) {
        (self.transaction_started_at, self.transaction_number) = (None, None);
    }

    /// As in PostgreSQL, a transaction gets its number when it first asks for one.
    pub(super) fn transaction_number(&mut self, server: &Server) -> i64 {
        *self.transaction_number.get_or_insert_with(|| server.last_transaction_number.fetch_add(1, Relaxed) + 1)
    }

    pub fn add(&mut self, name: &str, text: &Arc<str>, details: Listed) -> Arc<Listed> {
        if self.entries.len() == self.entries.capacity() {
            self.entries.retain(|entry| entry.details.strong_count() > 0);
            self.entries.reserve(self.entries.len());
        }
        let (name, text, details) = (name.to_owned(), text.clone(), Arc::new(details));
        self.entries.push(Entry { name, text, created_at: now_micros(), details: Arc::downgrade(&details) });
        details
    }

    pub(super) fn list(&self, table: LiveTable, rows: &mut Rows) {
        for Entry { name, text, created_at, details } in &self.entries {
            match (table, details.upgrade().as_deref()) {
                (
                    LiveTable::PreparedStatements,
                    Some(Listed::Statement { parameter_types, result_types, is_from_sql }),
                ) => {
                    row!(rows,
                        name: name, statement: &**text, prepare_time: *created_at, from_sql: *is_from_sql,
                        parameter_types: parameter_types.clone(), result_types: result_types.clone(),
                    );
                }
                (LiveTable::Cursors, Some(Listed::Cursor { is_holdable, is_scrollable })) => row!(rows,
                    name: name, statement: &**text, creation_time: *created_at, is_holdable: *is_holdable,
                    is_binary: false, is_scrollable: *is_scrollable,
                ),
                _ => {}
            }
        }
    }

    fn describe(&self, rows: &mut Rows) {
        let started_at = self.statement.as_ref().map(|(_, started_at)| *started_at);
        row!(rows, +
            ssl: self.is_encrypted, backend_start: self.connected_at, xact_start: self.transaction_started_at, query_start: started_at,
            state_change: self.waiting.map(|(_, since)| since).or(started_at),
            wait_event_type: self.waiting.map(|_| "Client"), wait_event: self.waiting.map(|_| "ClientRead"),
            state: match self.waiting {
                None => "active",
                Some((TransactionStatus::Idle, _)) => "idle",
                Some((TransactionStatus::InBlock, _)) => "idle in transaction",
                Some((TransactionStatus::Failed, _)) => "idle in transaction (aborted)",
            },
            query: self.statement.as_ref().map_or("", |(text, _)| &**text),
            backend_type: "client backend",
        );
    }
}

impl Running {
    fn sessions(&self) -> impl Iterator<Item = Arc<SessionHandle>> {
        self.server.sessions.iter().map(|session| session.value().clone()).sorted_by_key(|session| session.process_id())
    }

    fn is_blocked(&self, session: &SessionHandle) -> bool {
        !self.server.store.blockers_of(session.process_id()).is_empty()
    }

    /// What is not counted is NULL.
    pub(super) fn list_databases(&self, rows: &mut Rows) {
        let sessions = self.sessions().counts_by(|session| session.database);
        for database in self.namespace.catalog.databases() {
            row!(rows, datid: database.oid, datname: &database.name, numbackends: *sessions.get(&database.oid).unwrap_or(&0));
        }
    }

    /// The advisory locks that are held, and a row for each session that waits for a lock of any kind.
    pub(super) fn list_locks(&self, rows: &mut Rows) {
        for session in self.sessions() {
            let pid = session.process_id();
            for lock in session.advisory_locks.lock().held() {
                row!(rows,
                    locktype: "advisory", database: session.database, pid: pid, granted: true, fastpath: false,
                    classid: (lock.key >> 32) as u32, objid: lock.key as u32, objsubid: 1 + i16::from(lock.is_pair),
                    mode: if lock.is_shared { "ShareLock" } else { "ExclusiveLock" },
                );
            }
            if self.is_blocked(&session) {
                row!(rows, locktype: "transactionid", pid: pid, mode: "ShareLock", granted: false, fastpath: false);
            }
        }
    }

    pub(super) fn list_sessions(&self, rows: &mut Rows) {
        let (catalog, authority) = (&self.namespace.catalog, &self.namespace.authority);
        for session in self.sessions() {
            row!(rows,
                datid: session.database, datname: catalog.database(session.database).map(|database| &database.name),
                pid: session.process_id(), usesysid: session.login_role,
                usename: catalog.role(session.login_role).map(|role| &role.name),
                application_name: session.current_settings().show(catalog, "application_name"),
            );
            if authority.acts_as(session.login_role) || authority.acts_as(READ_ALL_STATS) {
                let address = session.client_address;
                row!(rows, +
                    client_addr: address.map(|address| address.ip().to_string()),
                    client_port: address.map(|address| address.port()),
                );
                session.monitor.lock().describe(rows);
                if self.is_blocked(&session) {
                    row!(rows, + wait_event_type: "Lock", wait_event: "transactionid");
                }
            } else {
                row!(rows, + query: "<insufficient privilege>");
            }
        }
    }

    pub(super) fn signal_session(&self, pid: i32, terminate: bool) -> Result<bool> {
        let Some(target) = self.server.sessions.get(&pid).map(|session| session.value().clone()) else {
            self.session.notify(Severity::Warning, error!(WARNING, "PID {pid} is not a PostgreSQL backend process"));
            return Ok(false);
        };
        if !self.may_signal(&target)? {
            let action = if terminate { "terminate process" } else { "cancel query" };
            return Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied to {action}").with_detail(
                "It takes the privileges of the session's role or of pg_signal_backend, and a superuser for a superuser's.",
            ));
        }
        if terminate {
            target.terminate();
        } else {
            target.cancel();
        }
        Ok(true)
    }

    /// By the latest catalog, since the target's role may be newer than this transaction's snapshot.
    fn may_signal(&self, target: &SessionHandle) -> Result<bool> {
        let authority = &self.namespace.authority;
        let is_superusers = self.server.latest_catalog()?.role(target.login_role).is_some_and(|role| role.superuser);
        Ok(authority.is_superuser
            || (!is_superusers && (authority.acts_as(target.login_role) || authority.acts_as(SIGNAL_BACKEND))))
    }
}

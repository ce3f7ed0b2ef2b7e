//! One client's connection to the engine, as the protocol drives it.

mod commands;
mod cursor;
mod login;
mod prepared;
mod run;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use drumlin_syntax::{Statement, mask_unparsed};
use drumlin_types::{Error, Format, Result, Subject, Type, bail, error};

use self::cursor::Cursor;
pub use self::login::Startup;
pub use self::prepared::Prepared;
use crate::activity::{Activity, panic_error};
use crate::engine::Server;
use crate::handle::SessionHandle;
use crate::namespace::Namespace;
use crate::settings::{DEFINITIONS, Settings};
use crate::system::loggable;
use crate::transaction::{TransactionStatus, Transactions};
use crate::{Column, Outcome, ddl, pg_catalog};

/// Parsing and binding more text than this takes long enough to hold up the thread's other connections.
const BRIEF_TEXT_BYTES: usize = 32 << 10;

/// Dropping it rolls back its transaction, stops its queries and drops its temporary tables.
pub struct Session {
    server: Arc<Server>,
    handle: Arc<SessionHandle>,
    transactions: Transactions,
    /// As of the last statement.
    namespace: Arc<Namespace>,
    prepared: HashMap<String, Arc<Prepared>>,
    cursors: HashMap<String, Cursor>,
    /// What the client has been told, and the settings that it was read from.
    reported: HashMap<&'static str, String>,
    reported_from: Option<Arc<Settings>>,
}

pub(crate) fn shutting_down() -> Error {
    error!(ADMIN_SHUTDOWN, "the server is shutting down")
}

/// Runs `work` here, first handing the thread's other tasks to another thread if `text` is long.
fn with_text<T>(text: &str, work: impl FnOnce() -> T) -> T {
    if text.len() > BRIEF_TEXT_BYTES { tokio::task::block_in_place(work) } else { work() }
}

impl Session {
    pub fn handle(&self) -> Arc<SessionHandle> {
        self.handle.clone()
    }

    /// The statements of a query string. Error positions count from its start.
    pub fn parse(&mut self, sql: &str) -> Result<Vec<Statement>> {
        let parsed = with_text(sql, || catch_unwind(AssertUnwindSafe(|| drumlin_syntax::parse(sql))));
        let parsed = parsed.unwrap_or_else(|panic| Err(panic_error(panic.as_ref())));
        parsed.inspect_err(|error| self.start_activity(loggable(&mask_unparsed(sql))).fail(error))
    }

    /// Plans and runs one statement of a simple query.
    pub async fn run(&mut self, statement: Statement) -> Result<Outcome> {
        self.execute(&Arc::new(Prepared::new(Some(statement))), Vec::new()).await
    }

    /// The name is shared with SQL's PREPARE, and an empty one is the unnamed statement. An OID of 0 is inferred.
    pub async fn prepare(&mut self, name: &str, sql: &str, parameter_oids: &[u32]) -> Result<Arc<Prepared>> {
        if name.is_empty() {
            self.close_prepared(name);
        }
        let mut statements = self.parse(sql)?;
        if statements.len() > 1 {
            bail!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement");
        }
        let declare = |oid: &u32| match oid {
            0 => Ok(Type::Unknown),
            _ => Type::from_oid(*oid)
                .ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "the type with OID {oid} is not supported")),
        };
        let declared = parameter_oids.iter().map(declare).collect::<Result<_>>()?;
        let prepared = Prepared::new(statements.pop());
        let activity = self.start_activity(prepared.text.clone());
        let result = activity.guard(self.add_prepared(name, prepared, declared, false, &activity)).await;
        activity.finish_quietly(result.as_ref().err());
        result
    }

    pub fn prepared(&self, name: &str) -> Result<Arc<Prepared>> {
        self.prepared.get(name).cloned().ok_or_else(|| match name {
            "" => error!(INVALID_SQL_STATEMENT_NAME, "unnamed prepared statement does not exist"),
            _ => error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist")
                .about(Subject::Routine, "FetchPreparedStatement"),
        })
    }

    pub fn close_prepared(&mut self, name: &str) {
        self.prepared.remove(name);
    }

    /// Each parameter is one row, in the Arrow form of its type in [`Prepared::parameter_types`].
    pub async fn execute(&mut self, prepared: &Arc<Prepared>, parameters: Vec<ArrayRef>) -> Result<Outcome> {
        let Some(statement) = &prepared.statement else { return Ok(Outcome::Empty) };
        let values = parameters.iter().map(|value| ScalarValue::try_from_array(value, 0)).collect::<Result<_, _>>()?;
        let mut activity = self.start_activity(prepared.text.clone());
        let result = match self.apply_settings_clause(statement, &mut activity) {
            Ok(()) => self.dispatch(prepared, statement, values, &activity).await,
            Err(error) => Err(error),
        };
        match result {
            Ok(Outcome::Rows(rows)) => Ok(Outcome::Rows(rows.owned_by(activity))),
            Ok(copy @ (Outcome::CopyIn(_) | Outcome::CopyOut(_))) => Ok(copy),
            done => done.inspect(|_| activity.finish()).inspect_err(|error| activity.fail(error)),
        }
    }

    fn start_activity(&self, text: Arc<str>) -> Arc<Activity> {
        Activity::start(&self.server, &self.handle, self.handle.current_settings(), text)
    }

    fn apply_settings_clause(&self, statement: &Statement, activity: &mut Arc<Activity>) -> Result<()> {
        if !statement.settings.is_empty() {
            let settings = activity.settings.clone().for_statement(&self.namespace.catalog, &statement.settings)?;
            activity.finish_quietly(None);
            *activity = Activity::start(&self.server, &self.handle, settings, activity.text.clone());
        }
        Ok(())
    }

    /// For a client that describes a cursor as a portal.
    pub fn cursor_columns(&self, name: &str) -> Option<Arc<[Column]>> {
        self.cursors.get(name).map(|cursor| cursor.columns.clone())
    }

    pub fn close_cursor(&mut self, name: &str) {
        self.cursors.remove(name);
    }

    /// Call it after each error that the client is sent. It rolls back an implicit transaction, or fails a block.
    pub fn fail(&mut self) {
        self.transactions.fail();
        if self.status() == TransactionStatus::Idle {
            self.close_cursors_of_transaction(false);
        }
    }

    /// Commits the implicit transaction, if there is one.
    pub async fn sync(&mut self) -> Result<()> {
        if self.status() != TransactionStatus::Idle {
            return Ok(());
        }
        let result = match self.before_commit().await {
            Ok(()) => self.transactions.commit().await,
            failed => failed.inspect_err(|_| self.transactions.fail()),
        };
        self.close_cursors_of_transaction(result.is_ok());
        result
    }

    /// Carries out the ON COMMIT clauses of temporary tables.
    async fn before_commit(&mut self) -> Result<()> {
        if self.handle.has_temporary_schema.load(Relaxed) && self.transactions.is_open() {
            let activity = self.start_activity("COMMIT".into());
            activity.finish_quietly(None);
            Box::pin(ddl::before_commit(&mut self.context(&activity).await?)).await?;
        }
        Ok(())
    }

    pub fn status(&self) -> TransactionStatus {
        self.transactions.status()
    }

    /// Tells the catalogs where the client has reached the server, and whether with TLS.
    pub fn note_connection(&self, server_address: std::net::SocketAddr, is_encrypted: bool) {
        let mut monitor = self.handle.monitor.lock();
        (monitor.server_address, monitor.is_encrypted) = (Some(server_address), is_encrypted);
    }

    /// Tells `pg_stat_activity` that the session waits for its client.
    pub fn note_waiting(&self) {
        self.handle.monitor.lock().note_waiting(self.status());
    }

    /// It changes whenever a transaction ends, and takes its portals with it.
    pub fn transaction_number(&self) -> u64 {
        self.transactions.number()
    }

    /// The ParameterStatus messages that are due: all of them at first, then those that have changed.
    pub fn take_changed_settings(&mut self) -> Vec<(&'static str, String)> {
        let settings = self.handle.current_settings();
        if self.reported_from.replace(settings.clone()).is_some_and(|last| Arc::ptr_eq(&last, &settings)) {
            return Vec::new();
        }
        let changed = DEFINITIONS.iter().filter(|definition| definition.is_reported).filter_map(|definition| {
            let value = settings.show(&self.namespace.catalog, &definition.name.to_ascii_lowercase())?;
            let last = self.reported.insert(definition.name, value.clone());
            (last.as_ref() != Some(&value)).then_some((definition.name, value))
        });
        changed.collect()
    }

    /// How values are read and written as text.
    pub fn format(&self) -> Arc<Format> {
        Arc::new(Format {
            names: Some(pg_catalog::viewpoint(
                &self.server,
                &self.handle,
                &self.namespace,
                self.server.store.version(),
            )),
            ..Format::clone(&self.handle.current_settings().format)
        })
    }

    /// How long the client may stay silent from now, and the error that then ends the connection.
    pub fn idle_limit(&self) -> Option<(Duration, Error)> {
        let settings = self.handle.current_settings();
        Some(match self.status() {
            TransactionStatus::Idle => (
                settings.idle_timeout?,
                error!(IDLE_SESSION_TIMEOUT, "terminating connection due to idle-session timeout"),
            ),
            _ => (
                settings.idle_in_transaction_timeout?,
                error!(
                    IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                    "terminating connection due to idle-in-transaction timeout"
                ),
            ),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.handle.terminate();
        self.server.sessions.remove(&self.handle.process_id());
        if self.handle.has_temporary_schema.swap(false, Relaxed) {
            let session = Self::new(&self.server, self.handle.clone(), self.namespace.clone());
            self.server.runtime.spawn(session.drop_temporary_schema());
        }
    }
}

//! What a kernel may know about the statement that runs it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use drumlin_types::{Format, Result, bail};

use crate::AdvisoryRequest;

/// The state of one statement. The engine puts it among the extensions of DataFusion's `ConfigOptions`.
#[derive(Clone)]
pub struct QueryContext {
    pub format: Format,
    /// When the transaction began, in microseconds since 1970.
    pub transaction_time: i64,
    /// When the statement began, in microseconds since 1970.
    pub statement_time: i64,
    pub session_user: String,
    pub current_user: String,
    pub database: String,
    pub backend_pid: i32,
    pub hooks: Arc<dyn SessionHooks>,
}

/// The way from a kernel back to its session. The defaults describe an expression that runs outside of any session,
/// such as a sort key during a merge.
pub trait SessionHooks: Any + Send + Sync {
    /// A setting as `SHOW` prints it, or `None` if there is no such setting.
    fn setting(&self, _name: &str) -> Option<String> {
        None
    }

    /// Changes a setting, for the transaction only if `local`, and returns its new value.
    fn set_setting(&self, _name: &str, _value: Option<&str>, _local: bool) -> Result<String> {
        bail!(FEATURE_NOT_SUPPORTED, "settings cannot be changed here")
    }

    /// The schemas of the search path that exist, in order.
    fn search_path(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns whether the lock was taken or released.
    fn advisory_lock(&self, _request: AdvisoryRequest) -> Result<bool> {
        bail!(FEATURE_NOT_SUPPORTED, "advisory locks cannot be used here")
    }

    /// The sessions whose locks this one waits for.
    fn blocking_pids(&self, _pid: i32) -> Vec<i32> {
        Vec::new()
    }

    /// Advances a sequence `count` times and returns the values.
    fn next_values(&self, sequence: &str, _count: usize) -> Result<Vec<i64>> {
        bail!(UNDEFINED_TABLE, "relation \"{sequence}\" does not exist")
    }

    /// The value that this session last drew from the sequence, or from any sequence if none is named.
    fn current_value(&self, _sequence: Option<&str>) -> Result<i64> {
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "no sequence has been used in this session")
    }

    /// Moves a sequence. If `called`, the next value drawn is the one after `value`.
    fn set_value(&self, sequence: &str, _value: i64, _called: bool) -> Result<()> {
        bail!(UNDEFINED_TABLE, "relation \"{sequence}\" does not exist")
    }

    /// Fails once the statement is cancelled or has timed out. Kernels that wait or loop for long poll it.
    fn check_cancelled(&self) -> Result<()> {
        Ok(())
    }

    /// What the catalog functions of an upper crate need; they downcast it.
    fn catalog(&self) -> Option<&dyn Any> {
        None
    }
}

struct NoSession;

impl SessionHooks for NoSession {}

impl Default for QueryContext {
    fn default() -> Self {
        QueryContext {
            format: Format::default(),
            transaction_time: 0,
            statement_time: 0,
            session_user: String::new(),
            current_user: String::new(),
            database: String::new(),
            backend_pid: 0,
            hooks: Arc::new(NoSession),
        }
    }
}

impl fmt::Debug for QueryContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryContext").field("database", &self.database).finish_non_exhaustive()
    }
}

impl ConfigExtension for QueryContext {
    const PREFIX: &'static str = "drumlin";
}

impl ExtensionOptions for QueryContext {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, _value: &str) -> datafusion::common::Result<()> {
        datafusion::common::config_err!("{key} is not an option of the query context")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}

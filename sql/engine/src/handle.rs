//! The side of a session that other tasks reach, also while it runs a statement.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use drumlin_catalog::Oid;
use drumlin_types::{Error, error};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::activity::Activity;
use crate::advisory::AdvisoryLocks;
use crate::pg_catalog::Monitor;
use crate::settings::{SessionSettings, Settings};

/// Further notices are dropped until the client has taken these.
const WAITING_NOTICES_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
    /// Sent whatever `client_min_messages` says.
    Info,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Notice => "NOTICE",
            Self::Warning => "WARNING",
            Self::Info => "INFO",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub severity: Severity,
    pub report: Error,
}

/// What a session is told when the server ends it.
pub fn terminated() -> Error {
    error!(ADMIN_SHUTDOWN, "terminating connection due to administrator command")
}

pub struct SessionHandle {
    process_id: i32,
    secret: i32,
    pub(crate) database: Oid,
    /// The role that authenticated.
    pub(crate) login_role: Oid,
    pub(crate) client_address: Option<SocketAddr>,
    /// The name of the schema for its temporary tables, which exists from the first of them on.
    pub(crate) temporary_schema: String,
    pub(crate) has_temporary_schema: AtomicBool,
    pub(crate) settings: Mutex<SessionSettings>,
    pub(crate) advisory_locks: Mutex<AdvisoryLocks>,
    pub(crate) sequences: Mutex<DrawnValues>,
    pub(crate) monitor: Mutex<Monitor>,
    running: Mutex<Weak<Activity>>,
    notices: Mutex<Vec<Notice>>,
    has_notices: Notify,
    terminated: CancellationToken,
}

/// What a session has drawn from sequences.
#[derive(Default)]
pub(crate) struct DrawnValues {
    pub current: HashMap<Oid, i64>,
    pub last_sequence: Option<Oid>,
    /// A sequence has moved since the last commit.
    pub is_unlogged: bool,
}

impl SessionHandle {
    pub(crate) fn new(process_id: i32, database: Oid, settings: Settings, client_address: Option<SocketAddr>) -> Self {
        Self {
            process_id,
            secret: rand::random(),
            database,
            login_role: settings.session_user,
            client_address,
            temporary_schema: format!("pg_temp_{process_id}"),
            has_temporary_schema: AtomicBool::new(false),
            settings: Mutex::new(SessionSettings::new(settings)),
            advisory_locks: Mutex::default(),
            sequences: Mutex::default(),
            monitor: Mutex::new(Monitor::new()),
            running: Mutex::default(),
            notices: Mutex::default(),
            has_notices: Notify::new(),
            terminated: CancellationToken::new(),
        }
    }

    pub fn process_id(&self) -> i32 {
        self.process_id
    }

    /// What a cancel request must know.
    pub fn secret(&self) -> i32 {
        self.secret
    }

    pub fn cancel(&self) {
        if let Some(activity) = self.running() {
            activity.stop(error!(QUERY_CANCELED, "canceling statement due to user request"));
        }
    }

    pub(crate) fn terminate(&self) {
        self.terminated.cancel();
        if let Some(activity) = self.running() {
            activity.stop(terminated());
        }
    }

    /// Resolves when the server wants the connection closed.
    pub async fn terminated(&self) {
        self.terminated.cancelled().await;
    }

    pub fn is_terminated(&self) -> bool {
        self.terminated.is_cancelled()
    }

    /// Resolves, with the reason, when the running statement is cancelled or times out.
    pub async fn interrupted(&self) -> Error {
        let Some(activity) = self.running() else { return std::future::pending().await };
        let Err(reason) = activity.guard(std::future::pending::<Result<Infallible, Error>>()).await;
        activity.fail(&reason);
        reason
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.notices.lock())
    }

    /// Resolves when notices may be waiting.
    pub async fn notified(&self) {
        self.has_notices.notified().await;
    }

    pub(crate) fn notify(&self, severity: Severity, report: Error) {
        let is_wanted = severity >= self.current_settings().severity_min;
        let mut notices = self.notices.lock();
        if is_wanted && notices.len() < WAITING_NOTICES_MAX {
            notices.push(Notice { severity, report });
            self.has_notices.notify_one();
        }
    }

    pub(crate) fn current_settings(&self) -> Arc<Settings> {
        self.settings.lock().current().clone()
    }

    pub(crate) fn running(&self) -> Option<Arc<Activity>> {
        let activity = self.running.lock().upgrade();
        activity.filter(|activity| !activity.is_finished())
    }

    pub(crate) fn set_running(&self, activity: &Arc<Activity>) {
        self.monitor.lock().note_statement(activity);
        *self.running.lock() = Arc::downgrade(activity);
    }
}

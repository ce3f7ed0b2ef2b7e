//! A session's transaction: implicit or a block, with its savepoints and its snapshots.

use std::sync::Arc;

use drumlin_catalog::Catalog;
use drumlin_scan::store_error;
use drumlin_store::{Store, Transaction, Version};
use drumlin_syntax::{TransactionCommand, TransactionModes};
use drumlin_types::{Error, Result, bail, error};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::activity::now_micros;
use crate::handle::{SessionHandle, Severity, terminated};
use crate::settings::SettingsMark;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    /// Outside a block, though an implicit transaction may be open.
    Idle,
    InBlock,
    Failed,
}

/// A statement's hold on the store's transaction.
pub(crate) struct Snapshot {
    pub transaction: OwnedMutexGuard<Transaction>,
    /// Under REPEATABLE READ, the committed version that the transaction stays on.
    pub pinned: Option<Arc<Version>>,
    pub started_at: i64,
}

struct Savepoint {
    name: String,
    /// `None` until the store's transaction begins.
    changes: Option<drumlin_store::Savepoint>,
    settings: SettingsMark,
    advisory_locks: u64,
}

pub(crate) struct Transactions {
    store: Store,
    session: Arc<SessionHandle>,
    status: TransactionStatus,
    /// Begun by the first statement that needs it. The lock lets a task of the statement own it, and lets the next
    /// statement wait until that task is gone.
    open: Option<Arc<Mutex<Transaction>>>,
    pinned: Option<Arc<Version>>,
    started_at: Option<i64>,
    savepoints: Vec<Savepoint>,
    number: u64,
}

/// What a failed transaction block answers to a statement.
pub fn aborted() -> Error {
    error!(IN_FAILED_SQL_TRANSACTION, "current transaction is aborted, commands ignored until end of transaction block")
}

impl Transactions {
    pub fn new(store: Store, session: Arc<SessionHandle>) -> Self {
        let status = TransactionStatus::Idle;
        Self { store, session, status, open: None, pinned: None, started_at: None, savepoints: Vec::new(), number: 0 }
    }

    pub fn status(&self) -> TransactionStatus {
        self.status
    }

    /// Counts the transactions that have ended.
    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn savepoint_count(&self) -> usize {
        self.savepoints.len()
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn require_block(&self, statement: &str) -> Result<()> {
        if self.status == TransactionStatus::Idle {
            bail!(NO_ACTIVE_SQL_TRANSACTION, "{statement} can only be used in transaction blocks");
        }
        Ok(())
    }

    /// The transaction, on the version that a statement starting now must see.
    pub async fn snapshot(&mut self, statement_time: i64) -> Result<Snapshot> {
        let is_new = self.open.is_none();
        let open =
            self.open.get_or_insert_with(|| Arc::new(Mutex::new(self.store.begin_for(self.session.process_id()))));
        let mut transaction = open.clone().lock_owned().await;
        if is_new {
            self.savepoints.iter_mut().for_each(|savepoint| savepoint.changes = Some(transaction.savepoint()));
            let mut settings = self.session.settings.lock();
            settings.has_snapshot = true;
            self.pinned =
                settings.current().repeatable_read.then(|| transaction.view()).transpose().map_err(store_error)?;
        } else if self.pinned.is_none() {
            transaction.refresh();
        }
        Ok(Snapshot {
            transaction,
            pinned: self.pinned.clone(),
            started_at: *self.started_at.get_or_insert(statement_time),
        })
    }

    /// Runs a statement that controls the transaction, and gives its tag.
    pub async fn control(&mut self, command: &TransactionCommand, catalog: &Catalog) -> Result<&'static str> {
        let has_failed = self.status == TransactionStatus::Failed;
        match command {
            TransactionCommand::Commit { chain } => self.end_block(!has_failed, *chain, catalog).await,
            TransactionCommand::Rollback { chain } => self.end_block(false, *chain, catalog).await,
            TransactionCommand::RollbackTo(name) => self.roll_back_to(name).await.map(|()| "ROLLBACK"),
            _ if has_failed => Err(aborted()),
            TransactionCommand::Begin { modes, tag } => self.begin(modes, catalog).map(|()| *tag),
            TransactionCommand::Savepoint(name) => self.add_savepoint(name).await.map(|()| "SAVEPOINT"),
            TransactionCommand::Release(name) => {
                self.require_block("RELEASE SAVEPOINT")?;
                self.savepoints.truncate(self.find_savepoint(name)?);
                Ok("RELEASE")
            }
        }
    }

    fn begin(&mut self, modes: &TransactionModes, catalog: &Catalog) -> Result<()> {
        if self.status == TransactionStatus::InBlock {
            self.session.notify(
                Severity::Warning,
                error!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress"),
            );
        }
        self.set_modes(modes, catalog)?;
        self.status = TransactionStatus::InBlock;
        self.started_at.get_or_insert_with(now_micros);
        Ok(())
    }

    pub fn set_modes(&self, modes: &TransactionModes, catalog: &Catalog) -> Result<()> {
        modes.iter().try_for_each(|(name, value)| self.session.settings.lock().set(catalog, name, Some(value), true))
    }

    async fn end_block(&mut self, commit: bool, chain: bool, catalog: &Catalog) -> Result<&'static str> {
        let tag = if commit { "COMMIT" } else { "ROLLBACK" };
        if chain {
            self.require_block(&format!("{tag} AND CHAIN"))?;
        } else if self.status == TransactionStatus::Idle {
            self.session
                .notify(Severity::Warning, error!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress"));
        }
        let settings = self.session.current_settings();
        if commit {
            self.commit().await?
        } else {
            self.end(false)
        }
        if chain {
            let isolation = if settings.repeatable_read { "repeatable read" } else { "read committed" };
            let read_only = if settings.read_only { "on" } else { "off" };
            self.begin(&vec![("transaction_isolation", isolation), ("transaction_read_only", read_only)], catalog)?;
        }
        Ok(tag)
    }

    async fn add_savepoint(&mut self, name: &str) -> Result<()> {
        self.require_block("SAVEPOINT")?;
        let changes = match &self.open {
            Some(open) => Some(open.lock().await.savepoint()),
            None => None,
        };
        self.savepoints.push(Savepoint {
            name: name.to_owned(),
            changes,
            settings: self.session.settings.lock().mark(),
            advisory_locks: self.session.advisory_locks.lock().mark(),
        });
        Ok(())
    }

    fn find_savepoint(&self, name: &str) -> Result<usize> {
        let place = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        place.ok_or_else(|| error!(INVALID_SAVEPOINT_SPECIFICATION, "savepoint \"{name}\" does not exist"))
    }

    async fn roll_back_to(&mut self, name: &str) -> Result<()> {
        self.require_block("ROLLBACK TO SAVEPOINT")?;
        let place = self.find_savepoint(name)?;
        self.savepoints.truncate(place + 1);
        let savepoint = &self.savepoints[place];
        if let (Some(open), Some(changes)) = (&self.open, &savepoint.changes) {
            open.lock().await.rollback_to(changes);
        }
        self.session.settings.lock().roll_back_to(&savepoint.settings);
        self.session.advisory_locks.lock().release_transactional(savepoint.advisory_locks);
        self.status = TransactionStatus::InBlock;
        Ok(())
    }

    /// Rolls back an implicit transaction. A block fails, and lets go of what no savepoint can bring back.
    pub fn fail(&mut self) {
        if self.status == TransactionStatus::Idle {
            return self.end(false);
        }
        self.status = TransactionStatus::Failed;
        let kept_locks = self.savepoints.last().map_or(0, |savepoint| savepoint.advisory_locks);
        self.session.advisory_locks.lock().release_transactional(kept_locks);
        match (&self.open, self.savepoints.last().and_then(|savepoint| savepoint.changes.as_ref())) {
            (Some(open), Some(changes)) => open.try_lock().into_iter().for_each(|mut open| open.rollback_to(changes)),
            _ => self.open = None,
        }
    }

    pub async fn commit(&mut self) -> Result<()> {
        let result = match self.open.take() {
            Some(open) => self.commit_changes(open).await,
            None => Ok(()),
        };
        self.end(result.is_ok());
        result
    }

    async fn commit_changes(&mut self, open: Arc<Mutex<Transaction>>) -> Result<()> {
        self.pinned = None;
        self.savepoints.clear();
        let mut transaction = match Arc::try_unwrap(open) {
            Ok(open) => open.into_inner(),
            Err(open) => std::mem::replace(&mut *open.lock().await, self.store.begin()),
        };
        if std::mem::take(&mut self.session.sequences.lock().is_unlogged) {
            transaction.note_counter_moved();
        }
        if transaction.has_changes() {
            tokio::select! {
                biased;
                () = transaction.throttle() => {}
                () = self.session.terminated() => return Err(terminated()),
            }
        }
        transaction.commit().await.map_err(store_error)
    }

    fn end(&mut self, committed: bool) {
        (self.status, self.open, self.pinned, self.started_at) = (TransactionStatus::Idle, None, None, None);
        self.savepoints.clear();
        self.number += 1;
        self.session.advisory_locks.lock().release_transactional(0);
        self.session.monitor.lock().note_transaction_end();
        self.session.settings.lock().end_transaction(committed);
    }
}

impl Drop for Transactions {
    /// The session's handle can outlive its connection.
    fn drop(&mut self) {
        *self.session.advisory_locks.lock() = Default::default();
    }
}

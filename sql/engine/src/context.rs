//! A statement that may change things: its scope, and its hold on the transaction.

use std::sync::Arc;

use drumlin_catalog::{Oid, Relation, is_unchanged};
use drumlin_scan::store_error;
use drumlin_store::{Lock, LockMode, Transaction, Version};
use drumlin_types::{Error, Result, error};
use tokio::sync::OwnedMutexGuard;

use crate::namespace::Namespace;
use crate::scope::Scope;

/// It borrows nothing, so a task can own it.
pub(crate) struct StatementContext {
    pub transaction: OwnedMutexGuard<Transaction>,
    pub scope: Arc<Scope>,
    /// Under REPEATABLE READ, the committed version that the transaction stays on.
    pub pinned: Option<Arc<Version>>,
}

pub(crate) fn concurrent_change() -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent change")
}

impl StatementContext {
    /// Lets what is bound and planned from here on see this statement's own changes.
    pub fn look_again(&mut self) -> Result<()> {
        let version = self.transaction.view().map_err(store_error)?;
        if !Arc::ptr_eq(&version, &self.scope.version) {
            let scope = &self.scope;
            let catalog = scope.server.catalog(version.metadata(), Some(&scope.catalog))?;
            let namespace = Namespace::of(Some(&scope.namespace), catalog, &scope.session, &scope.settings);
            self.scope = Arc::new(Scope { version, namespace, ..Scope::clone(scope) });
        }
        Ok(())
    }

    /// Waits for a lock, then sees what its last holder committed, unless the snapshot is pinned.
    pub async fn lock(&mut self, lock: Lock, mode: LockMode) -> Result<()> {
        self.transaction.lock(lock, mode).await.map_err(store_error)?;
        if self.pinned.is_none() {
            self.transaction.refresh();
        }
        self.look_again()
    }

    /// Locks a table, or any other object. Writers share the lock, and whoever changes the definition takes it alone.
    pub async fn lock_object(&mut self, oid: Oid, mode: LockMode) -> Result<()> {
        self.lock(Lock::Table(oid), mode).await?;
        match &self.pinned {
            Some(pinned) if !is_unchanged(pinned.metadata(), self.scope.server.store.version().metadata(), oid) => {
                Err(concurrent_change())
            }
            _ => Ok(()),
        }
    }

    /// Locks what `find` finds. The name may have come to mean something else during the wait, so it looks twice.
    pub async fn lock_found(
        &mut self,
        mode: LockMode,
        find: impl Fn(&Scope) -> Result<Option<Arc<Relation>>>,
    ) -> Result<Option<Arc<Relation>>> {
        let mut locked = None;
        loop {
            match find(&self.scope)? {
                Some(relation) if locked != Some(relation.oid) => {
                    self.lock_object(relation.oid, mode).await?;
                    locked = Some(relation.oid);
                }
                found => return Ok(found),
            }
        }
    }

    pub async fn lock_relation(&mut self, name: &[String], mode: LockMode) -> Result<Arc<Relation>> {
        let relation = self.lock_found(mode, |scope| scope.find_relation(name)).await?;
        relation.ok_or_else(|| crate::namespace::undefined_table(name))
    }

    /// A statement that checks or rewrites all rows of a table must not miss any that a pinned snapshot hides.
    pub fn require_latest_rows(&self, table: Oid) -> Result<()> {
        let Some(pinned) = &self.pinned else { return Ok(()) };
        match (pinned.table(table), self.scope.server.store.version().table(table)) {
            (Some(seen), Some(latest)) if !Arc::ptr_eq(seen, latest) => Err(concurrent_change()),
            _ => Ok(()),
        }
    }
}

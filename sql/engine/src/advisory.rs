//! A session's advisory locks. Each may be taken several times, and must then be released as often.

use drumlin_functions::{AdvisoryLock, AdvisoryRequest};
use drumlin_scan::store_error;
use drumlin_store::{ClientLock, Error as StoreError, Lock, LockMode};
use drumlin_types::{Result, bail, error};
use futures::FutureExt;
use itertools::Itertools;
use tokio::runtime::Handle;

use crate::handle::Severity;
use crate::scope::Scope;

const LOCKS_PER_SESSION_MAX: usize = 10_000;

#[derive(Default)]
pub(crate) struct AdvisoryLocks {
    /// Each with the number of its request.
    held: Vec<(AdvisoryLock, ClientLock, u64)>,
    requests: u64,
}

impl AdvisoryLocks {
    /// Each once, however often it was taken.
    pub fn held(&self) -> Vec<AdvisoryLock> {
        self.held.iter().map(|(lock, ..)| *lock).unique_by(|lock| (lock.key, lock.is_pair, lock.is_shared)).collect()
    }

    /// For [`Self::release_transactional`], to spare the locks that are held now.
    pub fn mark(&self) -> u64 {
        self.requests
    }

    pub fn release_transactional(&mut self, mark: u64) {
        self.held.retain(|(lock, _, number)| !lock.is_transactional || *number <= mark);
    }

    pub fn release_lasting(&mut self) {
        self.held.retain(|(lock, ..)| lock.is_transactional);
    }
}

impl Scope {
    pub fn request_advisory_lock(&self, request: AdvisoryRequest) -> Result<bool> {
        match request {
            AdvisoryRequest::Wait(lock) => self.take_advisory_lock(lock, true),
            AdvisoryRequest::Try(lock) => self.take_advisory_lock(lock, false),
            AdvisoryRequest::Release(lock) => {
                let held = &mut self.session.advisory_locks.lock().held;
                let released = held.iter().position(|(other, ..)| *other == lock).map(|place| held.swap_remove(place));
                if released.is_none() {
                    let kind = if lock.is_shared { "ShareLock" } else { "ExclusiveLock" };
                    self.session.notify(Severity::Warning, error!(WARNING, "you don't own a lock of type {kind}"));
                }
                Ok(released.is_some())
            }
            AdvisoryRequest::ReleaseAll => {
                self.session.advisory_locks.lock().release_lasting();
                Ok(true)
            }
        }
    }

    fn take_advisory_lock(&self, lock: AdvisoryLock, waits: bool) -> Result<bool> {
        if self.session.advisory_locks.lock().held.len() >= LOCKS_PER_SESSION_MAX {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a session can hold at most {LOCKS_PER_SESSION_MAX} advisory locks");
        }
        let name = Lock::Advisory { space: self.database, key: lock.key, is_pair: lock.is_pair };
        let mode = if lock.is_shared { LockMode::Shared } else { LockMode::Exclusive };
        let taking = self.server.store.lock_for(self.session.process_id(), name, mode, self.settings.lock_timeout);
        let taken = if waits {
            // A function cannot yield, so the thread hands its other tasks on while it waits.
            let taking = self.activity.guard(async { taking.await.map_err(store_error) });
            tokio::task::block_in_place(|| Handle::current().block_on(taking))?
        } else {
            match taking.now_or_never() {
                None | Some(Err(StoreError::Deadlock)) => return Ok(false),
                Some(taken) => taken.map_err(store_error)?,
            }
        };
        let mut locks = self.session.advisory_locks.lock();
        // A statement that was stopped may outlast the transaction that would have released the lock.
        self.activity.check()?;
        locks.requests += 1;
        let number = locks.requests;
        locks.held.push((lock, taken, number));
        Ok(true)
    }
}

//! A thread that turns a run of rows into parts, and takes the rows as they come.

use std::sync::{Arc, mpsc};

use drumlin_part::{Reservation, Rows};
use drumlin_scan::store_error;
use drumlin_store::{Loader, NewParts};
use drumlin_types::Result;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::scope::Scope;

/// What a part writer holds at most, so that a run leaves no small part over.
const RUN_ROWS_MAX: usize = 1 << 20;

/// A thread that falls this far behind gets no more rows, so that another can start beside it.
const BACKLOG_BYTES_MAX: usize = 64 << 20;

/// Dropping it ends the run.
pub(super) struct Feed {
    sender: mpsc::Sender<(Rows, usize)>,
    /// For the rows that wait. The part writer accounts for those that it has taken.
    backlog: Arc<Mutex<Reservation>>,
    pub room: usize,
    pub is_short_of_memory: bool,
}

impl Feed {
    pub fn start(scope: &Scope, mut loader: Loader) -> (Self, JoinHandle<Result<NewParts>>) {
        let (sender, receiver) = mpsc::channel::<(Rows, usize)>();
        let backlog = Arc::new(Mutex::new(Reservation::new(scope.activity.memory())));
        let feed = Self { sender, backlog: backlog.clone(), room: RUN_ROWS_MAX, is_short_of_memory: false };
        let write = move || {
            for (rows, reserved_bytes) in receiver {
                let mut backlog = backlog.lock();
                let left = backlog.bytes() - reserved_bytes;
                backlog.resize(left)?;
                drop(backlog);
                loader.write(rows)?;
            }
            loader.finish()
        };
        (feed, scope.server.runtime.spawn_blocking(move || write().map_err(store_error)))
    }

    /// Returns whether the run can take more. If not, its thread may also have failed.
    pub fn send(&mut self, rows: Rows) -> bool {
        let (mut backlog, bytes) = (self.backlog.lock(), rows.bytes());
        let waiting_bytes = backlog.bytes() + bytes;
        self.is_short_of_memory = backlog.resize(waiting_bytes).is_err();
        self.room -= rows.len();
        let is_sent = self.sender.send((rows, if self.is_short_of_memory { 0 } else { bytes })).is_ok();
        is_sent && !self.is_short_of_memory && self.room > 0 && waiting_bytes < BACKLOG_BYTES_MAX
    }
}

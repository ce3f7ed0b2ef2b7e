//! Cursors. Each is a running query that holds its snapshot, so WITH HOLD copies nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use drumlin_part::Reservation;
use drumlin_scan::part_error;
use drumlin_syntax::{FetchDirection, Statement};
use drumlin_types::{Result, bail, error};
use futures::{StreamExt, stream};
use tokio::sync::Mutex;

use super::Session;
use crate::Column;
use crate::activity::Activity;
use crate::outcome::{Outcome, Rows};
use crate::pg_catalog::Listed;
use crate::plan::{Body, Parameters, Plan};

/// PostgreSQL lets most cursors go back without SCROLL. Ours can while their rows take no more than this.
const UNASKED_BYTES_MAX: usize = 4 << 20;

pub(super) struct Cursor {
    pub columns: Arc<[Column]>,
    lifetime: Lifetime,
    /// How many of the transaction's savepoints came before it.
    savepoints: usize,
    reader: Arc<Mutex<Reader>>,
    _listed: Arc<Listed>,
}

#[derive(Clone, Copy, PartialEq)]
enum Lifetime {
    Transaction,
    /// WITH HOLD, in the transaction that declared it.
    HeldIfCommitted,
    Held,
}

/// Rows count from 1. Position 0 is before the first, and the one after the last row is the end.
struct Reader {
    rows: Rows,
    /// `None` until a cursor that was declared neither way has read more than it keeps.
    scroll: Option<bool>,
    position: i64,
    /// Each with the number of its first row. If it cannot scroll, only the last batch stays.
    batches: VecDeque<(i64, RecordBatch)>,
    loaded: i64,
    is_exhausted: bool,
    memory: Reservation,
}

/// What is left of one FETCH: so many rows forward, or backward if negative.
struct Fetch {
    reader: Arc<Mutex<Reader>>,
    count: i64,
}

impl Session {
    pub(super) fn cursor(&self, name: &str) -> Result<&Cursor> {
        self.cursors.get(name).ok_or_else(|| error!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist"))
    }

    pub(super) async fn declare(
        &mut self,
        name: &str,
        scroll: Option<bool>,
        hold: bool,
        query: &Statement,
        parameters: Parameters,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        if self.cursors.contains_key(name) {
            bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        // The query outlives DECLARE, and so is an activity of its own.
        let settings = activity.settings.clone().for_statement(&self.namespace.catalog, &query.settings)?;
        let running = Activity::start(&self.server, &self.handle, settings, activity.text.clone());
        activity.finish_quietly(None);
        let scope = self.context(&running).await?.scope;
        let plan = Plan::bind(&scope, &query.command, &query.source, parameters.types)
            .inspect_err(|error| running.fail(error))?;
        let Body::Query(query) = plan.body else { bail!(FEATURE_NOT_SUPPORTED, "a cursor needs a query") };
        let memory = Reservation::new(running.memory());
        let rows = query.run(&scope, parameters.values).owned_by(running);
        let reader =
            Reader { rows, scroll, position: 0, batches: VecDeque::new(), loaded: 0, is_exhausted: false, memory };
        let lifetime = if hold { Lifetime::HeldIfCommitted } else { Lifetime::Transaction };
        let (savepoints, reader) = (self.transactions.savepoint_count(), Arc::new(Mutex::new(reader)));
        let details = Listed::Cursor { is_holdable: hold, is_scrollable: scroll != Some(false) };
        let _listed = self.handle.monitor.lock().add(name, &activity.text, details);
        self.cursors.insert(name.to_owned(), Cursor { columns: query.columns, lifetime, savepoints, reader, _listed });
        Ok(())
    }

    pub(super) async fn fetch(&mut self, name: &str, direction: FetchDirection, only_move: bool) -> Result<Outcome> {
        let cursor = self.cursor(name)?;
        let count = cursor.reader.lock().await.aim(direction).await?;
        let batches = stream::try_unfold(Fetch { reader: cursor.reader.clone(), count }, |mut fetch| async move {
            let batch = fetch.reader.lock().await.step(&mut fetch.count).await?;
            Ok(batch.map(|batch| (batch, fetch)))
        });
        let mut rows = Rows::new(cursor.columns.clone(), batches.boxed()).counted_as("FETCH");
        if !only_move {
            return Ok(Outcome::Rows(rows));
        }
        let mut moved = 0;
        while let Some(batch) = rows.next().await? {
            moved += batch.num_rows();
        }
        Ok(Outcome::Command(format!("MOVE {moved}")))
    }

    /// A rollback to a savepoint closes the cursors that were declared after it.
    pub(super) fn follow_savepoints(&mut self, has_rolled_back: bool) {
        let count = self.transactions.savepoint_count();
        self.cursors.retain(|_, cursor| {
            cursor.savepoints = cursor.savepoints.min(count);
            !has_rolled_back || cursor.savepoints < count
        });
    }

    pub(super) fn close_cursors_of_transaction(&mut self, committed: bool) {
        self.cursors.retain(|_, cursor| {
            if committed && cursor.lifetime == Lifetime::HeldIfCommitted {
                (cursor.lifetime, cursor.savepoints) = (Lifetime::Held, 0);
            }
            cursor.lifetime == Lifetime::Held
        });
    }
}

impl Reader {
    /// Reads on until row `number` is there, or the query has ended.
    async fn load(&mut self, number: i64) -> Result<()> {
        while self.loaded < number && !self.is_exhausted {
            let Some(batch) = self.rows.next_unguarded().await? else {
                self.is_exhausted = true;
                break;
            };
            let bytes = self.memory.bytes() + batch.get_array_memory_size();
            if self.scroll.is_none() && bytes > UNASKED_BYTES_MAX {
                self.scroll = Some(false);
            }
            let keeps_rows = self.scroll != Some(false);
            self.memory.resize(if keeps_rows { bytes } else { 0 }).map_err(part_error)?;
            if !keeps_rows {
                self.batches.clear();
            }
            let first = self.loaded + 1;
            self.loaded += batch.num_rows() as i64;
            self.batches.push_back((first, batch));
        }
        Ok(())
    }

    /// Moves to where `direction` starts, and gives the rows to go from there.
    async fn aim(&mut self, direction: FetchDirection) -> Result<i64> {
        let target = match direction {
            FetchDirection::Count(0) => self.position,
            FetchDirection::Count(count) => return self.require_scroll(count < 0).map(|()| count),
            FetchDirection::Relative(offset) => self.position.saturating_add(offset),
            FetchDirection::Absolute(number @ 0..) => number,
            FetchDirection::Absolute(from_end) => {
                self.load(i64::MAX).await?;
                self.require_scroll(true)?;
                self.loaded + 1 + from_end
            }
        };
        self.require_scroll(target <= self.position && self.position > 0)?;
        self.load(target).await?;
        self.position = target.saturating_sub(1).clamp(0, self.loaded);
        Ok((target > 0).into())
    }

    fn require_scroll(&self, goes_back: bool) -> Result<()> {
        if goes_back && self.scroll == Some(false) {
            let error = error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward");
            return Err(error.with_hint("Declare it with SCROLL option to enable backward scan."));
        }
        Ok(())
    }

    /// The next run of up to `count` rows, which it takes off `count`.
    async fn step(&mut self, count: &mut i64) -> Result<Option<RecordBatch>> {
        if *count == 0 {
            return Ok(None);
        }
        let next = self.position + count.signum();
        self.load(next).await?;
        let holder = self.batches.partition_point(|(first, _)| *first <= next).checked_sub(1);
        let Some((first, batch)) = holder.and_then(|holder| self.batches.get(holder)).filter(|_| next <= self.loaded)
        else {
            self.position = next.clamp(0, self.loaded + 1);
            return Ok(None);
        };
        let offset = (next - first) as usize;
        let wanted = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        let rows = match *count > 0 {
            true => batch.slice(offset, wanted.min(batch.num_rows() - offset)),
            false => take_record_batch(batch, &UInt32Array::from_iter_values((0..=offset as u32).rev().take(wanted)))?,
        };
        let moved = rows.num_rows() as i64 * count.signum();
        (self.position, *count) = (self.position + moved, *count - moved);
        Ok(Some(rows))
    }
}

//! Background work: flushing buffers, merging parts and cutting the log.
//!
//! Two threads share it. The quick lane flushes and does small merges at once, so that the number of pieces stays low
//! while a large merge runs. The slow lane does the large merges, and gives way to queries and loads.

mod jobs;
mod policy;
mod rewrite;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drumlin_part::{Cancel, TableLayout};
use foldhash::HashMap;

pub(crate) use self::jobs::Jobs;
pub use self::jobs::{Foreground, MergeInfo};
use self::policy::Urgency;
pub(crate) use self::policy::write_delay;
use crate::commit::Draft;
use crate::store::Shared;
use crate::{Error, Result, SourceId, TableData, TableId, TableSnapshots, Version};

/// How often the threads look for work that only the passing of time makes due.
const TICK: Duration = Duration::from_millis(500);

/// How long a table is left alone after its flush or merge failed, as it does on a full disk.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// OPTIMIZE FINAL also empties a log that is longer than this.
const OPTIMIZED_LOG_BYTES_MAX: u64 = 64 << 10;

/// Gives background work the layout of a table, as the metadata of `version` defines it.
pub trait Layouts: Send + Sync {
    fn layout(&self, version: &Version, table: TableId) -> Option<Arc<TableLayout>>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Quick,
    Slow,
}

/// What a lane remembers of a table.
struct Watch {
    newest_part: Option<SourceId>,
    changed_at: Instant,
    failed_at: Option<Instant>,
}

pub(crate) fn run(shared: &Arc<Shared>, lane: Lane) {
    let mut watches: HashMap<TableId, Watch> = HashMap::default();
    let mut wakes_seen = 0;
    let mut has_worked = true;
    while shared.jobs.wait(&mut wakes_seen, if has_worked { Duration::ZERO } else { TICK }) {
        let tables: Vec<_> = shared.version().tables().map(|(id, _)| id).collect();
        has_worked = false;
        let mut earlier = std::mem::take(&mut watches);
        for table in tables {
            let fresh = || Watch { newest_part: None, changed_at: Instant::now(), failed_at: None };
            let watch = watches.entry(table).or_insert(earlier.remove(&table).unwrap_or_else(fresh));
            if watch.failed_at.is_some_and(|failed_at| failed_at.elapsed() < RETRY_DELAY) {
                continue;
            }
            let outcome = catch_unwind(AssertUnwindSafe(|| tend(shared, lane, table, watch)));
            match outcome.unwrap_or_else(|_| Err(Error::internal("a merge panicked"))) {
                Ok(worked) => has_worked |= worked,
                Err(Error::Part(drumlin_part::Error::Canceled) | Error::Closed | Error::NoSuchTable(_)) => {}
                Err(error) => {
                    tracing::warn!(table, %error, "a background merge failed, and will be tried again");
                    watch.failed_at = Some(Instant::now());
                }
            }
        }
        if lane == Lane::Quick
            && let Err(error) = cut_log(shared)
        {
            tracing::warn!(%error, "could not write a checkpoint");
        }
    }
}

fn cut_log(shared: &Shared) -> Result<()> {
    shared.with_journal(|journal| {
        journal.keep_reserve();
        if journal.log_bytes() > shared.options.log_bytes_max { shared.checkpoint(journal) } else { Ok(()) }
    })
}

fn layout(shared: &Shared, version: &Version, table: TableId) -> Result<Arc<TableLayout>> {
    shared.jobs.layouts().and_then(|layouts| layouts.layout(version, table)).ok_or(Error::NoSuchTable(table))
}

/// Does the table's next job for this lane, and returns whether there was one.
fn tend(shared: &Arc<Shared>, lane: Lane, table: TableId, watch: &mut Watch) -> Result<bool> {
    let has_flushed = lane == Lane::Quick && tend_buffers(shared, table)?;
    Ok(tend_parts(shared, lane, table, watch)? || has_flushed)
}

fn tend_buffers(shared: &Arc<Shared>, table: TableId) -> Result<bool> {
    let due = shared.version().table(table).and_then(|data| {
        data.buffers.iter().find(|buffer| policy::is_due(&shared.options, buffer)).map(|buffer| buffer.id)
    });
    let Some((id, job)) = due.and_then(|id| Some((id, shared.jobs.claim_buffer(table, id)?))) else { return Ok(false) };
    rewrite::flush(shared, table, id, &job.cancel()).map(|()| true)
}

fn tend_parts(shared: &Arc<Shared>, lane: Lane, table: TableId, watch: &mut Watch) -> Result<bool> {
    let version = shared.version();
    let Some(data) = version.table(table).filter(|data| !data.parts.is_empty()) else { return Ok(false) };
    let newest_part = data.parts.iter().map(|part| part.id).max();
    if std::mem::replace(&mut watch.newest_part, newest_part) != newest_part {
        watch.changed_at = Instant::now();
    }
    let layout = layout(shared, &version, table)?;
    let urgency = Urgency::after(watch.changed_at.elapsed());
    let inputs = policy::choose(data, &layout, urgency, Some(lane), &shared.jobs.claimed(table));
    let is_behind = policy::is_behind(data);
    drop(version);
    let Some(job) = inputs.as_ref().and_then(|inputs| shared.jobs.claim_parts(table, inputs)) else { return Ok(false) };
    let cancel = if lane == Lane::Slow && !is_behind { job.cancel_and_give_way() } else { job.cancel() };
    rewrite::merge(shared, table, &layout, inputs.unwrap_or_default(), &cancel)?;
    Ok(true)
}

pub(crate) fn optimize(shared: &Arc<Shared>, table: TableId, fully: bool, cancel: &Cancel) -> Result<()> {
    // A table that its transaction has not committed yet has nothing to merge.
    if shared.version().table(table).is_none() {
        return Ok(());
    }
    let job = shared.jobs.claim_table(table, cancel)?;
    let cancel = &job.cancel_or(cancel.clone());
    let snapshot = || -> Result<(Arc<TableData>, Arc<TableLayout>)> {
        let version = shared.version();
        Ok((version.table_data(table)?, layout(shared, &version, table)?))
    };
    let buffers: Vec<_> = snapshot()?.0.buffers.iter().map(|buffer| buffer.id).collect();
    for id in buffers {
        let _claim = shared.jobs.wait_for_buffer(table, id, cancel)?;
        rewrite::flush(shared, table, id, cancel)?;
    }
    let (data, layout) = snapshot()?;
    let merges = match fully {
        true => policy::choose_all(&data, &layout),
        false => policy::choose(&data, &layout, Urgency::Settled, None, &[]).into_iter().collect(),
    };
    drop(data);
    for inputs in merges {
        job.describe(&inputs);
        rewrite::merge(shared, table, &layout, inputs, cancel)?;
    }
    shared.with_journal(|journal| {
        if fully && journal.log_bytes() > OPTIMIZED_LOG_BYTES_MAX {
            // The previous checkpoint and its log are always kept, so it takes two to be rid of this log.
            shared.checkpoint(journal)?;
            shared.publish(journal, Draft::new(&shared.version()), || {})?;
            shared.checkpoint(journal)?;
        }
        Ok(())
    })
}

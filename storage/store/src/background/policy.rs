//! When to flush, what to merge, and how much to slow writers down.
//!
//! A merge takes neighbouring parts of one partition, none of which is much larger than the rest together, so that a
//! row is rewritten a logarithmic number of times. Among such runs it takes the cheapest per part removed.

use std::collections::BTreeMap;
use std::time::Duration;

use drumlin_part::TableLayout;

use super::Lane;
use crate::state::buffer::Buffer;
use crate::state::table::deleted_count;
use crate::{Options, SourceId, StoredPart, TableData};

/// A buffer that is not full is flushed when inserts pause and it is worth a part, or else when it is old.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSED_ROWS_MIN: u32 = 1024;
const BUFFER_AGE_MAX: Duration = Duration::from_secs(60);

const MERGE_PARTS_MAX: usize = 32;
const BACKGROUND_MERGE_ROWS_MAX: u64 = 1 << 28;
const QUICK_MERGE_ROWS_MAX: u64 = 1 << 19;

/// What a part costs a merge beyond its rows. It makes all tiny parts count as alike.
const PART_OVERHEAD_ROWS: u64 = 4096;

/// A table that has had no new part for this long is merged further.
const SETTLING_TIME: Duration = Duration::from_secs(10);

/// A part is rewritten on its own once this share of its rows is deleted.
const DELETED_SHARE_MAX: f64 = 0.3;

/// Past these, each commit waits a little longer per excess part or buffer.
const PARTS_PER_PARTITION_MAX: usize = 150;
const FULL_BUFFERS_MAX: usize = 4;
const DELAY_PER_PART: Duration = Duration::from_millis(5);
const DELAY_PER_BUFFER: Duration = Duration::from_millis(20);
const DELAY_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// More parts are probably on their way, so wide merges are worth waiting for.
    Growing,
    Settled,
}

impl Urgency {
    pub fn after(quiet: Duration) -> Self {
        if quiet < SETTLING_TIME { Self::Growing } else { Self::Settled }
    }

    /// How many times the size of its largest input a merge must make.
    fn growth_min(self) -> f64 {
        match self {
            Self::Growing => 3.5,
            Self::Settled => 1.5,
        }
    }
}

pub(super) fn is_due(options: &Options, buffer: &Buffer) -> bool {
    buffer.is_sealed()
        || options.is_full(buffer)
        || (buffer.len() >= PAUSED_ROWS_MIN && buffer.grew_at.elapsed() >= PAUSE)
        || buffer.created_at.elapsed() >= BUFFER_AGE_MAX
}

fn partitions(table: &TableData) -> impl Iterator<Item = Vec<&StoredPart>> {
    let mut partitions: BTreeMap<&[u8], Vec<_>> = BTreeMap::new();
    for stored in table.parts() {
        partitions.entry(stored.part.partition()).or_default().push(stored);
    }
    partitions.into_values()
}

/// The best next merge that suits `lane` and takes none of the `claimed` parts.
pub(super) fn choose(
    table: &TableData,
    layout: &TableLayout,
    urgency: Urgency,
    lane: Option<Lane>,
    claimed: &[SourceId],
) -> Option<Vec<StoredPart>> {
    let suits_lane = |rows| lane.is_none_or(|lane| (rows <= QUICK_MERGE_ROWS_MAX) == (lane == Lane::Quick));
    let mut best: Option<(u64, Vec<&StoredPart>)> = None;
    for parts in partitions(table) {
        let urgency = if parts.len() > MERGE_PARTS_MAX { Urgency::Settled } else { urgency };
        for start in 0..parts.len() {
            let (mut total, mut largest) = (0, 0);
            let free = parts[start..].iter().take(MERGE_PARTS_MAX).take_while(|part| !claimed.contains(&part.id));
            for (removed, part) in free.enumerate() {
                let rows = part.live_rows() + PART_OVERHEAD_ROWS;
                (total, largest) = (total + rows, largest.max(rows));
                let is_worthwhile = match removed {
                    0 => is_mostly_waste(part) || !part.part.is_current(layout),
                    _ => total <= BACKGROUND_MERGE_ROWS_MAX && total as f64 >= largest as f64 * urgency.growth_min(),
                };
                let cost = total / removed.max(1) as u64;
                if is_worthwhile && suits_lane(total) && best.as_ref().is_none_or(|(lowest, _)| cost < *lowest) {
                    best = Some((cost, parts[start..=start + removed].to_vec()));
                }
            }
        }
    }
    best.map(|(_, parts)| parts.into_iter().cloned().collect())
}

fn is_mostly_waste(stored: &StoredPart) -> bool {
    deleted_count(&stored.deleted) as f64 > f64::from(stored.part.rows()) * DELETED_SHARE_MAX
}

/// The merges of OPTIMIZE FINAL: one per partition, unless that has more rows than a part can hold.
pub(super) fn choose_all(table: &TableData, layout: &TableLayout) -> Vec<Vec<StoredPart>> {
    let mut merges: Vec<Vec<StoredPart>> = vec![];
    for parts in partitions(table) {
        let mut room = 0;
        for part in parts {
            match merges.last_mut() {
                Some(inputs) if part.live_rows() <= room => inputs.push(part.clone()),
                _ => {
                    merges.push(vec![part.clone()]);
                    room = drumlin_part::PART_ROWS_MAX;
                }
            }
            room -= part.live_rows();
        }
    }
    let is_final = |stored: &StoredPart| {
        let has_dropped_column = stored.part.column_bytes().iter().any(|(id, _)| layout.data_type(*id).is_err());
        stored.deleted.is_none() && stored.part.is_current(layout) && !has_dropped_column
    };
    merges.retain(|inputs| !matches!(inputs.as_slice(), [only] if is_final(only)));
    merges
}

fn most_parts_in_a_partition(table: &TableData) -> usize {
    partitions(table).map(|parts| parts.len()).max().unwrap_or(0)
}

/// Whether merges must stop giving way, before writers have to be slowed down.
pub(super) fn is_behind(table: &TableData) -> bool {
    most_parts_in_a_partition(table) > PARTS_PER_PARTITION_MAX / 2
}

/// How long a commit that adds `new` to `table` waits first.
pub(crate) fn write_delay(options: &Options, table: &TableData, new: &TableData) -> Duration {
    let mut delay = Duration::ZERO;
    if !new.parts.is_empty() {
        delay += DELAY_PER_PART * most_parts_in_a_partition(table).saturating_sub(PARTS_PER_PARTITION_MAX) as u32;
    }
    if !new.buffers.is_empty() {
        let full_buffers = table.buffered_bytes() / options.buffer_bytes_max;
        delay += DELAY_PER_BUFFER * full_buffers.saturating_sub(FULL_BUFFERS_MAX) as u32;
    }
    delay.min(DELAY_MAX)
}

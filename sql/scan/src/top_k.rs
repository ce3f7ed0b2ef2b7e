//! The scan under `ORDER BY ... LIMIT`. It reads the first sort key alone, best granules first, and
//! fetches the other columns only for rows that can still win. The sort above puts those in order.

use std::cmp::Ordering::{Greater, Less};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, make_comparator, new_null_array};
use arrow::compute::{SortOptions, concat, interleave, sort_limit, sort_to_indices};
use datafusion::physical_expr::PhysicalExprRef;
use drumlin_part::{Bounds, MonotonicMap, Selection, Side};
use parking_lot::Mutex;

use crate::error::Result;
use crate::exec::{Step, Worker};
use crate::operand::Operand;
use crate::order::Order;
use crate::rows::Batches;
use crate::vector::{compact, pick};
use crate::work::{Cursor, Place, Work};

/// Beyond this, keeping the best keys sorted costs more than it saves.
pub(crate) const TOP_K_MAX: usize = 50_000;

/// Ties on the first key can make any number of candidates. They are fetched once they take this much.
const CANDIDATE_BYTES_MAX: usize = 4 << 20;

#[derive(Debug, Clone)]
pub(crate) struct TopK {
    pub key: PhysicalExprRef,
    pub options: SortOptions,
    pub count: usize,
}

/// What the threads of one run share.
#[derive(Default)]
pub(crate) struct Contest {
    ranking: OnceLock<Result<Ranking>>,
    next_place: AtomicUsize,
    /// The best keys so far, in order.
    leaders: Mutex<Option<ArrayRef>>,
}

/// The order in which granules are read: those whose bounds say nothing, then the most promising.
#[derive(Default)]
struct Ranking {
    places: Vec<Place>,
    /// For the last of `places`: a key that no row of the granule beats.
    promises: Option<ArrayRef>,
}

struct Candidates {
    place: Place,
    rows: Vec<u32>,
    keys: ArrayRef,
}

pub(crate) struct TopKWorker {
    top: TopK,
    contest: Arc<Contest>,
    key: Operand,
    candidates: Vec<Candidates>,
    candidate_bytes: usize,
    /// The rows that could still win when fetching started.
    to_fetch: Vec<(Place, Vec<u32>)>,
    fetched_unit: Option<usize>,
    batches: Batches,
}

impl TopKWorker {
    pub fn new(top: TopK, contest: Arc<Contest>, work: &Work, batches: Batches) -> Result<Self> {
        let key = Operand::new(&top.key, &work.scan)?;
        Ok(Self {
            top,
            contest,
            key,
            candidates: Vec::new(),
            candidate_bytes: 0,
            to_fetch: Vec::new(),
            fetched_unit: None,
            batches,
        })
    }

    /// The key that a row must at least equal, once there are enough leaders.
    fn threshold(&self) -> Option<ArrayRef> {
        let leaders = self.contest.leaders.lock();
        leaders.as_ref().filter(|keys| keys.len() == self.top.count).map(|keys| keys.slice(keys.len() - 1, 1))
    }

    /// The positions of the keys that can still win.
    fn contenders(&self, keys: &ArrayRef) -> Result<Vec<u32>> {
        let positions = 0..keys.len() as u32;
        let Some(threshold) = self.threshold() else { return Ok(positions.collect()) };
        let compare = make_comparator(keys, &threshold, self.top.options)?;
        Ok(positions.filter(|&position| compare(position as usize, 0) != Greater).collect())
    }

    fn next_place(&self, work: &Work) -> Result<Option<Place>> {
        let ranking = self.contest.ranking.get_or_init(|| rank(&self.top, work)).as_ref().map_err(Clone::clone)?;
        let position = self.contest.next_place.fetch_add(1, Ordering::Relaxed);
        let Some(&place) = ranking.places.get(position) else { return Ok(None) };
        if let Some(promises) = &ranking.promises
            && let Some(promise) = (position + promises.len()).checked_sub(ranking.places.len())
            && self.contenders(&promises.slice(promise, 1))?.is_empty()
        {
            return Ok(None);
        }
        Ok(Some(place))
    }

    fn examine(&mut self, cursor: &mut Cursor, place: Place) -> Result<()> {
        let Some(mut granule) = cursor.select(place)? else { return Ok(()) };
        let keys = self.key.array(&mut granule)?;
        let contenders = self.contenders(&keys)?;
        if contenders.is_empty() {
            return Ok(());
        }
        let rows = contenders.iter().map(|&position| granule.row_number(position as usize)).collect();
        let keys = compact(pick(&keys, contenders)?);
        self.challenge(&keys)?;
        self.candidate_bytes += keys.get_array_memory_size() + keys.len() * size_of::<u32>();
        self.candidates.push(Candidates { place, rows, keys });
        Ok(())
    }

    fn challenge(&self, keys: &ArrayRef) -> Result<()> {
        let best = |keys: &ArrayRef| sort_limit(keys, Some(self.top.options), Some(self.top.count));
        let keys = best(keys)?;
        let mut leaders = self.contest.leaders.lock();
        *leaders = Some(match &*leaders {
            // Ties with the last leader change nothing.
            Some(old) if old.len() == self.top.count && !self.beats_last(&keys, old)? => return Ok(()),
            Some(old) => compact(best(&concat(&[old, &keys])?)?),
            None => keys,
        });
        Ok(())
    }

    fn beats_last(&self, sorted: &ArrayRef, leaders: &ArrayRef) -> Result<bool> {
        Ok(make_comparator(sorted, leaders, self.top.options)?(0, leaders.len() - 1) == Less)
    }

    fn start_fetching(&mut self) -> Result<()> {
        for Candidates { place, rows, keys } in std::mem::take(&mut self.candidates) {
            let contenders = self.contenders(&keys)?.into_iter();
            let rows: Vec<u32> = contenders.map(|position| rows[position as usize]).collect();
            self.to_fetch.extend((!rows.is_empty()).then_some((place, rows)));
        }
        // Taken from the end, so that each segment is visited once and from its start.
        self.to_fetch.sort_by_key(|(place, _)| std::cmp::Reverse((place.unit, place.granule)));
        (self.candidate_bytes, self.fetched_unit) = (0, None);
        Ok(())
    }

    fn fetch(&mut self, cursor: &mut Cursor, place: Place, rows: Vec<u32>) -> Result<()> {
        if self.fetched_unit.replace(place.unit) != Some(place.unit) {
            let later = self.to_fetch.iter().rev().map(|(next, _)| next).take_while(|next| next.unit == place.unit);
            cursor.expect(place.unit, [&place].into_iter().chain(later).map(|place| place.granule as u32).collect());
        }
        self.batches.push(&mut cursor.open(place, Selection::Rows(rows)))
    }
}

impl Worker for TopKWorker {
    fn step(&mut self, cursor: &mut Cursor) -> Result<Step> {
        if let Some(batch) = self.batches.next_full() {
            return Ok(Step::Emit(batch));
        }
        if let Some((place, rows)) = self.to_fetch.pop() {
            self.fetch(cursor, place, rows)?;
        } else if let Some(unit) = cursor.work.claim_unit() {
            // The ranking needs every unit pruned, which the threads share.
            cursor.work.kept(unit)?;
        } else if self.candidate_bytes > CANDIDATE_BYTES_MAX {
            self.start_fetching()?;
        } else if let Some(place) = self.next_place(&cursor.work)? {
            self.examine(cursor, place)?;
        } else if self.candidates.is_empty() {
            return self.batches.finish();
        } else {
            self.start_fetching()?;
        }
        Ok(Step::Continue)
    }
}

fn rank(top: &TopK, work: &Work) -> Result<Ranking> {
    let scan = &work.scan;
    let data_type = top.key.data_type(&scan.columns.schema)?;
    // Arrow sorts -0 apart from 0, and bounds do not.
    let usable = scan.context.use_indexes && !data_type.is_floating();
    let ordered = Order::of(&top.key, &scan.columns)?.filter(|_| usable);
    let (mut unknown, mut promising) = (Vec::new(), Vec::new());
    let (mut sources, mut picks) = (vec![new_null_array(&data_type, 1)], Vec::new());
    for unit in 0..work.units() {
        let kept = work.kept(unit)?;
        let mut known = None;
        if let (Some(Order { column, map }), Some(segment), false) = (&ordered, work.segment(unit), kept.is_empty())
            && let Some(bounds) = segment.bounds(scan.layout(), *column)?
        {
            let (best, side) =
                if top.options.descending { (&bounds.max, Side::Upper) } else { (&bounds.min, Side::Lower) };
            let best = match map {
                Some(map) => map.map_bounds(best, side).ok(),
                None => Some(best.clone()),
            };
            known = best.map(|best| (bounds, best));
        }
        let Some((bounds, best)) = known else {
            unknown.extend_from_slice(kept);
            continue;
        };
        for &place in kept {
            if top.options.nulls_first && bounds.nulls[place.granule] > 0 {
                picks.push((0, 0));
            } else if is_unbounded(&bounds, &best, place.granule) {
                unknown.push(place);
                continue;
            } else {
                picks.push((sources.len(), place.granule));
            }
            promising.push(place);
        }
        sources.push(best);
    }
    if promising.is_empty() {
        return Ok(Ranking { places: unknown, promises: None });
    }
    let promises = interleave(&sources.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks)?;
    let order = sort_to_indices(&promises, Some(top.options), None)?.into_parts().1;
    unknown.extend(order.iter().map(|&position| promising[position as usize]));
    Ok(Ranking { places: unknown, promises: Some(pick(&promises, order)?) })
}

fn is_unbounded(bounds: &Bounds, best: &ArrayRef, granule: usize) -> bool {
    !bounds.exact && best.is_null(granule)
}

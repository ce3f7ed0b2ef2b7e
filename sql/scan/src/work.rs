//! Shares out the granules of one run of a scan among its threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::BooleanArray;
use drumlin_part::{Filter, ReadCounters, Rows, Segment, SegmentFilter, SegmentReader, Selection, Verdict};
use drumlin_store::SourceId;
use roaring::RoaringBitmap;

use crate::error::Result;
use crate::granule::{Backing, Granule};
use crate::scan::Scan;

/// Joining another thread's segment means numbering its dictionaries again, which a few granules do not repay.
const SHARED_GRANULES_MIN: usize = 3;

/// Readers hold their segment's dictionaries, so a thread keeps only this many.
const OPEN_READERS_MAX: usize = 16;

/// A granule that the indexes kept.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub unit: usize,
    pub granule: usize,
    all_match: bool,
}

pub(crate) struct Work {
    pub scan: Arc<Scan>,
    filter: Arc<Filter>,
    units: Vec<Unit>,
    next_unit: AtomicUsize,
}

/// A segment of a part, or a buffer.
struct Unit {
    id: SourceId,
    source: Source,
    deleted: Option<Arc<RoaringBitmap>>,
    pruned: OnceLock<Result<Pruned>>,
    next_kept: AtomicUsize,
}

struct Pruned {
    kept: Vec<Place>,
    /// A buffer has none.
    filter: Option<SegmentFilter>,
}

enum Source {
    Segment(Arc<Segment>),
    Buffer { rows: Rows, first_row: u32 },
}

impl Work {
    pub fn new(scan: Arc<Scan>, filter: Arc<Filter>) -> Self {
        let unit = |id, source, deleted| Unit { id, source, deleted, pruned: OnceLock::new(), next_kept: 0.into() };
        let mut units = Vec::new();
        for stored in scan.data.parts() {
            let segments = stored.part.segments().iter();
            units.extend(
                segments.map(|segment| unit(stored.id, Source::Segment(segment.clone()), stored.deleted.clone())),
            );
        }
        for buffer in scan.data.buffered() {
            let source = Source::Buffer { rows: buffer.rows.clone(), first_row: buffer.first_row };
            units.push(unit(buffer.id, source, buffer.deleted.cloned()));
        }
        Self { scan, filter, units, next_unit: 0.into() }
    }

    pub fn units(&self) -> usize {
        self.units.len()
    }

    pub fn segment(&self, unit: usize) -> Option<&Arc<Segment>> {
        match &self.units[unit].source {
            Source::Segment(segment) => Some(segment),
            Source::Buffer { .. } => None,
        }
    }

    /// A unit that no thread has taken yet.
    pub fn claim_unit(&self) -> Option<usize> {
        Some(self.next_unit.fetch_add(1, Ordering::Relaxed)).filter(|&unit| unit < self.units.len())
    }

    /// Prunes the unit, if no thread has.
    pub fn kept(&self, unit: usize) -> Result<&[Place]> {
        Ok(&self.pruned(unit)?.kept)
    }

    fn pruned(&self, unit: usize) -> Result<&Pruned> {
        let prune = || {
            let filter = self.segment(unit).map(|segment| self.scan.prune(segment, &self.filter)).transpose()?;
            let verdicts = filter.as_ref().map_or(&[Verdict::Some][..], SegmentFilter::verdicts);
            let kept = verdicts.iter().enumerate().filter(|(_, verdict)| **verdict != Verdict::None);
            let place =
                |(granule, verdict): (usize, &Verdict)| Place { unit, granule, all_match: *verdict == Verdict::All };
            Ok(Pruned { kept: kept.map(place).collect(), filter })
        };
        self.units[unit].pruned.get_or_init(prune).as_ref().map_err(Clone::clone)
    }

    fn claim_granule(&self, unit: usize) -> Result<Option<Place>> {
        Ok(self.kept(unit)?.get(self.units[unit].next_kept.fetch_add(1, Ordering::Relaxed)).copied())
    }

    /// The unit where help is needed most.
    fn busiest_unit(&self) -> Result<Option<usize>> {
        let mut busiest = None;
        let mut most = SHARED_GRANULES_MIN;
        for unit in 0..self.units.len() {
            let left = self.kept(unit)?.len().saturating_sub(self.units[unit].next_kept.load(Ordering::Relaxed));
            if left > most {
                (busiest, most) = (Some(unit), left);
            }
        }
        Ok(busiest)
    }
}

/// One thread's way through the work.
pub(crate) struct Cursor {
    pub work: Arc<Work>,
    unit: Option<usize>,
    readers: Vec<OpenReader>,
}

struct OpenReader {
    unit: usize,
    reader: SegmentReader,
    reported: ReadCounters,
}

impl Cursor {
    pub fn new(work: Arc<Work>) -> Self {
        Self { work, unit: None, readers: Vec::new() }
    }

    /// The next granule that no thread has read. A lone thread meets them in the order of storage.
    pub fn advance(&mut self) -> Result<Option<Place>> {
        loop {
            if let Some(unit) = self.unit
                && let Some(place) = self.work.claim_granule(unit)?
            {
                return Ok(Some(place));
            }
            self.close_readers();
            self.unit = match self.work.claim_unit() {
                None => self.work.busiest_unit()?,
                fresh => fresh,
            };
            let Some(unit) = self.unit else { return Ok(None) };
            self.expect(unit, self.work.kept(unit)?.iter().map(|place| place.granule as u32).collect());
        }
    }

    /// A hint that these granules of a unit, which ascend, will be read next.
    pub fn expect(&mut self, unit: usize, granules: Arc<[u32]>) {
        if let Some(segment) = self.work.segment(unit).filter(|_| granules.len() > 1) {
            open_reader(&mut self.readers, &self.work, unit, segment).expect(granules);
        }
    }

    /// The live rows of the granule that pass the filter, if there are any.
    pub fn select(&mut self, place: Place) -> Result<Option<Granule<'_>>> {
        let work = self.work.clone();
        let unit = &work.units[place.unit];
        let (first_row, rows) = unit.span(place.granule);
        let live = live_rows(unit.deleted.as_deref(), first_row, rows);
        let selection = match (&unit.source, &work.pruned(place.unit)?.filter) {
            (Source::Buffer { rows, .. }, _) => select_buffered(&work, rows, live)?,
            (Source::Segment(segment), Some(filter)) if !place.all_match && !live.is_empty() => {
                open_reader(&mut self.readers, &work, place.unit, segment).select(filter, place.granule, live)?
            }
            _ => live,
        };
        Ok((selection.len(rows) > 0).then(|| self.open(place, selection)))
    }

    pub fn open(&mut self, place: Place, selection: Selection) -> Granule<'_> {
        let Self { work, readers, .. } = self;
        let unit = &work.units[place.unit];
        let (first_row, rows) = unit.span(place.granule);
        let backing = match &unit.source {
            Source::Segment(segment) => {
                Backing::Stored { reader: open_reader(readers, work, place.unit, segment), granule: place.granule }
            }
            Source::Buffer { rows, .. } => Backing::Buffered { rows, layout: work.scan.layout() },
        };
        Granule::new(backing, u64::from(unit.id) << 32 | u64::from(first_row), selection, rows)
    }

    /// Adds what was read since the last call to the statement's totals.
    pub fn report_reads(&mut self) {
        self.readers.iter_mut().for_each(|open| open.report(&self.work));
    }

    fn close_readers(&mut self) {
        self.report_reads();
        self.readers.clear();
    }
}

impl OpenReader {
    fn report(&mut self, work: &Work) {
        let counters = self.reader.counters();
        work.scan.context.count_read(counters.rows - self.reported.rows, counters.bytes - self.reported.bytes);
        self.reported = counters;
    }
}

fn open_reader<'a>(
    readers: &'a mut Vec<OpenReader>,
    work: &Work,
    unit: usize,
    segment: &Arc<Segment>,
) -> &'a mut SegmentReader {
    let position = readers.iter().position(|open| open.unit == unit).unwrap_or_else(|| {
        if readers.len() == OPEN_READERS_MAX {
            readers.remove(0).report(work);
        }
        let reader = SegmentReader::new(segment.clone(), work.scan.layout().clone());
        readers.push(OpenReader { unit, reported: reader.counters(), reader });
        readers.len() - 1
    });
    &mut readers[position].reader
}

impl Unit {
    /// The number of a granule's first row within its part or buffer, and its count of rows.
    fn span(&self, granule: usize) -> (u32, usize) {
        match &self.source {
            Source::Segment(segment) => (segment.first_row(granule), segment.granule_rows(granule)),
            Source::Buffer { rows, first_row } => (*first_row, rows.len()),
        }
    }
}

fn live_rows(deleted: Option<&RoaringBitmap>, first_row: u32, rows: usize) -> Selection {
    let span = first_row..first_row + rows as u32;
    let Some(deleted) = deleted.filter(|deleted| deleted.range_cardinality(span.clone()) > 0) else {
        return Selection::All;
    };
    let mut deleted = deleted.range(span.clone()).peekable();
    Selection::Rows(span.filter(|row| deleted.next_if_eq(row).is_none()).map(|row| row - first_row).collect())
}

/// Deleted rows go first, so that no condition fails on one.
fn select_buffered(work: &Work, rows: &Rows, live: Selection) -> Result<Selection> {
    work.scan.context.count_read(rows.len() as u64, 0);
    let layout = work.scan.layout();
    let Selection::Rows(live) = live else {
        let passed = work.filter.evaluate(layout, rows)?;
        let all_pass = passed.count_set_bits() == rows.len();
        return Ok(if all_pass { Selection::All } else { Selection::Rows(passed.set_indices_u32().collect()) });
    };
    let mut is_live = vec![false; rows.len()];
    live.iter().for_each(|&row| is_live[row as usize] = true);
    let passed = work.filter.evaluate(layout, &rows.filter(&BooleanArray::from(is_live))?)?;
    Ok(Selection::Rows(passed.set_indices().map(|position| live[position]).collect()))
}

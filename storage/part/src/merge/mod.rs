//! Joins sorted parts into one, a segment at a time.
//!
//! `order` reads the keys alone and says which input gives each next row. Each input so gives a stretch of its rows
//! to a segment; `source` reads those stretches a column at a time, and the writer's encoder does the rest. An input
//! in another order is first cut into sorted temporary parts.

mod moves;
mod order;
mod source;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::ScopedJoinHandle;

use roaring::RoaringBitmap;

pub use moves::RowMoves;
use moves::{Origin, SortedStretch};
use order::MergeOrder;
use source::{LiveRows, Slice, SliceSource};

use crate::curve::{self, CurveScale};
use crate::file::UnfinishedFiles;
use crate::rows::{concat_arrays, sample_rows};
use crate::write::{EncodedSegment, PartBuilder, SEGMENT_BYTES_MAX, segment_rows_max, sort};
use crate::{Cancel, Error, NextPath, PART_ROWS_MAX, Part, Reservation, Resources, Result, TableLayout};

/// What a segment's order and its encoded columns take, beyond the rows themselves.
const WORK_BYTES_PER_ROW: usize = 32;
/// When memory is short, segments shrink down to this share of their usual size before the merge fails.
const SHRINK_MAX: usize = 16;
/// Segments that are encoded at once, if memory and threads allow. One alone would wait for its slowest column.
const PARALLEL_SEGMENTS_MAX: usize = 4;

#[derive(Clone)]
pub struct MergeInput {
    pub part: Arc<Part>,
    pub deleted: Option<Arc<RoaringBitmap>>,
}

pub struct Merged {
    /// `None` if no row is left.
    pub part: Option<Arc<Part>>,
    pub moves: RowMoves,
}

impl MergeInput {
    fn live_rows(&self) -> u64 {
        let rows = self.part.rows();
        u64::from(rows) - self.deleted.as_ref().map_or(0, |deleted| deleted.range_cardinality(..rows))
    }
}

/// Writes the live rows of parts of one partition as one part, with the columns, key and indexes of `layout`.
/// Equal keys keep the order of `inputs`. The file is synced, and its folder is not. A failure leaves no file.
pub fn merge(
    resources: &Resources,
    layout: &Arc<TableLayout>,
    inputs: &[MergeInput],
    next_path: NextPath,
    cancel: &Cancel,
) -> Result<Merged> {
    let rows: u64 = inputs.iter().map(MergeInput::live_rows).sum();
    let Some(first) = inputs.first().filter(|_| rows > 0) else {
        return Ok(Merged { part: None, moves: RowMoves::default() });
    };
    if rows > PART_ROWS_MAX || inputs.iter().any(|input| input.part.partition() != first.part.partition()) {
        return Err(Error::Invalid("these parts cannot be merged into one".into()));
    }
    let segments = || inputs.iter().flat_map(|input| input.part.segments());
    let decoded_bytes: u64 = segments().map(|segment| segment.entry.decoded_bytes).sum();
    let row_bytes = (decoded_bytes / segments().map(|segment| u64::from(segment.rows())).sum::<u64>()) as usize + 1;
    let mut reservation = Reservation::new(resources.memory.clone());
    let segment_rows = reserve_segment(&mut reservation, layout, rows as usize, row_bytes)?;
    let scales = choose_scales(layout, inputs)?;
    let mut merger =
        Merger { resources, layout, next_path, cancel, first: &first.part, scales, segment_rows, row_bytes };

    let mut temporary = UnfinishedFiles::new(resources.disk.clone());
    let (mut runs, mut origins) = (vec![], vec![]);
    for input in inputs {
        let is_in_order = input.part.is_sorted_by(layout) && input.part.curve_scales().starts_with(&merger.scales);
        origins.push(match is_in_order {
            true => Origin::InOrder { run: runs.len() },
            false => {
                reservation.resize(reservation.bytes() + input.live_rows() as usize * size_of::<u32>())?;
                Origin::Sorted(merger.sort_into_runs(input, &mut runs, &mut temporary)?)
            }
        });
        runs.extend(is_in_order.then(|| input.clone()));
    }
    let threads = rayon::current_num_threads().min(PARALLEL_SEGMENTS_MAX).min((rows as usize).div_ceil(segment_rows));
    let segment_bytes = segment_rows * (row_bytes + WORK_BYTES_PER_ROW);
    let more = (1..threads).take_while(|_| reservation.resize(reservation.bytes() + segment_bytes).is_ok()).count();
    let (part, targets) = merger.merge_runs(&runs, 1 + more)?;
    Ok(Merged { part: Some(part), moves: RowMoves::new(inputs, origins, targets) })
}

/// Returns the number of rows per segment for which memory could be had.
fn reserve_segment(
    reservation: &mut Reservation,
    layout: &TableLayout,
    rows: usize,
    row_bytes: usize,
) -> Result<usize> {
    let (granule_rows, mut shrink) = (layout.rows_per_granule(), 1);
    loop {
        let wanted = segment_rows_max(layout).min(SEGMENT_BYTES_MAX / row_bytes) / shrink;
        let segment_rows = (wanted / granule_rows).max(1) * granule_rows;
        match reservation.resize(segment_rows.min(rows) * (row_bytes + WORK_BYTES_PER_ROW)) {
            Err(_) if shrink < SHRINK_MAX => shrink *= 2,
            result => return result.map(|()| segment_rows),
        }
    }
}

/// Prefers the scales that the most rows are already sorted by.
fn choose_scales(layout: &Arc<TableLayout>, inputs: &[MergeInput]) -> Result<Vec<CurveScale>> {
    let mut candidates: Vec<(&[CurveScale], u64)> = vec![];
    for input in inputs.iter().filter(|input| input.part.is_sorted_by(layout)) {
        match candidates.iter_mut().find(|(scales, _)| *scales == input.part.curve_scales()) {
            Some((_, rows)) => *rows += input.live_rows(),
            None => candidates.push((input.part.curve_scales(), input.live_rows())),
        }
    }
    candidates.sort_by_key(|(_, rows)| Reverse(*rows));
    let sample = |column| {
        let rows = inputs.iter().map(|input| u64::from(input.part.rows())).sum();
        let mut wanted = sample_rows(rows, curve::SAMPLE_ROWS).peekable();
        let (mut pieces, mut start) = (vec![], 0);
        for MergeInput { part, deleted } in inputs {
            let end = start + u64::from(part.rows());
            let rows = std::iter::from_fn(|| wanted.next_if(|&row| row < end)).map(|row| (row - start) as u32);
            let rows: Vec<u32> = rows.filter(|&row| deleted.as_ref().is_none_or(|gone| !gone.contains(row))).collect();
            pieces.push(part.fetch(layout, &[column], &rows)?.column(layout, column)?);
            start = end;
        }
        concat_arrays(&pieces, layout.data_type(column)?)
    };
    curve::choose_scales(&layout.key, &candidates.iter().map(|(scales, _)| *scales).collect::<Vec<_>>(), &sample)
}

struct Merger<'a> {
    resources: &'a Resources,
    layout: &'a Arc<TableLayout>,
    next_path: NextPath,
    cancel: &'a Cancel,
    /// Any input, for its partition.
    first: &'a Part,
    scales: Vec<CurveScale>,
    segment_rows: usize,
    row_bytes: usize,
}

impl Merger<'_> {
    fn start_part<'l>(&mut self, layout: &'l TableLayout, files: &mut UnfinishedFiles) -> Result<PartBuilder<'l>> {
        let partition = (self.first.partition(), self.first.partition_columns());
        PartBuilder::new(files.create((self.next_path)())?, layout, &self.scales, partition)
    }

    fn sort_into_runs(
        &mut self,
        input: &MergeInput,
        runs: &mut Vec<MergeInput>,
        files: &mut UnfinishedFiles,
    ) -> Result<Vec<SortedStretch>> {
        let unindexed = Arc::new(TableLayout { indexes: vec![], documents: vec![], ..TableLayout::clone(self.layout) });
        let (mut live, mut stretches, mut first_rank) = (LiveRows::new(input), vec![], 0);
        loop {
            let source = SliceSource::new(&unindexed, live.take(self.segment_rows), self.cancel);
            if source.rows() == 0 {
                return Ok(stretches);
            }
            let order = sort(&source, source.rows(), &unindexed.key, &self.scales, self.cancel)?;
            let mut part = self.start_part(&unindexed, files)?;
            let decoded_bytes = (order.len() * self.row_bytes) as u64;
            part.push(EncodedSegment::new(&unindexed, &self.scales, &source, &order, decoded_bytes, self.cancel)?)?;
            stretches.push(SortedStretch::new(first_rank, runs.len(), &order));
            runs.push(MergeInput { part: part.finish(self.resources, false)?, deleted: None });
            first_rank += order.len() as u32;
        }
    }

    /// Plans each segment while up to `parallel` earlier ones are encoded. Also returns, for each run, the rows of the
    /// new part that came from it.
    fn merge_runs(&mut self, runs: &[MergeInput], parallel: usize) -> Result<(Arc<Part>, Vec<RoaringBitmap>)> {
        let (layout, cancel, row_bytes) = (self.layout, self.cancel, self.row_bytes);
        let mut files = UnfinishedFiles::new(self.resources.disk.clone());
        let mut part = self.start_part(layout, &mut files)?;
        let scales = &self.scales[..];
        let mut planner = Planner {
            order: MergeOrder::new(layout, scales, runs, cancel)?,
            live: runs.iter().map(LiveRows::new).collect(),
            targets: vec![RoaringBitmap::new(); runs.len()],
            planned_rows: 0,
        };
        std::thread::scope(|scope| {
            let mut encoding = VecDeque::<ScopedJoinHandle<Result<EncodedSegment>>>::new();
            let mut write = |thread: ScopedJoinHandle<Result<EncodedSegment>>| {
                part.push(thread.join().unwrap_or_else(|panic| resume_unwind(panic))?)
            };
            while let Some((slices, order)) = planner.next_segment(self.segment_rows)? {
                encoding.drain(..usize::from(encoding.len() == parallel)).try_for_each(&mut write)?;
                encoding.push_back(scope.spawn(move || {
                    let (source, decoded_bytes) = (SliceSource::new(layout, slices, cancel), order.len() * row_bytes);
                    EncodedSegment::new(layout, scales, &source, &order, decoded_bytes as u64, cancel)
                }));
            }
            encoding.into_iter().try_for_each(write)
        })?;
        let part = part.finish(self.resources, true)?;
        files.keep();
        Ok((part, planner.targets))
    }
}

/// Shares the rows of sorted runs out among segments.
struct Planner<'a> {
    order: MergeOrder<'a>,
    live: Vec<LiveRows<'a>>,
    targets: Vec<RoaringBitmap>,
    planned_rows: u32,
}

impl<'a> Planner<'a> {
    /// The stretches of all runs, one after another, and the order of their rows.
    fn next_segment(&mut self, rows_max: usize) -> Result<Option<(Vec<Slice<'a>>, Vec<u32>)>> {
        let steps = self.order.next_steps(rows_max)?;
        let (mut next, mut slices, mut rows) = (vec![0; self.live.len()], vec![], 0);
        steps.iter().for_each(|step| next[step.run as usize] += step.rows);
        for (next, live) in next.iter_mut().zip(&mut self.live) {
            slices.extend(live.take(*next as usize));
            (*next, rows) = (rows, rows + *next);
        }
        let mut order = Vec::with_capacity(rows as usize);
        for step in steps {
            let (next, target) = (&mut next[step.run as usize], self.planned_rows + order.len() as u32);
            moves::record(&mut self.targets[step.run as usize], target, step.rows);
            order.extend(*next..*next + step.rows);
            *next += step.rows;
        }
        self.planned_rows += rows;
        Ok((rows > 0).then_some((slices, order)))
    }
}

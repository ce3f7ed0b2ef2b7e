//! Cuts each granule into the zones of the primary index, whose bounds are tighter than the granule's.

use std::ops::Range;

use super::Source;
use crate::curve::CurveScale;
use crate::format::KEY_ZONES;
use crate::{KeyElement, Result, TableLayout};

type Zones = [Range<usize>; KEY_ZONES];

/// Gives the positions on a curve of some of the sorted rows.
type Positions<'a> = &'a dyn Fn(Vec<usize>) -> Result<Vec<u64>>;

/// Ranges of `order`. `None` if the key has no column that would gain from them.
pub fn key_zones(
    layout: &TableLayout,
    scales: &[CurveScale],
    source: &dyn Source,
    order: &[u32],
) -> Result<Option<Vec<Range<usize>>>> {
    let leading = layout.plain_key_prefix().take(layout.key.len().saturating_sub(1));
    let leading = leading.map(|id| source.column(id)).collect::<Result<Vec<_>>>()?;
    if leading.is_empty() && scales.is_empty() {
        return Ok(None);
    }
    let equalities: Vec<_> = leading.iter().map(|column| column.equality()).collect();
    let (mut zones, mut uncut, mut start) = (Vec::<Zones>::new(), vec![], 0);
    for rows in order.chunks(layout.rows_per_granule()) {
        let (first, last, end) = (rows[0], rows[rows.len() - 1], start + rows.len());
        // The cuts are where the first column that changes leaves its first value, and where it reaches its last.
        let cuts = match equalities.iter().find(|are_equal| !are_equal(first, last)) {
            Some(are_equal) => [
                start + rows.partition_point(|&row| are_equal(row, first)),
                start + rows.partition_point(|&row| !are_equal(row, last)),
            ],
            None => {
                uncut.push(zones.len());
                [end, end]
            }
        };
        zones.push(cut(start..end, cuts));
        start = end;
    }
    if let (Some(KeyElement::Curve { curve, columns }), Some(scale)) = (layout.key.get(leading.len()), scales.first()) {
        let positions = |places: Vec<usize>| {
            let rows: Vec<u32> = places.into_iter().map(|place| order[place]).collect();
            let arrays = columns.iter().map(|&id| source.column(id)?.array(&rows)).collect::<Result<Vec<_>>>()?;
            scale.positions(*curve, &arrays)
        };
        let granules: Vec<_> = uncut.iter().map(|&granule| zones[granule][0].clone()).collect();
        let firsts = widest_jumps(&granules, &positions)?;
        let longer_side = |(rows, &jump): (&Range<usize>, &usize)| {
            if jump - rows.start >= rows.end - jump { rows.start..jump } else { jump..rows.end }
        };
        let seconds = widest_jumps(&granules.iter().zip(&firsts).map(longer_side).collect::<Vec<_>>(), &positions)?;
        for ((granule, rows), (first, second)) in uncut.into_iter().zip(granules).zip(firsts.into_iter().zip(seconds)) {
            zones[granule] = cut(rows, [first.min(second), first.max(second)]);
        }
    }
    Ok(Some(zones.into_iter().flatten().collect()))
}

/// The first cut lies after the first row. An empty zone would have no bounds, so it repeats the one before.
fn cut(rows: Range<usize>, [first, second]: [usize; 2]) -> Zones {
    let head = rows.start..first;
    let middle = if first < second { first..second } else { head.clone() };
    let tail = if second < rows.end { second..rows.end } else { middle.clone() };
    [head, middle, tail]
}

/// For each run of rows, where the curve crosses the border of the largest cell, or the run's end if it crosses none.
/// That is where it jumps furthest. All runs are bisected in step.
fn widest_jumps(runs: &[Range<usize>], positions: Positions) -> Result<Vec<usize>> {
    let firsts = positions(runs.iter().map(|run| run.start).collect())?;
    let lasts = positions(runs.iter().map(|run| run.end - 1).collect())?;
    let border = |(first, last): (u64, u64)| (first ^ last).checked_ilog2().map(|bit| last >> bit << bit);
    let borders: Vec<Option<u64>> = firsts.into_iter().zip(lasts).map(border).collect();
    // Each starts before its border, and ends at or after it.
    let mut open = runs.to_vec();
    while open.iter().any(|run| run.len() > 1) {
        let middles = positions(open.iter().map(|run| run.start.midpoint(run.end)).collect())?;
        for ((run, position), border) in open.iter_mut().zip(middles).zip(&borders) {
            let middle = run.start.midpoint(run.end);
            match border {
                Some(border) if position >= *border && run.len() > 1 => run.end = middle,
                _ => run.start = middle,
            }
        }
    }
    Ok(open.into_iter().map(|run| run.end).collect())
}

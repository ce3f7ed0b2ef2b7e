//! The functions that exist only over windows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt64Array, new_null_array};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::functions_window::{cume_dist, rank, row_number};
use datafusion::logical_expr::{Cast, Expr, WindowUDF};
use drumlin_types::{Result, Type, bail};

use super::BoundWindow;
use super::frame::Subset;
use crate::registry::Body;
use crate::{Kind, Registry, Typed};

pub(crate) fn register(r: &mut Registry) {
    let mut declare = |signature: &str, build: fn(Vec<Typed>, &BoundWindow) -> Result<Typed>| {
        r.declare(signature, Kind::Window, Body::Window(build));
    };
    declare("row_number() -> int8", |_, window| Ok(position(window, row_number::row_number_udwf())));
    declare("rank() -> int8", |_, window| Ok(position(window, rank::rank_udwf())));
    declare("dense_rank denseRank() -> int8", |_, window| Ok(position(window, rank::dense_rank_udwf())));
    declare("percent_rank percentRank() -> float8", |_, window| Ok(share(window, rank::percent_rank_udwf())));
    declare("cume_dist() -> float8", |_, window| Ok(share(window, cume_dist::cume_dist_udwf())));
    declare("ntile(int4) -> int4", |args, window| {
        Ok(window.over_partition("ntile".into(), exprs(args), Type::Integer, ntile))
    });
    declare("lag(anyelement, int4 = 1, anyelement = null) -> anyelement", |args, window| {
        Ok(shifted(window, "lag", -1, args))
    });
    declare("lead(anyelement, int4 = 1, anyelement = null) -> anyelement", |args, window| {
        Ok(shifted(window, "lead", 1, args))
    });
    declare("first_value(anyelement) -> anyelement", |args, window| Ok(in_frame(window, "first_value", false, args)));
    declare("last_value(anyelement) -> anyelement", |args, window| Ok(in_frame(window, "last_value", true, args)));
    declare("nth_value(anyelement, int4) -> anyelement", |args, window| Ok(in_frame(window, "nth_value", false, args)));
    declare("lagInFrame(anyelement, int4 = 1, anyelement = null) -> anyelement", |args, window| {
        shifted_in_frame(window, "lagInFrame", -1, args)
    });
    declare("leadInFrame(anyelement, int4 = 1, anyelement = null) -> anyelement", |args, window| {
        shifted_in_frame(window, "leadInFrame", 1, args)
    });
}

fn exprs(args: Vec<Typed>) -> Vec<Expr> {
    args.into_iter().map(|arg| arg.expr).collect()
}

fn position(window: &BoundWindow, function: Arc<WindowUDF>) -> Typed {
    Typed::new(Expr::Cast(Cast::new(Box::new(window.call(function, Vec::new())), DataType::Int64)), Type::BigInt)
}

fn share(window: &BoundWindow, function: Arc<WindowUDF>) -> Typed {
    Typed::new(window.call(function, Vec::new()), Type::Double)
}

fn ntile(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let (counts, rows) = (columns[0].as_primitive::<Int32Type>(), columns[0].len());
    if counts.is_null(0) {
        return Ok(new_null_array(&DataType::Int32, rows));
    }
    let Ok(count @ 1..) = usize::try_from(counts.value(0)) else {
        bail!(INVALID_ARGUMENT_FOR_NTILE_FUNCTION, "argument of ntile must be greater than zero");
    };
    // The first buckets take one of the rows that are left over each.
    let size = |bucket: usize| rows / count + usize::from(bucket < rows % count);
    let buckets = (0..count.min(rows)).flat_map(|bucket| std::iter::repeat_n(bucket as i32 + 1, size(bucket)));
    Ok(Arc::new(Int32Array::from(buckets.collect::<Vec<_>>())))
}

fn name_for(window: &BoundWindow, name: &str) -> String {
    if window.ignore_nulls { format!("{name}_ignoring_nulls") } else { name.to_owned() }
}

/// For each row, the value at the row that `find` gives for its offset, or else its default.
fn pick_shifted(columns: &[ArrayRef], find: impl Fn(usize, i64) -> Option<usize>) -> Result<ArrayRef> {
    let (offsets, null) = (columns[1].as_primitive::<Int32Type>(), new_null_array(columns[0].data_type(), 1));
    let picks = offsets.iter().enumerate().map(|(row, offset)| match offset {
        Some(offset) => find(row, offset.into()).map_or((1, row), |found| (0, found)),
        None => (2, 0),
    });
    Ok(interleave(&[&columns[0], &columns[2], &null], &picks.collect::<Vec<_>>())?)
}

fn shifted(window: &BoundWindow, name: &str, direction: i64, args: Vec<Typed>) -> Typed {
    let (ty, ignore_nulls) = (args[0].ty.clone(), window.ignore_nulls);
    window.over_partition(name_for(window, name), exprs(args), ty, move |columns| {
        let counted = Subset::new(columns[0].len(), |row| !ignore_nulls || columns[0].is_valid(row));
        pick_shifted(columns, |row, offset| {
            let target = match offset * direction {
                0 => return Some(row),
                steps @ ..0 => counted.before[row] as i64 + steps,
                steps => counted.before[row + 1] as i64 + steps - 1,
            };
            counted.rows.get(usize::try_from(target).ok()?).copied()
        })
    })
}

fn shifted_in_frame(window: &BoundWindow, name: &str, direction: i64, mut args: Vec<Typed>) -> Result<Typed> {
    let ty = args[0].ty.clone();
    if args[2].constant().is_some_and(|default| default.is_null()) {
        args[2] = Typed::zero_of(ty.clone())?;
    }
    Ok(window.over_frames(name, exprs(args), ty, move |columns, frames| {
        pick_shifted(columns, |row, offset| {
            let target = usize::try_from(row as i64 + offset * direction).ok()?;
            frames.of(row).iter().any(|run| run.contains(&target)).then_some(target)
        })
    }))
}

/// The value at a place in the frame: the first, the last, or the one that a second argument gives.
fn in_frame(window: &BoundWindow, name: &str, is_last: bool, args: Vec<Typed>) -> Typed {
    let (ty, ignore_nulls) = (args[0].ty.clone(), window.ignore_nulls);
    window.over_frames(&name_for(window, name), exprs(args), ty, move |columns, frames| {
        let counted = Subset::new(frames.rows(), |row| !ignore_nulls || columns[0].is_valid(row));
        let places = columns.get(1).map(|places| places.as_primitive::<Int32Type>());
        if places.is_some_and(|places| places.iter().flatten().any(|place| place < 1)) {
            bail!(INVALID_ARGUMENT_FOR_NTH_VALUE_FUNCTION, "argument of nth_value must be greater than zero");
        }
        let find = |row: usize| {
            let mut rows = counted.renumber(frames.of(row)).into_iter().flatten();
            let found = match places {
                Some(places) => places.is_valid(row).then(|| rows.nth(places.value(row) as usize - 1))?,
                None if is_last => rows.next_back(),
                None => rows.next(),
            };
            Some(counted.rows[found?] as u64)
        };
        Ok(take(&columns[0], &(0..frames.rows()).map(find).collect::<UInt64Array>(), None)?)
    })
}

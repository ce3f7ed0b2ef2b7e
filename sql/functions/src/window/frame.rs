//! Window frames: checking them, and finding each row's.

use std::fmt;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use arrow::compute::{SortOptions, partition};
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Sort;
use drumlin_types::datetime::{Interval, SECOND, TimeTz};
use drumlin_types::{CastContext, Category, Result, Type, bail};

use crate::compare::comparable_keys;
use crate::{Function, SortKey, Typed, cast, operator};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameUnits {
    Rows,
    Range,
    Groups,
}

#[derive(Debug, Clone)]
pub enum FrameBound<Offset = Typed> {
    UnboundedPreceding,
    Preceding(Offset),
    CurrentRow,
    Following(Offset),
    UnboundedFollowing,
}

impl Copy for FrameBound<()> {}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Exclude {
    #[default]
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}

#[derive(Debug, Clone)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclude: Exclude,
}

impl Default for Frame {
    fn default() -> Frame {
        let (start, end) = (FrameBound::UnboundedPreceding, FrameBound::CurrentRow);
        Frame { units: FrameUnits::Range, start, end, exclude: Exclude::NoOthers }
    }
}

impl FrameBound {
    fn split(self) -> (FrameBound<()>, Option<Typed>) {
        match self {
            FrameBound::UnboundedPreceding => (FrameBound::UnboundedPreceding, None),
            FrameBound::Preceding(offset) => (FrameBound::Preceding(()), Some(offset)),
            FrameBound::CurrentRow => (FrameBound::CurrentRow, None),
            FrameBound::Following(offset) => (FrameBound::Following(()), Some(offset)),
            FrameBound::UnboundedFollowing => (FrameBound::UnboundedFollowing, None),
        }
    }
}

/// A frame without its expressions.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    units: FrameUnits,
    bounds: [FrameBound<()>; 2],
    exclude: Exclude,
    /// How many of the columns are sort keys that tell peers apart.
    key_count: usize,
    /// Of the first sort key.
    order: SortOptions,
}

pub(super) struct BoundFrame {
    pub shape: Shape,
    /// The sort keys. Then for each bound with an offset: the offset or, for `RANGE`, the key and its value at the bound.
    pub columns: Vec<Expr>,
}

impl BoundFrame {
    pub fn new(frame: Frame, order_by: &[SortKey], keys: &[Sort]) -> Result<BoundFrame> {
        let Frame { units, exclude, .. } = frame;
        let ((start, start_offset), (end, end_offset)) = (frame.start.split(), frame.end.split());
        match (start, end) {
            (FrameBound::UnboundedFollowing, _) => bail!(WINDOWING_ERROR, "frame start cannot be UNBOUNDED FOLLOWING"),
            (_, FrameBound::UnboundedPreceding) => bail!(WINDOWING_ERROR, "frame end cannot be UNBOUNDED PRECEDING"),
            (FrameBound::CurrentRow, FrameBound::Preceding(())) => {
                bail!(WINDOWING_ERROR, "frame starting from current row cannot have preceding rows")
            }
            (FrameBound::Following(()), FrameBound::Preceding(()) | FrameBound::CurrentRow) => {
                bail!(WINDOWING_ERROR, "frame starting from following row cannot have preceding rows")
            }
            _ if units == FrameUnits::Groups && keys.is_empty() => {
                bail!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause")
            }
            _ => {}
        }
        let needs_peers = units != FrameUnits::Rows || matches!(exclude, Exclude::Group | Exclude::Ties);
        let mut columns: Vec<Expr> = keys.iter().filter(|_| needs_peers).map(|key| key.expr.clone()).collect();
        let order = order_by.first().map(SortKey::options).unwrap_or_default();
        let shape = Shape { units, bounds: [start, end], exclude, key_count: columns.len(), order };
        for (bound, offset) in [(start, start_offset), (end, end_offset)] {
            match (offset, units, order_by) {
                (None, ..) => {}
                (Some(offset), FrameUnits::Range, [key]) => {
                    let is_subtracted = matches!(bound, FrameBound::Preceding(())) == key.ascending;
                    columns.extend(range_columns(key.value.clone(), offset, is_subtracted)?);
                }
                (_, FrameUnits::Range, _) => {
                    bail!(WINDOWING_ERROR, "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column")
                }
                (Some(offset), ..) => {
                    columns.push(checked(cast(offset, &Type::BigInt, CastContext::Assignment)?)?.expr)
                }
            }
        }
        Ok(BoundFrame { shape, columns })
    }
}

/// An offset that fails if it is NULL or negative.
fn checked(offset: Typed) -> Result<Typed> {
    if offset.expr.any_column_refs() {
        bail!(INVALID_COLUMN_REFERENCE, "argument of a window frame must not contain variables");
    }
    let (ty, is_negative) = (offset.ty.clone(), operator("<", [offset.clone(), Typed::unknown("0")])?);
    let check = Function::new("frame_offset", |c| match c.array(1)?.as_boolean() {
        flags if flags.null_count() > 0 => bail!(NULL_VALUE_NOT_ALLOWED, "frame offset must not be null"),
        flags if flags.true_count() > 0 => {
            bail!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "frame offset must not be negative")
        }
        _ => c.array(0),
    });
    Ok(check.called_on_null().call([offset, is_negative], ty))
}

fn range_columns(key: Typed, offset: Typed, is_subtracted: bool) -> Result<[Expr; 2]> {
    // The key is widened, so that adding the offset neither overflows nor wraps around midnight.
    let (key_type, offset_type) = match key.ty.base() {
        Type::SmallInt | Type::Integer | Type::BigInt => (Type::decimal(20, 0), Type::BigInt),
        Type::Real | Type::Double => (Type::Double, Type::Double),
        Type::Numeric(_) => (Type::NUMERIC, Type::NUMERIC),
        Type::Time(_) | Type::TimeTz(_) | Type::Interval => (Type::Interval, Type::Interval),
        ty if ty.category() == Category::DateTime => (ty, Type::Interval),
        ty => bail!(
            FEATURE_NOT_SUPPORTED,
            "RANGE with offset PRECEDING/FOLLOWING is not supported for column type {}",
            ty.name()
        ),
    };
    let types = format!("column type {} and offset type {}", key.ty.name(), offset.ty.name());
    let offset = match cast(offset, &offset_type, CastContext::Implicit) {
        Err(error) if error.state == drumlin_types::SqlState::CANNOT_COERCE => {
            bail!(FEATURE_NOT_SUPPORTED, "RANGE with offset PRECEDING/FOLLOWING is not supported for {types}")
        }
        offset => checked(offset?)?,
    };
    let key = if matches!(key.ty, Type::TimeTz(_)) { since_utc_midnight(key) } else { key.cast_to(&key_type)? };
    let bound = operator(if is_subtracted { "-" } else { "+" }, [key.clone(), offset])?;
    let (key, bound) = comparable_keys("<", key, bound)?;
    Ok([key.expr, bound.expr])
}

fn since_utc_midnight(time: Typed) -> Typed {
    let function = Function::new("since_utc_midnight", |c| {
        c.map1(|packed: i64| {
            let TimeTz { micros, offset } = TimeTz::unpack(packed);
            Interval::from_micros(micros - i64::from(offset) * SECOND)
        })
    });
    function.call([time], Type::Interval)
}

impl Shape {
    /// The frames of a partition of `rows` rows, given the values of [`BoundFrame::columns`].
    pub fn frames(&self, columns: &[ArrayRef], rows: usize) -> Result<Frames> {
        let (keys, mut offsets) = columns.split_at(self.key_count);
        let peers = if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys)?.ranges() };
        let groups: Vec<usize> =
            peers.iter().enumerate().flat_map(|(group, rows)| rows.clone().map(move |_| group)).collect();
        let mut edges = [Vec::new(), Vec::new()];
        for (bound, is_end) in self.bounds.into_iter().zip([false, true]) {
            // An end lies where the next row or group starts.
            let stepped = |steps: i64| -> Vec<usize> {
                let step = |from: usize| (from as i64 + i64::from(is_end)).saturating_add(steps).max(0) as usize;
                match self.units {
                    FrameUnits::Rows => (0..rows).map(|row| step(row).min(rows)).collect(),
                    _ => groups.iter().map(|group| peers.get(step(*group)).map_or(rows, |peers| peers.start)).collect(),
                }
            };
            edges[usize::from(is_end)] = match bound {
                FrameBound::UnboundedPreceding => vec![0; rows],
                FrameBound::UnboundedFollowing => vec![rows; rows],
                FrameBound::CurrentRow => stepped(0),
                _ if self.units == FrameUnits::Range => {
                    let order = make_comparator(&offsets[0], &offsets[1], self.order)?;
                    offsets = &offsets[2..];
                    let all: Vec<usize> = (0..rows).collect();
                    let is_before =
                        |other, row| if is_end { order(other, row).is_le() } else { order(other, row).is_lt() };
                    (0..rows).map(|row| all.partition_point(|other| is_before(*other, row))).collect()
                }
                _ => {
                    let steps = offsets[0].as_primitive::<Int64Type>().value(0);
                    offsets = &offsets[1..];
                    stepped(if matches!(bound, FrameBound::Preceding(())) { -steps } else { steps })
                }
            };
        }
        let [starts, ends] = edges;
        Ok(Frames { starts, ends, peers, groups, exclude: self.exclude })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [start, end] = self.bounds.map(|bound| format!("{bound:?}").replace("(())", ""));
        write!(f, "{:?} {start} to {end}", self.units)?;
        if self.exclude == Exclude::NoOthers { Ok(()) } else { write!(f, " without {:?}", self.exclude) }
    }
}

/// The rows of a frame, in order. Only `EXCLUDE` makes more than one of the runs hold any.
pub(super) type Runs = [Range<usize>; 3];

/// The frame of each row of a partition.
pub(super) struct Frames {
    starts: Vec<usize>,
    ends: Vec<usize>,
    peers: Vec<Range<usize>>,
    /// Each row's place in `peers`.
    groups: Vec<usize>,
    exclude: Exclude,
}

impl Frames {
    pub fn rows(&self) -> usize {
        self.starts.len()
    }

    pub fn of(&self, row: usize) -> Runs {
        let (start, end) = (self.starts[row], self.ends[row].max(self.starts[row]));
        let (hole, kept) = match self.exclude {
            Exclude::NoOthers => return [start..end, 0..0, 0..0],
            Exclude::CurrentRow => (row..row + 1, 0..0),
            Exclude::Group => (self.peers[self.groups[row]].clone(), 0..0),
            Exclude::Ties => (self.peers[self.groups[row]].clone(), row..row + 1),
        };
        [start..hole.start, kept, hole.end..end].map(|run| run.start.clamp(start, end)..run.end.clamp(start, end))
    }
}

/// Some of a partition's rows, numbered anew.
pub(super) struct Subset {
    pub rows: Vec<usize>,
    /// For each row of the partition, and for its end, how many chosen rows lie before.
    pub before: Vec<usize>,
}

impl Subset {
    pub fn new(row_count: usize, is_chosen: impl Fn(usize) -> bool) -> Subset {
        let (mut rows, mut before) = (Vec::new(), vec![0]);
        for row in 0..row_count {
            rows.extend(is_chosen(row).then_some(row));
            before.push(rows.len());
        }
        Subset { rows, before }
    }

    pub fn renumber(&self, runs: Runs) -> Runs {
        runs.map(|run| self.before[run.start]..self.before[run.end])
    }
}

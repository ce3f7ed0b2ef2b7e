//! A sequence of integers, in whichever form suits it. The reader knows its length.
//!
//! ```text
//! 0 packed   frame
//! 1 runs     count: varint, ends: frame, values: integers
//! 2 deltas   first: signed, differences: frame
//! 3 decimal  digits: u8, scaled: integers        (ordinals of floats with few decimal digits)
//! 5 tiles    see `tiles`
//! ```

use multiversion::multiversion;

use super::bits::{self, Word, width_of};
use super::frame::{self, Frame, SPARSE_RATIO, Shape};
use super::ordinal::Float;
use super::set::IntegerSet;
use super::tiles::{Tiles, Tiling};
use super::{Cursor, Decoded, Malformed, put_signed, put_varint};

const PACKED: u8 = 0;
const RUNS: u8 = 1;
const DELTAS: u8 = 2;
const DECIMAL_DOUBLE: u8 = 3;
const DECIMAL_SINGLE: u8 = 4;
const TILES: u8 = 5;

const NESTING_MAX: usize = 3;
/// Below this length, a cleverer form cannot repay its header.
const CHOICE_LEN_MIN: usize = 64;
/// Up to this many rows find their runs by a search each, and more by counting the ends before them.
const RUN_SEARCHES_MAX: usize = 32;
const POWERS_OF_TEN: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];

pub fn encode(values: &[i64], out: &mut Vec<u8>) {
    if values.len() < CHOICE_LEN_MIN {
        out.push(PACKED);
        return frame::encode(values, out);
    }
    let runs = count_runs(values);
    // Long runs win at any width, which spares measuring the values.
    if runs * 32 < values.len() {
        return encode_runs(values, out);
    }
    let shape = Shape::enclosing(values);
    let run_bits = runs * (shape.width() + width_of(values.len() as u64)) as usize;
    // Runs and deltas are slower to read, so they must be clearly smaller.
    if run_bits * 3 < shape.bits * 2 {
        return encode_runs(values, out);
    }
    encode_unrepeated(values, shape, out);
}

fn encode_unrepeated(values: &[i64], shape: Shape, out: &mut Vec<u8>) {
    let (tiling, shape) = (Tiling::of(values, &shape), shape.trimmed(values));
    let tiling = tiling.filter(|tiling| tiling.bits * 8 < shape.bits * 7);
    if values.len() >= CHOICE_LEN_MIN && neighbours_are_close(values) {
        let deltas: Vec<i64> = values.iter().zip(&values[1..]).map(|(a, b)| b.wrapping_sub(*a)).collect();
        let delta_shape = Shape::enclosing(&deltas).trimmed(&deltas);
        if delta_shape.bits * 5 < tiling.as_ref().map_or(shape.bits, |tiling| tiling.bits) * 3 {
            out.push(DELTAS);
            put_signed(out, values[0]);
            return delta_shape.encode(&deltas, out);
        }
    }
    out.push(if tiling.is_some() { TILES } else { PACKED });
    match tiling {
        Some(tiling) => tiling.encode(values, out),
        None => shape.encode(values, out),
    }
}

/// Whether, in a sample, steps between neighbours are mostly far shorter than steps between distant values.
fn neighbours_are_close(values: &[i64]) -> bool {
    const SAMPLES: usize = 16;
    let half = values.len() / 2;
    let is_close = |&at: &usize| values[at].abs_diff(values[at + 1]) < values[at].abs_diff(values[at + half]) / 16;
    (0..SAMPLES).map(|sample| sample * half / SAMPLES).filter(is_close).count() >= SAMPLES * 2 / 3
}

#[multiversion(targets = "simd")]
fn count_runs(values: &[i64]) -> usize {
    let mut runs = 1;
    for (value, next) in values.iter().zip(&values[1..]) {
        runs += usize::from(value != next);
    }
    runs
}

fn encode_runs(values: &[i64], out: &mut Vec<u8>) {
    let lasts = bits::positions(&bits::into_buffer(bits::changes(values), values.len() - 1));
    let ends: Vec<i64> = lasts.iter().map(|&last| i64::from(last) + 1).chain([values.len() as i64]).collect();
    let run_values: Vec<i64> = ends.iter().map(|&end| values[end as usize - 1]).collect();
    out.push(RUNS);
    put_varint(out, ends.len() as u64);
    frame::encode(&ends, out);
    encode_unrepeated(&run_values, Shape::enclosing(&run_values), out);
}

/// Stores the ordinals of floats such as 12.34 as small integers, when every one comes back bit for bit.
pub fn encode_floats(ordinals: &[i64], float: Float, out: &mut Vec<u8>) {
    let scale = |ordinal: i64, digits: usize| {
        let scaled = (float.value(ordinal) * POWERS_OF_TEN[digits]).round() as i64;
        (unscale(float, scaled, digits) == ordinal).then_some(scaled)
    };
    for digits in 0..POWERS_OF_TEN.len() {
        if let Some(scaled) = ordinals.iter().map(|&ordinal| scale(ordinal, digits)).collect::<Option<Vec<i64>>>() {
            out.extend([if float == Float::Double { DECIMAL_DOUBLE } else { DECIMAL_SINGLE }, digits as u8]);
            return encode(&scaled, out);
        }
    }
    encode(ordinals, out);
}

#[inline]
fn unscale(float: Float, scaled: i64, digits: usize) -> i64 {
    float.ordinal(scaled as f64 / POWERS_OF_TEN[digits])
}

pub enum Integers<'a> {
    Constant { value: i64, len: usize },
    Packed(Frame<'a>),
    Tiles(Tiles<'a>),
    Runs { ends: Vec<u32>, values: Box<Integers<'a>> },
    Deltas { first: i64, differences: Frame<'a> },
    Decimal { float: Float, digits: usize, scaled: Box<Integers<'a>> },
}

impl<'a> Integers<'a> {
    pub fn parse(cursor: &mut Cursor<'a>, len: usize) -> Decoded<Self> {
        Self::parse_nested(cursor, len, NESTING_MAX)
    }

    fn parse_nested(cursor: &mut Cursor<'a>, len: usize, depth: usize) -> Decoded<Self> {
        let depth = depth.checked_sub(1).ok_or(Malformed("encodings nest too deeply"))?;
        Ok(match cursor.byte()? {
            PACKED => Self::Packed(Frame::parse(cursor, len)?),
            TILES => Self::Tiles(Tiles::parse(cursor, len)?),
            RUNS => {
                let count = cursor.count(len)?;
                let ends: Vec<u32> = Frame::parse(cursor, count)?.decode();
                let ascend = ends.iter().zip(ends.iter().skip(1)).fold(true, |all, (a, b)| all & (a < b));
                if !ascend || ends.first() == Some(&0) || ends.last() != Some(&(len as u32)) {
                    return Err(Malformed("runs do not cover their rows"));
                }
                Self::Runs { ends, values: Box::new(Self::parse_nested(cursor, count, depth)?) }
            }
            DELTAS if len > 0 => Self::Deltas { first: cursor.signed()?, differences: Frame::parse(cursor, len - 1)? },
            tag @ (DECIMAL_DOUBLE | DECIMAL_SINGLE) => Self::Decimal {
                float: if tag == DECIMAL_DOUBLE { Float::Double } else { Float::Single },
                digits: cursor.count(POWERS_OF_TEN.len() - 1)?,
                scaled: Box::new(Self::parse_nested(cursor, len, depth)?),
            },
            _ => return Err(Malformed("unknown encoding")),
        })
    }

    pub fn decode<T: Word>(&self) -> Vec<T> {
        match self {
            Self::Constant { value, len } => vec![T::truncate(*value); *len],
            Self::Packed(frame) => frame.decode(),
            Self::Tiles(tiles) => tiles.decode(),
            Self::Runs { ends, values } => expand_runs(ends, &values.decode()),
            Self::Deltas { first, differences } => {
                let (mut values, mut sum) = (differences.decode::<T>(), T::truncate(*first));
                for value in &mut values {
                    (*value, sum) = (sum, sum.plus(*value));
                }
                values.push(sum);
                values
            }
            Self::Decimal { float, digits, scaled } => {
                scaled.decode().into_iter().map(|scaled| T::truncate(unscale(*float, scaled, *digits))).collect()
            }
        }
    }

    /// The values at `rows`, which ascend and lie within the sequence; all values for `None`.
    pub fn select<T: Word>(&self, rows: Option<&[u32]>) -> Vec<T> {
        let Some(rows) = rows else { return self.decode() };
        match self {
            Self::Constant { value, .. } => vec![T::truncate(*value); rows.len()],
            Self::Packed(frame) => frame.select(rows),
            Self::Tiles(tiles) if rows.len() * SPARSE_RATIO < tiles.len() => {
                rows.iter().map(|&row| T::truncate(tiles.get(row as usize))).collect()
            }
            Self::Runs { ends, values } if rows.len() < RUN_SEARCHES_MAX || ends.len() < rows.len() / 16 => {
                let mut run = 0;
                let runs = rows.iter().map(|&row| {
                    if ends[run] <= row {
                        run += ends[run..].partition_point(|&end| end <= row);
                    }
                    run as u32
                });
                values.select(Some(&runs.collect::<Vec<_>>()))
            }
            Self::Runs { ends, values } => values.select(Some(&bits::ranks(ends, rows))),
            Self::Decimal { float, digits, scaled } => {
                let scaled = scaled.select(Some(rows));
                scaled.into_iter().map(|scaled| T::truncate(unscale(*float, scaled, *digits))).collect()
            }
            _ => {
                let values = self.decode::<T>();
                rows.iter().map(|&row| values[row as usize]).collect()
            }
        }
    }

    /// As `select`, but run by run: where each ends among `rows`, and its value. `None` if that would save little.
    pub fn runs<T: Word>(&self, rows: Option<&[u32]>) -> Option<(Vec<u32>, Vec<T>)> {
        match (self, rows) {
            (Self::Constant { value, len }, _) => {
                Some((vec![rows.map_or(*len, <[u32]>::len) as u32], vec![T::truncate(*value)]))
            }
            (Self::Runs { ends, values }, None) => Some((ends.clone(), values.decode())),
            (Self::Runs { ends, values }, Some(rows)) if are_worth_runs(ends.len(), rows) => {
                let (mut kept, mut kept_ends, mut before) = (vec![], vec![], 0);
                let lasts: Vec<u32> = ends.iter().map(|end| end - 1).collect();
                for (passed, run) in bits::ranks(rows, &lasts).into_iter().zip(0..) {
                    if passed > std::mem::replace(&mut before, passed) {
                        kept.push(run);
                        kept_ends.push(passed);
                    }
                }
                Some((kept_ends, values.select(Some(&kept))))
            }
            _ => None,
        }
    }

    /// Whether `runs` would give any, which is told without decoding.
    pub fn have_runs(mut cursor: Cursor, rows: Option<&[u32]>) -> bool {
        let is_worth = |count: usize| rows.is_none_or(|rows| are_worth_runs(count, rows));
        cursor.byte().is_ok_and(|tag| tag == RUNS) && cursor.count(usize::MAX).is_ok_and(is_worth)
    }

    /// One bit for each value. A run is tested once.
    pub fn matches(&self, set: &IntegerSet) -> Vec<u64> {
        match self {
            Self::Constant { value, len } => vec![if set.contains(*value) { u64::MAX } else { 0 }; len.div_ceil(64)],
            Self::Packed(frame) => frame.matches(set),
            Self::Tiles(tiles) => tiles.matches(set),
            Self::Runs { ends, values } => {
                let mut mask = bits::empty_mask(ends.last().map_or(0, |&len| len as usize));
                for run in bits::positions(&bits::into_buffer(values.matches(set), ends.len())) {
                    let start = run.checked_sub(1).map_or(0, |previous| ends[previous as usize]);
                    bits::set_bits(&mut mask, start as usize, ends[run as usize] as usize);
                }
                mask
            }
            _ => set.matches(&self.decode()),
        }
    }
}

fn are_worth_runs(runs: usize, rows: &[u32]) -> bool {
    runs < rows.len().div_ceil(4)
}

/// Repeats each value up to the end of its run.
#[multiversion(targets = "simd")]
pub fn expand_runs<T: Word>(ends: &[u32], values: &[T]) -> Vec<T> {
    // Filling a fixed stretch, which the next run overwrites, spares most runs a loop of unknown length.
    const STRETCH: usize = 32;
    let len = ends.last().map_or(0, |&len| len as usize);
    let mut out = vec![T::default(); len + STRETCH];
    let mut start = 0;
    for (&end, &value) in ends.iter().zip(values) {
        while start < end as usize {
            out[start..start + STRETCH].copy_from_slice(&[value; STRETCH]);
            start += STRETCH;
        }
        start = end as usize;
    }
    out.truncate(len);
    out
}

//! A frame of reference: each value is `base + step * offset`, and the offsets are bit-packed.
//!
//! The few values that would widen every offset are exceptions, stored apart.
//!
//! ```text
//! width: u8, base: signed, step: varint, exceptions: varint, low 32 bits: plane, high bits: plane,
//! if there are exceptions: their positions: frame, their values: frame
//! ```

use multiversion::multiversion;

use super::bits::{self, Plane, Word, width_of};
use super::set::IntegerSet;
use super::{Cursor, Decoded, Malformed, put_signed, put_varint};

const SAMPLE_LEN: usize = 128;
const POSITION_BITS: usize = 13;

/// When under one row in this many is wanted, fetching each beats decoding all.
pub const SPARSE_RATIO: usize = 32;
/// The same for a frame of one plane without exceptions, whose rows are fetched without a branch.
const GATHER_RATIO: usize = 5;

/// How a run of values would be stored.
#[derive(Clone, Copy)]
pub struct Shape {
    base: i64,
    step: u64,
    width: u32,
    has_exceptions: bool,
    /// An estimate of the size.
    pub bits: usize,
}

#[multiversion(targets = "simd")]
pub fn min_max(values: &[i64]) -> (i64, i64) {
    let (mut min, mut max) = (i64::MAX, i64::MIN);
    for &value in values {
        min = if value < min { value } else { min };
        max = if value > max { value } else { max };
    }
    (min, max)
}

/// Divides multiples of a number by multiplying with its inverse modulo 2^64, which vectorizes.
#[derive(Clone, Copy)]
struct Divisor {
    inverse: u64,
    shift: u32,
    quotient_max: u64,
}

impl Divisor {
    fn new(divisor: u64) -> Self {
        let shift = divisor.trailing_zeros();
        let odd = divisor >> shift;
        // Each step of Newton's method doubles the number of right bits, starting from three.
        let inverse = (0..5).fold(odd, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))));
        Self { inverse, shift, quotient_max: u64::MAX / divisor }
    }

    /// Greater than `quotient_max` exactly when `value` is not a multiple.
    #[inline(always)]
    fn divide(self, value: u64) -> u64 {
        value.wrapping_mul(self.inverse).rotate_right(self.shift)
    }
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

#[multiversion(targets = "simd")]
fn common_step(values: &[i64], min: i64, max: i64) -> u64 {
    let mut step = max.abs_diff(min).max(1);
    let mut divisor = Divisor::new(step);
    for chunk in values.chunks(256) {
        let mut largest = 0;
        for value in chunk {
            largest = divisor.divide(value.abs_diff(min)).max(largest);
        }
        if largest > divisor.quotient_max {
            for value in chunk {
                if divisor.divide(value.abs_diff(min)) > divisor.quotient_max {
                    step = gcd(step, value.abs_diff(min));
                    divisor = Divisor::new(step);
                }
            }
        }
        if step == 1 {
            break;
        }
    }
    step
}

#[multiversion(targets = "simd")]
fn offsets(values: &[i64], base: i64, step: u64) -> Vec<u64> {
    let divisor = Divisor::new(step);
    let mut offsets = vec![0; values.len()];
    for (offset, &value) in offsets.iter_mut().zip(values) {
        *offset = if value < base { u64::MAX } else { divisor.divide(value.wrapping_sub(base) as u64) };
    }
    offsets
}

/// `values` are multiples of `step`, when they are read as unsigned.
#[multiversion(targets = "simd")]
pub fn quotients(values: &[i64], step: u64) -> Vec<u64> {
    let (divisor, mut quotients) = (Divisor::new(step), vec![0; values.len()]);
    for (quotient, &value) in quotients.iter_mut().zip(values) {
        *quotient = divisor.divide(value as u64);
    }
    quotients
}

/// Which of the values `base + step * offset` lie in `low..=high`.
pub fn match_offsets(offsets: Plane, len: usize, (base, step): (i64, u64), (low, high): (i64, i64)) -> Vec<u64> {
    let first = low.max(base).abs_diff(base).div_ceil(step);
    let last = (high.abs_diff(base) / step).min(u32::MAX.into());
    if high < base || last < first {
        return bits::empty_mask(len);
    }
    bits::match_range(offsets, len, first as u32, (last - first) as u32)
}

impl Shape {
    /// The narrowest frame that holds every value.
    pub fn enclosing(values: &[i64]) -> Self {
        let (min, max) = if values.is_empty() { (0, 0) } else { min_max(values) };
        let step = common_step(values, min, max);
        let width = width_of(max.abs_diff(min) / step);
        Self { base: min, step, width, has_exceptions: false, bits: values.len() * width as usize }
    }

    /// Leaves out outliers, if a sample shows that this saves a good deal.
    pub fn trimmed(self, values: &[i64]) -> Self {
        if values.len() < 4 * SAMPLE_LEN || self.width <= 4 {
            return self;
        }
        let stride = values.len() / SAMPLE_LEN;
        // The jitter keeps periodic data from fooling the sample.
        let mut sample: [i64; SAMPLE_LEN] = std::array::from_fn(|index| values[index * stride + index * 37 % stride]);
        sample.sort_unstable();
        let mut best = self;
        for low in [0, 2, 6, 12] {
            for high in [0, 2, 6, 12] {
                let width = width_of(sample[SAMPLE_LEN - 1 - high].abs_diff(sample[low]) / self.step);
                let exception_bits = (low + high + 1) * stride * (POSITION_BITS + self.width as usize);
                let bits = values.len() * width as usize + exception_bits;
                if bits < best.bits && bits * 5 < self.bits * 4 {
                    best = Self { base: sample[low], step: self.step, width, has_exceptions: true, bits };
                }
            }
        }
        best
    }

    pub fn width(&self) -> u32 {
        self.width
    }

    pub fn step(&self) -> u64 {
        self.step
    }

    /// `values` are those from which the shape was made.
    pub fn encode(&self, values: &[i64], out: &mut Vec<u8>) {
        let mut offsets = offsets(values, self.base, self.step);
        let (mut positions, mut exceptions) = (vec![], vec![]);
        if self.has_exceptions {
            let too_wide = bits::match_each(&offsets, |offset| offset >> self.width != 0);
            for position in bits::positions(&bits::into_buffer(too_wide, values.len())) {
                positions.push(i64::from(position));
                exceptions.push(values[position as usize]);
                offsets[position as usize] = 0;
            }
        }
        out.push(self.width as u8);
        put_signed(out, self.base);
        put_varint(out, self.step);
        put_varint(out, positions.len() as u64);
        bits::pack(&offsets, 0, |_| self.width.min(32), out);
        bits::pack(&offsets, 32, |_| self.width.saturating_sub(32), out);
        if !positions.is_empty() {
            encode(&positions, out);
            encode(&exceptions, out);
        }
    }
}

/// The smallest numbers that sort as `values` do by a change of origin and scale, and their width.
pub fn narrowed(values: &[i64]) -> (Vec<u64>, u32) {
    let shape = Shape::enclosing(values);
    (offsets(values, shape.base, shape.step), shape.width)
}

/// Writes a frame without exceptions.
pub fn encode(values: &[i64], out: &mut Vec<u8>) {
    Shape::enclosing(values).encode(values, out);
}

pub struct Frame<'a> {
    len: usize,
    base: i64,
    step: u64,
    low: Plane<'a>,
    high: Plane<'a>,
    exception_positions: Vec<u32>,
    exception_values: Vec<i64>,
}

impl<'a> Frame<'a> {
    pub fn parse(cursor: &mut Cursor<'a>, len: usize) -> Decoded<Self> {
        let (mut frame, exceptions) = Self::parse_offsets(cursor, len)?;
        if exceptions > 0 {
            frame.exception_positions = Self::parse_offsets(cursor, exceptions)?.0.decode();
            frame.exception_values = Self::parse_offsets(cursor, exceptions)?.0.decode();
            if frame.exception_positions.iter().max().is_some_and(|&last| last as usize >= len) {
                return Err(Malformed("an exception lies outside its frame"));
            }
        }
        Ok(frame)
    }

    fn parse_offsets(cursor: &mut Cursor<'a>, len: usize) -> Decoded<(Self, usize)> {
        let (width, base, step) = (u32::from(cursor.byte()?), cursor.signed()?, cursor.varint()?);
        if width > u64::BITS || step == 0 {
            return Err(Malformed("a frame has an impossible width or step"));
        }
        let exceptions = cursor.count(len)?;
        let low = Plane::parse(cursor, len, width.min(32))?;
        let high = Plane::parse(cursor, len, width.saturating_sub(32))?;
        Ok((Self { len, base, step, low, high, exception_positions: vec![], exception_values: vec![] }, exceptions))
    }

    fn exceptions(&self) -> impl Iterator<Item = (usize, i64)> {
        self.exception_positions.iter().map(|&position| position as usize).zip(self.exception_values.iter().copied())
    }

    pub fn decode<T: Word>(&self) -> Vec<T> {
        self.low.preload();
        let mut values = bits::unpack(self.low, self.len, T::truncate(self.base), T::truncate(self.step as i64));
        if self.high.width() > 0 {
            let high = bits::unpack(self.high, self.len, T::default(), T::truncate((self.step << 32) as i64));
            values.iter_mut().zip(high).for_each(|(value, high)| *value = value.plus(high));
        }
        self.exceptions().for_each(|(position, value)| values[position] = T::truncate(value));
        values
    }

    /// The values at `rows`.
    pub fn select<T: Word>(&self, rows: &[u32]) -> Vec<T> {
        if rows.len() * GATHER_RATIO < self.len && self.high.width() == 0 && self.exception_positions.is_empty() {
            return bits::unpack_rows(self.low, rows, T::truncate(self.base), T::truncate(self.step as i64));
        }
        if rows.len() * SPARSE_RATIO < self.len {
            return rows.iter().map(|&row| T::truncate(self.get(row as usize))).collect();
        }
        let values = self.decode();
        rows.iter().map(|&row| values[row as usize]).collect()
    }

    #[inline]
    fn get(&self, index: usize) -> i64 {
        let offset = u64::from(self.low.get(index)) | u64::from(self.high.get(index)) << 32;
        if offset == 0
            && let Ok(exception) = self.exception_positions.binary_search(&(index as u32))
        {
            return self.exception_values[exception];
        }
        self.base.wrapping_add(offset.wrapping_mul(self.step) as i64)
    }

    /// One bit for each value. A range is tested on the offsets as they are unpacked.
    pub fn matches(&self, set: &IntegerSet) -> Vec<u64> {
        let (&IntegerSet::Range { low, high }, 0) = (set, self.high.width()) else {
            return set.matches(&self.decode());
        };
        self.low.preload();
        let mut mask = match_offsets(self.low, self.len, (self.base, self.step), (low, high));
        self.exceptions().for_each(|(position, value)| bits::set_bit(&mut mask, position, set.contains(value)));
        mask
    }
}

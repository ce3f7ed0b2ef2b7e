//! A frame of reference for each tile of 128 values. It suits values that wander, as those of a curve key do.
//!
//! ```text
//! step: varint, each tile's base: frame, each tile's width: u8, the offsets of all tiles: one plane
//! ```

use multiversion::multiversion;

use super::bits::{self, LANES, Plane, Word, width_of};
use super::frame::{self, Frame, Shape};
use super::set::IntegerSet;
use super::{Cursor, Decoded, Malformed, put_varint};

const TILE_LEN: usize = 128;
const TILE_GROUPS: usize = TILE_LEN / LANES;
/// With fewer, the bases would be padded to more than they save.
const TILES_MIN: usize = 8;

/// How a run of values would be stored.
pub struct Tiling {
    step: u64,
    bases: Vec<i64>,
    widths: Vec<u8>,
    /// An estimate of the size.
    pub bits: usize,
}

#[multiversion(targets = "simd")]
fn ranges(values: &[i64]) -> Vec<(i64, i64)> {
    let mut ranges = vec![(0, 0); values.len().div_ceil(TILE_LEN)];
    for (range, tile) in ranges.iter_mut().zip(values.chunks(TILE_LEN)) {
        let (mut min, mut max) = (i64::MAX, i64::MIN);
        for &value in tile {
            (min, max) = (min.min(value), max.max(value));
        }
        *range = (min, max);
    }
    ranges
}

impl Tiling {
    /// `whole` encloses all values. `None` where tiles cannot help.
    pub fn of(values: &[i64], whole: &Shape) -> Option<Self> {
        if values.len() < TILES_MIN * TILE_LEN || whole.width() < 2 {
            return None;
        }
        let width = |(min, max): (i64, i64)| (min, width_of(max.abs_diff(min) / whole.step()) as u8);
        let (bases, widths): (Vec<i64>, Vec<u8>) = ranges(values).into_iter().map(width).unzip();
        let bits = widths.iter().map(|&width| TILE_LEN * usize::from(width) + 8 + whole.width() as usize).sum();
        widths.iter().all(|&width| width <= 32).then_some(Self { step: whole.step(), bases, widths, bits })
    }

    pub fn encode(&self, values: &[i64], out: &mut Vec<u8>) {
        let mut above_bases = vec![0; self.bases.len() * TILE_LEN];
        for ((above, tile), &base) in above_bases.chunks_mut(TILE_LEN).zip(values.chunks(TILE_LEN)).zip(&self.bases) {
            above.iter_mut().zip(tile).for_each(|(above, value)| *above = value.wrapping_sub(base));
        }
        put_varint(out, self.step);
        frame::encode(&self.bases, out);
        out.extend_from_slice(&self.widths);
        bits::pack(&frame::quotients(&above_bases, self.step), 0, |group| self.widths[group / TILE_GROUPS].into(), out);
    }
}

pub struct Tiles<'a> {
    len: usize,
    step: u64,
    tiles: Vec<(i64, Plane<'a>)>,
}

impl<'a> Tiles<'a> {
    pub fn parse(cursor: &mut Cursor<'a>, len: usize) -> Decoded<Self> {
        let (step, count) = (cursor.varint()?, len.div_ceil(TILE_LEN));
        let bases: Vec<i64> = Frame::parse(cursor, count)?.decode();
        let widths = cursor.take(count)?;
        if step == 0 || widths.iter().any(|&width| width > 32) {
            return Err(Malformed("a tile has an impossible width or step"));
        }
        Ok(Self { len, step, tiles: bases.into_iter().zip(Plane::parse_tiles(cursor, TILE_GROUPS, widths)?).collect() })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn decode<T: Word>(&self) -> Vec<T> {
        self.tiles.iter().take(1).for_each(|(_, all)| all.preload());
        let mut values = bits::unpack_tiles(&self.tiles, TILE_GROUPS, T::truncate(self.step as i64));
        values.truncate(self.len);
        values
    }

    #[inline]
    pub fn get(&self, index: usize) -> i64 {
        let (base, plane) = &self.tiles[index / TILE_LEN];
        base.wrapping_add(u64::from(plane.get(index % TILE_LEN)).wrapping_mul(self.step) as i64)
    }

    /// One bit for each value. A range skips the tiles that it misses, and takes whole those that it covers.
    pub fn matches(&self, set: &IntegerSet) -> Vec<u64> {
        let &IntegerSet::Range { low, high } = set else { return set.matches(&self.decode()) };
        let mut mask = bits::empty_mask(self.tiles.len() * TILE_LEN);
        for (&(base, plane), mask) in self.tiles.iter().zip(mask.chunks_mut(TILE_LEN / 64)) {
            let top = base.saturating_add_unsigned(self.step.saturating_mul((1 << plane.width()) - 1));
            if low <= base && top <= high {
                mask.fill(u64::MAX);
            } else if low <= top && base <= high {
                mask.copy_from_slice(&frame::match_offsets(plane, TILE_LEN, (base, self.step), (low, high)));
            }
        }
        mask.truncate(self.len.div_ceil(64));
        mask
    }
}

//! The two binary forms of a numeric: ours, whose bytes sort in numeric order, and the protocol's.
//!
//! A positive value `0.ddd * 10^exponent` is stored as: its exponent (one byte when near zero, otherwise a marker and
//! four bytes); its digits in pairs, each plus one, without trailing zeros; a zero byte. A negative value is the
//! complement of that. Zero, NaN and the infinities are one byte. Two bytes of scale follow in every case.

use super::{Class, INTEGER_DIGITS_MAX, Numeric, SCALE_MAX, Units, power_of_ten};
use crate::{DECIMAL_DIGITS_MAX, Result, bail};

const NEGATIVE_INFINITY: u8 = 0x00;
const ZERO: u8 = 0x80;
const TINY: u8 = 0x81;
const EXPONENT_BIAS: i32 = 0xc0;
const HUGE: u8 = 0xfd;
const INFINITY: u8 = 0xfe;
const NAN: u8 = 0xff;
const WIDE_EXPONENT_BIAS: i32 = 1 << 30;
const SCALE_BYTES: usize = 2;

const WIRE_NEGATIVE: u16 = 0x4000;
const WIRE_NAN: u16 = 0xc000;
const WIRE_INFINITY: u16 = 0xd000;
const WIRE_NEGATIVE_INFINITY: u16 = 0xf000;

/// The part of a stored numeric that equal values share.
pub(crate) fn without_scale(stored: &[u8]) -> &[u8] {
    &stored[..stored.len().saturating_sub(SCALE_BYTES)]
}

impl Numeric {
    /// Appends the stored form.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self.class {
            Class::NegativeInfinity => out.push(NEGATIVE_INFINITY),
            Class::Infinity => out.push(INFINITY),
            Class::NaN => out.push(NAN),
            Class::Finite if self.is_zero() => out.push(ZERO),
            Class::Finite => {
                let start = out.len();
                self.units.with_digits(|digits| encode_magnitude(digits, self.scale, out));
                if self.signum() < 0 {
                    out[start..].iter_mut().for_each(|byte| *byte = !*byte);
                }
            }
        }
        out.extend_from_slice(&(self.scale as u16).to_be_bytes());
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        bytes
    }

    /// Reads the stored form. Bytes that are not one, such as those under a NULL, give NaN.
    pub fn decode(stored: &[u8]) -> Self {
        Self::try_decode(stored).unwrap_or(Self::NAN)
    }

    fn try_decode(stored: &[u8]) -> Option<Self> {
        let (body, scale) = stored.split_last_chunk::<SCALE_BYTES>()?;
        let scale = i32::from(u16::from_be_bytes(*scale));
        let (&head, mut rest) = body.split_first()?;
        let mask = match head {
            NEGATIVE_INFINITY => return Some(Self::NEGATIVE_INFINITY),
            INFINITY => return Some(Self::INFINITY),
            NAN => return Some(Self::NAN),
            ZERO => return Some(Self::finite(Units::ZERO, scale)),
            _ if head < ZERO => u8::MAX,
            _ => 0,
        };
        let exponent = if matches!(head ^ mask, TINY | HUGE) {
            let (wide, after) = rest.split_first_chunk::<4>()?;
            rest = after;
            i32::from_be_bytes(wide.map(|byte| byte ^ mask)).checked_sub(WIDE_EXPONENT_BIAS)?
        } else {
            i32::from(head ^ mask) - EXPONENT_BIAS
        };
        if exponent.abs() > INTEGER_DIGITS_MAX + 1 {
            return None;
        }
        let pairs = rest.split_last()?.1.iter().map(|byte| (byte ^ mask).wrapping_sub(1));
        let length = usize::try_from(exponent + scale).ok()?;
        let units = if length <= usize::from(DECIMAL_DIGITS_MAX) {
            let (mut units, mut missing) = (0u128, length);
            for pair in pairs.take(length.div_ceil(2)) {
                let (factor, digits, count) = if missing == 1 { (10, pair / 10, 1) } else { (100, pair, 2) };
                (units, missing) = (units * factor + u128::from(digits.min(99)), missing - count);
            }
            Units::Small((units as i128).wrapping_mul(power_of_ten(missing as u32)?))
        } else {
            Units::from_digits(pairs.flat_map(|pair| [pair / 10, pair % 10]).chain(std::iter::repeat(0)).take(length))
        };
        Some(Self::finite(if mask == 0 { units } else { units.neg() }, scale))
    }

    /// Appends the protocol's form: a header, then digits in base 10,000.
    pub(crate) fn write_wire(&self, out: &mut Vec<u8>) {
        let sign = match self.class {
            Class::NaN => WIRE_NAN,
            Class::Infinity => WIRE_INFINITY,
            Class::NegativeInfinity => WIRE_NEGATIVE_INFINITY,
            Class::Finite if self.signum() < 0 => WIRE_NEGATIVE,
            Class::Finite => 0,
        };
        let fraction_groups = (self.scale as u32).div_ceil(4);
        let mut groups: Vec<u16> = self.units.shift(fraction_groups * 4 - self.scale as u32).with_digits(|digits| {
            let value = |group: &[u8]| group.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
            digits.rchunks(4).rev().map(value).collect()
        });
        let weight = groups.len() as i32 - fraction_groups as i32 - 1;
        groups.truncate(groups.iter().rposition(|group| *group != 0).map_or(0, |last| last + 1));
        let header = [groups.len() as u16, if groups.is_empty() { 0 } else { weight as u16 }, sign, self.scale as u16];
        out.extend(header.iter().chain(&groups).flat_map(|word| word.to_be_bytes()));
    }

    pub(crate) fn read_wire(bytes: &[u8]) -> Result<Self> {
        let words: Vec<u16> = bytes.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word)).collect();
        let (weight, sign, scale, groups) = match words[..] {
            [count, weight, sign, scale, ref groups @ ..]
                if bytes.len() == 8 + 2 * usize::from(count)
                    && i32::from(scale) <= SCALE_MAX
                    && groups.iter().all(|group| *group < 10_000) =>
            {
                (i32::from(weight as i16), sign, i32::from(scale), groups)
            }
            _ => bail!(INVALID_BINARY_REPRESENTATION, "invalid external \"numeric\" value"),
        };
        let digits = groups.iter().flat_map(|group| [1000, 100, 10, 1].map(|place| (group / place % 10) as u8));
        let magnitude = Self::finite(Units::from_digits(digits), 4 * (groups.len() as i32 - weight - 1)).trunc(scale);
        Ok(match sign {
            0 => magnitude,
            WIRE_NEGATIVE => magnitude.neg(),
            WIRE_NAN => Self::NAN,
            WIRE_INFINITY => Self::INFINITY,
            WIRE_NEGATIVE_INFINITY => Self::NEGATIVE_INFINITY,
            _ => bail!(INVALID_BINARY_REPRESENTATION, "invalid sign in external \"numeric\" value"),
        })
    }
}

fn encode_magnitude(digits: &[u8], scale: i32, out: &mut Vec<u8>) {
    let exponent = digits.len() as i32 - scale;
    let head = (exponent + EXPONENT_BIAS).clamp(TINY.into(), HUGE.into()) as u8;
    out.push(head);
    if matches!(head, TINY | HUGE) {
        out.extend_from_slice(&(exponent + WIDE_EXPONENT_BIAS).to_be_bytes());
    }
    let significant = digits.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1);
    let pair_value = |pair: &[u8]| (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |digit| digit - b'0');
    out.extend(digits[..significant].chunks(2).map(|pair| pair_value(pair) + 1));
    out.push(0);
}

//! How values become bytes. Nothing here knows of files, tables or filters.
//!
//! Every value takes one of two forms that sort as the value does: an integer ([`ordinal`]) or a byte string
//! ([`flat`]). [`integers`] stores the first, on top of [`frame`] and [`bits`]; [`strings`] stores the second.

pub mod bits;
pub mod flat;
pub mod frame;
pub mod integers;
pub mod ordinal;
pub mod set;
pub mod strings;
pub mod tiles;

/// Bytes that no encoder wrote. The caller knows the file, and turns this into [`Error::Damaged`](crate::Error).
#[derive(Debug, Clone, Copy)]
pub struct Malformed(pub &'static str);

pub type Decoded<T> = Result<T, Malformed>;

pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

/// Reads forward through encoded bytes, never past their end.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, len: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..len).ok_or(Malformed("a block ends too early"))
    }

    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        Ok(bytes)
    }

    pub fn byte(&mut self) -> Decoded<u8> {
        Ok(self.array::<1>()?[0])
    }

    pub fn varint(&mut self) -> Decoded<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a number is too long"))
    }

    pub fn signed(&mut self) -> Decoded<i64> {
        let value = self.varint()?;
        Ok((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    pub fn count(&mut self, max: usize) -> Decoded<usize> {
        usize::try_from(self.varint()?).ok().filter(|&count| count <= max).ok_or(Malformed("a count is too large"))
    }
}

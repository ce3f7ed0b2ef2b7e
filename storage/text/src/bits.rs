//! From bytes to bit masks, in a shape that compilers vectorize on every target.

/// Bit `i` of the result tells whether byte `i` of `bytes`, which holds at most 64, passes `test`.
#[inline(always)]
pub(crate) fn mask_of(bytes: &[u8], test: impl Fn(u8) -> bool) -> u64 {
    let mut passed = [0u8; 64];
    match <&[u8; 64]>::try_from(bytes) {
        Ok(full) => passed.iter_mut().zip(full).for_each(|(out, &byte)| *out = u8::from(test(byte))),
        Err(_) => passed.iter_mut().zip(bytes).for_each(|(out, &byte)| *out = u8::from(test(byte))),
    }
    // The multiplication gathers the low bits of eight bytes in the top byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    passed.as_chunks::<8>().0.iter().enumerate().fold(0, |mask, (index, eight)| mask | gather(eight) << (8 * index))
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub(crate) fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(position)
    })
}

/// Calls `visit` with the position of each byte that passes `test`.
#[inline(always)]
pub(crate) fn for_each_position(bytes: &[u8], test: impl Fn(u8) -> bool + Copy, mut visit: impl FnMut(usize)) {
    for (index, chunk) in bytes.chunks(64).enumerate() {
        ones(mask_of(chunk, test)).for_each(|bit| visit(index * 64 + bit));
    }
}

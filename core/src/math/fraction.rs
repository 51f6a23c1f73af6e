//! A fraction of a 64-bit number, for 32-bit chips. The compiler's 128-bit division takes thousands of
//! instructions there.

use super::mul_small;
use super::narrow::branch;

/// `value * part / whole`, rounded down, where `part <= whole` and `whole` is from 1 to 2^63 - 1.
///
/// This is long multiplication and long division in one pass, a byte of `value` at a time, so the 128-bit product
/// is never formed. Each digit of the quotient is estimated from the leading bits. An estimate is right or one too
/// low, and the next digit makes up for that. So the remainder stays below `2 * whole`, and fits in 64 bits even
/// when the terms that make it wrap.
pub(super) fn of(value: u64, part: u64, whole: u64) -> u64 {
    let (part, whole) = normalize(part, whole);
    let inverse = reciprocal(top(whole).wrapping_add(1));

    let bytes = value.to_le_bytes();
    let mut bytes = bytes.as_slice();
    while let [lower @ .., 0] = bytes {
        bytes = lower;
    }
    let (mut quotient, mut rest) = (0u64, 0u64);
    for &byte in bytes.iter().rev() {
        // `leading / top(whole)`. The first shift keeps the product within 32 bits.
        let leading = (top(rest) << 8).wrapping_add(top(part).wrapping_mul(byte.into()));
        let digit = ((leading >> 9).wrapping_mul(inverse) >> 21) as u16;
        rest = (rest << 8).wrapping_add(mul_small(part, byte.into())).wrapping_sub(mul_small(whole, digit));
        quotient = (quotient << 8).wrapping_add(digit.into());
    }
    quotient.wrapping_add((rest >= whole).into())
}

/// The same fraction, with a denominator of exactly 63 bits. On a Cortex-M0, this search is quicker than counting
/// the leading zeros and then shifting.
#[inline(always)]
fn normalize(mut part: u64, mut whole: u64) -> (u64, u64) {
    let mut try_shift = |bits: u32| {
        if ((whole >> 32) as u32) < (1 << 31) >> bits {
            (part, whole) = branch((part << bits, whole << bits));
        }
    };
    try_shift(31);
    try_shift(16);
    try_shift(8);
    try_shift(4);
    try_shift(2);
    try_shift(1);
    (part, whole)
}

/// The top 16 bits.
#[inline(always)]
fn top(value: u64) -> u32 {
    (value >> 48) as u32
}

/// `2^30 / divisor`, for a divisor from 2^14 to 2^15. It is never too high, and is low by less than 1 in 4,096.
#[inline(always)]
fn reciprocal(divisor: u32) -> u32 {
    // The line 2.914 - 2x is within 9% of 1/x from 0.5 to 1, and each step of Newton's method squares the error.
    let guess = 95_485u32.wrapping_sub(divisor << 1);
    let refine =
        |guess: u32| guess.wrapping_mul((1u32 << 31).wrapping_sub(guess.wrapping_mul(divisor)) >> 15) >> 15;
    refine(refine(guess))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::{any_size, scale_floor};

    #[test]
    fn every_reciprocal_is_close_and_never_too_high() {
        for divisor in 1 << 14..=1 << 15 {
            let product = divisor * reciprocal(divisor);
            assert!(product <= 1 << 30 && product > (1 << 30) - (1 << 18), "{divisor}");
        }
    }

    #[test]
    fn it_agrees_with_128_bit_arithmetic_at_every_size() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let (value, whole) = (any_size(&mut random), (any_size(&mut random) >> 1).max(1));
            let some = any_size(&mut random) % whole;
            for part in [some, whole - some] {
                assert_eq!(
                    of(value, part, whole),
                    scale_floor(value, part, whole),
                    "{value} * {part} / {whole}"
                );
            }
        }
    }
}

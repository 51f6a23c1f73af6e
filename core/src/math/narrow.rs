//! Arithmetic for the Cortex-M0, which has no divider, no 64-bit product and no conditional move. The compiler's
//! own routines take over a kilobyte of flash, and ignore that most of the numbers here are small.

use core::sync::atomic::{Ordering, compiler_fence};

use super::widening_mul;

/// Costs nothing, and keeps a branch a branch. The compiler would imitate a conditional move, at several times
/// the price.
#[inline(always)]
pub(super) fn branch<T>(value: T) -> T {
    compiler_fence(Ordering::Release);
    value
}

#[inline(always)]
pub(super) fn saturating_add(a: u64, b: u64) -> u64 {
    if (a | b) >> 63 == 0 { a.wrapping_add(b) } else { long_add(a, b) }
}

#[inline(never)]
fn long_add(a: u64, b: u64) -> u64 {
    a.saturating_add(b)
}

#[inline(always)]
pub(super) fn saturating_sub(a: u64, b: u64) -> u64 {
    if a < b { branch(0) } else { a.wrapping_sub(b) }
}

#[inline(always)]
pub(super) fn saturating_mul(wide: u64, narrow: u32) -> u64 {
    if narrow == 1 {
        wide
    } else if (wide >> 32) as u32 | wide as u32 >> 24 | narrow >> 8 == 0 {
        (wide as u32).wrapping_mul(narrow).into()
    } else {
        long_multiply(wide, narrow)
    }
}

#[inline(never)]
fn long_multiply(wide: u64, narrow: u32) -> u64 {
    let low = widening_mul(wide as u32, narrow);
    match (wide >> 32) as u32 {
        0 => low,
        high => match widening_mul(high, narrow).wrapping_add(low >> 32) {
            high if high >> 32 == 0 => high << 32 | u64::from(low as u32),
            _ => branch(u64::MAX),
        },
    }
}

#[inline(always)]
pub(super) fn mul_small(wide: u64, small: u16) -> u64 {
    let (high, low, small) = ((wide >> 32) as u32, wide as u32, u32::from(small));
    let carry = (low >> 16).wrapping_mul(small).wrapping_add((low & 0xffff).wrapping_mul(small) >> 16) >> 16;
    u64::from(high.wrapping_mul(small).wrapping_add(carry)) << 32 | u64::from(low.wrapping_mul(small))
}

/// `0xffff / n` for each `n` up to 101, which is the most that a warm-up divides by.
const RECIPROCALS: [u16; 102] = {
    let (mut table, mut n) = ([0; 102], 1);
    while n < table.len() {
        table[n] = u16::MAX / n as u16;
        n += 1;
    }
    table
};

/// Long division a byte at a time, where multiplying by the reciprocal gives each digit, or one too few.
#[inline(never)]
pub(super) fn div_small(dividend: u64, divisor: u16) -> u64 {
    let Some(&reciprocal) = RECIPROCALS.get(usize::from(divisor)) else {
        return div_rem(dividend, divisor.into()).0;
    };
    let (mut bytes, mut rest, divisor) = (dividend.to_le_bytes(), 0, u32::from(divisor));
    for byte in bytes.iter_mut().rev() {
        rest = rest << 8 | u32::from(*byte);
        let mut digit = rest.wrapping_mul(reciprocal.into()) >> 16;
        rest = rest.wrapping_sub(digit.wrapping_mul(divisor));
        if rest >= divisor {
            (rest, digit) = branch((rest.wrapping_sub(divisor), digit.wrapping_add(1)));
        }
        *byte = digit as u8;
    }
    u64::from_le_bytes(bytes)
}

/// Quotient and remainder, for a divisor that is not zero.
#[inline(always)]
pub(super) fn div_rem(dividend: u64, divisor: u64) -> (u64, u64) {
    let Ok(divisor) = u32::try_from(divisor) else { return divide_by_wide(dividend, divisor) };
    let (high, low) = ((dividend >> 32) as u32, dividend as u32);
    let (high, rest) = if high < divisor { (0, high) } else { divide_word(high, 0, divisor) };
    let (low, rest) = divide_word(low, rest, divisor);
    (u64::from(high) << 32 | u64::from(low), rest.into())
}

/// Long division of one word, after a remainder of `rest`. The quotient fills `word` as the dividend leaves it.
#[inline(never)]
fn divide_word(mut word: u32, mut rest: u32, divisor: u32) -> (u32, u32) {
    if rest == 0 {
        return divide_short(word, divisor);
    }
    let mut bits = 32u32;
    while bits > 0 && rest < divisor >> 4 {
        (rest, word, bits) = (rest << 4 | word >> 28, word << 4, bits.wrapping_sub(4));
    }
    while bits > 0 {
        // Doubling `rest` could overflow, so it is compared with what it lacks.
        let (lack, incoming) = (divisor.wrapping_sub(rest), rest.wrapping_add(word >> 31));
        (word, bits) = (word << 1, bits.wrapping_sub(1));
        if incoming < lack {
            rest = rest.wrapping_add(incoming);
        } else {
            (rest, word) = branch((incoming.wrapping_sub(lack), word | 1));
        }
    }
    (word, rest)
}

/// The same with no remainder before it, which takes half the instructions for each bit.
#[inline(always)]
fn divide_short(mut rest: u32, mut step: u32) -> (u32, u32) {
    let (mut quotient, mut bit) = (0, 1u32);
    while step <= rest >> 4 {
        (step, bit) = (step << 4, bit << 4);
    }
    while step <= rest >> 1 {
        (step, bit) = (step << 1, bit << 1);
    }
    while bit > 0 {
        if rest >= step {
            (rest, quotient) = branch((rest.wrapping_sub(step), quotient | bit));
        }
        (step, bit) = (step >> 1, bit >> 1);
    }
    (quotient, rest)
}

/// Long division, at one step for each bit of the quotient.
#[inline(never)]
fn divide_by_wide(mut rest: u64, mut step: u64) -> (u64, u64) {
    let (mut quotient, mut bit) = (0, 1u32);
    while step <= rest >> 1 {
        (step, bit) = (step << 1, bit << 1);
    }
    while bit > 0 {
        if rest >= step {
            (rest, quotient) = branch((rest.wrapping_sub(step), quotient | bit));
        }
        (step, bit) = (step >> 1, bit >> 1);
    }
    (quotient.into(), rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::any_size;

    #[test]
    fn it_agrees_with_the_processor_at_every_size() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let (a, b) = (any_size(&mut random), any_size(&mut random));
            assert_eq!(
                (saturating_add(a, b), saturating_sub(a, b)),
                (a.saturating_add(b), a.saturating_sub(b))
            );
            assert_eq!(saturating_mul(a, b as u32), a.saturating_mul((b as u32).into()), "{a} * {b}");
            assert_eq!(div_rem(a, b.max(1)), (a / b.max(1), a % b.max(1)), "{a} / {b}");
            assert_eq!(crate::math::long_division(a, b / 2 + 1), div_rem(a, b / 2 + 1), "{a} / {b}");
            assert_eq!(mul_small(a, b as u16), a.wrapping_mul((b as u16).into()), "{a} * {b}");
            let small = random.u16(1..128);
            assert_eq!(div_small(a, small), a / u64::from(small), "{a} / {small}");
        }
    }
}

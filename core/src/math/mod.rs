//! Integer arithmetic that cannot panic, whatever saved state feeds it.

mod fraction;
mod narrow;

/// Whether this is a Cortex-M0, the one Arm target with no compare-and-swap. There, code is kept small.
pub(crate) const IS_TINY: bool = cfg!(all(target_arch = "arm", not(target_has_atomic = "ptr")));

#[inline]
pub(crate) fn widening_mul(a: u32, b: u32) -> u64 {
    u64::from(a).wrapping_mul(b.into())
}

#[inline(always)]
pub(crate) fn saturating_add(a: u64, b: u64) -> u64 {
    if IS_TINY { narrow::saturating_add(a, b) } else { a.saturating_add(b) }
}

#[inline(always)]
pub(crate) fn saturating_sub(a: u64, b: u64) -> u64 {
    if IS_TINY { narrow::saturating_sub(a, b) } else { a.saturating_sub(b) }
}

/// `wide * narrow`, or `u64::MAX` if that is less.
#[inline(always)]
pub(crate) fn saturating_mul(wide: u64, narrow: u32) -> u64 {
    if IS_TINY {
        narrow::saturating_mul(wide, narrow)
    } else if cfg!(target_family = "wasm") && wide >> 32 == 0 {
        // Wasm has no test for overflow, so it would call a routine for the 128-bit product.
        widening_mul(wide as u32, narrow)
    } else {
        wide.saturating_mul(narrow.into())
    }
}

/// `wide * narrow`, where that is known to fit.
#[inline(always)]
pub(crate) fn wrapping_mul(wide: u64, narrow: u32) -> u64 {
    if IS_TINY { narrow::saturating_mul(wide, narrow) } else { wide.wrapping_mul(narrow.into()) }
}

/// `wide * small`, wrapping.
#[inline(always)]
pub(crate) fn mul_small(wide: u64, small: u16) -> u64 {
    if IS_TINY { narrow::mul_small(wide, small) } else { wide.wrapping_mul(small.into()) }
}

/// Quotient and remainder. A divisor of zero, which valid settings rule out, acts as one.
#[inline]
pub(crate) fn div_rem(dividend: u64, divisor: u64) -> (u64, u64) {
    if divisor <= 1 {
        return (dividend, 0);
    }
    if IS_TINY { narrow::div_rem(dividend, divisor) } else { (dividend / divisor, dividend % divisor) }
}

/// The quotient and remainder, for settings. On a 32-bit chip that is given them at run time, the compiler's faster routine
/// would take over a kilobyte of flash. The divisor is from 1 to 2⁶³.
#[inline(never)]
pub(crate) const fn long_division(mut dividend: u64, divisor: u64) -> (u64, u64) {
    let (mut rest, mut bits) = (0, u64::BITS);
    while bits > 0 {
        (rest, dividend, bits) = (rest << 1 | dividend >> 63, dividend << 1, bits.wrapping_sub(1));
        if rest >= divisor {
            (rest, dividend) = (rest.wrapping_sub(divisor), dividend | 1);
        }
    }
    (dividend, rest)
}

#[inline]
pub(crate) fn div_floor(dividend: u64, divisor: u64) -> u64 {
    div_rem(dividend, divisor).0
}

/// [`div_floor`] for a divisor that is not zero. On a Cortex-M0, it is quicker if that is at most 101.
#[inline]
pub(crate) fn div_small(dividend: u64, divisor: u16) -> u64 {
    if IS_TINY { narrow::div_small(dividend, divisor) } else { div_floor(dividend, divisor.into()) }
}

#[inline]
pub(crate) fn div_ceil(dividend: u64, divisor: u64) -> u64 {
    let (quotient, remainder) = div_rem(dividend, divisor);
    quotient.wrapping_add((remainder != 0).into())
}

/// `value * numerator / denominator`, rounded down, and whether anything was rounded off.
fn scale(value: u64, numerator: u64, denominator: u64) -> (u64, bool) {
    let product = u128::from(value).wrapping_mul(numerator.into());
    let denominator = u128::from(denominator.max(1));
    let quotient = product.checked_div(denominator).unwrap_or(0);
    (quotient.try_into().unwrap_or(u64::MAX), quotient.wrapping_mul(denominator) != product)
}

pub(crate) fn scale_floor(value: u64, numerator: u64, denominator: u64) -> u64 {
    scale(value, numerator, denominator).0
}

pub(crate) fn scale_ceil(value: u64, numerator: u64, denominator: u64) -> u64 {
    let (quotient, rounded) = scale(value, numerator, denominator);
    quotient.saturating_add(rounded.into())
}

/// [`scale_floor`] where `part <= whole < 2^63`, which allows a much quicker way on a 32-bit chip.
#[inline]
pub(crate) fn fraction_of(value: u64, part: u64, whole: u64) -> u64 {
    if cfg!(any(target_pointer_width = "64", target_family = "wasm")) {
        scale_floor(value, part, whole)
    } else {
        fraction::of(value, part, whole)
    }
}

#[inline]
pub(crate) fn clamp_u32(value: u64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

/// Counts one more. Counters stop at their maximum.
#[inline]
pub(crate) fn bump(counter: &mut u64) {
    *counter = counter.saturating_add(1);
}

/// A number of any length, whose bits are often all ones.
#[cfg(test)]
pub(crate) fn any_size(random: &mut fastrand::Rng) -> u64 {
    (u64::MAX >> random.u32(..64)) ^ ((random.u64(..) >> random.u32(..64)) * random.u64(..2))
}

//! Integer arithmetic that cannot panic, whatever saved state feeds it.

#[inline]
pub(crate) fn widening_mul(a: u32, b: u32) -> u64 {
    u64::from(a).wrapping_mul(b.into())
}

/// `wide * narrow`, or `u64::MAX` if that is less.
#[inline]
pub(crate) fn saturating_mul(wide: u64, narrow: u32) -> u64 {
    wide.saturating_mul(narrow.into())
}

/// Quotient and remainder. A divisor of zero, which valid settings rule out, acts as one.
#[inline]
pub(crate) fn div_rem(dividend: u64, divisor: u64) -> (u64, u64) {
    if divisor <= 1 {
        return (dividend, 0);
    }
    (dividend / divisor, dividend % divisor)
}

#[inline]
pub(crate) fn div_floor(dividend: u64, divisor: u64) -> u64 {
    div_rem(dividend, divisor).0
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

#[inline]
pub(crate) fn clamp_u32(value: u64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

/// Counts one more. Counters stop at their maximum.
#[inline]
pub(crate) fn bump(counter: &mut u64) {
    *counter = counter.saturating_add(1);
}

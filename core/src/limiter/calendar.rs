//! Fixed windows that follow the calendar: those of a time zone, weeks from Monday, and months.

use super::fixed_window::Fixed;
use super::meter::{Algorithm, Demand, Meter};
use super::rule::LimitRule;
use crate::math::{div_floor, div_rem};
use crate::{Duration, Instant, Verdict};

const DAY: u64 = 86_400_000_000;
/// From 1 March 1600 to the Unix epoch. A year that begins in March ends with its leap day, and that one begins a
/// cycle of 400.
const DAYS_BEFORE_EPOCH: u64 = 135_080;

/// Where a fixed window begins. The default is a whole number of periods after the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calendar {
    /// How far ahead of UTC the windows are counted.
    pub minutes_ahead: i16,
    /// Whether each window is a month, whatever the rule's period.
    pub is_monthly: bool,
}

impl Calendar {
    /// The Unix epoch was on a Thursday, so a week from Monday is counted this far ahead.
    pub const MINUTES_FROM_MONDAY: i16 = 3 * 24 * 60;
    /// The period of a monthly rule, which is the least that a month lasts.
    pub const SHORTEST_MONTH: Duration = Duration::from_micros(28 * DAY);

    pub(super) const fn to_bits(self) -> u32 {
        self.minutes_ahead as u16 as u32 | (self.is_monthly as u32) << 16
    }

    pub(super) const fn from_bits(bits: u32) -> Self {
        Self { minutes_ahead: bits as i16, is_monthly: bits >> 16 != 0 }
    }

    /// What a rule keeps to place its windows, given the Unix time at which the clock read zero. For months that is the
    /// local time since [`DAYS_BEFORE_EPOCH`], and otherwise how far into a period it was.
    pub(super) const fn offset(self, clock_zero: Duration, period: u64) -> u64 {
        let ahead = self.minutes_ahead as i64 * 60_000_000;
        match self.is_monthly {
            true => clock_zero.as_micros().wrapping_add(DAYS_BEFORE_EPOCH * DAY).wrapping_add_signed(ahead),
            false => (clock_zero.as_micros() % period + ahead.rem_euclid(period as i64) as u64) % period,
        }
    }
}

/// The day on which a month begins. Both are counted from 1 March 1600.
fn first_day_of(month: u32) -> u32 {
    let (year, month) = (month / 12, month % 12);
    let leap_days = (year / 4).wrapping_sub(year / 100).wrapping_add(year / 400);
    // From March on, each five months have 153 days, and their lengths alternate.
    year.wrapping_mul(365).wrapping_add(leap_days).wrapping_add(month.wrapping_mul(153).wrapping_add(2) / 5)
}

/// The first day of the month that has this day, and the first of the next.
fn month_around(day: u32) -> (u32, u32) {
    // 4,800 months have 146,097 days, and no month begins as much as a week from where the mean puts it.
    let earliest = div_floor(u64::from(day.saturating_sub(7)).wrapping_mul(4_800), 146_097) as u32;
    let month = earliest.wrapping_add((first_day_of(earliest.wrapping_add(1)) <= day).into());
    (first_day_of(month), first_day_of(month.wrapping_add(1)))
}

impl LimitRule {
    /// A rule with even periods whose window at this instant is the same as this rule's.
    pub(crate) fn window_at(&self, at: Instant) -> Self {
        let mut rule = *self;
        if self.calendar().is_monthly {
            let local = at.as_micros().wrapping_add(self.extent);
            let (first, next) = month_around(div_floor(local, DAY) as u32);
            rule.period = u64::from(next.wrapping_sub(first)).wrapping_mul(DAY);
            let into_month = local.wrapping_sub(u64::from(first).wrapping_mul(DAY));
            let shifted =
                into_month.wrapping_add(rule.period).wrapping_sub(div_rem(at.as_micros(), rule.period).1);
            rule.extent = div_rem(shifted, rule.period).1;
        }
        rule
    }
}

/// A fixed window of a month. It is apart from [`Fixed`], so that firmware links no calendar for that.
#[derive(Clone, Copy, Debug)]
pub struct Monthly;

#[inline(always)]
fn this_month<T>(meter: &mut Meter<'_>, action: impl FnOnce(&mut Meter<'_>) -> T) -> T {
    action(&mut Meter { rule: &meter.rule.window_at(meter.head.seen), head: meter.head, ring: &mut [] })
}

impl Algorithm for Monthly {
    #[inline(never)]
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration) {
        this_month(meter, |meter| Fixed::pass_time(meter, elapsed));
    }

    #[inline(never)]
    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict {
        this_month(meter, |meter| Fixed::judge(meter, demand))
    }

    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64 {
        Fixed::charge(meter, cost)
    }

    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32) {
        this_month(meter, |meter| Fixed::refund(meter, mark, cost));
    }

    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration) {
        this_month(meter, Fixed::remaining)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_day_of_eight_centuries_is_in_its_month() {
        let mut first = 0;
        for (year, month) in (1600..2400).flat_map(|year| (1..=12).map(move |month| (year, month))).skip(2) {
            let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            let days = [31, 28 + u32::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1];
            assert_eq!((year, month) == (1970, 1), u64::from(first) == DAYS_BEFORE_EPOCH);
            for day in first..first + days {
                assert_eq!(month_around(day), (first, first + days), "{year}-{month}");
            }
            first += days;
        }
    }
}

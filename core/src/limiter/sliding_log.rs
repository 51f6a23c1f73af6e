//! The sliding log. Its ring holds an entry for each charge, oldest first.

use bytemuck::{Pod, Zeroable};

use super::meter::{Algorithm, Demand, Meter};
use super::{Allowance, LimitRule, Limiter};
use crate::error::or_panic;
use crate::math::clamp_u32;
use crate::ring::{Cursor, Ring};
use crate::snapshot::{Packer, Unpacker};
use crate::{Duration, Instant, Rate, Reason, Refusal, Verdict};

/// A strict limit: never more than the count in any window of one period. It takes 16 bytes an entry.
///
/// It is exact while the calls in a window fit in `ENTRIES`. Beyond that it merges neighbouring entries,
/// which keeps a call on the books for at most 2 / (`ENTRIES` − 1) of a period too long, never too briefly.
///
/// ```
/// use weir_core::{Duration, Instant, Rate, SlidingLog};
///
/// // 1% airtime, in milliseconds an hour.
/// let mut airtime = SlidingLog::<16>::new(Rate::per_hour(36_000));
/// assert!(airtime.try_acquire(Instant::from_millis(500), 30_000).is_ok());
///
/// let refusal = airtime.try_acquire(Instant::from_millis(500), 7_000).unwrap_err();
/// assert_eq!(refusal.retry_after(), Some(Duration::from_secs(3_600)));
/// ```
pub type SlidingLog<const ENTRIES: usize> = Limiter<Log, [[u64; 2]; ENTRIES]>;

impl<const ENTRIES: usize> SlidingLog<ENTRIES> {
    /// A limit of the rate's count in any window of its period.
    ///
    /// # Panics
    /// If `ENTRIES` is not from 1 to 4,096.
    pub const fn new(rate: Rate) -> Self {
        Self::from_rule(or_panic!(LimitRule::sliding_log(rate, ENTRIES as u32)))
    }
}

/// An entry holds when it expires, not when it was made: after a restart, that may be before the clock's zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    pub expires: Instant,
    pub amount: u64,
}

/// What a log keeps in its head's level.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ledger {
    total: u32,
    pub cursor: Cursor,
}

/// A log, opened.
struct Entries<'a> {
    total: &'a mut u32,
    ring: Ring<'a, Entry>,
    now: Instant,
}

impl<'a> Entries<'a> {
    fn of(meter: &'a mut Meter<'_>) -> Self {
        let Ledger { total, cursor } = bytemuck::must_cast_mut(&mut meter.head.level);
        let items = bytemuck::must_cast_slice_mut(meter.ring.as_chunks_mut::<2>().0);
        Self { total, ring: Ring { cursor, items }, now: meter.head.seen }
    }

    fn append(&mut self, expires: Instant, amount: u64) {
        let amount = clamp_u32(amount).min(u32::MAX.wrapping_sub(*self.total));
        if amount == 0 {
            return;
        }
        *self.total = self.total.wrapping_add(amount);
        let mut new = Entry { expires, amount: amount.into() };

        let last = self.ring.len().wrapping_sub(1);
        let to_merge = match self.ring.get(last) {
            Some(entry) if entry.expires >= expires => Some(last),
            _ if self.ring.is_full() => Some(self.cheapest_merge(expires)),
            _ => None,
        };
        if let Some((index, older)) = to_merge.and_then(|index| Some((index, self.ring.get(index)?))) {
            self.ring.remove(index);
            let absorb = |newer: Entry| Entry {
                expires: newer.expires.max(older.expires),
                amount: newer.amount.saturating_add(older.amount),
            };
            match self.ring.get(index) {
                Some(newer) => self.ring.set(index, absorb(newer)),
                None => new = absorb(new),
            }
        }
        self.ring.push(new);
    }

    /// The entry whose merging into the next gives the entry that spans the least time. The oldest is spared
    /// unless it is alone: it may hold charges that are overdue, and merging could keep those for ever.
    fn cheapest_merge(&self, newest: Instant) -> usize {
        let expiry = |index: usize| self.ring.get(index).map_or(newest, |entry| entry.expires);
        let span = |index: &usize| expiry(index.wrapping_add(1)) - expiry(index.wrapping_sub(1));
        (1..self.ring.len()).min_by_key(span).unwrap_or(0)
    }

    fn take_from(&mut self, index: usize, entry: Entry, amount: u64) {
        let amount = amount.min(entry.amount);
        *self.total = self.total.saturating_sub(clamp_u32(amount));
        match entry.amount.wrapping_sub(amount) {
            0 => self.ring.remove(index),
            amount => self.ring.set(index, Entry { amount, ..entry }),
        }
    }

    /// The time until `amount` has left the window.
    fn time_to_expire(&self, mut amount: u64) -> Duration {
        let enough = self.ring.iter().find(|entry| {
            amount = amount.saturating_sub(entry.amount);
            amount == 0
        });
        enough.map_or(Duration::ZERO, |entry| entry.expires - self.now)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Log;

impl Log {
    /// Enters a charge that was made `age` ago, unless it has left the window.
    pub(super) fn charge_past(meter: &mut Meter<'_>, age: Duration, amount: u64) {
        let life_left = Duration::from_micros(meter.rule.period) - age;
        if !life_left.is_zero() {
            let expires = meter.head.seen + life_left;
            Entries::of(meter).append(expires, amount);
        }
    }

    /// A snapshot has 32 bits for an entry's life, which count microseconds if the period is up to 71 minutes. In a longer
    /// one, a life is rounded up by this many bits.
    fn dropped_bits(meter: &Meter<'_>) -> u32 {
        u32::BITS.wrapping_sub(((meter.rule.period >> 32) as u32).leading_zeros())
    }

    pub(super) fn pack(meter: &mut Meter<'_>, state: &mut Packer<'_>) {
        let (bits, period) = (Self::dropped_bits(meter), meter.rule.period);
        let log = Entries::of(meter);
        for index in 0..log.ring.items.len() {
            let Entry { expires, amount } = log.ring.get(index).unwrap_or(Entry::zeroed());
            state.number(4, (expires - log.now).as_micros().min(period).saturating_sub(1).wrapping_shr(bits));
            state.number(4, amount);
        }
    }

    pub(super) fn unpack(meter: &mut Meter<'_>, elapsed: Duration, state: &mut Unpacker<'_>) {
        let (bits, period) = (Self::dropped_bits(meter), Duration::from_micros(meter.rule.period));
        meter.head.level = 0;
        for _ in 0..meter.ring.len() / 2 {
            let life = Duration::from_micros(state.number(4).wrapping_add(1).wrapping_shl(bits));
            Self::charge_past(meter, period - life + elapsed, state.number(4));
        }
    }
}

impl Allowance for Log {}

impl Algorithm for Log {
    fn pass_time(meter: &mut Meter<'_>, _: Duration) {
        let mut log = Entries::of(meter);
        // An expiry that saturated lies beyond the end of time.
        while let Some(entry) =
            log.ring.get(0).filter(|entry| entry.expires <= log.now && entry.expires != Instant::MAX)
        {
            log.take_from(0, entry, entry.amount);
        }
    }

    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict {
        let total = *Entries::of(meter).total;
        match meter.overdraft(total.into(), demand)? {
            0 => Ok(Duration::ZERO),
            overdraft => {
                Err(Refusal::after(Reason::RateLimited, Entries::of(meter).time_to_expire(overdraft)))
            }
        }
    }

    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64 {
        Self::charge_past(meter, Duration::ZERO, cost.into());
        meter.head.seen.as_micros()
    }

    /// Merging only moves a charge to a later entry, so it is in the first that expires no earlier.
    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32) {
        let expires = Instant::from_micros(mark) + Duration::from_micros(meter.rule.period);
        let mut log = Entries::of(meter);
        let holder = (0..log.ring.len()).zip(log.ring.iter()).find(|(_, entry)| entry.expires >= expires);
        if let Some((index, entry)) = holder.filter(|_| expires > log.now) {
            log.take_from(index, entry, cost.into());
        }
    }

    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration) {
        let log = Entries::of(meter);
        let total = u64::from(*log.total);
        let reset_after = log.time_to_expire(total);
        (meter.unspent(total), reset_after)
    }

    fn is_rested(meter: &mut Meter<'_>) -> bool {
        *Entries::of(meter).total == 0
    }
}

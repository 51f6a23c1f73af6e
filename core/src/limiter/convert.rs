//! Carries a limiter's state over to other settings. Reloading, restoring and shared cells all come here.

use super::meter::{Any, Head, Meter};
use super::rule::{LimitRule, Method};
use super::sliding_log::{Entry, Ledger, Log};
use super::sliding_window::Sliding;
use super::slots::Slots;
use super::warm_up;
use crate::math::{div_ceil, div_rem, scale_ceil, scale_floor};
use crate::saved::{Bytes, Handover};
use crate::{Duration, Instant};

/// A limiter as it was.
#[derive(Clone, Copy)]
pub(crate) struct OldMeter<'a> {
    pub rule: LimitRule,
    pub head: Head,
    pub ring: Bytes<'a>,
}

impl<'a> OldMeter<'a> {
    pub fn read(mut bytes: Bytes<'a>) -> Option<Self> {
        let (rule, head): (LimitRule, _) = (bytes.read()?, bytes.read()?);
        Some(Self { rule, head, ring: bytes.take(rule.ring_words().wrapping_mul(8))? })
    }

    /// The head at `then`, for an algorithm that has no ring.
    fn head_at(&self, then: Instant) -> Head {
        let mut head = self.head;
        Meter { rule: &self.rule, head: &mut head, ring: &mut [] }.advance::<Any>(then);
        head
    }

    /// Visits each charge that still counts at `then`, oldest first, with its least possible age.
    fn visit_spending(&self, then: Instant, visit: &mut dyn FnMut(Duration, u64)) {
        let (rule, idle) = (&self.rule, then - self.head.seen);
        let mut visit = |age, amount| {
            if amount > 0 {
                visit(age, amount);
            }
        };
        match rule.method() {
            Method::TokenBucket | Method::LeakyBucket | Method::WarmUp => {
                visit(Duration::ZERO, div_ceil(self.head_at(then).level, rule.period));
            }
            Method::FixedWindow | Method::Monthly | Method::Breakers => visit(idle, self.head_at(then).level),
            Method::SlidingWindow => {
                let position = rule.grid().locate(then);
                let Some(newest) = position.buckets_back(idle) else { return };
                for back in (newest..rule.size.into()).rev() {
                    visit(position.age_of(back).max(idle), self.ring.at(position.place(back)).unwrap_or(0));
                }
            }
            Method::SlidingLog => {
                let cursor = bytemuck::must_cast::<_, Ledger>(self.head.level).cursor;
                let entries =
                    (0..cursor.len()).map_while(|index| self.ring.at(cursor.place(index, rule.size.into())));
                for Entry { expires, amount } in entries.filter(|entry: &Entry| entry.expires > then) {
                    visit(Duration::from_micros(rule.period) - (expires - then), amount);
                }
            }
            Method::Slots => {
                Slots::by_age(rule, &self.head_at(then)).for_each(|(age, count)| visit(age, count))
            }
        }
    }

    fn lock_out_left(&self, then: Instant) -> Duration {
        if self.rule.locks_out() { Instant::from_micros(self.head.extra) - then } else { Duration::ZERO }
    }

    /// Whether its state can be forgotten at `then`.
    pub fn is_idle(&self, then: Instant) -> bool {
        if self.rule.starts_empty() {
            return self.head.is_new();
        }
        let mut has_spent = self.rule.method() == Method::WarmUp && self.head_at(then).extra > 0;
        self.visit_spending(then, &mut |_, _| has_spent = true);
        !has_spent && self.lock_out_left(then).is_zero()
    }
}

impl LimitRule {
    /// Takes on what `old` knew of the past, before its state is [adopted](Meter::adopt).
    pub(crate) fn carry_over(&mut self, old: &Self, handover: Handover) {
        if self.holds_slots() {
            Slots::carry_over(self, old, handover);
        } else if self.follows_clock_zero() && old.has_grid() {
            // Window boundaries stay where they were, though the clock has started again. Otherwise a device
            // that restarts more often than its period would never reach the end of a window.
            self.move_grid(old.extent, handover);
        }
    }

    pub(super) fn move_grid(&mut self, offset: u64, handover: Handover) {
        let phase = |micros| div_rem(micros, self.period).1;
        let then = phase(handover.then.as_micros()).wrapping_add(phase(offset));
        self.extent = phase(then.wrapping_add(self.period).wrapping_sub(phase(handover.now.as_micros())));
    }

    /// The same rule, with its windows where they were though the clock may have changed.
    pub(crate) fn on_new_clock(mut self, handover: Handover) -> Self {
        if self.calendar().is_monthly {
            self.extent =
                self.extent.wrapping_add(handover.then.as_micros()).wrapping_sub(handover.now.as_micros());
        } else if self.has_grid() {
            self.move_grid(self.extent, handover);
        }
        self
    }
}

/// What stays the same when a token bucket changes size. Every other limiter keeps what is spent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    WhatIsLeft,
    /// Up to the new size.
    WhatIsSpent,
    /// All that is spent, so that changing back gives nothing.
    DebtToo,
}

impl Meter<'_> {
    pub(crate) fn reset(&mut self) {
        *self.head = Head::NEW;
        self.ring.fill(0);
    }

    /// Forgets what is spent, and any lock-out. Unlike a new one, it does not start empty.
    pub(crate) fn clear(&mut self) {
        let seen = self.head.seen.max(Instant::ZERO + Duration::TICK);
        self.reset();
        self.head.seen = seen;
    }

    /// Takes on what `old` had spent. Called again, it becomes at least as strict as each of them.
    pub(crate) fn adopt(&mut self, old: &OldMeter<'_>, handover: Handover) {
        self.adopt_keeping(Keep::WhatIsLeft, old, handover);
    }

    pub(crate) fn adopt_keeping(&mut self, keep: Keep, old: &OldMeter<'_>, handover: Handover) {
        let calls_are_gone = old.rule.holds_slots() && handover.is_restart;
        if old.head.is_new() || calls_are_gone || old.rule.holds_slots() != self.rule.holds_slots() {
            return;
        }
        let Handover { then, now, .. } = handover.not_before(old.head.seen);
        self.head.seen = self.head.seen.max(now);

        if self.rule.drains() && old.rule.drains() {
            self.adopt_level(keep, &old.rule, old.head_at(then));
        } else {
            let has_new_max_hold = self.rule.holds_slots() && self.rule.period != old.rule.period;
            old.visit_spending(then, &mut |age, amount| {
                self.charge_past(if has_new_max_hold { Duration::ZERO } else { age }, amount);
            });
        }
        let lock_out = old.lock_out_left(then).min(self.rule.block_for.get());
        if !lock_out.is_zero() {
            self.head.extra = self.head.extra.max((now + lock_out).as_micros());
        }
        self.mark_as_used();
    }

    /// At time zero with nothing spent, it would start empty again. A lock-out of a microsecond marks it as used.
    #[inline]
    pub(super) fn mark_as_used(&mut self) {
        if self.rule.starts_empty() && self.head.is_new() {
            self.head.extra = 1;
        }
    }

    /// Rounds against the caller, by less than a microsecond's worth.
    fn adopt_level(&mut self, keep: Keep, old_rule: &LimitRule, old: Head) {
        let rule = self.rule;
        let spent = |units| scale_ceil(units, rule.period, old_rule.period);
        let level = match (old_rule.method(), rule.method()) {
            (Method::TokenBucket, Method::TokenBucket) if keep != Keep::DebtToo => match old_rule
                .extent
                .checked_sub(old.level)
            {
                Some(_) if keep == Keep::WhatIsSpent => spent(old.level).min(rule.extent),
                Some(left) => rule.extent.saturating_sub(scale_floor(left, rule.period, old_rule.period)),
                None => {
                    let as_if_empty =
                        rule.extent.saturating_add(spent(old.level.wrapping_sub(old_rule.extent)));
                    if keep == Keep::WhatIsSpent { spent(old.level).min(as_if_empty) } else { as_if_empty }
                }
            },
            (Method::WarmUp, Method::WarmUp) => {
                self.head.extra =
                    scale_floor(old.extra, warm_up::store_size(rule), warm_up::store_size(old_rule));
                spent(old.level)
            }
            _ => spent(old.level),
        };
        self.head.level = self.head.level.max(level);
    }

    fn charge_past(&mut self, age: Duration, amount: u64) {
        let rule = self.rule;
        match rule.method() {
            // What a window admitted can empty a bucket, but is no debt.
            Method::TokenBucket | Method::LeakyBucket | Method::WarmUp => {
                let level = self.head.level.saturating_add(rule.period.saturating_mul(amount));
                self.head.level = level.min(rule.units_for(rule.limit));
            }
            Method::FixedWindow | Method::Monthly => {
                if age.as_micros() <= rule.window_at(self.head.seen).grid().phase_of(self.head.seen) {
                    self.head.level = self.head.level.saturating_add(amount);
                }
            }
            Method::Breakers => {}
            Method::SlidingWindow => Sliding::charge_past(self, age, amount),
            Method::SlidingLog => Log::charge_past(self, age, amount),
            Method::Slots => Slots::charge_past(self, age, amount),
        }
    }
}

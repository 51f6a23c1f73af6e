//! A limiter's state on the heap, under a rule that is chosen at run time.

use std::boxed::Box;
use std::vec;

use crate::Instant;
use crate::limiter::convert::{Keep, OldMeter};
use crate::limiter::meter::{Any, Head, Meter};
use crate::limiter::rule::LimitRule;
use crate::saved::{Bytes, Handover};

#[derive(Clone, Debug)]
pub(super) struct Tally {
    pub rule: LimitRule,
    head: Head,
    ring: Box<[u64]>,
}

impl Tally {
    pub fn new(rule: LimitRule) -> Self {
        Self { rule, head: Head::NEW, ring: vec![0; rule.ring_words()].into() }
    }

    pub fn at(&mut self, now: Instant) -> Meter<'_> {
        let mut meter = Meter { rule: &self.rule, head: &mut self.head, ring: &mut self.ring };
        meter.advance::<Any>(now);
        meter
    }

    /// Whether it has spent anything, under the same algorithm as this rule's.
    pub fn is_in_use_as(&mut self, now: Instant, rule: &LimitRule) -> bool {
        self.has_algorithm_of(rule) && self.at(now).head.level > 0
    }

    fn has_algorithm_of(&self, rule: &LimitRule) -> bool {
        self.rule.method() == rule.method() || self.rule.is_fixed_window() && rule.is_fixed_window()
    }

    /// Takes on another rule. With the same algorithm, it keeps what is spent.
    pub fn change_to(&mut self, now: Instant, rule: LimitRule) {
        let mut old = core::mem::replace(self, Self::new(rule));
        if old.has_algorithm_of(&rule) {
            // All that a fixed window has spent counts in the new one, whenever that began.
            if rule.is_fixed_window() {
                old.at(now);
            }
            let keep = if rule.has_tiers() { Keep::DebtToo } else { Keep::WhatIsLeft };
            let ring = Bytes(bytemuck::must_cast_slice(&old.ring));
            self.at(now).adopt_keeping(
                keep,
                &OldMeter { rule: old.rule, head: old.head, ring },
                Handover::reload(now),
            );
        }
    }
}

//! A limiter's state on the heap, under a rule that is chosen at run time.

use std::boxed::Box;
use std::vec;

use crate::Instant;
use crate::limiter::convert::OldMeter;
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

    /// Takes on another rule. With the same algorithm, it keeps what is spent.
    pub fn change_to(&mut self, now: Instant, rule: LimitRule) {
        let old = core::mem::replace(self, Self::new(rule));
        if old.rule.method() == rule.method() {
            let ring = Bytes(bytemuck::must_cast_slice(&old.ring));
            self.at(now).adopt(&OldMeter { rule: old.rule, head: old.head, ring }, Handover::reload(now));
        }
    }
}

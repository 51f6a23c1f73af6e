//! A table's state in a [snapshot](crate::Snapshot): its seed (8 bytes), how far a window's period has gone, and then each
//! slot's tag (8 bytes) and [state](crate::limiter::snapshot).

use super::table::{Table, TableHead};
use super::{Inline, KeyTable};
use crate::limiter::rule::{LimitRule, Method};
use crate::limiter::snapshot::Known;
use crate::limiter::{Limiter, RingStorage};
use crate::snapshot::{Packer, Unpacker};
use crate::{Duration, Instant, Snapshot};

impl Method {
    pub(crate) const fn table_len(self, ring_words: usize, slots: usize) -> usize {
        match self.meter_len(ring_words) {
            0 => 0,
            meter => meter.wrapping_add(8).wrapping_mul(slots).wrapping_add(self.phase_len()).wrapping_add(8),
        }
    }
}

impl TableHead {
    /// Reads what comes before the slots.
    #[inline(always)]
    pub(crate) fn unpack<A: Known>(
        &mut self,
        rule: &mut LimitRule,
        now: Instant,
        elapsed: Duration,
        state: &mut Unpacker<'_>,
    ) {
        (self.seen, self.seed) = (now, state.number(8));
        rule.unpack_phase::<A>(now, elapsed, state);
    }
}

impl Table<'_> {
    #[inline(always)]
    pub(crate) fn pack<A: Known>(&mut self, now: Instant, state: &mut Packer<'_>) {
        self.head.seen = self.head.seen.max(now);
        state.number(8, self.head.seed);
        self.rule.pack_phase::<A>(self.head.seen, state);
        for index in 0..self.slots.len() {
            state.number(8, self.slots.get(index).map_or(0, |slot| bytemuck::must_cast(slot.tag)));
            if let Some(mut meter) = self.advanced::<A>(index) {
                meter.pack::<A>(state);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn unpack_slots<A: Known>(&mut self, elapsed: Duration, state: &mut Unpacker<'_>) {
        let now = self.head.seen;
        for index in 0..self.slots.len() {
            if let Some(slot) = self.slots.get_mut(index) {
                slot.tag = bytemuck::must_cast(state.number(8));
            }
            if let Some(mut meter) = self.meter(index) {
                meter.unpack::<A>(now, elapsed, state);
            }
        }
    }
}

impl<A: Known, R: RingStorage, const SLOTS: usize> Snapshot for KeyTable<Limiter<A, R>, Inline<R, SLOTS>> {
    const STATE_LEN: usize = A::METHOD.table_len(size_of::<R>() / 8, SLOTS);

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        self.rule.visit_settings(A::METHOD, visit);
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        if Self::STATE_LEN > 0 {
            self.table().pack::<A>(now, &mut Packer(state));
        }
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        if Self::STATE_LEN > 0 {
            let state = &mut Unpacker(state);
            self.head.unpack::<A>(&mut self.rule, now, elapsed, state);
            self.table().unpack_slots::<A>(elapsed, state);
        }
    }
}

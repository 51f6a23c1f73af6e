//! Carries a table over to other settings, or to another size.

use super::table::{Group, Slot, Table, TableHead, Tag};
use crate::limiter::convert::OldMeter;
use crate::limiter::rule::{LimitRule, Method};
use crate::math::div_floor;
use crate::saved::{Bytes, Handover};

impl Table<'_> {
    /// Takes on the keys of `old`, whatever its size. The table must be empty.
    pub fn adopt(&mut self, old: &OldTable<'_>, handover: Handover) {
        let handover = handover.not_before(old.head.seen);
        let (slots, old_slots) = (self.slots.len(), old.head.slots as usize);
        *self.head = TableHead { seen: handover.now, slots: slots as u64, ..old.head };

        let (groups, old_groups) = (Group::count(slots), Group::count(old_slots));
        for old_group in 0..old_groups {
            let is_worth_keeping =
                |(_, meter): &(Tag, OldMeter<'_>)| old_slots == 1 || !meter.is_idle(handover.then);
            let group = Group::nth(old_group, old_slots);

            // Which keys shared the overflow cell is not known, so it goes to every group that they could
            // be in now. Calls in flight are released from one cell only, and cannot be copied like that.
            let can_copy = groups <= old_groups && old_groups.checked_rem(groups) == Some(0);
            let can_copy = can_copy || self.rule.method() != Method::Slots;
            if let Some((_, meter)) = old.slot(group.overflow).filter(is_worth_keeping).filter(|_| can_copy) {
                let covering = |edge: u64| div_floor(edge, old_groups as u64) as usize;
                let start = (old_group as u64).wrapping_mul(groups as u64);
                for index in covering(start)
                    ..covering(start.wrapping_add(groups as u64).wrapping_sub(1)).wrapping_add(1)
                {
                    self.adopt_into(Group::nth(index, slots).overflow, &meter, handover);
                }
            }
            for (tag, meter) in group.keyed().filter_map(|index| old.slot(index)).filter(is_worth_keeping) {
                let group = Group::of(tag, slots);
                let index = self.search(tag.flagged(false), group).err().flatten().unwrap_or(group.overflow);
                if let Some(slot) = self.slots.get_mut(index).filter(|_| index != group.overflow) {
                    slot.tag = tag;
                } else if slots > 1 && self.rule.method() == Method::Slots {
                    continue;
                }
                self.adopt_into(index, &meter, handover);
            }
        }
    }

    fn adopt_into(&mut self, index: usize, old: &OldMeter<'_>, handover: Handover) {
        if let Some(mut meter) = self.meter(index) {
            meter.adopt(old, handover);
        }
    }
}

/// A table as it was.
pub(crate) struct OldTable<'a> {
    pub rule: LimitRule,
    pub head: TableHead,
    pub slots: Bytes<'a>,
    pub rings: Bytes<'a>,
}

impl<'a> OldTable<'a> {
    pub fn read(mut bytes: Bytes<'a>) -> Option<Self> {
        let (rule, head): (_, TableHead) = (bytes.read()?, bytes.read()?);
        let count = usize::try_from(head.slots).ok().filter(|count| *count > 0)?;
        let slots = bytes.take(count.checked_mul(size_of::<Slot>())?)?;
        Some(Self { rule, head, slots, rings: bytes })
    }

    fn slot(&self, index: usize) -> Option<(Tag, OldMeter<'a>)> {
        let Slot { tag, head } = self.slots.at(index)?;
        let (mut rings, ring_bytes) = (self.rings, self.rule.ring_words().wrapping_mul(8));
        rings.take(index.checked_mul(ring_bytes)?)?;
        Some((tag, OldMeter { rule: self.rule, head, ring: rings.take(ring_bytes)? }))
    }
}

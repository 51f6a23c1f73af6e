//! Carries a table over to other settings, or to another size.

use bytemuck::must_cast_slice;

use super::table::{Group, OwnRule, Slot, Table, TableHead, Tag};
use crate::Instant;
use crate::limiter::convert::{Keep, OldMeter};
use crate::limiter::meter::Any;
use crate::limiter::rule::{LimitRule, Method};
use crate::math::div_floor;
use crate::saved::{Bytes, Handover};

/// A slot as it was.
#[derive(Clone, Copy)]
pub(crate) struct OldSlot<'a> {
    pub meter: OldMeter<'a>,
    /// Zero in a table with no tiers.
    pub tier: u64,
}

/// Gives the slot at a position some old state. An engine's tables hold more kinds than firmware should have to link.
pub(crate) type Convert = fn(&mut Table<'_>, usize, &OldSlot<'_>, Handover, Keep);

/// The conversion for a table of limiters that all have its rule.
pub(crate) fn convert_limiter(
    table: &mut Table<'_>,
    index: usize,
    old: &OldSlot<'_>,
    handover: Handover,
    keep: Keep,
) {
    if let Some(mut meter) = table.meter(index) {
        meter.adopt_keeping(keep, &old.meter, handover);
    }
}

impl Table<'_> {
    /// Forgets its own keys, and takes on those of `old`, a table of limiters.
    pub(crate) fn replace_limiters(&mut self, old: &OldTable<'_>, handover: Handover) {
        self.slots.fill(Slot::VACANT);
        self.rings.fill(0);
        self.adopt(old, handover, convert_limiter);
    }

    /// Takes on the keys of `old`, whatever its size. The table must be empty.
    pub(crate) fn adopt(&mut self, old: &OldTable<'_>, handover: Handover, convert: Convert) {
        let handover = handover.not_before(old.head.seen);
        let slots = self.slots.len();
        *self.head = TableHead { seen: handover.now, slots: slots as u64, ..old.head };

        let (groups, old_groups) = (Group::count(slots), old.groups());
        // Which keys shared an overflow cell is not known, so it goes to every group that they could be in now.
        // Calls in flight are released from one cell only, and cannot be copied like that.
        let can_copy = groups <= old_groups && old_groups.checked_rem(groups) == Some(0);
        let can_copy = can_copy || !self.rule.holds_slots();
        for old_group in 0..old_groups {
            if let Some(meter) = old.overflow(old_group, handover.then).filter(|_| can_copy) {
                let covering = |edge: u64| div_floor(edge, old_groups as u64) as usize;
                let start = (old_group as u64).wrapping_mul(groups as u64);
                for index in covering(start)
                    ..covering(start.wrapping_add(groups as u64).wrapping_sub(1)).wrapping_add(1)
                {
                    self.adopt_overflow(index, &meter, handover, convert);
                }
            }
            for (tag, meter) in old.keys(old_group, handover.then) {
                self.adopt_key(tag, &meter, handover, convert);
            }
        }
    }

    /// Gives a key a vacant slot, or else adds its state to the overflow cell's.
    pub(crate) fn adopt_key(&mut self, tag: Tag, old: &OldSlot<'_>, handover: Handover, convert: Convert) {
        let group = Group::of(tag, self.slots.len());
        let index = self.search(tag.flagged(false), group).err().flatten().unwrap_or(group.overflow);
        if let Some(slot) = self.slots.get_mut(index).filter(|_| index != group.overflow) {
            slot.tag = tag;
        } else if self.slots.len() > 1 && (self.rule.holds_slots() || self.rule.method() == Method::Breakers)
        {
            return;
        }
        convert(self, index, old, handover, Keep::WhatIsLeft);
    }

    pub(crate) fn adopt_overflow(
        &mut self,
        group: usize,
        old: &OldSlot<'_>,
        handover: Handover,
        convert: Convert,
    ) {
        let index = Group::nth(group, self.slots.len()).overflow;
        convert(self, index, old, handover, Keep::WhatIsLeft);
    }

    /// Gives a key that has gained or lost an override what it spent before that, in place of what it has here.
    pub(crate) fn transfer_in(&mut self, tag: Tag, old: &OldSlot<'_>, handover: Handover, convert: Convert) {
        let place = self.place::<Any>(handover.now, tag);
        if let Some(mut meter) = self.own_meter(place) {
            meter.reset();
        }
        convert(self, place.index, old, handover, Keep::WhatIsSpent);
    }

    /// What a key has spent here, unless that is nothing.
    pub(crate) fn transfer_out(&self, tag: Tag, now: Instant) -> Option<OldSlot<'_>> {
        let shared = Some(Group::of(tag, self.slots.len()).overflow).filter(|_| !self.rule.starts_empty());
        let old = OldTable::of(self.rule, *self.head, self.slots, self.rings);
        old.slot(self.slot_of(tag).or(shared)?).map(|(_, slot)| slot).filter(|slot| !slot.meter.is_idle(now))
    }
}

/// A table as it was.
#[derive(Clone, Copy)]
pub(crate) struct OldTable<'a> {
    pub rule: LimitRule,
    pub head: TableHead,
    slots: Bytes<'a>,
    rings: Bytes<'a>,
}

impl<'a> OldTable<'a> {
    pub fn of(rule: &LimitRule, head: TableHead, slots: &'a [Slot], rings: &'a [u64]) -> Self {
        Self { rule: *rule, head, slots: Bytes(must_cast_slice(slots)), rings: Bytes(must_cast_slice(rings)) }
    }

    pub fn read(mut bytes: Bytes<'a>) -> Option<Self> {
        let (rule, head): (_, TableHead) = (bytes.read()?, bytes.read()?);
        let count = usize::try_from(head.slots).ok().filter(|count| *count > 0)?;
        let slots = bytes.take(count.checked_mul(size_of::<Slot>())?)?;
        Some(Self { rule, head, slots, rings: bytes })
    }

    /// Whatever was stored after the table.
    pub fn trailer(&self) -> Option<Bytes<'a>> {
        self.rings_from(self.head.slots as usize)
    }

    pub fn groups(&self) -> usize {
        Group::count(self.head.slots as usize)
    }

    /// The keys of a group that are not idle at `then`.
    pub fn keys(&self, group: usize, then: Instant) -> impl Iterator<Item = (Tag, OldSlot<'a>)> {
        let slots = Group::nth(group, self.head.slots as usize).keyed().filter_map(|index| self.slot(index));
        slots.filter(move |(tag, slot)| *tag != Tag::VACANT && !slot.meter.is_idle(then))
    }

    /// A group's overflow cell, unless it is idle at `then`; or all that a table with no keys holds.
    pub fn overflow(&self, group: usize, then: Instant) -> Option<OldSlot<'a>> {
        let (_, slot) = self.slot(Group::nth(group, self.head.slots as usize).overflow)?;
        (self.head.slots == 1 || !slot.meter.is_idle(then)).then_some(slot)
    }

    fn rings_from(&self, index: usize) -> Option<Bytes<'a>> {
        let mut rings = self.rings;
        rings.take(index.checked_mul(self.rule.slot_words().wrapping_mul(8))?).map(|_| rings)
    }

    fn slot(&self, index: usize) -> Option<(Tag, OldSlot<'a>)> {
        let Slot { tag, head } = self.slots.at(index)?;
        let mut ring = self.rings_from(index)?.take(self.rule.slot_words().wrapping_mul(8))?;
        let own = if self.rule.has_tiers() { ring.read() } else { None };
        let own = own.filter(|own: &OwnRule| own.rule.is_set() && self.rule.has_same_state_as(&own.rule));
        let OwnRule { tier, rule } = own.unwrap_or(OwnRule { tier: 0, rule: self.rule });
        Some((tag, OldSlot { meter: OldMeter { rule, head, ring }, tier }))
    }
}

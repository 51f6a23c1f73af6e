//! A fixed table of limiter state, one slot for each key.
//!
//! The slots form groups of 32. A key's hash picks a group, and the key may live in any of its first 31
//! slots; the last is the group's overflow cell, shared by the keys that find no room. A slot is reclaimed
//! only when it is idle, and starts from the overflow cell's state, so no key gains by moving between them.
//!
//! A table of one slot is a limit with no key, which lets the engine treat all limits alike. An engine's tables
//! grow, and there each page is one of these.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::limiter::meter::{Algorithm, Demand, Head, Meter, Receipt};
use crate::limiter::outlook::{Outlook, Question};
use crate::limiter::rule::{LimitRule, Method};
use crate::limiter::slots::Slots;
use crate::{Duration, Instant, Key, Refusal, Update, Usage, Verdict};

pub(crate) const GROUP: usize = 32;

/// How many slots a table needs so that `keys` active keys almost surely get one each. At half load, fewer
/// than 1 key in 10,000 finds its group full.
pub(crate) const fn slots_for(keys: u32) -> u64 {
    if keys < GROUP as u32 {
        keys as u64 + 1
    } else {
        (keys.div_ceil(GROUP as u32 / 2) as u64).wrapping_mul(GROUP as u64)
    }
}

/// A key's hash. Its top half picks the group, and its two lowest bits are not part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub struct Tag(u64);

impl Tag {
    pub(crate) const VACANT: Self = Self(0);
    const OCCUPIED: u64 = 2;
    /// On a receipt: the charge went to the overflow cell. On a bulkhead's slot: the key may still have
    /// calls in flight there.
    const OVERFLOWED: u64 = 1;

    #[inline]
    pub(crate) fn of(hash: u64) -> Self {
        Self(hash | Self::OCCUPIED).flagged(false)
    }

    #[inline]
    pub(crate) fn flagged(self, overflowed: bool) -> Self {
        Self(self.0 & !Self::OVERFLOWED | u64::from(overflowed))
    }

    #[inline]
    pub(super) fn is_flagged(self) -> bool {
        self.0 & Self::OVERFLOWED != 0
    }

    /// Its top half.
    #[inline(always)]
    pub(crate) fn high(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// A tag with this top half, that picks this [shard](Self::shard).
    pub(crate) fn in_shard(high: u32, shard: u32, shards: u32) -> Self {
        Self::of(u64::from(high) << 32 | crate::math::div_ceil(u64::from(shard) << 22, shards.into()) << 10)
    }

    /// Picks one of `shards` tables, by bits that the table itself does not use.
    #[inline]
    pub(crate) fn shard(self, shards: u32) -> u32 {
        ((self.0 >> 10 & 0x3f_ffff).wrapping_mul(shards.into()) >> 22) as u32
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    pub(super) tag: Tag,
    pub(super) head: Head,
}

impl Slot {
    pub(crate) const VACANT: Self = Self { tag: Tag::VACANT, head: Head::NEW };
}

/// In a table with tiers, this comes before each slot's ring. Until it is set, the slot follows the table's rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct OwnRule {
    pub tier: u64,
    pub rule: LimitRule,
}

const OWN_RULE_WORDS: usize = size_of::<OwnRule>() / 8;

impl LimitRule {
    /// How many of a table's `rings` go with each slot.
    #[inline]
    pub(crate) const fn slot_words(&self) -> usize {
        self.ring_words().wrapping_add(if self.has_tiers() { OWN_RULE_WORDS } else { 0 })
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub(crate) struct TableHead {
    pub seen: Instant,
    pub seed: u64,
    pub slots: u64,
}

impl TableHead {
    pub const fn new(seed: u64, slots: usize) -> Self {
        Self { seen: Instant::ZERO, seed, slots: slots as u64 }
    }

    #[inline]
    pub fn tag(&self, key: Option<Key<'_>>) -> Tag {
        Tag::of(key.unwrap_or(Key::MISSING).hash(self.seed))
    }
}

/// What a keyed limiter charged a call, and to which key.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct KeyedReceipt {
    pub(crate) tag: Tag,
    pub(crate) receipt: Receipt,
}

/// Where a key may live.
#[derive(Clone, Copy)]
pub(super) struct Group {
    first: usize,
    /// Where the search begins.
    home: usize,
    pub(super) overflow: usize,
}

impl Group {
    pub(super) fn count(slots: usize) -> usize {
        (slots / GROUP).max(1)
    }

    pub(super) fn nth(index: usize, slots: usize) -> Self {
        let first = index.wrapping_mul(GROUP);
        Self { first, home: first, overflow: first.wrapping_add(slots.min(GROUP)).wrapping_sub(1) }
    }

    #[inline(always)]
    pub(super) fn of(tag: Tag, slots: usize) -> Self {
        let group = Self::nth(((tag.0 >> 32).wrapping_mul(Self::count(slots) as u64) >> 32) as usize, slots);
        let offset = (tag.0 as usize >> 2 & 0xff).wrapping_mul(group.keyed().len()) >> 8;
        Self { home: group.first.wrapping_add(offset), ..group }
    }

    pub(super) fn keyed(self) -> Range<usize> {
        self.first..self.overflow
    }

    #[inline]
    fn search_order(self) -> impl Iterator<Item = usize> {
        (self.home..self.overflow).chain(self.first..self.home)
    }
}

/// A key's state, found and brought up to date.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub(crate) index: usize,
    tag: Tag,
    /// Calls in flight in the overflow cell that may be this key's.
    inherited: u32,
}

impl Place {
    #[inline]
    pub fn is_overflow(self) -> bool {
        self.tag.is_flagged()
    }

    /// Whether other keys' calls count against this one.
    #[inline]
    pub fn is_shared(self) -> bool {
        self.is_overflow() || self.inherited > 0
    }

    #[inline]
    fn adjust(self, demand: Demand) -> Demand {
        Demand { keep: demand.keep.saturating_add(self.inherited), ..demand }
    }
}

#[derive(Debug)]
pub struct Table<'a> {
    pub rule: &'a LimitRule,
    pub(crate) head: &'a mut TableHead,
    pub slots: &'a mut [Slot],
    pub rings: &'a mut [u64],
}

impl Table<'_> {
    #[inline]
    fn ring_of(&self, index: usize) -> Range<usize> {
        let words = self.rule.slot_words();
        index.wrapping_mul(words)..index.wrapping_add(1).wrapping_mul(words)
    }

    #[inline(always)]
    pub fn meter(&mut self, index: usize) -> Option<Meter<'_>> {
        if self.rings.is_empty() {
            return Some(Meter {
                rule: self.rule,
                head: &mut self.slots.get_mut(index)?.head,
                ring: &mut [],
            });
        }
        self.meter_with_ring(index)
    }

    // Firmware and wasm count bytes, and keep one copy.
    #[cfg_attr(any(unix, windows), inline(always))]
    fn meter_with_ring(&mut self, index: usize) -> Option<Meter<'_>> {
        let words = self.ring_of(index);
        let (mut rule, mut ring) = (self.rule, self.rings.get_mut(words)?);
        if rule.has_tiers() {
            let (own, rest) = ring.split_first_chunk_mut::<OWN_RULE_WORDS>()?;
            let own = &bytemuck::must_cast_ref::<_, OwnRule>(own).rule;
            (rule, ring) = (if own.is_set() { own } else { rule }, rest);
        }
        Some(Meter { rule, head: &mut self.slots.get_mut(index)?.head, ring })
    }

    /// A slot's own rule, if the table has tiers.
    pub(crate) fn own_rule(&mut self, index: usize) -> Option<&mut OwnRule> {
        let words = Some(self.ring_of(index)).filter(|_| self.rule.has_tiers())?;
        self.rings.get_mut(words)?.first_chunk_mut::<OWN_RULE_WORDS>().map(bytemuck::must_cast_mut)
    }

    /// A key's state, unless it shares the overflow cell.
    pub(crate) fn own_meter(&mut self, place: Place) -> Option<Meter<'_>> {
        self.meter(place.index).filter(|_| !place.is_overflow())
    }

    #[inline(always)]
    pub(super) fn advanced<A: Algorithm>(&mut self, index: usize) -> Option<Meter<'_>> {
        let now = self.head.seen;
        let mut meter = self.meter(index)?;
        meter.advance::<A>(now);
        Some(meter)
    }

    pub(crate) fn reseed(&mut self, seed: u64) {
        if self.slots.iter().all(|slot| slot.tag == Tag::VACANT) {
            self.head.seed = seed;
        }
    }

    /// The key's slot, or else the first vacant one. No key lies beyond a vacant slot.
    #[inline]
    pub(super) fn search(&self, tag: Tag, group: Group) -> Result<usize, Option<usize>> {
        let mut index = group.home;
        for _ in group.keyed() {
            match self.slots.get(index).ok_or(None)?.tag.flagged(false) {
                found if found == tag => return Ok(index),
                Tag::VACANT => return Err(Some(index)),
                _ => {
                    index = if index.wrapping_add(1) < group.overflow {
                        index.wrapping_add(1)
                    } else {
                        group.first
                    }
                }
            }
        }
        Err(None)
    }

    #[inline(always)]
    pub fn slot_of(&self, tag: Tag) -> Option<usize> {
        self.search(tag, Group::of(tag, self.slots.len())).ok()
    }

    /// The fast path for a key that has a slot. See [`Meter::spend_fast`].
    #[inline(always)]
    pub fn spend_fast<A: Algorithm>(
        &mut self,
        now: Instant,
        tag: Tag,
        cost: u32,
    ) -> Option<Result<KeyedReceipt, Refusal>> {
        let index = self.slot_of(tag)?;
        let now = now.max(self.head.seen);
        self.head.seen = now;
        Some(self.meter(index)?.spend_fast::<A>(now, cost).map(|receipt| KeyedReceipt { tag, receipt }))
    }

    /// Finds the key's state, giving it a slot if it has none and one can be had.
    #[inline]
    pub fn place<A: Algorithm>(&mut self, now: Instant, tag: Tag) -> Place {
        self.head.seen = self.head.seen.max(now);
        let mut place = Place { index: 0, tag, inherited: 0 };
        if self.slots.len() > 1 {
            let group = Group::of(tag, self.slots.len());
            place.index =
                self.search(tag, group).unwrap_or_else(|vacant| self.make_room::<A>(tag, group, vacant));
            place.tag = tag.flagged(place.index == group.overflow);
            if self.slots.get(place.index).is_some_and(|slot| slot.tag.is_flagged()) {
                place.inherited = self.inherited::<A>(place.index, group);
            }
        }
        self.advanced::<A>(place.index);
        place
    }

    #[inline(always)]
    pub(super) fn idle_slot<A: Algorithm>(&mut self, group: Group) -> Option<usize> {
        group
            .search_order()
            .find(|index| self.advanced::<A>(*index).is_some_and(|mut meter| meter.is_idle::<A>()))
    }

    #[inline(always)]
    pub(super) fn copy_ring(&mut self, from: usize, to: usize) {
        for (to, from) in self.ring_of(to).zip(self.ring_of(from)) {
            if let (Some(word), Some(stored)) = (self.rings.get(from).copied(), self.rings.get_mut(to)) {
                *stored = word;
            }
        }
    }

    #[inline(never)]
    fn make_room<A: Algorithm>(&mut self, tag: Tag, group: Group, vacant: Option<usize>) -> usize {
        let free = vacant.or_else(|| self.idle_slot::<A>(group));

        let rule = self.rule;
        let Some(overflow) = self.advanced::<A>(group.overflow) else { return group.overflow };
        if rule.method() == Method::WarmUp {
            // One key must not ride on the warmth that others built up.
            overflow.head.extra = 0;
        }
        let mut slot = Slot { tag, head: *overflow.head };
        let Some(index) = free else { return group.overflow };

        if rule.method() == Method::Slots {
            // Those calls will be released from the overflow cell, so a copy of them would never be.
            let tag = tag.flagged(Slots::in_flight(&slot.head) > 0);
            slot = Slot { tag, head: Head::NEW };
        }
        if let Some(stored) = self.slots.get_mut(index) {
            *stored = slot;
        }
        self.copy_ring(group.overflow, index);
        if let Some(mut meter) = self.meter(index).filter(|_| rule.starts_empty()) {
            let (left, _) = A::remaining(&mut meter);
            A::charge(&mut meter, left);
        }
        index
    }

    #[cold]
    fn inherited<A: Algorithm>(&mut self, index: usize, group: Group) -> u32 {
        let in_flight = self.advanced::<A>(group.overflow).map_or(0, |meter| Slots::in_flight(meter.head));
        if let Some(slot) = self.slots.get_mut(index) {
            slot.tag = slot.tag.flagged(in_flight > 0);
        }
        in_flight
    }

    // A `Place` is always inside the table. The defaults below stand in for a panic that cannot happen.

    pub fn peek<A: Algorithm>(&mut self, place: Place, demand: Demand) -> Verdict {
        self.meter(place.index).ok_or(Refusal::CONTENDED)?.peek::<A>(place.adjust(demand))
    }

    #[inline(always)]
    pub fn check<A: Algorithm>(&mut self, place: Place, demand: Demand) -> Verdict {
        self.meter(place.index).ok_or(Refusal::CONTENDED)?.check::<A>(place.adjust(demand))
    }

    #[inline]
    pub fn commit<A: Algorithm>(&mut self, place: Place, cost: u32, max_wait: Duration) -> KeyedReceipt {
        let receipt = self.meter(place.index).map(|mut meter| meter.commit::<A>(cost, max_wait));
        KeyedReceipt { tag: place.tag, receipt: receipt.unwrap_or(Receipt { mark: 0, cost: 0 }) }
    }

    /// Charges this much, whatever the rule's price for a call.
    #[inline]
    pub fn charge<A: Algorithm>(&mut self, place: Place, amount: u32) -> KeyedReceipt {
        let mark = self.meter(place.index).map_or(0, |mut meter| A::charge(&mut meter, amount));
        KeyedReceipt { tag: place.tag, receipt: Receipt { mark, cost: amount } }
    }

    pub(crate) fn outlook<A: Algorithm>(&mut self, place: Place, question: Question) -> Option<Outlook> {
        self.meter(place.index)?.outlook::<A>(question)
    }

    pub fn usage<A: Algorithm>(&mut self, place: Place) -> Usage {
        self.meter(place.index).map_or(Usage::NOTHING, |mut meter| meter.usage::<A>())
    }

    pub fn update<A: Algorithm>(&mut self, now: Instant, claim: &mut KeyedReceipt, update: Update) {
        self.head.seen = self.head.seen.max(now);
        let (tag, rule) = (claim.tag.flagged(false), self.rule);
        let group = Group::of(tag, self.slots.len());
        let index = match update {
            // A new charge goes where the key is now. Anything else goes where the charge was made.
            Update::Settled(cost) if rule.price(cost) > rule.price(claim.receipt.cost) => {
                self.place::<A>(now, tag).index
            }
            // The overflow cell may since have drained, and hold another key's spending.
            _ if claim.tag.is_flagged() && !rule.holds_slots() => return,
            _ if claim.tag.is_flagged() || self.slots.len() == 1 => group.overflow,
            _ => match self.search(tag, group) {
                Ok(index) => index,
                Err(_) => return,
            },
        };
        if let Some(mut meter) = self.advanced::<A>(index) {
            meter.update::<A>(&mut claim.receipt, update);
        }
    }
}
